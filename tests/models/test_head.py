import pytest
import torch
import torch.nn.functional as F
from mmengine.config import ConfigDict
from torch.utils._python_dispatch import TorchDispatchMode

from spformer_mm.errors import UserError
from spformer_mm.models.segmentation import segmentor

from .. import literal
from ..support import ARCH, build_from_config, build_seg_samples, randomize_parameters

SIZE = (17, 33)


def build_head_and_maps(**options):
    head = build_from_config(
        {'type': 'SuperpixelHead', 'in_channels': (8, 24), 'num_classes': 4, **options}
    )
    return randomize_parameters(head), (torch.randn(2, 8, 5, 9), torch.randn(2, 24, 2, 3))


def compute_full_logits(head, maps):
    return F.interpolate(head(maps), scale_factor=4, mode='bilinear')[..., : SIZE[0], : SIZE[1]]


def make_labels(num_classes=4):
    return torch.randint(num_classes, (2, *SIZE)).masked_fill(torch.rand(2, *SIZE) < 0.2, 255)


def test_logits_match_equation_1():
    head, maps = build_head_and_maps()
    expected = literal.expand(head.conv_seg(maps[1]), head.compute_logits_and_association(maps)[1])[
        ..., :5, :9
    ]
    torch.testing.assert_close(head(maps), expected)


def test_two_classes_give_two_channels_without_warning(recwarn):
    head, maps = build_head_and_maps(num_classes=2)
    assert head(maps).shape[1] == 2 and not recwarn


def test_pixel_logits_are_added():
    head, (pixels, tokens) = build_head_and_maps(pixel_logits=True, num_convs=0)
    logits, association = head.compute_logits_and_association((pixels, tokens))
    expanded = literal.expand(head.conv_seg(tokens), association)[..., :5, :9]
    torch.testing.assert_close(logits, expanded + F.conv2d(pixels, head.conv_pixels.weight))


def test_default_loss_matches_pytorch():
    (head, maps), labels = build_head_and_maps(), make_labels()
    expected = F.cross_entropy(compute_full_logits(head, maps), labels, ignore_index=255)
    torch.testing.assert_close(
        head.loss(maps, build_seg_samples(labels), None)['loss_ce'], expected
    )


def test_class_weight_and_custom_ignore_index():
    weights = [0.5, 2.0, 1.0, 3.0]
    loss = dict(type='CrossEntropyLoss', class_weight=weights, avg_non_ignore=True, loss_weight=0.4)
    (head, maps), labels = (
        build_head_and_maps(loss_decode=loss, ignore_index=2),
        torch.randint(4, (2, *SIZE)),
    )
    expected = F.cross_entropy(
        compute_full_logits(head, maps), labels, torch.tensor(weights), ignore_index=2
    )
    torch.testing.assert_close(
        head.loss(maps, build_seg_samples(labels), None)['loss_ce'], 0.4 * expected
    )


@pytest.mark.filterwarnings('ignore::UserWarning')
@pytest.mark.parametrize(
    'options',
    [
        dict(loss_decode=dict(type='CrossEntropyLoss')),
        dict(
            loss_decode=[
                dict(type='CrossEntropyLoss'),
                dict(type='DiceLoss'),
                dict(type='CrossEntropyLoss', reduction='sum'),
            ]
        ),
        dict(
            loss_decode=dict(type='CrossEntropyLoss'),
            sampler=dict(type='OHEMPixelSampler', min_kept=50),
        ),
        dict(
            loss_decode=dict(type='CrossEntropyLoss', use_sigmoid=True),
            num_classes=2,
            out_channels=1,
        ),
    ],
    ids=['upstream mean', 'list', 'sampler', 'binary'],
)
def test_losses_match_upstream_head(options):
    head, maps = build_head_and_maps(**options)
    upstream = build_from_config(
        {'type': 'FCNHead', 'in_channels': 4, 'channels': 4, 'num_classes': 4, **options}
    )
    samples = build_seg_samples(make_labels(head.num_classes))
    actual, expected = (
        head.loss(maps, samples, None),
        upstream.loss_by_feat(compute_full_logits(head, maps), samples),
    )
    assert actual.keys() == expected.keys()
    for name in actual.keys() - ({'acc_seg'} if head.out_channels == 1 else set()):
        torch.testing.assert_close(actual[name], expected[name].reshape(()))


@pytest.mark.parametrize('options', [{}, dict(num_classes=2, out_channels=1, threshold=0.5)])
def test_all_ignored_batch_gives_zero_loss(options):
    head, maps = build_head_and_maps(**options)
    losses = head.loss(maps, build_seg_samples(torch.full((2, *SIZE), 255)), None)
    losses['loss_ce'].backward()
    assert losses['loss_ce'] == 0 and losses['acc_seg'] == 0
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_reconstruction_loss_matches_dense_reference():
    (head, maps), labels = build_head_and_maps(rebuild_weight=0.5), make_labels()
    one_hot = F.one_hot(labels.clamp(max=4)).permute(0, 3, 1, 2)[:, :4].float()
    soft_labels = F.avg_pool2d(F.pad(one_hot, (0, 15, 0, 15)), 4).flatten(2)
    superpixels = torch.eye(6).view(1, 6, 2, 3).expand(2, -1, -1, -1)
    dense = literal.expand(superpixels, head.compute_logits_and_association(maps)[1]).flatten(2)
    expanded = soft_labels @ dense.mT / dense.sum(2)[:, None] @ dense
    expected = -0.5 * (soft_labels * (expanded + 1e-6).log()).sum() / soft_labels.sum()
    torch.testing.assert_close(
        head.loss(maps, build_seg_samples(labels), None)['loss_rebuild'], expected
    )


def test_mismatched_strides_raise():
    head, maps = build_head_and_maps(strides=(4, 32))
    with pytest.raises(UserError, match='strides'):
        head(maps)
    head, maps = build_head_and_maps(strides=(8, 32))
    with pytest.raises(UserError, match='stride 8'):
        head.loss(maps, build_seg_samples(make_labels()), None)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.size = max(self.size, result.numel() if torch.is_tensor(result) else 0)
        return result


@pytest.mark.parametrize('mode', ['whole', 'slide'])
def test_full_resolution_logits_are_lazy(mode, monkeypatch):
    monkeypatch.setattr(segmentor, '_CPU_PIXELS', 2 * 128 * 128)  # two of nine windows at a time
    model = build_from_config(
        ConfigDict(
            type='FastEncoderDecoder',
            backbone=dict(type='SPFormer', arch=ARCH, out_pixels=True),
            decode_head=dict(type='SuperpixelHead', in_channels=(8, 24), num_classes=150),
            test_cfg=dict(mode=mode, crop_size=(128, 128), stride=(96, 96)),
        )
    )
    images, samples = (
        torch.randn(1, 3, 256, 256),
        build_seg_samples(torch.randint(150, (1, 256, 256))),
    )
    with LargestTensor() as largest:
        model.loss(images, samples)['decode.loss_ce'].backward()
        with torch.no_grad():
            (result,) = model.predict(images, samples)
        result.to_dict()  # as the evaluator does
    assert largest.size <= 150 * 256 * 256 / 8
    assert result.cpu().seg_logits.data.shape == (150, 256, 256)
    assert (result.seg_logits.data.argmax(0) == result.pred_sem_seg.data[0]).float().mean() > 0.999
