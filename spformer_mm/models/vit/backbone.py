"""The ViT that SPFormer and its DeiT baseline share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from spformer_mm.errors import UserError
from spformer_mm.models.backbone import Backbone
from spformer_mm.models.features import Feature, build_feature_info
from spformer_mm.ops.grid import NORM_EPS, disable_autocast, pad_to_multiple

from .block import build_vit_block


class Arch(NamedTuple):
    embed_dims: int
    num_heads: int
    pixel_dims: int
    cross_heads: int
    depth: int = 12


ARCHS = {'tiny': Arch(192, 3, 32, 2), 'small': Arch(384, 6, 64, 2), 'base': Arch(768, 12, 96, 3)}


def resolve_arch(arch: str | dict) -> Arch:
    if isinstance(arch, dict):
        return Arch(**arch)
    if arch not in ARCHS:
        raise UserError(f'arch is {arch!r}; expected {", ".join(ARCHS)} or a dict')
    return ARCHS[arch]


def init_linear(module: nn.Module) -> None:
    if isinstance(module, nn.Linear):
        nn.init.normal_(module.weight, std=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def _compute_bicubic_weights(old_size: int, new_size: int, device: torch.device) -> Tensor:
    """Return ``[old_size,new_size]``: Keys' kernel with a = -0.5, antialiased when downsampling."""
    step = old_size / torch.full((), new_size, dtype=torch.float32, device=device)
    sources, targets = (torch.arange(size, device=device) + 0.5 for size in (old_size, new_size))
    x = (sources[:, None] - targets * step).abs() / step.clamp(min=1)
    outer = (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2)
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, outer)
    return weights / weights.sum(0)


def resample_positions(positions: Tensor, rows: int, columns: int) -> Tensor:
    """Resample ``[1,h,w,C]`` bicubically like timm, by deterministic and exportable matmuls."""
    positions = positions[0]
    for axis, size in enumerate((rows, columns)):
        old_size = positions.shape[axis]
        if size != old_size:
            matrix = _compute_bicubic_weights(old_size, size, positions.device)
            with disable_autocast(positions):  # Their dtype sets that of the residual stream.
                positions = (positions.movedim(axis, -1) @ matrix.to(positions)).movedim(-1, axis)
    return positions.contiguous()[None]


