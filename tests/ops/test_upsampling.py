import pytest
import torch
import torch.nn.functional as F

from spformer_mm.ops import Axis, upsample, upsample_argmax, upsample_cross_entropy, upsampling


@pytest.fixture(params=[300, 1 << 19], ids=['many tiles', 'few tiles'])
def tiles(request, monkeypatch):
    monkeypatch.setattr(upsampling, 'CPU_TILE', request.param)


def upsample_reference(logits, stride, size):
    return F.interpolate(logits, scale_factor=stride, mode='bilinear')[..., : size[0], : size[1]]


@pytest.mark.parametrize('size', [(1, 1), (3, 2), (17, 33), (40, 301)])
def test_upsample_matches_interpolate(size, tiles):
    logits = torch.randn(2, 5, 7, 9, dtype=torch.float64)
    axes = Axis(size[0], 7 / size[0]), Axis(size[1], 9 / size[1])
    expected = F.interpolate(logits, size, mode='bilinear')
    torch.testing.assert_close(upsample(logits, *axes), expected)
    assert torch.equal(upsample_argmax(logits, *axes), expected.argmax(1))


def test_offset_selects_window():
    logits = torch.randn(1, 3, 8, 8)
    window = upsample(logits, Axis(5, 0.25, 11 / 4), Axis(9, 0.25, 23 / 4))
    torch.testing.assert_close(window, upsample_reference(logits, 4, (32, 32))[..., 11:16, 23:])


@pytest.mark.parametrize('weighted', [False, True])
@pytest.mark.parametrize('stride, size', [(4, (1, 1)), (4, (17, 133)), (16, (33, 20)), (3, (7, 9))])
def test_cross_entropy_matches_torch(stride, size, weighted, tiles):
    shape = [-(-side // stride) for side in size]
    logits = (torch.randn(3, 6, *shape, dtype=torch.float64) * 5).requires_grad_()
    labels = torch.randint(6, (3, *size))
    labels[1:][torch.rand(2, *size) < 0.3] = 255
    weight = torch.rand(6, dtype=torch.float64) if weighted else None
    total, count, accuracy = upsample_cross_entropy(logits, labels, stride, 255, weight)
    full = upsample_reference(logits, stride, size)
    expected = F.cross_entropy(full, labels, weight, ignore_index=255)
    torch.testing.assert_close(total / count, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(3 * v, logits) for v in (total / count, expected))
    )
    is_correct = (full.argmax(1) == labels)[labels != 255]
    assert accuracy.item() == pytest.approx(100 * is_correct.double().mean().item())


@pytest.mark.parametrize('label', [4, -1, 254])
def test_out_of_range_label_gives_nan(label):
    labels = torch.zeros(1, 8, 8, dtype=torch.int64)
    labels[0, 3, 3] = label
    assert upsample_cross_entropy(torch.randn(1, 4, 2, 2), labels, 4)[0].isnan()
