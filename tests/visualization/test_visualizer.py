from pathlib import Path

import numpy as np
import pytest
from mmseg.visualization import SegLocalVisualizer
from torch import from_numpy

from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.visualization.visualizer import FastSegVisualizer

from ..support import build_seg_samples


@pytest.mark.filterwarnings('ignore::UserWarning')
@pytest.mark.parametrize('seed', range(3))
def test_visualizer_matches_mmseg(seed):
    image, mask = draw_scene(np.random.default_rng(seed), 160)
    contents = []
    for visualizer_type in (FastSegVisualizer, SegLocalVisualizer):
        visualizer = visualizer_type()
        visualizer.dataset_meta = dict(classes='abcd', palette=[[60 * n, 0, 9] for n in range(4)])
        visualizer.add_datasample(
            'a', image, *build_seg_samples([from_numpy(mask)]), out_file='a.png'
        )
        contents.append(Path('a.png').read_bytes())
    assert contents[0] == contents[1]
