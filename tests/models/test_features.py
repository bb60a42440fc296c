"""``feature_info``, and the ``in_channels`` and ``strides`` that are inferred from it."""

import pytest
import torch

from spformer_mm.config.building import build_model
from spformer_mm.config.from_checkpoint import find_model_conflicts
from spformer_mm.config.loading import load_config
from spformer_mm.errors import UserError

from ..support import ARCH, ARCH_OVERRIDE, build_from_config

SMALL_BACKBONE = {'model.backbone.arch': ARCH_OVERRIDE}


@pytest.mark.parametrize(
    'config',
    [
        dict(type='SPFormer', arch=ARCH, out_pixels=True, out_image=True, out_indices=(0, 2)),
        dict(type='SuperTokenViT', arch=ARCH, pixel_stride=8, out_pixels=True),
        dict(type='PlainViT', arch=ARCH, patch_size=32, out_image=True),
        dict(type='HierarchicalSPFormer', widths=(8, 8, 8), depths=(1, 1, 1), out_channels=5),
    ],
)
def test_feature_info_describes_outputs(config):
    backbone = build_from_config(config)
    outputs = backbone(torch.zeros(2, 3, 64, 64))
    assert backbone.feature_info.channels() == [maps.shape[1] for maps in outputs]
    assert backbone.feature_info.reduction() == [64 // maps.shape[2] for maps in outputs]


@pytest.mark.parametrize(
    'name, options, shape',
    [
        ('spformer/imagenet_s16', {}, (1000,)),
        ('spformer/imagenet_s16', {'model.type': 'ImageClassifier'}, (1000,)),
        ('spformer/fit', {'model.backbone.out_indices': (0, 1, 2)}, (3, 32, 32)),
        ('spformer/custom_t16', {'model.backbone.cell_size': 8}, (3, 32, 32)),
        ('spformer/custom_t16', {'model.type': 'EncoderDecoder'}, (3, 32, 32)),
        ('baselines/custom_deit_t16', {'model.backbone.patch_size': 32}, (3, 2, 2)),
        ('spformer/decoders/ade20k_s16_setr', {}, (3, 16, 16)),
    ],
)
def test_builtin_config_follows_its_backbone(name, options, shape):
    classes = {'model.decode_head.num_classes': 3} if len(shape) > 1 else {}
    model = build_model(load_config(name, SMALL_BACKBONE | options | classes)).eval()
    assert model(torch.zeros(1, 3, 64, 64)).shape[1:] == shape


def test_third_party_backbone_is_probed():
    backbone = dict(type='ResNet', depth=18, stem_channels=4, base_channels=4, out_indices=(1, 3))
    config = dict(
        type='FastEncoderDecoder',
        backbone=backbone,
        decode_head=dict(type='SuperpixelHead', num_classes=3),
        auxiliary_head=dict(type='LinearPatchHead', in_index=0, num_classes=3),
    )
    model = build_from_config(config)
    assert (model.decode_head.in_channels, model.decode_head.stride) == ((8, 32), 8)
    assert (model.auxiliary_head.in_channels, model.auxiliary_head.stride) == (8, 8)
    assert model.backbone.training and model.backbone.norm1.num_batches_tracked == 0


@pytest.mark.parametrize(
    'name, option, message',
    [
        ('ade20k_s16', {'model.backbone.out_pixels': False}, 'out_pixels=True'),
        ('camvid_t16', {'model.backbone.out_image': False}, 'out_image=True'),
        ('camvid_t16', {'model.decode_head.in_index': (0, 5)}, 'the head has 2 inputs'),
        ('camvid_t16', {'model.backbone.cross_attention.type': 'CrossAtention'}, 'CrossAttention?'),
    ],
)
def test_missing_input_is_named(name, option, message):
    with pytest.raises(UserError, match=message):
        build_model(load_config(f'spformer/{name}', SMALL_BACKBONE | option))


def test_stored_widths_conflict_only_with_explicit_ones():
    saved = load_config('spformer/camvid_t16', {'model.decode_head.strides': (2, 16)}).to_dict()
    assert not find_model_conflicts(saved, load_config('spformer/camvid_t16'))
    other = load_config('spformer/camvid_t16', {'model.decode_head.strides': (4, 16)})
    assert find_model_conflicts(saved, other)
