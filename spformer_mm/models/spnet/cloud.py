"""A batch of superpixels as 2D point clouds."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from spformer_mm.errors import UserError
from spformer_mm.ops.backend import is_tracing
from spformer_mm.ops.point_features import segment_mean
from spformer_mm.ops.points import RESOLUTION, find_nearest_neighbors, take


class Neighborhood(NamedTuple):
    indices: Tensor  # [T,K], into the packed features
    offsets: Tensor  # [T,K,2], in cells of the stage's grid
    valid: Tensor  # [T,K,1], false where an image has fewer than K points


def _count_ids(ids: Tensor, num_ids: int) -> Tensor:
    """``bincount`` whose size does not depend on the data."""
    return ids.new_zeros(num_ids).scatter_add(0, ids, torch.ones_like(ids))


def _check_positive(count: Any) -> int:
    """Declare ``count >= 1`` to the exporter, which cannot infer that every image has a point."""
    torch._check(count >= 1)
    return count


def find_true_indices(mask: Tensor) -> Tensor:
    indices = mask.nonzero()[:, 0]
    _check_positive(indices.shape[0])
    return indices


class PointCloud:
    """The positions of a batch's T points.

    Features are packed image by image, ``[T,C]``, so no layer processes padding. Only neighbor
    search and sampling use ``padded_positions`` ``[B,N,2]`` and its mask ``valid`` ``[B,N]``.

    Args:
        positions: ``[T,2]`` integers below ``RESOLUTION``.
        image_indices: ``[T]``, ascending; every image has a point.
    """

    def __init__(self, positions: Tensor, image_indices: Tensor, batch_size: int) -> None:
        self.positions, self.image_indices, self.batch_size = positions, image_indices, batch_size
        sizes, device = _count_ids(image_indices, batch_size), image_indices.device
        self.starts = sizes.cumsum(0) - sizes
        self.slots = (
            torch.arange(image_indices.shape[0], device=device) - self.starts[image_indices]
        )
        max_size = _check_positive(sizes.max().item())
        self.valid = torch.arange(max_size, device=device) < sizes[:, None]
        self.padded_positions = positions.new_zeros(*self.valid.shape, 2)
        self.padded_positions[image_indices, self.slots] = positions

    def select_points(self, indices: Tensor) -> 'PointCloud':
        return PointCloud(self.positions[indices], self.image_indices[indices], self.batch_size)

    def compute_cell_ids(self, grid_size: int) -> Tensor:
        """Return ``[T]``: each point's cell in a square grid, numbered across the batch."""
        row, column = (self.positions * grid_size // RESOLUTION).unbind(1)
        return (self.image_indices * grid_size + row) * grid_size + column

    def find_neighborhood(self, k: int, grid_size: int, backend: str = 'auto') -> Neighborhood:
        slots = find_nearest_neighbors(self.padded_positions, self.valid, k, backend)
        valid = take(self.valid, slots)[self.image_indices, self.slots]
        starts = self.starts[self.image_indices, None]
        indices = starts + slots[self.image_indices, self.slots] * valid
        offsets = self.positions[indices] - self.positions[:, None]
        return Neighborhood(indices, offsets * (grid_size / RESOLUTION), valid[..., None])


def remap_ids(ids: Tensor, num_ids: int) -> tuple[Tensor, Tensor]:
    """Return ``ids`` renumbered consecutively, and the original id of each new id."""
    used = _count_ids(ids, num_ids) > 0
    return (used.cumsum(0) - 1)[ids], find_true_indices(used)


def average_positions(positions: Tensor, segments: Tensor, count: int) -> Tensor:
    """Average ``[T,2]`` by segment to ``[count,2]``. Integer sums are order-independent."""
    sums = positions.new_zeros(count, 2).scatter_add_(0, segments[:, None].expand(-1, 2), positions)
    return sums // _count_ids(segments, count)[:, None]


def _limit_ids(ids: Tensor) -> Tensor:
    min_id, max_id = torch.stack(torch.aminmax(ids)).tolist()
    if min_id < 0:
        raise UserError(f'superpixel ids must not be negative; got {min_id}')
    return ids if max_id < max(ids.shape[1], 1 << 16) else ids.unique(return_inverse=True)[1]


def pool_superpixels(features: Tensor, superpixels: Tensor) -> tuple[Tensor, PointCloud, Tensor]:
    """Eq. 1: average ``[B,C,H,W]`` by label ``[B,H,W]`` into ``[T,C]``.

    Also returns the cloud and each pixel's point index ``[B,H,W]``. Points are ordered by their
    first pixel, so the result is independent of the superpixel numbering.
    """
    batch_size, height, width = superpixels.shape
    device, ids = features.device, superpixels.long().flatten(1)
    if not is_tracing():
        ids = _limit_ids(ids)
    span = _check_positive(ids.max().item() + 1)
    ids = (ids + torch.arange(batch_size, device=device)[:, None] * span).flatten()

    pixel_indices = torch.arange(ids.shape[0], device=device)
    first = ids.new_full((batch_size * span,), ids.shape[0])
    first = first.scatter_reduce(0, ids, pixel_indices, 'amin')[ids]
    is_first = first == pixel_indices
    indices, first = (is_first.cumsum(0) - 1)[first], find_true_indices(is_first)

    # Both axes have the same scale, so distances are isotropic in a non-square image.
    max_side: Any = torch.sym_max(height, width)
    odd_indices = (2 * torch.arange(size, device=device) + 1 for size in (height, width))
    centers = [index * RESOLUTION // (2 * max_side) for index in odd_indices]
    coordinates = torch.stack(torch.meshgrid(*centers, indexing='ij'), -1).view(-1, 2)
    positions = average_positions(coordinates.repeat(batch_size, 1), indices, first.shape[0])
    cloud = PointCloud(positions, first // (height * width), batch_size)
    pooled = segment_mean(features.permute(0, 2, 3, 1).flatten(0, 2), indices, first.shape[0])
    return pooled, cloud, indices.view(batch_size, height, width)
