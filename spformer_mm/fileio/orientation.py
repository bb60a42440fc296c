"""EXIF orientations. The exported runner inlines this module."""

import numpy as np

ORIENTATION_TAG = 274


def apply_exif_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    """Rotate or flip ``array`` ``[H,W,...]`` by the EXIF ``orientation`` (1 to 8)."""
    if orientation == 1:
        return array
    if orientation >= 5:
        array = array.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        array = array[::-1]
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    return np.ascontiguousarray(array)


def undo_exif_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    """Invert ``apply_exif_orientation``."""
    return apply_exif_orientation(array, {6: 8, 8: 6}.get(orientation, orientation))
