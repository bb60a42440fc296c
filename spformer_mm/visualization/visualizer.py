"""A faster subclass of mmseg's visualizer."""

import numpy as np
from mmengine.registry import VISUALIZERS
from mmseg.visualization import SegLocalVisualizer


@VISUALIZERS.register_module()
class FastSegVisualizer(SegLocalVisualizer):
    """Draws the same images, without sorting every pixel in Python to position a class name."""

    def _get_center_loc(self, mask: np.ndarray) -> np.ndarray:
        row = np.count_nonzero(mask, axis=1).argmax()
        columns = np.flatnonzero(mask[row])
        return np.array([columns[len(columns) // 2], row])
