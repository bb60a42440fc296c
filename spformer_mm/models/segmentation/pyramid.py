"""The neck that builds a feature pyramid from superpixels, for mmseg's decode heads."""

from collections.abc import Sequence

import torch.nn.functional as F
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn

from spformer_mm.errors import UserError
from spformer_mm.models.features import Feature, require_in_channels
from spformer_mm.ops import expand
from spformer_mm.ops.grid import ceil_div

from .association import PixelAssociation


@MODELS.register_module()
class SuperpixelPyramid(BaseModule):
    """Maps ``(pixels [B,Cp,H/4,W/4], *tokens [B,Cs,H/16,W/16])`` to ``[B,out_channels,H/s,W/s]``.

    At strides s = 4 and 8, tokens are expanded by Eq. 1 and added to the projected pixels.

    Args:
        in_channels: ``(Cp, Cs)``. The backbone outputs one token map, or one per level.
        strides: The levels to build. A level that the decoder does not read gets no gradient.
        association: ``PixelAssociation``'s ``channels``, ``num_convs`` and ``norm_cfg``.
    """

    ops_backend = 'auto'

    def __init__(
        self,
        in_channels: Sequence[int] = (),
        out_channels: int = 256,
        strides: Sequence[int] = (4, 8, 16, 32),
        association: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        if not set(strides) <= {4, 8, 16, 32} or min(strides) > 8:
            raise UserError(f'strides must be among 4, 8, 16, 32 and include 4 or 8; got {strides}')
        require_in_channels(in_channels, self)
        pixel_dim, token_dim = in_channels
        self.out_channels, self.strides = out_channels, strides
        self.associate = PixelAssociation(pixel_dim, token_dim, 4, **(association or {}))
        self.from_tokens = nn.ModuleList(nn.Conv2d(token_dim, out_channels, 1) for _ in strides)
        self.from_pixels = nn.ModuleDict(
            {
                str(stride): nn.Conv2d(self.associate.out_channels, out_channels, 1, bias=False)
                for stride in strides
                if stride < 16
            }
        )

    @staticmethod
    def infer_options(features: list[Feature], config: dict) -> dict:
        return {'in_channels': (features[0].channels, features[-1].channels)}

    def get_output_features(self, features: list[Feature]) -> list[Feature]:
        return [Feature(self.out_channels, stride) for stride in self.strides]

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        pixels, *tokens = inputs
        if len(tokens) not in (1, len(self.strides)):
            raise UserError(
                f'SuperpixelPyramid got {len(inputs)} maps; expected a pixel map (out_pixels=True) '
                f'and 1 or {len(self.strides)} token maps'
            )
        association, refined = self.associate(pixels, tokens[-1])
        levels = []
        for index, stride in enumerate(self.strides):
            level = self.from_tokens[index](tokens[index % len(tokens)])
            if stride > 16:
                level = F.max_pool2d(level, 2, ceil_mode=True)
            elif stride < 16:
                # Averaging an association is exact here: each block lies inside one cell.
                pool_size = stride // 4
                level = expand(level, F.avg_pool2d(association, pool_size), self.ops_backend)
                level = level + self.from_pixels[str(stride)](F.avg_pool2d(refined, pool_size))
                height, width = (ceil_div(length, pool_size) for length in pixels.shape[2:])
                level = level[..., :height, :width]
            levels.append(level)
        return tuple(levels)
