"""SPFormer: a ViT whose tokens are learned superpixels.

Shapes: the pixel map has Cp channels, the ``sh`` x ``sw`` superpixels (tokens) have Cs, the
cross-attention has G heads, and a cell has P pixels. Equation numbers are the SPFormer paper's.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from spformer_mm.errors import UserError
from spformer_mm.models.features import Feature
from spformer_mm.models.vit.backbone import ViTBackbone, init_linear
from spformer_mm.ops.association import compute_log_bilinear_weights
from spformer_mm.ops.grid import ceil_div, from_cells, pad_to_multiple

from . import stems
from .cross_attention import CrossAttention, PixelUpdate, build_cross_attention


class Stage(nn.Module):
    """One SCA module (Eqs. 2-4). In every stage but the first, the Eq. 1 update precedes it."""

    def __init__(self, update: PixelUpdate | None, iterations: list[nn.Module]) -> None:
        super().__init__()
        self.update = update
        self.iterations = nn.ModuleList(iterations)

    def forward(
        self, pixels: Tensor, tokens: Tensor, association: Tensor | None, return_association: bool
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        if self.update is not None:
            pixels = self.update(pixels, tokens, association)
        for iteration in self.iterations:
            pixels, tokens, association = iteration(pixels, tokens, return_association)
        return pixels, tokens, association


@MODELS.register_module()
class SPFormer(ViTBackbone):
    """The SPFormer backbone. It also takes ``ViTBackbone``'s arguments, except ``patch_size``.

    Args:
        pixel_stride: Stride of the pixel map in the image.
        cell_size: Stride of the superpixel grid in the pixel map.
        pixel_dims: Cp. Defaults to that of ``arch``.
        cross_heads: G. Defaults to that of ``arch``.
        stage_blocks: Indices of the ViT blocks that a cross-attention stage precedes.
        iterations: Number of cross-attention iterations per stage.
        layer_scale: Initial LayerScale value in the cross-attention.
        locality: Add log bilinear weights to the scores, which favors the nearest superpixels.
        stem: ``'patchify'``, or ``'conv'`` for 3x3 stride-2 convolutions.
        token_start: ``'pool'`` as in the paper, or ``'conv'``, which can load a ViT's weights.
        out_pixels: Prepend the pixel map ``[B,Cp,H/pixel_stride,W/pixel_stride]`` to the outputs.
        out_image: Prepend the input image to all other outputs, for ``PixelDetail``.
        cross_attention: The config of a registered module to use instead of ``CrossAttention``.
    """

    def __init__(
        self,
        arch: str | dict = 'small',
        in_channels: int = 3,
        pixel_stride: int = 4,
        cell_size: int = 4,
        pixel_dims: int | None = None,
        cross_heads: int | None = None,
        stage_blocks: Sequence[int] = (0, 2),
        iterations: int = 2,
        layer_scale: float = 1e-5,
        stem: str = 'patchify',
        token_start: str = 'pool',
        out_pixels: bool = False,
        out_image: bool = False,
        locality: bool = False,
        cross_attention: dict | None = None,
        **vit_options: Any,
    ) -> None:
        super().__init__(arch, patch_size=pixel_stride * cell_size, **vit_options)
        pixel_dim, token_dim = pixel_dims or self.arch.pixel_dims, self.arch.embed_dims
        heads = cross_heads or self.arch.cross_heads
        if pixel_dim % heads or token_dim % heads:
            raise UserError(f'cross_heads={heads} must divide widths {pixel_dim} and {token_dim}')
        if iterations < 1:
            raise UserError(f'iterations must be at least 1; got {iterations}')
        self.pixel_dims, self.pixel_stride, self.cell_size = pixel_dim, pixel_stride, cell_size
        self.out_pixels, self.out_image = out_pixels, out_image
        image, pixels = Feature(in_channels, 1), Feature(pixel_dim, pixel_stride)
        self._set_feature_info([image] * out_image + [pixels] * out_pixels)
        self.stem = stems.build_pixel_stem(stem, in_channels, pixel_dim, pixel_stride)
        self.token_start = stems.build_token_stem(token_start, pixel_dim, token_dim, cell_size)

        blocks = sorted({block for block in stage_blocks if block < len(self.blocks)})
        self.stages = nn.ModuleDict()
        for block in blocks:
            # No later layer reads the final pixel update. Omitting it for every task
            # lets a segmentor load a classifier's backbone without missing keys.
            num_updates = iterations - (block == blocks[-1])
            update = PixelUpdate(pixel_dim, token_dim, layer_scale) if block != blocks[0] else None
            layers = [
                build_cross_attention(
                    cross_attention, pixel_dim, token_dim, heads, layer_scale, step < num_updates
                )
                for step in range(iterations)
            ]
            self.stages[str(block)] = Stage(update, layers)
        self.stages.apply(init_linear)
        for layer in self.stages.modules():
            if locality and isinstance(layer, CrossAttention):
                layer.place_bias = compute_log_bilinear_weights(cell_size)
        self._freeze_stages()

    def forward(self, images: Tensor, with_associations: bool = False) -> Any:
        """Map images ``[B,C,H,W]`` to one output per ``out_indices``, by default ``[B,Cs,sh,sw]``.

        ``with_associations`` also returns each stage's last association, ``[B,G,9,h,w]``. The final
        iteration has no Eq. 3, so its association is Eq. 2's weights, normalized per pixel.
        """
        pixels, tokens = self._compute_embeddings(pad_to_multiple(images, self.patch_size))
        shape = tokens.shape[1:3]
        sequence, association, outputs = self._build_sequence(tokens), None, {}
        associations = []
        for index, block in enumerate(self.blocks):
            if str(index) in self.stages:
                stage, (prefix, tokens) = (
                    self.stages[str(index)],
                    self._split_prefix(sequence, shape),
                )
                pixels, tokens, association = self._run_layer(
                    stage, pixels, tokens, association, with_associations
                )
                if with_associations:
                    weights = from_cells(association.flatten(3, 4).mT, *pixels.shape[1:3])
                    associations.append(weights.permute(0, 3, 1, 2).unflatten(1, (-1, 9)))
                sequence = torch.cat([prefix, tokens.flatten(1, 2)], 1)
            sequence = self._run_layer(block, sequence)
            if index in self.out_indices:
                outputs[index] = self._compute_output(sequence, shape)
        maps = tuple(outputs[index] for index in self.out_indices)
        if self.out_pixels:
            height, width = (ceil_div(size, self.pixel_stride) for size in images.shape[-2:])
            maps = (pixels[:, :height, :width].permute(0, 3, 1, 2), *maps)
        maps = (images, *maps) if self.out_image else maps
        return (maps, associations) if with_associations else maps

    def _compute_embeddings(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = self.stem(images.contiguous(memory_format=torch.channels_last))
        # A 16-bit residual stream would round off the small LayerScale updates.
        stream = pixels.permute(0, 2, 3, 1).to(self.pos_embed.dtype)
        return stream, self.token_start(pixels).permute(0, 2, 3, 1)

    def convert_patch_embedding(self, weight: Tensor, bias: Tensor) -> dict[str, Tensor]:
        if not isinstance(self.stem, nn.Conv2d) or not isinstance(self.token_start, nn.Conv2d):
            raise UserError("loading a ViT's weights needs stem='patchify' and token_start='conv'")
        stem_weight, token_weight = stems.factor_patch_embedding(
            weight, self.pixel_dims, self.pixel_stride
        )
        return {
            'stem.weight': stem_weight,
            'stem.bias': torch.zeros(self.pixel_dims),
            'token_start.weight': token_weight,
            'token_start.bias': bias,
            **self.stages.state_dict(prefix='stages.'),
        }

    def _get_embedding_layers(self) -> list[nn.Module]:
        return [self.stem, self.token_start]

    def _get_layers_up_to(self, blocks: int) -> list[nn.Module]:
        stages = [stage for block, stage in self.stages.items() if int(block) < blocks]
        return super()._get_layers_up_to(blocks) + stages
