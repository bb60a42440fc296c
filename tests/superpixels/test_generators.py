import subprocess
import sys

import numpy as np
import pytest
from skimage import color, filters, measure, segmentation

from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.errors import UserError
from spformer_mm.evaluation.superpixel_quality import (
    compute_achievable_accuracy,
    compute_boundary_recall,
)
from spformer_mm.superpixels import GENERATORS, patches, slic, watershed


def assert_well_formed(labels, shape):
    assert labels.shape == shape and labels.dtype.kind == 'i'
    assert np.array_equal(np.unique(labels), np.arange(labels.max() + 1))
    assert measure.label(labels, background=-1, connectivity=1).max() == labels.max() + 1


@pytest.mark.parametrize('generator', [watershed, slic, patches])
def test_labels_are_connected_and_consecutive(generator):
    random = np.random.default_rng(0)
    shapes = [(1, 1), (1, 50), (50, 1), (17, 33), *random.integers(2, 120, (30, 2)).tolist()]
    for shape in map(tuple, shapes):
        noise = random.integers(0, 256, (*shape, 3), np.uint8)
        for image in (noise, noise // 128 * 255, 0 * noise, np.asfortranarray(noise)[::-1]):
            assert_well_formed(generator(image, int(random.choice([1, 5, 100, 784, 10**5]))), shape)


@pytest.mark.parametrize('name', GENERATORS)
def test_superpixel_count_follows_n(name):
    image, _ = draw_scene(np.random.default_rng(0), 96)
    few, many = (GENERATORS[name](image, n) for n in (36, 144))
    assert few.shape == (96, 96) and few.max() < many.max()
    if name in ('patch', 'watershed', 'slic'):
        assert many.max() + 1 == pytest.approx(144, rel=0.15)


@pytest.mark.parametrize(
    'generator, reference_generator',
    [
        (
            watershed,
            lambda im, n: segmentation.watershed(
                filters.sobel(color.rgb2gray(im)), n, compactness=0.001
            ),
        ),
        (slic, segmentation.slic),
    ],
)
def test_quality_matches_skimage(generator, reference_generator):
    scenes = [draw_scene(np.random.default_rng(seed)) for seed in range(6)]
    for metric, tolerance in (
        (compute_achievable_accuracy, 0.003),
        (compute_boundary_recall, 0.02),
    ):
        actual, reference, grid = (
            np.mean([metric(generate(image, 256), target) for image, target in scenes])
            for generate in (generator, reference_generator, patches)
        )
        assert actual >= reference - tolerance and actual > grid


def test_compactness_reduces_size_variance():
    image, _ = draw_scene(np.random.default_rng(0))
    unconstrained, compact = (np.bincount(watershed(image, 64, c).ravel()).std() for c in (0, 0.02))
    assert compact < unconstrained / 2


@pytest.mark.parametrize(
    'image', [np.zeros((4, 4), np.uint8), np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8)]
)
def test_invalid_image_raises(image):
    for generator in GENERATORS.values():
        with pytest.raises(ValueError, match='RGB uint8'):
            generator(image)


def test_quality_metrics_on_known_example():
    target = (np.arange(10) >= 3)[None].repeat(4, 0).astype(int)
    halves = (np.arange(10) >= 5)[None].repeat(4, 0).astype(int)
    assert compute_achievable_accuracy(halves, target) == 0.8
    assert (
        compute_boundary_recall(halves, target, 2),
        compute_boundary_recall(halves, target, 1),
    ) == (1, 0)


@pytest.mark.parametrize('name', ['felzenszwalb', 'quickshift'])
def test_missing_skimage_error_names_extra(name, monkeypatch):
    monkeypatch.setitem(sys.modules, 'skimage', None)
    with pytest.raises(UserError, match=rf'{name}.*pip install "\.\[skimage\]"'):
        GENERATORS[name](np.zeros((8, 8, 3), np.uint8))


def test_other_generators_do_not_import_skimage():
    script = """
import sys, numpy
from spformer_mm.superpixels import GENERATORS
for name in ('patch', 'watershed', 'slic'):
    GENERATORS[name](numpy.zeros((8, 8, 3), 'uint8'))
assert 'skimage' not in sys.modules
"""
    subprocess.run([sys.executable, '-c', script], check=True)
