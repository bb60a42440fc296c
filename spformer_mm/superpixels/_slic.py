"""SLIC, with the distance computation vectorized over each image row."""

import cv2
import numpy as np
from numba import njit

from .connectivity import enforce_connectivity
from .seeds import compute_seed_grid


def slic(
    image: np.ndarray, n: int = 784, compactness: float = 10.0, iterations: int = 5
) -> np.ndarray:
    """Return about ``n`` connected clusters in Lab color and position. ``compactness`` is m."""
    rows, columns = compute_seed_grid(image, n)
    if compactness <= 0 or iterations < 1:
        raise ValueError(f'expected positive values; got {compactness=}, {iterations=}')
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    area = lab[..., 0].size / (rows * columns)
    labels = _run_kmeans(lab, rows, columns, compactness**2 / area, iterations)
    return enforce_connectivity(labels, lab, int(area / 4))


# OpenCV scales 8-bit lightness from 100 to 255.
_LIGHTNESS_WEIGHT = (100 / 255) ** 2


@njit(cache=True, nogil=True, fastmath=True)
def _run_kmeans(
    lab: np.ndarray, rows: int, columns: int, spatial_weight: float, iterations: int
) -> np.ndarray:
    height, width = lab.shape[:2]
    labels = np.empty((height, width), np.int32)
    edges = np.arange(columns + 1) * width // columns
    cell_columns = np.repeat(np.arange(columns).astype(np.int32), np.diff(edges))
    sums = np.zeros((rows * columns, 6), np.int64)
    centers = np.zeros((rows * columns, 5), np.float32)
    terms = np.empty((9, 5, width), np.float32)
    colors, best = np.empty((3, width), np.float32), np.empty(width, np.float32)
    for iteration in range(iterations + 1):
        final = iteration == iterations
        for row in range(rows):
            top, bottom = row * height // rows, (row + 1) * height // rows
            if iteration:
                _compute_distance_terms(terms, centers, edges, row, rows, top, spatial_weight)
            # Every second row suffices to estimate the centers.
            row_step = 1 if final or bottom - top < 4 else 2
            for y in range(top + iteration % row_step, bottom, row_step):
                if iteration:
                    _assign_row(labels[y], lab[y].ravel(), y - top, terms, columns, colors, best)
                else:
                    labels[y] = 0
                line = labels[y]
                for x in range(width):
                    line[x] += row * columns + cell_columns[x]
                if not final:
                    _accumulate_row(sums, line, lab[y].ravel(), y)
        for label in range(len(sums)):
            if sums[label, 5]:
                for feature in range(5):
                    centers[label, feature] = sums[label, feature] / sums[label, 5]
        sums[:] = 0
    return labels


@njit(cache=True, fastmath=True)
def _compute_distance_terms(
    terms: np.ndarray, centers: np.ndarray, edges: np.ndarray, row: int, rows: int, top: int,
    spatial_weight: float,
) -> None:  # fmt: skip
    """Fill ``terms`` ``[9,5,W]``: each candidate's distance as an affine function of (L, a, b, y).

    The pixel's squared norm is equal for all nine candidates, so it is omitted.
    """
    columns = len(edges) - 1
    for candidate in range(9):
        for column in range(columns):
            y, x = row + candidate // 3 - 1, column + candidate % 3 - 1
            on_grid = 0 <= y < rows and 0 <= x < columns
            center = y * columns + x if on_grid else 0
            lightness, a, b = centers[center, 0], centers[center, 1], centers[center, 2]
            dy, center_x = centers[center, 3] - top, centers[center, 4]
            color_norm = _LIGHTNESS_WEIGHT * lightness * lightness + a * a + b * b
            constant = color_norm + spatial_weight * dy * dy if on_grid else 1e30
            for pixel in range(np.uint32(edges[column]), np.uint32(edges[column + 1])):
                terms[candidate, 0, pixel] = -2 * _LIGHTNESS_WEIGHT * lightness
                terms[candidate, 1, pixel] = -2 * a
                terms[candidate, 2, pixel] = -2 * b
                terms[candidate, 3, pixel] = -2 * spatial_weight * dy
                terms[candidate, 4, pixel] = constant + spatial_weight * (pixel - center_x) ** 2


@njit(cache=True, fastmath=True)
def _assign_row(
    offsets: np.ndarray, line: np.ndarray, y: int, terms: np.ndarray, columns: int,
    colors: np.ndarray, min_distances: np.ndarray,
) -> None:  # fmt: skip
    """Write each pixel's nearest center to ``offsets``, relative to the index of its cell."""
    lightness, a, b, dy = colors[0], colors[1], colors[2], np.float32(y)
    for x in range(len(offsets)):
        lightness[x], a[x], b[x] = line[3 * x], line[3 * x + 1], line[3 * x + 2]
    min_distances[:] = 1e29
    offsets[:] = 0
    for candidate in range(9):
        offset = np.int32((candidate // 3 - 1) * columns + candidate % 3 - 1)
        term = terms[candidate]
        for x in range(len(offsets)):
            distance = term[0, x] * lightness[x] + term[1, x] * a[x] + term[2, x] * b[x]
            distance += term[3, x] * dy + term[4, x]
            best, current = min_distances[x], offsets[x]
            offsets[x] = offset if distance < best else current
            min_distances[x] = min(distance, best)


@njit(cache=True, fastmath=True)
def _accumulate_row(sums: np.ndarray, labels: np.ndarray, line: np.ndarray, y: int) -> None:
    for x in range(len(labels)):
        label = np.uint32(labels[x])
        sums[label, 0] += line[3 * x]
        sums[label, 1] += line[3 * x + 1]
        sums[label, 2] += line[3 * x + 2]
        sums[label, 3] += y
        sums[label, 4] += x
        sums[label, 5] += 1
