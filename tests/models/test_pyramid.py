import pytest
import torch
import torch.nn.functional as F

from spformer_mm.errors import UserError
from spformer_mm.models.segmentation.pyramid import SuperpixelPyramid
from spformer_mm.models.spformer.backbone import SPFormer

from .. import literal
from ..support import ARCH, randomize_parameters


@pytest.mark.parametrize('size', [(1, 1), (17, 33), (64, 96)])
@pytest.mark.parametrize('out_indices', [-1, (0, 1, 1, 2)])
def test_level_shapes(size, out_indices):
    maps = SPFormer(ARCH, out_pixels=True, out_indices=out_indices)(torch.randn(2, 3, *size))
    expected = [(2, 5, *(-(-side // stride) for side in size)) for stride in (4, 8, 16, 32)]
    assert [level.shape for level in SuperpixelPyramid((8, 24), 5)(maps)] == expected


def test_fine_levels_match_equation_1():
    neck = randomize_parameters(SuperpixelPyramid((8, 24), 5, strides=(4, 8)))
    pixels, tokens = torch.randn(2, 8, 8, 12), torch.randn(2, 24, 2, 3)
    association, refined = neck.associate(pixels, tokens)
    for index, level in enumerate(neck((pixels, tokens))):
        expanded = literal.expand(neck.from_tokens[index](tokens), association)
        full = expanded + neck.from_pixels[str(4 << index)](refined)
        torch.testing.assert_close(level, F.avg_pool2d(full, 1 << index))


def test_missing_pixel_map_raises():
    with pytest.raises(UserError, match='out_pixels'):
        SuperpixelPyramid((8, 24))(SPFormer(ARCH)(torch.randn(1, 3, 32, 32)))
