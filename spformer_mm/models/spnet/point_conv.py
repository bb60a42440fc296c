"""2D PointConv and its blocks. Features are packed, ``[T,C]``."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spformer_mm.ops.point_features import mix_neighbors

from .cloud import Neighborhood


class PointConv(nn.Module):
    """Eq. 2, ``y_i = sum_k W(p_k - p_i) x_k``, from ``[T,in_channels]`` to ``[T,out_channels]``.

    ``W(d) = sum_m relu(hidden(d))_m W_m``. Neighbors are summed per m, so W is never materialized.
    """

    ops_backend = 'auto'

    def __init__(self, in_channels: int, out_channels: int, hidden_units: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(2, hidden_units)
        self.kernels = nn.Linear(hidden_units * in_channels, out_channels, bias=False)
        # With so few units, random ones would often be inactive or nearly parallel.
        angles = torch.arange(hidden_units) * (2 * math.pi / hidden_units)
        with torch.no_grad():
            self.hidden.weight.copy_(torch.stack([angles.sin(), angles.cos()], 1))
            is_odd = torch.arange(hidden_units) % 2
            self.hidden.bias.copy_(0.25 - 0.75 * is_odd * (hidden_units > 4))

    def forward(self, features: Tensor, neighborhood: Neighborhood) -> Tensor:
        hidden = self.hidden(neighborhood.offsets.to(features.dtype))
        weights = F.relu(hidden) * neighborhood.valid
        mixed = mix_neighbors(features, neighborhood.indices, weights, self.ops_backend)
        return self.kernels(mixed.flatten(1))


class PointNorm(nn.BatchNorm1d):
    """BatchNorm over points. A single point is normalized with the running statistics."""

    def forward(self, features: Tensor) -> Tensor:
        if not self.training or len(features) > 1:
            return super().forward(features)
        statistics = (self.running_mean, self.running_var)
        return F.batch_norm(features, *statistics, self.weight, self.bias, eps=self.eps)


def build_pointwise_layer(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(in_channels, out_channels, bias=False), PointNorm(out_channels))


class PlainBlock(nn.Module):
    def __init__(self, in_channels: int, channels: int, hidden_units: int) -> None:
        super().__init__()
        self.conv = PointConv(in_channels, channels, hidden_units)
        self.norm = PointNorm(channels)

    def forward(self, features: Tensor, neighborhood: Neighborhood) -> Tensor:
        return F.relu(self.norm(self.conv(features, neighborhood)), inplace=True)


class ResidualBlock(nn.Module):
    """ResNet's three-layer block, with PointConv as the middle layer and no channel reduction."""

    def __init__(self, in_channels: int, channels: int, hidden_units: int) -> None:
        super().__init__()
        self.before = build_pointwise_layer(in_channels, channels)
        self.middle = PlainBlock(channels, channels, hidden_units)
        self.after = build_pointwise_layer(channels, channels)
        same_width = in_channels == channels
        self.shortcut = (
            nn.Identity() if same_width else build_pointwise_layer(in_channels, channels)
        )
        nn.init.zeros_(self.after.get_parameter('1.weight'))

    def forward(self, features: Tensor, neighborhood: Neighborhood) -> Tensor:
        branch = self.middle(F.relu(self.before(features), inplace=True), neighborhood)
        return F.relu(self.shortcut(features) + self.after(branch), inplace=True)
