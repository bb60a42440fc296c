"""Compact watershed with a bucket priority queue."""

import cv2
import numpy as np
from numba import njit

from .seeds import compute_seed_grid

# Queue levels per unit of gradient, where a black-white edge is about 1.
_LEVELS = 2048
_MAX_LEVEL = 2047
_BLOCK = 64


def watershed(image: np.ndarray, n: int = 784, compactness: float = 0.001) -> np.ndarray:
    """Flood the Sobel gradient from a grid of about ``n`` markers; each region is connected.

    ``compactness`` is the cost of a pixel's distance from its marker, as in scikit-image.
    """
    rows, columns = compute_seed_grid(image, n)
    if compactness < 0:
        raise ValueError(f'compactness must not be negative; got {compactness}')
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    dx, dy = cv2.spatialGradient(gray, borderType=cv2.BORDER_REPLICATE)
    # NumPy backs large arrays with huge pages, unlike Numba; flooding accesses them randomly.
    state = np.zeros((gray.shape[0] + 2, gray.shape[1] + 2), np.int32)
    queue = np.empty(state.size * _BLOCK // (_BLOCK - 1) + (_MAX_LEVEL + 5) * _BLOCK, np.uint32)
    _write_levels(state, dx, dy)
    _propagate_labels(state, queue, rows, columns, np.float32(compactness * _LEVELS))
    return state[1:-1, 1:-1].copy()


@njit(cache=True, nogil=True, fastmath=True)
def _write_levels(state: np.ndarray, dx: np.ndarray, dy: np.ndarray) -> None:
    """Store ``-1 - gradient level`` in ``state``. Flooding overwrites it with the label."""
    scale = np.float32(_LEVELS / (255 * 4 * 2**0.5))
    for y in range(len(dx)):
        line, grad_x, grad_y = state[y + 1, 1:], dx[y], dy[y]
        for x in range(len(grad_x)):
            magnitude = np.sqrt(np.float32(grad_x[x]) ** 2 + np.float32(grad_y[x]) ** 2)
            line[x] = -1 - np.int32(magnitude * scale)


@njit(cache=True, inline='always')
def _append_pixel(queue: np.ndarray, ends: np.ndarray, level: int, pixel: int) -> None:
    """Append ``pixel`` to the queue of ``level``: a list of blocks, linked by their last slots.

    ``ends[-1]`` is the first unallocated block, and ``ends[-2]`` the head of the free list.
    """
    end = ends[level]
    queue[end] = pixel
    ends[level] = end + 1
    if (end + 2) % _BLOCK == 0:
        block = ends[-2]
        if block:
            ends[-2] = queue[block]
        else:
            block = ends[-1]
            ends[-1] += _BLOCK
        queue[end + 1] = block
        ends[level] = block


@njit(cache=True, nogil=True, fastmath=True)
def _propagate_labels(
    grid: np.ndarray, queue: np.ndarray, rows: int, columns: int, weight: float
) -> None:
    state, pitch = grid.ravel(), grid.shape[1]
    ends = (np.arange(1, _MAX_LEVEL + 4) * _BLOCK).astype(np.uint32)
    ends[-2] = 0
    markers = np.empty((rows * columns, 2), np.float32)
    for marker in range(rows * columns):
        row = (2 * (marker // columns) + 1) * (len(grid) - 2) // (2 * rows) + 1
        column = (2 * (marker % columns) + 1) * (pitch - 2) // (2 * columns) + 1
        markers[marker, 0], markers[marker, 1] = row, column
        grid[row, column] = marker
        _append_pixel(queue, ends, 0, row * pitch + column)

    inverse_pitch = 1 / pitch
    for level in range(_MAX_LEVEL + 1):
        slot = (level + 1) * _BLOCK
        while slot != ends[level]:
            pixel = queue[np.uint32(slot)]
            label = np.uint32(state[pixel])
            y = np.int64((pixel + 0.5) * inverse_pitch)
            dy = np.float32(y) - markers[label, 0]
            dx = np.float32(pixel - y * pitch) - markers[label, 1]
            penalty = np.int32(min(weight * np.sqrt(dy * dy + dx * dx), _MAX_LEVEL))
            for step in (-pitch, -1, 1, pitch):
                neighbor = np.uint32(pixel + step)
                if state[neighbor] < 0:
                    cost = min(max(penalty - 1 - state[neighbor], level), _MAX_LEVEL)
                    state[neighbor] = label
                    _append_pixel(queue, ends, np.uint32(cost), neighbor)
            slot += 1
            if (slot + 1) % _BLOCK == 0:
                free_block, slot = slot + 1 - _BLOCK, int(np.int64(queue[slot]))
                queue[free_block], ends[-2] = ends[-2], free_block
