"""Line plots."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

_AXIS_LABELS = {'rotation': 'rotation, degrees', 'occlusion': 'occluded fraction of the image'}


def plot_robustness(
    conditions: Sequence[tuple[str, float]], results: dict[str, list[float]], metric: str
) -> bytes:
    """Return a PNG with one panel per perturbation and one line per model."""
    kinds = list(dict.fromkeys(kind for kind, _ in conditions))
    figure = Figure(figsize=(5 * len(kinds), 4), layout='constrained')
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for panel, kind in zip(panels, kinds, strict=True):
        for scores in results.values():
            pairs = zip(conditions, scores, strict=True)
            points = sorted((level, score) for (name, level), score in pairs if name == kind)
            panel.plot(*zip(*points, strict=True), 'o-')
        panel.set_xlabel(_AXIS_LABELS[kind])
        panel.grid(alpha=0.3)
    panels[0].set_ylabel(metric)
    lines, names = panels[0].lines, list(results)
    legend = figure.legend(lines, names, loc='outside upper center', fontsize='small')
    for text in legend.get_texts():
        text.set_parse_math(False)  # The names are paths, which may contain '$'.
    return _encode_png(figure)


def plot_curves(curves: dict[str, list]) -> bytes:
    """Return a PNG of curves of ``[step, value]`` points, with text that is legible on a phone."""
    figure = Figure(figsize=(4, 3.2), layout='constrained')
    panel = figure.subplots()
    for points in curves.values():
        style = 'D' if len(points) == 1 else 'o-' if len(points) < 30 else '-'
        panel.plot(*zip(*points, strict=True), style, clip_on=False)
    panel.set(xlabel='step', xlim=(0, None))
    panel.grid(alpha=0.3)
    legend = figure.legend(panel.lines, list(curves), loc='outside upper center', frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return _encode_png(figure, dpi=200)


def _encode_png(figure: Figure, dpi: int = 120) -> bytes:
    figure.savefig(stream := io.BytesIO(), format='png', dpi=dpi)
    return stream.getvalue()
