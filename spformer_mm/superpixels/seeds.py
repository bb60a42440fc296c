"""The regular grid that initializes the generators."""

import math

import numpy as np


def compute_seed_grid(image: np.ndarray, n: int) -> tuple[int, int]:
    """Validate the arguments; return the rows and columns of about ``n`` near-square cells."""
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise ValueError(f'image must be RGB uint8 [H,W,3]; got {image.dtype} {list(image.shape)}')
    if n < 1:
        raise ValueError(f'n must be at least 1; got {n}')
    height, width = image.shape[:2]
    rows = min(max(round(math.sqrt(n * height / width)), 1), height, n)
    return rows, min(max(round(n / rows), 1), width)


def compute_cell_size(image: np.ndarray, n: int) -> float:
    """Return the side length in pixels of a square with the area of a seed grid cell."""
    return math.sqrt(image[..., 0].size / math.prod(compute_seed_grid(image, n)))


def patches(image: np.ndarray, n: int = 784) -> np.ndarray:
    """Partition ``image`` into about ``n`` rectangles."""
    rows, columns = compute_seed_grid(image, n)
    y, x = (np.arange(size, dtype=np.int64) for size in image.shape[:2])
    return (y[:, None] * rows // len(y) * columns + x * columns // len(x)).astype(np.int32)
