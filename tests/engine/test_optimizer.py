import copy

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from torch import nn

from spformer_mm.engine.device import select_device
from spformer_mm.errors import UserError

from ..support import ARCH, build_from_config


def get_learning_rates(backbone, **paramwise):
    model = nn.ModuleDict(dict(backbone=backbone, decode_head=nn.Linear(2, 2)))
    config = dict(
        constructor='FusedOptimConstructor',
        optimizer=dict(type='AdamW', lr=8.0),
        paramwise_cfg=paramwise,
    )
    groups = build_optim_wrapper(model, config).optimizer.param_groups
    lr = {parameter: group['lr'] for group in groups for parameter in group['params']}
    return {name: lr[p] for name, p in model.named_parameters() if p in lr}


@pytest.mark.parametrize('kind', ['SPFormer', 'PlainViT'])
def test_layer_decay_scales_lr_by_depth(kind):
    backbone = build_from_config(dict(type=kind, arch=ARCH, prefix_tokens=1))
    actual = get_learning_rates(
        backbone, layer_decay=0.5, custom_keys=dict(decode_head=dict(lr_mult=3))
    )
    expected = {'blocks.0': 2, 'blocks.1': 4, 'blocks.2': 8, 'backbone.norm': 8, 'stages': 8}
    expected |= {'decode_head': 24, 'stem': 1, 'token_start': 1, 'pos_embed': 1, 'prefix': 1}
    for name, lr in actual.items():
        assert [lr] == [value for part, value in expected.items() if part in name], name


def test_layer_decay_rejects_other_backbones():
    with pytest.raises(UserError, match='layer_decay'):
        get_learning_rates(nn.Linear(2, 2), layer_decay=0.5)


def test_custom_keys_are_independent():
    head = nn.ModuleDict(dict(position_bias=nn.Linear(2, 2), conv=nn.Linear(2, 2)))
    keys = dict(head=dict(lr_mult=10), position_bias=dict(decay_mult=0.5))
    config = dict(
        constructor='FusedOptimConstructor',
        optimizer=dict(type='AdamW', lr=1.0, weight_decay=2.0),
        paramwise_cfg=dict(flat_decay_mult=0.0, custom_keys=keys),
    )
    groups = build_optim_wrapper(nn.ModuleDict(dict(head=head)), config).optimizer.param_groups
    settings = {
        p: (group['lr'], group['weight_decay']) for group in groups for p in group['params']
    }
    assert [settings[p] for p in head.parameters()] == [(10, 1), (10, 1), (10, 2), (10, 0)]


def test_fused_adamw_matches_plain_adamw_on_channels_last_gradients():
    model = nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.Conv2d(4, 8, 1)).to(select_device())
    reference = copy.deepcopy(model)
    config = dict(constructor='FusedOptimConstructor', optimizer=dict(type='AdamW'))
    images = torch.randn(2, 5, 5, 4).to(select_device()).permute(0, 3, 1, 2)
    build_optim_wrapper(model, config).update_params(model(images).square().sum())
    reference(images).square().sum().backward()
    torch.optim.AdamW(reference.parameters(), foreach=False).step()
    torch.testing.assert_close(model.state_dict(), reference.state_dict())
