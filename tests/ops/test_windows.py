import itertools

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from spformer_mm.ops.windows import MAX_WHOLE_PIXELS, Windows


@pytest.mark.parametrize('size', [16, 640, 656, 1232, 1248, 3008])
def test_even_windows_cover_image(size):
    settings = dict(mode='slide', crop_size=(640, 640), stride=(576, 576), even=True)
    spans = Windows((size, 16), 16, settings).spans[0]
    assert spans[0].start == 0 and spans[-1].stop == size
    assert len({span.stop - span.start for span in spans}) == 1 and spans[0].stop <= 640
    assert all(one.stop - other.start >= 64 for one, other in itertools.pairwise(spans))
    assert len(spans) * spans[0].stop <= size + 80 * (len(spans) - 1) + 16


def test_whole_mode_splits_large_images():
    assert len(Windows((1024, MAX_WHOLE_PIXELS // 1024), 16, {}).crops) == 1
    assert max(Windows((1025, MAX_WHOLE_PIXELS // 1024), 16, {}).shape) <= 896


@pytest.mark.parametrize('seed', range(40))
def test_tiles_match_interpolated_mean_of_windows(seed):
    random = np.random.default_rng(seed)
    size, crop, stride, output = (
        tuple(random.integers(1, n, 2).tolist()) for n in (60, 30, 30, 90)
    )
    windows = Windows(size, 4, dict(mode='slide', crop_size=crop, stride=stride, even=seed % 2))
    parts = random.random((len(windows.crops), 3, windows.shape[0] // 2, windows.shape[1] // 2))
    total, visits = np.zeros((2, 3, *(-(-side // 4) * 2 for side in size)))
    for (y, x), part in zip(windows.crops, parts, strict=True):
        region = np.s_[:, y.start // 2 : y.stop // 2, x.start // 2 : x.stop // 2]
        total[region] += part
        visits[region] += 1
    mean = total / visits
    np.testing.assert_allclose(windows.merge_logits(parts, np.concatenate), mean)

    def interpolate(logits, *axes):
        centers = [(np.arange(count) + 0.5) * step + offset - 0.5 for count, step, offset in axes]
        grid = np.meshgrid(*centers, indexing='ij')
        return map_coordinates(logits[0], grid, order=1, mode='nearest')

    actual = np.zeros(output)
    for tile, rows, columns in windows.iter_output_tiles(parts, np.concatenate, output, 200):
        assert (np.array(tile.shape[1:]) <= np.array(parts.shape[2:]) + 1).all()
        axes = [(p.pixels.stop - p.pixels.start, p.step, p.offset) for p in (rows, columns)]
        actual[rows.pixels, columns.pixels] += interpolate(tile, *axes)
    axes = [(length, side / length / 2, 0) for side, length in zip(size, output, strict=True)]
    np.testing.assert_allclose(actual, interpolate(mean, *axes))
