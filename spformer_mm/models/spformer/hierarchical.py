"""The four-stage network of Table 7, with SViT-S's widths and depths."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from mmengine.registry import MODELS
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from spformer_mm.models.backbone import Backbone
from spformer_mm.models.features import Feature, build_feature_info
from spformer_mm.models.vit.backbone import init_linear
from spformer_mm.ops.grid import disable_autocast, pad_to_multiple

from .cross_attention import ConvPosition, PixelUpdate, build_cross_attention
from .stems import PooledStart
from .variants import SuperTokenSampling


def _build_conv_bn(in_dim: int, out_dim: int, stride: int, kernel_size: int = 3) -> nn.Sequential:
    conv = nn.Conv2d(in_dim, out_dim, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_dim))


class Blocks(nn.Module):
    """ViT blocks on ``[B,H,W,C]``, each preceded by a CPE."""

    def __init__(self, width: int, drop_path_rates: Sequence[float]) -> None:
        super().__init__()
        self.positions = nn.ModuleList(ConvPosition(width) for _ in drop_path_rates)
        self.blocks = nn.ModuleList(
            Block(width, max(width // 64, 1), qkv_bias=True, drop_path=rate)
            for rate in drop_path_rates
        )

    def forward(self, tokens: Tensor) -> Tensor:
        for position, block in zip(self.positions, self.blocks, strict=True):
            with disable_autocast(tokens):  # This CPE is on the residual stream itself.
                tokens = position(tokens)
            tokens = block(tokens.flatten(1, 2)).reshape(tokens.shape)
        return tokens


class SuperpixelStage(nn.Module):
    """Pools pixels ``[B,H,W,C]`` into superpixels, runs the blocks, and updates them by Eq. 1."""

    def __init__(
        self, width: int, expansion: int, cell_size: int, rates: Sequence[float], iterations: list
    ) -> None:
        super().__init__()
        token_dim = width * expansion
        self.start = PooledStart(width, token_dim, cell_size)
        self.iterations = nn.ModuleList(
            build_cross_attention(config, width, token_dim, 2, 1e-5, True) for config in iterations
        )
        self.blocks = Blocks(token_dim, rates)
        # The blocks reach the output only through this update, so its LayerScale starts at 1.
        self.update = PixelUpdate(width, token_dim, layer_scale=1.0)

    def forward(self, pixels: Tensor) -> Tensor:
        height, width = pixels.shape[1:3]
        maps = pad_to_multiple(pixels.permute(0, 3, 1, 2), self.start.cell_size)
        pixels, tokens = maps.permute(0, 2, 3, 1), self.start(maps).permute(0, 2, 3, 1)
        tokens = tokens.to(pixels.dtype)
        for iteration in self.iterations:
            pixels, tokens, association = iteration(pixels, tokens)
        return self.update(pixels, self.blocks(tokens), association)[:, :height, :width]


@MODELS.register_module()
class HierarchicalSPFormer(Backbone):
    """Maps images ``[B,3,H,W]`` to ``([B,out_channels,H/32,W/32],)``.

    Args:
        cell_sizes: One per stage that runs on superpixels. The later stages run on pixels.
        expansion: Ratio of the superpixel width to the pixel width.
        super_tokens: Use SViT's association instead of the cross-attention.
        cross_attention: As in ``SPFormer``.
    """

    def __init__(
        self,
        widths: Sequence[int] = (64, 128, 320, 512),
        depths: Sequence[int] = (3, 5, 9, 3),
        cell_sizes: Sequence[int] = (8, 4),
        expansion: int = 1,
        super_tokens: bool = False,
        out_channels: int = 1024,
        drop_path_rate: float = 0.0,
        init_cfg: dict | None = None,
        cross_attention: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.feature_info = build_feature_info([Feature(out_channels, 2 << len(widths))])
        iterations = [{'type': SuperTokenSampling}] if super_tokens else [cross_attention] * 2
        stem_dim, out_dim = widths[0] // 2, widths[0]
        shapes = (3, stem_dim, 2), (stem_dim, stem_dim, 1), (stem_dim, out_dim, 2)
        stem = [_build_conv_bn(*shape).append(nn.GELU()) for shape in shapes]
        self.entries = nn.ModuleList([nn.Sequential(*stem, _build_conv_bn(out_dim, out_dim, 1))])
        self.entries.extend(_build_conv_bn(*pair, 2) for pair in pairwise(widths))
        self.stages = nn.ModuleList()
        for index, width in enumerate(widths):
            blocks = range(sum(depths[:index]), sum(depths[: index + 1]))
            rates = [drop_path_rate * block / (sum(depths) - 1) for block in blocks]
            self.stages.append(
                SuperpixelStage(width, expansion, cell_sizes[index], rates, iterations)
                if index < len(cell_sizes)
                else Blocks(width, rates)
            )
        self.last = _build_conv_bn(widths[-1], out_channels, 1, kernel_size=1).append(nn.SiLU())
        self.stages.apply(init_linear)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        maps = images.contiguous(memory_format=torch.channels_last)
        for entry, stage in zip(self.entries, self.stages, strict=True):
            stream = entry(maps).permute(0, 2, 3, 1).to(images.dtype)
            maps = stage(stream).permute(0, 3, 1, 2)
        return (self.last(maps),)
