"""Drawing ``[H,W]`` label maps and heatmaps. Images are BGR uint8; palettes are RGB."""

from collections.abc import Sequence

import cv2
import numpy as np

_BOUNDARY_BGR = (200, 0, 255)  # Visible on both bright and dark regions.


def colorize_labels(labels: np.ndarray, palette: Sequence[Sequence[int]]) -> np.ndarray:
    return np.array(palette, np.uint8)[:, ::-1].take(labels, axis=0)


def draw_overlay(
    image: np.ndarray, labels: np.ndarray, palette: Sequence[Sequence[int]]
) -> np.ndarray:
    """Blend the labels' colors into ``image``, 256 rows at a time to bound the memory."""
    blended = np.empty_like(image)
    for top in range(0, len(image), 256):
        rows = slice(top, top + 256)
        colors = colorize_labels(labels[rows], palette)
        blended[rows] = cv2.addWeighted(image[rows], 0.5, colors, 0.5, 0)
    return blended


def draw_boundaries(image: np.ndarray, superpixels: np.ndarray, zoom: int = 1) -> np.ndarray:
    """Draw the superpixels' boundaries, one pixel wide, on the image enlarged ``zoom`` times."""
    image, superpixels = (a.repeat(zoom, 0).repeat(zoom, 1) for a in (image, superpixels))
    image[1:][superpixels[1:] != superpixels[:-1]] = _BOUNDARY_BGR
    image[:, 1:][superpixels[:, 1:] != superpixels[:, :-1]] = _BOUNDARY_BGR
    return image


def draw_heatmap(image: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Blend a non-negative map into the image, scaled to its maximum."""
    levels = (255 * values / max(values.max(), 1e-12)).astype(np.uint8)
    return cv2.addWeighted(image, 0.45, cv2.applyColorMap(levels, cv2.COLORMAP_JET), 0.55, 0)


def draw_contact_sheet(rows: Sequence[Sequence[np.ndarray]], titles: Sequence[str]) -> np.ndarray:
    """Tile images in a grid, each resized to the largest, with a title above each column."""
    height, width = np.max([image.shape[:2] for row in rows for image in row], 0).tolist()
    gap, header = 4, 28
    shape = (header + len(rows) * (height + gap), len(titles) * (width + gap) - gap, 3)
    sheet = np.full(shape, 255, np.uint8)
    for column, title in enumerate(titles):
        left = column * (width + gap)
        font = cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(sheet, title, (left + 2, header - 9), font, 0.55, (0, 0, 0), 1, cv2.LINE_AA)
        for index, row in enumerate(rows):
            top = header + index * (height + gap)
            image = cv2.resize(row[column], (width, height), interpolation=cv2.INTER_NEAREST)
            sheet[top : top + height, left : left + width] = image
    return sheet


def fill_mean_colors(image: np.ndarray, superpixels: np.ndarray) -> np.ndarray:
    """Fill each superpixel with its mean color."""
    ids = superpixels.ravel()
    sums = np.stack([np.bincount(ids, image[..., channel].ravel()) for channel in range(3)], 1)
    return (sums / np.bincount(ids).clip(min=1)[:, None]).round().astype(np.uint8)[superpixels]
