"""The table and the plot of ``benchmarks.from_scratch``."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .timing import print_table, summary

# Each curve's key in a run's record, and the label of its axis.
_CURVES = {'token_gamma': 'mean LayerScale of Eq. 2', 'stage 1 mIoU': 'superpixel mIoU, last stage'}


def write_report(results: dict[str, dict[str, dict]], plot_path: Path) -> None:
    """Report ``results``, which maps each arm to its runs by title."""
    figure = Figure(figsize=(12, 3.4), layout='constrained')
    score_axis, *curve_axes = figure.subplots(1, 1 + len(_CURVES))
    rows = []
    for index, (arm, runs) in enumerate(results.items()):
        final_runs = {title: run for title, run in runs.items() if 'seed=' in title}
        scores, color = [run['mIoU'] for run in final_runs.values()], f'C{index}'
        tuning = [
            f'{title.split(",")[0]}: {runs[title]["mIoU"]}' for title in runs if 'tuning' in title
        ]
        rows.append([arm, summary(scores), ', '.join(map(str, scores)), '; '.join(tuning)])
        score_axis.plot(scores, [arm] * len(scores), 'o-', color=color)
        for axis, key in zip(curve_axes, _CURVES, strict=True):
            if curves := [[run['step'], run[key]] for run in final_runs.values() if key in run]:
                axis.plot(*np.array(curves, float).mean(0), '.-', color=color)
    score_axis.set_xlabel('validation mIoU of each seed')
    score_axis.invert_yaxis()
    for axis, label in zip(curve_axes, _CURVES.values(), strict=True):
        axis.set(xlabel='step', ylabel=label)
    curve_axes[0].set_yscale('log')
    for axis in figure.axes:
        axis.grid(alpha=0.3)
    figure.savefig(plot_path, dpi=100)
    print_table('CamVid from random weights', ['', 'mIoU', 'By seed', 'Held-out mIoU'], rows)
