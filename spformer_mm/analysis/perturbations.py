"""Rotation and occlusion of an image, and of its mask if it has one."""

import cv2
import numpy as np

from spformer_mm.indexing.bands import apply_by_band_group

_MEAN_BGR = (104, 116, 124)
_OCCLUSION_GRID = 14
NO_LABEL = 65535


def rotate(image: np.ndarray, mask: np.ndarray | None, degrees: float, _: int) -> tuple:
    """Rotate about the center. The exposed corners are gray, with the label ``NO_LABEL``."""
    size = image.shape[1::-1]
    matrix = cv2.getRotationMatrix2D(((size[0] - 1) / 2, (size[1] - 1) / 2), degrees, 1)
    if mask is not None:
        mask = mask.astype(np.uint16)
        mask = cv2.warpAffine(mask, matrix, size, flags=cv2.INTER_NEAREST, borderValue=NO_LABEL)
    gray = _MEAN_BGR if image.shape[2] == 3 else _MEAN_BGR[1:2] * 4
    return apply_by_band_group(cv2.warpAffine, image, matrix, size, borderValue=gray), mask


def occlude(image: np.ndarray, mask: np.ndarray | None, fraction: float, seed: int) -> tuple:
    """Fill a random ``fraction`` of a 14x14 grid's cells with gray. The mask is unchanged."""
    ranks = np.random.default_rng(seed).permutation(_OCCLUSION_GRID**2)
    is_occluded = (ranks < round(fraction * len(ranks))).reshape(_OCCLUSION_GRID, -1)
    y, x = (np.arange(length) * _OCCLUSION_GRID // length for length in image.shape[:2])
    gray = np.array(_MEAN_BGR if image.shape[2] == 3 else _MEAN_BGR[1], image.dtype)
    return np.where(is_occluded[y][:, x, None], gray, image), mask


PERTURBATIONS = {'rotation': rotate, 'occlusion': occlude}
