"""A single-head association between a fine and a coarse map, for the head and the neck."""

import torch.nn.functional as F
from mmcv.cnn import ConvModule
from torch import Tensor, nn

from spformer_mm.errors import UserError
from spformer_mm.ops import associate
from spformer_mm.ops.association import compute_log_bilinear_weights
from spformer_mm.ops.grid import ceil_div, pad_to

# About two crops per GPU are too few for batch statistics. A single process uses plain BatchNorm.
SYNC_NORM = {'type': 'SyncBN'}


def build_conv_layers(
    in_channels: int, channels: int, num_convs: int, norm_cfg: dict, stride: int = 1
) -> nn.Sequential:
    """Build ``num_convs`` 3x3 conv-norm-ReLU layers. ``stride`` applies to the first."""
    layers = nn.Sequential()
    for _ in range(num_convs):
        layers.append(ConvModule(in_channels, channels, 3, stride, 1, norm_cfg=norm_cfg))
        in_channels, stride = channels, 1
    return layers


class PixelAssociation(nn.Module):
    """Eq. 3, ``A_ip = softmax_p(q_i . k_p / sqrt(channels) + position_bias)``, over 3x3 cells.

    Key ``k_p`` sums projections of token p and of its cell's mean pixel. The bias is initialized
    to log bilinear weights. ``num_convs`` 3x3 convolutions (none in the paper) refine the pixels.
    """

    def __init__(
        self,
        pixel_dim: int,
        token_dim: int,
        cell_size: int,
        channels: int = 32,
        num_convs: int = 2,
        norm_cfg: dict | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = (pixel_dim, token_dim)
        self.cell_size = cell_size
        self.scale = channels**-0.5
        self.refine = build_conv_layers(pixel_dim, channels, num_convs, norm_cfg or SYNC_NORM)
        self.out_channels = pixel_dim = channels if num_convs else pixel_dim
        self.query = nn.Conv2d(pixel_dim, channels, 1)
        self.token_key = nn.Conv2d(token_dim, channels, 1, bias=False)
        self.cell_key = nn.Conv2d(pixel_dim, channels, 1, bias=False)
        self.position_bias = nn.Parameter(compute_log_bilinear_weights(cell_size))

    def forward(self, pixels: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Map pixels ``[B,Cp,h,w]`` and tokens ``[B,Cs,sh,sw]`` to A and the refined pixels.

        They are ``[B,9,H,W]`` and ``[B,out_channels,H,W]``, padded to ``cell_size * (sh, sw)``.
        """
        if any(ceil_div(pixels.shape[dim], self.cell_size) != tokens.shape[dim] for dim in (2, 3)):
            raise UserError(
                f'the pixel map is {list(pixels.shape[2:])} and the token map '
                f'{list(tokens.shape[2:])}; expected a size ratio of {self.cell_size}. '
                "Check the head's strides and in_index, and SPFormer's out_pixels=True"
            )
        if (widths := (pixels.shape[1], tokens.shape[1])) != self.in_channels:
            raise UserError(f'in_channels is {self.in_channels}, but the backbone gives {widths}')
        pixels = self.refine(
            pad_to(pixels, *(length * self.cell_size for length in tokens.shape[2:]))
        )
        keys = self.token_key(tokens) + self.cell_key(F.avg_pool2d(pixels, self.cell_size))
        return associate(self.query(pixels), keys * self.scale, self.position_bias), pixels