class ViTBackbone(Backbone):
    """Position embedding, prefix tokens and ViT blocks, on an ``sh`` x ``sw`` grid of tokens.

    Args:
        arch: ``'tiny'``, ``'small'``, ``'base'``, or a dict of ``Arch``'s fields.
        patch_size: Stride of the token grid in the image.
        img_size: Image size that the position embedding is stored for. Inputs may have any size.
        prefix_tokens: Number of class and register tokens.
        block_layer_scale: Initial LayerScale value in the ViT blocks, or None for no LayerScale.
        out_indices: Indices of the blocks whose outputs are returned. Later blocks are not built.
        out_type: ``'featmap'`` for ``[B,C,sh,sw]`` or ``'cls_token'`` for ``[B,C]``.
        frozen_stages: 0 freezes the embeddings; k also freezes all layers up to the k-th block.
        with_cp: Recompute activations in the backward pass, to save memory.
    """

    def __init__(
        self,
        arch: str | dict = 'small',
        patch_size: int = 16,
        img_size: int = 224,
        prefix_tokens: int = 0,
        block_layer_scale: float | None = None,
        drop_path_rate: float = 0.0,
        out_indices: int | Sequence[int] = -1,
        out_type: str = 'featmap',
        frozen_stages: int = -1,
        with_cp: bool = False,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.arch = resolve_arch(arch)
        width, depth = self.arch.embed_dims, self.arch.depth
        indices = [out_indices] if isinstance(out_indices, int) else list(out_indices)
        if not indices or not all(-depth <= index < depth for index in indices):
            raise UserError(f'{out_indices=} must be block indices from {-depth} to {depth - 1}')
        if out_type != 'featmap' and not (out_type == 'cls_token' and prefix_tokens):
            raise UserError(f"{out_type=}; expected 'featmap', or 'cls_token' with prefix_tokens")
        self.out_indices = [index % depth for index in indices]
        self.patch_size, self.out_type = patch_size, out_type
        self.frozen_stages, self.with_cp = frozen_stages, with_cp

        size = max(img_size // patch_size, 1)
        self.pos_embed = nn.Parameter(torch.randn(1, size, size, width) * 0.02)
        self.prefix_tokens = prefix_tokens
        if prefix_tokens:
            self.prefix = nn.Parameter(torch.randn(1, prefix_tokens, width) * 0.02)
        num_blocks = max(self.out_indices) + 1
        rates = (drop_path_rate * index / max(depth - 1, 1) for index in range(num_blocks))
        self.blocks = nn.ModuleList(
            build_vit_block(width, self.arch.num_heads, block_layer_scale, rate) for rate in rates
        )
        self.norm = nn.LayerNorm(width, eps=NORM_EPS)
        self.blocks.apply(init_linear)

    def _set_feature_info(self, leading_outputs: list[Feature]) -> None:
        tokens = [Feature(self.arch.embed_dims, self.patch_size)] * len(self.out_indices)
        self.feature_info = build_feature_info(leading_outputs + tokens)

    def resize_pos_embed(self, weights: dict[str, Tensor], prefix: str = '') -> None:
        """Resize, in place, a position embedding that was stored for another ``img_size``."""
        for parameter, key in self.get_position_embeddings(weights, prefix):
            weights[key] = resample_positions(weights[key], *parameter.shape[1:3])

    def _load_from_state_dict(self, weights: dict, prefix: str, *others: Any) -> None:
        self.resize_pos_embed(weights, prefix)
        super()._load_from_state_dict(weights, prefix, *others)

    def convert_patch_embedding(self, weight: Tensor, bias: Tensor) -> dict[str, Tensor]:
        """Return the weights that reproduce a ViT's patch embedding ``[Cs,C,p,p]``, ``[Cs]``."""
        raise NotImplementedError

    def _get_embedding_layers(self) -> list[nn.Module]:
        """Return the layers that map an image to tokens."""
        raise NotImplementedError

    def get_layer_depths(self) -> dict[Tensor, int]:
        """Map each parameter of the embeddings and blocks to the number of blocks after it."""
        stem = nn.ModuleList(self._get_embedding_layers())
        embeddings = [*self.parameters(recurse=False), *stem.parameters()]
        layers = [embeddings, *(block.parameters() for block in self.blocks)]
        return {p: len(self.blocks) - depth for depth, layer in enumerate(layers) for p in layer}

    def _get_layers_up_to(self, blocks: int) -> list[nn.Module]:
        final = [self.norm] if blocks >= len(self.blocks) else []
        return [*self._get_embedding_layers(), *list(self.blocks)[:blocks], *final]

    def _freeze_stages(self) -> None:
        if self.frozen_stages >= 0:
            for parameter in self.parameters(recurse=False):
                parameter.requires_grad_(False)
            for layer in self._get_layers_up_to(self.frozen_stages):
                layer.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> 'ViTBackbone':
        super().train(mode)
        self._freeze_stages()
        return self

    def _run_layer(self, layer: nn.Module, *inputs: Any) -> Any:
        if self.with_cp and torch.is_grad_enabled():
            return checkpoint(layer, *inputs, use_reentrant=False)
        return layer(*inputs)

    def _build_sequence(self, tokens: Tensor) -> Tensor:
        """``[B,sh,sw,C]`` -> ``[B,N,C]``, with positions added and prefix tokens prepended."""
        sequence = (tokens + resample_positions(self.pos_embed, *tokens.shape[1:3])).flatten(1, 2)
        if not self.prefix_tokens:
            return sequence
        return torch.cat([self.prefix.expand(sequence.shape[0], -1, -1), sequence], 1)

    def _split_prefix(self, sequence: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
        """``[B,N,C]`` -> the prefix tokens, and the others as ``[B,sh,sw,C]``."""
        prefix, tokens = sequence.split([self.prefix_tokens, shape[0] * shape[1]], 1)
        return prefix, tokens.unflatten(1, shape)

    def _compute_output(self, sequence: Tensor, shape: Sequence[int]) -> Tensor:
        if self.out_type == 'cls_token':
            return self.norm(sequence[:, 0])
        return self.norm(sequence[:, self.prefix_tokens :].unflatten(1, shape)).permute(0, 3, 1, 2)


@MODELS.register_module()
class PlainViT(ViTBackbone):
    """The paper's DeiT baseline, ``[B,C,H,W]`` -> ``[B,Cs,sh,sw]``; see ``ViTBackbone``.

    ``out_image`` prepends the input image to the outputs, for ``PixelDetail``.
    """

    def __init__(self, in_channels: int = 3, out_image: bool = False, **vit_options: Any) -> None:
        super().__init__(**vit_options)
        self.out_image = out_image
        self._set_feature_info([Feature(in_channels, 1)] * out_image)
        self.stem = nn.Conv2d(in_channels, self.arch.embed_dims, self.patch_size, self.patch_size)
        self._freeze_stages()

    def convert_patch_embedding(self, weight: Tensor, bias: Tensor) -> dict[str, Tensor]:
        return {'stem.weight': weight, 'stem.bias': bias}

    def _get_embedding_layers(self) -> list[nn.Module]:
        return [self.stem]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        tokens = self.stem(pad_to_multiple(images, self.patch_size)).permute(0, 2, 3, 1)
        sequence, outputs = self._build_sequence(tokens), {}
        for index, block in enumerate(self.blocks):
            sequence = self._run_layer(block, sequence)
            if index in self.out_indices:
                outputs[index] = self._compute_output(sequence, tokens.shape[1:3])
        return (*[images] * self.out_image, *(outputs[index] for index in self.out_indices))
