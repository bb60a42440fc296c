"""Initialization from a timm ViT. Incompatible weights raise ``UserError``."""

from typing import Any

import numpy as np
import timm
import torch
from mmengine.logging import print_log
from mmengine.registry import WEIGHT_INITIALIZERS
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import Mlp, resample_abs_pos_embed, resample_patch_embed
from timm.models.vision_transformer import Block, VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn
from torchvision.transforms.functional import normalize, to_tensor

from spformer_mm.checkpoints.serialization import load_weights, read_checkpoint
from spformer_mm.errors import UserError


@WEIGHT_INITIALIZERS.register_module()
class PretrainedViT:
    """``init_cfg`` that makes a backbone or a classifier reproduce a timm ViT's outputs.

    Args:
        model: The timm model name.
        checkpoint: Path of a local file with that model's weights, instead of the download.
    """

    def __init__(self, model: str, checkpoint: str | None = None) -> None:
        self.name = model
        self.checkpoint = checkpoint

    def __call__(self, module: Any) -> None:
        vit = load_timm_model(self.name, self.checkpoint, plain_vit=True)
        backbone = getattr(module, 'backbone', module)
        source = self.checkpoint or self.name
        if vit.blocks[0].attn.num_heads != backbone.arch.num_heads:
            raise UserError(
                f'{source} has {vit.blocks[0].attn.num_heads} heads of width {vit.embed_dim}; '
                f'this arch has {backbone.arch.num_heads} of width {backbone.arch.embed_dims}'
            )
        load_weights(backbone, convert_timm_weights(vit, backbone), source)
        note = ''
        if backbone is not module:
            if vit.num_classes == module.head.fc.out_features:
                load_weights(module.head.fc, vit.head.state_dict(), source)
            else:
                note = ' num_classes differs, so the classifier is randomly initialized.'
        print_log(f'Initialized from {source}.{note}', logger='current')


def load_timm_model(name: str, checkpoint: str | None = None, plain_vit: bool = False) -> Any:
    """Return timm's model ``name`` with its published weights, or those in ``checkpoint``."""
    try:
        # timm's random initialization must not advance the caller's RNG state.
        with torch.random.fork_rng(devices=[]):
            model = timm.create_model(name, pretrained=checkpoint is None)
    except Exception as error:  # The hub client and each file format raise different types.
        raise UserError(
            f'timm cannot load {name}: {error}\nOffline, pass a local file of its weights. '
            "If a download was truncated, delete it from Hugging Face's cache."
        ) from error
    if plain_vit and not is_plain_vit(model):
        raise UserError(f'{name} is not a plain ViT such as DeiT, AugReg, DINO or DINOv2')
    if checkpoint:
        weights = read_checkpoint(checkpoint)['state_dict']
        try:
            weights = checkpoint_filter_fn(weights, model) if plain_vit else weights
        except Exception as error:  # The filter resizes tensors without validating shapes.
            raise UserError(f'{checkpoint}: these are not weights of {name} ({error})') from error
        load_weights(model, weights, checkpoint)
    return model


def to_imagenet_input(rgb: np.ndarray) -> Tensor:
    """uint8 ``[H,W,3]`` -> ``[1,3,H,W]``, normalized with ImageNet's mean and std."""
    return normalize(to_tensor(rgb.copy()), IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)[None]


def is_plain_vit(vit: Any) -> bool:
    if type(vit) is not VisionTransformer or type(block := vit.blocks[0]) is not Block:
        return False
    return (
        type(block.mlp) is Mlp
        and isinstance(block.mlp.act, nn.GELU | timm.layers.GELU)
        and vit.pos_embed is not None
        and not hasattr(vit.patch_embed, 'backbone')
        and isinstance(vit.norm, nn.LayerNorm)
        and all(isinstance(layer, nn.Identity) for layer in (vit.norm_pre, block.attn.q_norm))
    )


@torch.no_grad()
def convert_timm_weights(vit: Any, backbone: Any) -> dict[str, Tensor]:
    """Convert a timm ViT's weights to a ``state_dict`` for the ``ViTBackbone`` ``backbone``."""
    weights = vit.blocks[: len(backbone.blocks)].state_dict(prefix='blocks.')
    weights |= vit.norm.state_dict(prefix='norm.')

    positions = vit.pos_embed
    if vit.num_prefix_tokens:
        prefix = torch.cat([t for t in (vit.cls_token, vit.reg_token) if t is not None], 1)
        if not vit.no_embed_class:
            prefix = prefix + positions[:, : vit.num_prefix_tokens]
            positions = positions[:, vit.num_prefix_tokens :]
        weights['prefix'] = prefix
    grid = list(backbone.pos_embed.shape[1:3])
    positions = resample_abs_pos_embed(positions, grid, vit.patch_embed.grid_size, 0)
    weights['pos_embed'] = positions.unflatten(1, grid)

    # The built-in configs use ImageNet normalization. Any other is a per-channel affine map,
    # which folds into the patch embedding.
    mean, std = (torch.tensor(vit.pretrained_cfg[key]).view(1, 3, 1, 1) for key in ('mean', 'std'))
    target_mean = torch.tensor(IMAGENET_DEFAULT_MEAN).view_as(mean)
    target_std = torch.tensor(IMAGENET_DEFAULT_STD).view_as(std)
    in_channels = next(backbone.stem.parameters()).shape[1]
    if in_channels not in (1, 3):  # Other band counts use a scalar mean and std.
        target_mean, target_std = target_mean.mean(), target_std.mean()
    patches = vit.patch_embed.proj.weight
    bias = vit.patch_embed.proj.bias + (patches * (target_mean - mean) / std).sum((1, 2, 3))
    patches = resample_patch_embed(patches * target_std / std, [backbone.patch_size] * 2)
    if in_channels < 3:
        patches = timm.models.adapt_input_conv(in_channels, patches)
    weights |= backbone.convert_patch_embedding(patches, bias)
    if in_channels > 3:
        # Band i gets color i % 3's weights, divided by the number of bands with that color.
        # Only the stem is expanded, so pixel_dims can stay the same as for three bands.
        colors = torch.arange(in_channels) % 3
        band_counts = colors.bincount()[colors].view(1, -1, 1, 1)
        weights['stem.weight'] = weights['stem.weight'][:, colors] / band_counts
    return weights
