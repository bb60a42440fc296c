"""The generators that need the optional dependency scikit-image."""

from types import ModuleType

import numpy as np

from spformer_mm.errors import UserError

from .seeds import compute_cell_size


def _import_skimage(method: str) -> ModuleType:
    try:
        import skimage.measure
        import skimage.segmentation
    except ImportError as error:
        raise UserError(
            f'the superpixel method {method!r} needs scikit-image: run pip install ".[skimage]"'
        ) from error
    return skimage


def felzenszwalb(image: np.ndarray, n: int = 784) -> np.ndarray:
    """Graph-based segmentation. ``n`` sets the scale; the count depends on the image."""
    skimage, area = _import_skimage('felzenszwalb'), compute_cell_size(image, n) ** 2
    labels = skimage.segmentation.felzenszwalb(image, area / 8, 0.6, max(round(area / 3), 1))
    return (skimage.measure.label(labels, background=-1) - 1).astype(np.int32)


def quickshift(image: np.ndarray, n: int = 784) -> np.ndarray:
    """Mode seeking. ``n`` sets the scale; the count depends on the image."""
    skimage, size = _import_skimage('quickshift'), compute_cell_size(image, n)
    labels = skimage.segmentation.quickshift(image, 0.5, max(size / 5, 1), size * 0.75, rng=0)
    return (skimage.measure.label(labels, background=-1) - 1).astype(np.int32)
