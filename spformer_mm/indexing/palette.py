"""The display colors of a dataset's classes."""

import colorsys
from collections.abc import Iterable

from .labels import Labels, get_gray_values
from .masks import unpack_color
from .summaries import Summary


def build_default_palette(num_classes: int) -> list[list[int]]:
    """Return RGB ``[num_classes,3]``: black, then golden-angle hues at three intensities."""

    def compute_color(index: int) -> list[int]:
        saturation, value = ((1, 1), (0.45, 1), (1, 0.6))[index // 5 % 3]
        return [round(255 * c) for c in colorsys.hsv_to_rgb(0.618 * index % 1, saturation, value)]

    return [[0, 0, 0], *map(compute_color, range(num_classes - 1))][:num_classes]


def select_palette(labels: Labels, masks: Iterable[Summary]) -> list[list[int]]:
    """Return the listed colors, or else default colors that no palette mask gives another label.

    Predicted masks have these colors, and a dataset may use each color for only one label.
    """
    if labels.colours:
        return [unpack_color(color) for color in labels.colours]
    label_by_color: dict[tuple[int, ...], int | None] = {}
    for mask in masks:
        kind, values, colors = mask['kind'], mask['values'], mask['palette']
        if kind == 'palette' and not get_gray_values(kind, values, colors, labels.id_limit):
            label_by_color |= {
                tuple(unpack_color(colors[value])): labels.by_id.get(value)
                for value in values
                if value < min(len(colors), 255)
            }
    num_classes = len(labels.classes)
    colors = build_default_palette(num_classes + len(label_by_color))
    spare_colors = (color for color in colors[num_classes:] if tuple(color) not in label_by_color)
    return [
        color if label_by_color.get(tuple(color), label) == label else next(spare_colors)
        for label, color in enumerate(colors[:num_classes])
    ]
