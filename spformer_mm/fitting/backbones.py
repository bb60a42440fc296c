"""Configuring the backbone of ``fit`` from the architecture of a timm ViT."""

import timm
import torch
from mmengine.config import Config

from spformer_mm.errors import UserError
from spformer_mm.models.vit.backbone import ARCHS
from spformer_mm.models.vit.from_timm import is_plain_vit

DEFAULT_BACKBONE = 'small'  # the one in the base configs
_ALIASES = {'small': 'vit_small_patch14_dinov2.lvd142m', 'base': 'vit_base_patch14_dinov2.lvd142m'}
_DISPLAY_NAMES = {_ALIASES['small']: 'DINOv2-S', _ALIASES['base']: 'DINOv2-B'}


def configure_backbone(config: Config, name: str) -> None:
    """Set the architecture and initial weights in place. ``name`` is an alias or a timm name."""
    timm_name, backbone = _ALIASES.get(name, name), config.model.backbone
    if timm_name == backbone.init_cfg.model:
        return
    expected = "expected 'small', 'base' or the timm name of a plain ViT such as DeiT or DINOv2"
    try:
        with torch.device('meta'):
            vit = timm.create_model(timm_name)
    except Exception as error:  # timm raises different types for names, tags and hub errors.
        raise UserError(f'backbone is {name!r}; {expected} ({error})') from error
    if not is_plain_vit(vit):
        raise UserError(f'backbone is {name!r}, which is not a plain ViT; {expected}')
    block, depth = vit.blocks[0], len(vit.blocks)
    # Only a classifier has a pixel branch, which needs 48 channels to reproduce the ViT.
    arch = ARCHS['small']._replace(
        embed_dims=vit.embed_dim, num_heads=block.attn.num_heads, depth=depth
    )
    backbone.arch = arch._asdict()
    backbone.prefix_tokens, backbone.frozen_stages = vit.num_prefix_tokens, depth
    backbone.block_layer_scale = 1.0 if hasattr(block.ls1, 'gamma') else None
    backbone.init_cfg.model = timm_name
    if 'decode_head' in config.model:
        set_depth(config, depth)
    elif not vit.has_class_token:
        raise UserError(f'backbone is {name!r}, which lacks the class token of a classifier')


def set_depth(config: Config, depth: int) -> None:
    """Make a segmentor read its ViT after ``depth`` blocks, and after two thirds of them."""
    indices = {max(count - 1, 0) for count in (2 * depth // 3, depth)}
    config.model.backbone.out_indices = tuple(sorted(indices))


def get_backbone_name(config: Config) -> str:
    """Return the name of the pretrained ViT for messages, or ``'ViT'`` if the config has none."""
    name = (config.model.backbone.get('init_cfg') or {}).get('model', 'ViT')
    return _DISPLAY_NAMES.get(name, name)
