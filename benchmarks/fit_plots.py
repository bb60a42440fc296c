"""The fit benchmark's plots: one subplot per dataset."""

from collections.abc import Callable
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

Curves = dict[str, list[tuple[float, float]]]


def _average_seeds(runs: dict[str, dict], key: str) -> dict[str, float]:
    """Return the mean of ``key`` for each title without its seed."""
    values: dict[str, list[float]] = {}
    for title, run in runs.items():
        if key in run:
            values.setdefault(title.partition('; seed')[0], []).append(run[key])
    return {title: mean(group) for title, group in values.items()}


def get_training_time_curves(runs: dict[str, dict]) -> Curves:
    curves: Curves = {}
    scores = _average_seeds(runs, 'mIoU')
    for title, seconds in _average_seeds(runs, 'seconds').items():
        curves.setdefault(title.rpartition(',')[0], []).append((seconds / 60, scores[title]))
    return curves


def get_latency_curves(runs: dict[str, dict]) -> Curves:
    latencies, scores = runs.get('latency, ms', {}), _average_seeds(runs, 'mIoU')
    return {title: [(ms, scores[title])] for title, ms in latencies.items() if title in scores}


def plot_results(results: dict[str, dict], get_curves: Callable, label: str, path: Path) -> None:
    figure, lines = Figure(figsize=(2.5 * len(results), 3), layout='constrained'), {}
    axes = figure.subplots(1, len(results), squeeze=False)[0]
    for axis, (name, runs) in zip(axes, results.items(), strict=True):
        for title, points in sorted(get_curves(runs).items(), key=lambda c: c[0][:3] != 'fit'):
            color = lines[title].get_color() if title in lines else f'C{len(lines)}'
            style = 'o-' if title.startswith('fit') else 's--'
            (lines[title],) = axis.plot(*zip(*sorted(points), strict=True), style, color=color)
        axis.margins(0.12)
        axis.set(title=name, xlabel=label, xlim=(0, None))
        axis.grid(alpha=0.3)
    axes[0].set_ylabel('validation mIoU')
    figure.legend(lines.values(), lines, loc='outside upper center', ncols=len(lines) or 1)
    figure.savefig(path, dpi=100)
