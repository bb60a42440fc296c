import pytest
import torch

from spformer_mm.errors import UserError
from spformer_mm.models.segmentation.detail import PixelDetail
from spformer_mm.models.spformer.backbone import SPFormer

from ..support import ARCH, randomize_parameters


@pytest.mark.parametrize('size', [(1, 1), (17, 33), (30, 64)])
def test_output_has_stride_2_and_tokens_pass_through(size):
    maps = SPFormer(ARCH, out_pixels=True, out_image=True)(torch.randn(2, 3, *size))
    detail, tokens = PixelDetail((3, 8), 6)(maps)
    assert detail.shape == (2, 6, *((side + 1) // 2 for side in size))
    assert tokens is maps[-1]


def test_receptive_field_is_centered():
    neck = randomize_parameters(PixelDetail((3, 8))).eval()
    image, pixels, tokens = torch.zeros(1, 3, 61, 75), torch.randn(1, 8, 16, 19), torch.zeros(1)
    before, _ = neck((image, pixels, tokens))
    image[..., 42, 22] = 9
    rows, columns = (neck((image, pixels, tokens))[0] != before).any(1)[0].nonzero().T
    assert (rows.min() + rows.max()) / 2 == pytest.approx(42 / 2, abs=1)
    assert (columns.min() + columns.max()) / 2 == pytest.approx(22 / 2, abs=1)


@pytest.mark.parametrize(
    'options, message', [({}, 'out_image'), (dict(out_image=True, pixel_stride=8), 'stride 4')]
)
def test_incompatible_backbone_raises(options, message):
    with pytest.raises(UserError, match=message):
        PixelDetail((3, 8))(SPFormer(ARCH, out_pixels=True, **options)(torch.randn(1, 3, 32, 32)))
