"""The backbones of the paper's ablations (Tables 2 and 7)."""

from typing import Any

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from spformer_mm.models.vit.backbone import resample_positions
from spformer_mm.ops import associate, pool
from spformer_mm.ops.grid import NORM_EPS, to_cells

from .backbone import SPFormer
from .cross_attention import ConvPosition


@MODELS.register_module()
class LearnedPositionSPFormer(SPFormer):
    """SPFormer with a learned pixel position embedding ``[1,h,w,Cp]`` instead of every CPE."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        size = self.pos_embed.shape[1] * self.cell_size
        self.pixel_pos_embed = nn.Parameter(torch.randn(1, size, size, self.pixel_dims) * 0.02)
        for module in self.modules():
            if isinstance(module, ConvPosition):
                # With constant zero weights, only the skip connection remains.
                for name, parameter in list(module.named_parameters()):
                    delattr(module, name)
                    module.register_buffer(name, torch.zeros_like(parameter), persistent=False)

    def _compute_embeddings(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels, tokens = super()._compute_embeddings(images)
        return pixels + resample_positions(self.pixel_pos_embed, *pixels.shape[1:3]), tokens

    def convert_patch_embedding(self, weight: Tensor, bias: Tensor) -> dict[str, Tensor]:
        weights = super().convert_patch_embedding(weight, bias)
        return {**weights, 'pixel_pos_embed': self.pixel_pos_embed}


@MODELS.register_module()
class SuperTokenSampling(nn.Module):
    """SViT's parameter-free association, ``softmax_p(I_i . mean(cell p) / sqrt(Cp))``.

    It has ``CrossAttention``'s arguments and shapes, with G = 1. ``grad=False`` detaches A.
    """

    def __init__(
        self,
        pixel_dim: int,
        token_dim: int,
        heads: int,
        layer_scale: float,
        updates_pixels: bool,
        grad: bool = False,
    ) -> None:
        super().__init__()
        self.association_grad = grad
        self.position = ConvPosition(pixel_dim)
        self.value = nn.Linear(pixel_dim, token_dim)
        self.token_gamma = nn.Parameter(torch.full((token_dim,), float(layer_scale)))

    def forward(
        self, pixels: Tensor, tokens: Tensor, return_association: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        rows, columns = tokens.shape[1:3]
        cell_size, width = pixels.shape[1] // rows, pixels.shape[3]
        normalized = F.layer_norm(self.position(pixels), (width,), eps=NORM_EPS).permute(0, 3, 1, 2)
        queries = normalized if self.association_grad else normalized.detach()
        association = associate(queries, F.avg_pool2d(queries, cell_size) * width**-0.5)
        update = self.value(pool(normalized, association, cell_size).permute(0, 2, 3, 1))
        weights = to_cells(association.permute(0, 2, 3, 1), rows, columns).transpose(3, 4)
        return pixels, tokens + self.token_gamma * update, weights[:, :, :, None]


@MODELS.register_module()
class SuperTokenViT(SPFormer):
    """SPFormer with one ``SuperTokenSampling`` step instead of each stage's cross-attention."""

    def __init__(self, association_grad: bool = False, **options: Any) -> None:
        sampling = {'type': SuperTokenSampling, 'grad': association_grad}
        super().__init__(iterations=1, cross_attention=sampling, **options)
