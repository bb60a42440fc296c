"""Stems: image ``[B,C,H,W]`` -> pixels ``[B,Cp,h,w]`` -> initial superpixels ``[B,Cs,sh,sw]``."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spformer_mm.errors import UserError


def build_pixel_stem(kind: str, in_channels: int, pixel_dim: int, stride: int) -> nn.Module:
    if kind == 'patchify':
        return nn.Conv2d(in_channels, pixel_dim, stride, stride)
    if kind != 'conv':
        raise UserError(f"stem is {kind!r}; expected 'patchify' or 'conv'")
    if stride not in (2, 4, 8, 16):
        raise UserError(f"pixel_stride is {stride}; stem='conv' expects 2, 4, 8 or 16")
    layers: list[nn.Module] = []
    for level in reversed(range(stride.bit_length() - 1)):
        width = pixel_dim >> level
        layers += [nn.Conv2d(in_channels, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width)]
        if level:
            layers.append(nn.GELU())
        in_channels = width
    return nn.Sequential(*layers)


class PooledStart(nn.Module):
    """The paper's 1x1 convolution and average pooling. They commute, so pooling runs first."""

    def __init__(self, pixel_dim: int, token_dim: int, cell_size: int) -> None:
        super().__init__()
        self.cell_size = cell_size
        self.projection = nn.Linear(pixel_dim, token_dim)

    def forward(self, pixels: Tensor) -> Tensor:
        pooled = F.avg_pool2d(pixels, self.cell_size)
        return self.projection(pooled.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def build_token_stem(kind: str, pixel_dim: int, token_dim: int, cell_size: int) -> nn.Module:
    if kind == 'pool':
        return PooledStart(pixel_dim, token_dim, cell_size)
    if kind == 'conv':
        return nn.Conv2d(pixel_dim, token_dim, cell_size, cell_size)
    raise UserError(f"token_start is {kind!r}; expected 'pool' or 'conv'")


def factor_patch_embedding(weight: Tensor, pixel_dim: int, stride: int) -> tuple[Tensor, Tensor]:
    """Factor a ``[Cs,C,p,p]`` kernel into an isometry ``[Cp,C,s,s]`` and ``[Cs,Cp,p/s,p/s]``."""
    in_channels = weight.shape[1]
    patch_dim = in_channels * stride * stride
    if pixel_dim < patch_dim:
        raise UserError(f'loading a ViT needs pixel_dims >= {patch_dim}; got {pixel_dim}')
    stem_weight = nn.init.orthogonal_(torch.empty(pixel_dim, in_channels, stride, stride))
    return stem_weight, F.conv2d(weight, stem_weight, stride=stride)
