"""A prediction beside its ground truth. Images are BGR uint8 ``[H,W,3]``; palettes are RGB."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .drawing import draw_contact_sheet, draw_overlay
from .legend import add_legend

_PANEL_SIDE_RANGE = (256, 640)
_IGNORED_RGB = (255, 255, 255)
# In order of preference. Each stands out from the dimmed image of the errors panel.
_ERROR_COLORS = ((255, 235, 0), (0, 255, 255), (255, 0, 255), (0, 255, 0), (255, 130, 0))
_DISTINCT_DISTANCE = 50  # in CIELAB


def compute_panel_size(height: int, width: int) -> tuple[int, int]:
    """Return the width and height that bring the longer side into ``_PANEL_SIDE_RANGE``."""
    zoom = np.clip(max(height, width), *_PANEL_SIDE_RANGE) / max(height, width)
    return max(round(width * zoom), 1), max(round(height * zoom), 1)


def _select_error_color(class_colors: Sequence[Sequence[int]]) -> tuple[int, int, int]:
    """Return the first RGB color that is distinct from all ``class_colors``, else the farthest."""
    candidates, used = (
        cv2.cvtColor(np.array([colors], np.float32) / 255, cv2.COLOR_RGB2Lab)[0]
        for colors in (_ERROR_COLORS, class_colors)
    )
    distances = np.linalg.norm(candidates[:, None] - used, axis=2).min(1)
    return _ERROR_COLORS[distances.clip(max=_DISTINCT_DISTANCE).argmax()]


class Comparison(NamedTuple):
    panels: dict[str, np.ndarray]  # Equally sized images, by title.
    legend: list[tuple[str, Sequence[int] | None]]

    def draw_sheet(self) -> np.ndarray:
        sheet = draw_contact_sheet([list(self.panels.values())], list(self.panels))
        return add_legend(sheet, self.legend)


def add_caption(image: np.ndarray, lines: Sequence[str]) -> Comparison:
    image = cv2.resize(image, compute_panel_size(*image.shape[:2]), interpolation=cv2.INTER_AREA)
    return Comparison({'image': image}, [(line, None) for line in lines])


def draw_comparison(
    image: np.ndarray,
    target: np.ndarray | None,
    predicted: np.ndarray,
    classes: Sequence[str],
    palette: Sequence[Sequence[int]],
) -> Comparison:
    """Draw the image, both masks ``[H,W]`` and their errors. Labels >= K count as ignored."""
    size, ignore_index = compute_panel_size(*predicted.shape), len(classes)
    image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    names, colors = [*classes, '(ignored)'], [*palette[:ignore_index], _IGNORED_RGB]
    masks = {
        title: resize_labels(np.minimum(labels, ignore_index), size)
        for title, labels in (('truth', target), ('prediction', predicted))
        if labels is not None
    }
    panels = {'image': image} | {
        title: draw_overlay(image, m, colors) for title, m in masks.items()
    }
    entries = [(names[label], colors[label]) for label in np.unique(list(masks.values()))]
    if target is not None:
        is_error = (masks['truth'] != masks['prediction']) & (masks['truth'] != ignore_index)
        error_color = _select_error_color([color for _, color in entries])
        dimmed = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) // 2
        panels['errors'] = cv2.cvtColor(dimmed, cv2.COLOR_GRAY2BGR)
        panels['errors'][is_error] = error_color[::-1]
        entries.append(('(wrong)', error_color))
    return Comparison(panels, list(entries))


def resize_labels(labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(labels.astype(np.uint16), size, interpolation=cv2.INTER_NEAREST_EXACT)
