"""SPNet's five methods to downsample a point cloud to at most ``grid`` x ``grid`` points."""

import torch
from torch import Tensor, nn

from spformer_mm.errors import UserError
from spformer_mm.ops.backend import is_tracing
from spformer_mm.ops.point_features import gather_rows, segment_max, segment_mean
from spformer_mm.ops.points import (
    INDEX_SPAN,
    RESOLUTION,
    sample_farthest_points,
    sample_random_points,
)

from .cloud import PointCloud, average_positions, find_true_indices, remap_ids

METHODS = ('grid-mean', 'grid-max', 'grid-mid', 'random', 'fps')


class Downsample(nn.Module):
    """Maps features ``[T,C]`` and their cloud to fewer points. Eq. 3 skips empty grid cells."""

    ops_backend = 'auto'

    def __init__(self, method: str, grid: int) -> None:
        super().__init__()
        if method not in METHODS:
            raise UserError(f'downsample is {method!r}; expected one of {", ".join(METHODS)}')
        self.method, self.grid = method, grid

    def extra_repr(self) -> str:
        return f'{self.method}, grid={self.grid}'

    def forward(self, features: Tensor, cloud: PointCloud) -> tuple[Tensor, PointCloud]:
        if self.method in ('random', 'fps'):
            indices = self._sample_points(cloud)
            return gather_rows(features, indices, self.ops_backend), cloud.select_points(indices)
        cells, occupied = remap_ids(
            cloud.compute_cell_ids(self.grid), cloud.batch_size * self.grid**2
        )
        if self.method == 'grid-mid':
            indices = self._find_nearest_to_centers(cloud, cells, occupied.shape[0])
            return gather_rows(features, indices, self.ops_backend), cloud.select_points(indices)
        reduce = segment_mean if self.method == 'grid-mean' else segment_max
        positions = average_positions(cloud.positions, cells, occupied.shape[0])
        cloud = PointCloud(positions, occupied // self.grid**2, cloud.batch_size)
        return reduce(features, cells, occupied.shape[0]), cloud

    def _sample_points(self, cloud: PointCloud) -> Tensor:
        if is_tracing():
            raise UserError(f'SPNet with downsample={self.method!r} cannot be exported')
        count = min(self.grid**2, cloud.valid.shape[1])
        if self.method == 'fps':
            slots = sample_farthest_points(
                cloud.padded_positions, cloud.valid, count, self.ops_backend
            )
        else:
            slots = sample_random_points(cloud.valid, count, self.training)
        selected = torch.zeros_like(cloud.valid).scatter_(1, slots, True)
        return find_true_indices(selected[cloud.image_indices, cloud.slots])

    def _find_nearest_to_centers(self, cloud: PointCloud, cells: Tensor, count: int) -> Tensor:
        distances = (cloud.positions * self.grid % RESOLUTION - RESOLUTION // 2).square().sum(1)
        keys = distances * INDEX_SPAN + torch.arange(cells.shape[0], device=cells.device)
        nearest = keys.max().repeat(count).scatter_reduce(0, cells, keys, 'amin')
        return nearest % INDEX_SPAN
