"""Metrics of superpixels against ground-truth segments. Both are ``[H,W]`` label maps."""

import cv2
import numpy as np


def compute_achievable_accuracy(superpixels: np.ndarray, target: np.ndarray) -> float:
    """Return the pixel accuracy (ASA) if each superpixel takes its most frequent segment."""
    num_segments = int(target.max()) + 1
    pairs = superpixels.astype(np.int64) * num_segments + target
    counts = np.bincount(pairs.ravel(), minlength=(int(superpixels.max()) + 1) * num_segments)
    return float(counts.reshape(-1, num_segments).max(1).sum() / target.size)


def _find_boundaries(labels: np.ndarray) -> np.ndarray:
    edges = np.zeros(labels.shape, bool)
    edges[1:] = labels[1:] != labels[:-1]
    edges[:, 1:] |= labels[:, 1:] != labels[:, :-1]
    return edges


def compute_boundary_recall(
    superpixels: np.ndarray, target: np.ndarray, tolerance: int = 2
) -> float:
    """Return the fraction of target boundary pixels within ``tolerance`` of a superpixel's."""
    kernel = np.ones((2 * tolerance + 1,) * 2, np.uint8)
    is_near = cv2.dilate(_find_boundaries(superpixels).view(np.uint8), kernel)
    return float(is_near[edges].mean()) if (edges := _find_boundaries(target)).any() else 1.0
