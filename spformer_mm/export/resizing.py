"""The ``resizing`` steps of an export. ``Predictor`` and the standalone runner share this code."""

from typing import Any

import cv2
import numpy as np

# A bilinear resize to more values than this is computed window by window.
MAX_RESIZED_VALUES = 1 << 26
_FLAGS = {'bilinear': cv2.INTER_LINEAR, 'bicubic': cv2.INTER_CUBIC, 'area': cv2.INTER_AREA}


class LazyResizedImage:
    """A bilinear resize of ``image`` ``[H,W,C]`` that computes only the slices that are read."""

    def __init__(self, image: np.ndarray, width: int, height: int) -> None:
        self.image, self.shape = image, (height, width, image.shape[2])

    def __getitem__(self, crop: tuple[slice, slice]) -> np.ndarray:
        (y, y_weights), (x, x_weights) = (self._locate_pixels(crop[n], n) for n in range(2))
        rows, y = self.image[y.min() : y.max() + 1], y - y.min()
        x_weights, y_weights = x_weights[:, :, None], y_weights[:, :, None, None]
        rows = rows[:, x[0]] * x_weights[0] + rows[:, x[1]] * x_weights[1]
        if self.image.dtype != np.uint8:
            return rows[y[0]] * y_weights[0] + rows[y[1]] * y_weights[1]
        rows >>= 4  # OpenCV's fixed-point arithmetic, so that the result equals cv2.resize's.
        total = (rows[y[0]] * y_weights[0] >> 16) + (rows[y[1]] * y_weights[1] >> 16)
        return (total + 2 >> 2).astype(np.uint8)

    def _locate_pixels(self, span: slice, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the two source indices ``[2,N]`` of each pixel in ``span``, and their weights."""
        length = self.image.shape[axis]
        centers = np.arange(*span.indices(self.shape[axis])) + 0.5
        positions = (centers * (length / self.shape[axis]) - 0.5).astype(np.float32)
        before, fractions = np.divmod(positions.clip(0, length - 1) if axis else positions, 1)
        weights = np.stack([1 - fractions, fractions])
        if self.image.dtype == np.uint8:
            weights = (weights * 2048).round().astype(np.int32)
        return np.stack([before, before + 1]).astype(int).clip(0, length - 1), weights


def compute_resized_size(width: int, height: int, step: dict) -> list[int]:
    """Return the resized width and height, rounded as the test pipeline's transform does."""
    sides = (width, height)
    if 'factor' in step:
        return [round(side * step['factor']) for side in sides]
    if 'short_side' in step:
        return [side * step['short_side'] // min(sides) for side in sides]
    if 'within' in step:
        factor = min(max(step['within']) / max(sides), min(step['within']) / min(sides))
        return [int(side * factor + 0.5) for side in sides]
    return step['size'][::-1]


def apply_resize_step(image: np.ndarray, step: dict, allow_lazy: bool = False) -> Any:
    """Resize or crop ``image`` ``[H,W,C]``. ``allow_lazy`` permits a ``LazyResizedImage``."""
    height, width, num_bands = image.shape
    if 'centre_crop' in step:
        rows, columns = step['centre_crop']
        top, left = round(max(height - rows, 0) / 2), round(max(width - columns, 0) / 2)
        return image[top : top + rows, left : left + columns]
    width, height = (max(length, 1) for length in compute_resized_size(width, height, step))
    interpolation, is_large = step['interpolation'], width * height * num_bands > MAX_RESIZED_VALUES
    if allow_lazy and is_large and interpolation == 'bilinear':
        return LazyResizedImage(image, width, height)
    if interpolation == 'pillow bicubic':  # Antialiased, unlike OpenCV's; for ImageNet models.
        from PIL import Image

        return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC))
    flag, groups = _FLAGS[interpolation], (image[..., n : n + 4] for n in range(0, num_bands, 4))
    return np.dstack([cv2.resize(group, (width, height), interpolation=flag) for group in groups])
