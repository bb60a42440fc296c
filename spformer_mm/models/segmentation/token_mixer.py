"""The neck that adapts a frozen ViT's tokens to a task."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn

from spformer_mm.models.features import Feature, require_in_channels


@MODELS.register_module()
class TokenMixer(BaseModule):
    """Merges token maps into ``[B,out_channels,sh,sw]``: a linear layer, then a 3x3 conv MLP.

    Args:
        in_channels: C of each of the last inputs ``[B,C,sh,sw]``. Earlier inputs pass through.
        dropout: Probability of zeroing an input channel, per training image.
    """

    def __init__(
        self,
        in_channels: Sequence[int] = (),
        out_channels: int = 192,
        dropout: float = 0.0,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        require_in_channels(in_channels, self)
        self.out_channels = out_channels
        self.num_maps, hidden = len(in_channels), 2 * out_channels
        self.dropout = nn.Dropout2d(dropout)
        self.merge = nn.Linear(sum(in_channels), out_channels)
        self.norm_in, self.norm_out = nn.LayerNorm(out_channels), nn.LayerNorm(out_channels)
        self.widen, self.narrow = nn.Linear(out_channels, hidden), nn.Linear(hidden, out_channels)
        self.local = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)

    @staticmethod
    def infer_options(features: list[Feature], config: dict) -> dict:
        coarsest_stride = features[-1].stride
        return {'in_channels': tuple(c for c, stride in features if stride == coarsest_stride)}

    def get_output_features(self, features: list[Feature]) -> list[Feature]:
        return [*features[: -self.num_maps], Feature(self.out_channels, features[-1].stride)]

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        stacked = self.dropout(torch.cat(list(inputs[-self.num_maps :]), 1))
        tokens = self.merge(stacked.permute(0, 2, 3, 1)).to(self.norm_in.weight.dtype)
        hidden = self.local(self.widen(self.norm_in(tokens)).permute(0, 3, 1, 2))
        tokens = self.norm_out(tokens + self.narrow(F.gelu(hidden).permute(0, 2, 3, 1)))
        return (*inputs[: -self.num_maps], tokens.permute(0, 3, 1, 2))
