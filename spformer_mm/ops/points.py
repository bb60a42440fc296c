"""Neighbor search and sampling of SPNet's points, for padded batches.

Positions are integers, ``[B,N,2]`` in ``[0, RESOLUTION)``, with a ``[B,N]`` validity mask whose
valid points come first. Distances are then exact, and ties go to the lower index, so no result
depends on rounding or on the rest of the batch.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import is_tracing, uses_mmcv

# Common grids divide it, and its squared diagonal is exact in float32.
RESOLUTION = 2688
# A key of distance * INDEX_SPAN + index sorts by distance, then by index.
INDEX_SPAN = 1 << 30
_PADDING_POSITION = 3 * RESOLUTION
_MAX_DISTANCES = 1 << 26
_MMCV_MAX_K = 99


def take(values: Tensor, index: Tensor) -> Tensor:
    """``[B,N,...]``, ``[B,...]`` -> the entries of each image at ``index``."""
    images = torch.arange(values.shape[0], device=index.device)
    return values[images.view(-1, *[1] * (index.ndim - 1)), index]


def _to_xyz(positions: Tensor) -> Tensor:
    return F.pad(positions.float(), (0, 1)).contiguous()


def find_nearest_neighbors(
    positions: Tensor, valid: Tensor, k: int, backend: str = 'auto'
) -> Tensor:
    """``[B,N,min(k,N)]``, nearest first. Where an image has fewer points, the rest are padding."""
    batch, count = valid.shape
    neighbor_count: Any = torch.sym_min(k, count)
    positions = torch.where(valid[..., None], positions, _PADDING_POSITION)
    eager = not is_tracing()
    if eager and batch > 1 and torch.equal(positions, positions[:1].expand_as(positions)):
        return find_nearest_neighbors(positions[:1], valid[:1], k, backend).expand(batch, -1, -1)

    def select_nearest(centers: Tensor, candidates: Tensor, index: Tensor) -> Tensor:
        dy, dx = (candidates[..., axis] - centers[..., axis, None] for axis in range(2))
        keys = torch.add(index, dy.mul_(dy).add_(dx.mul_(dx)).long(), alpha=INDEX_SPAN)
        return keys.topk(neighbor_count, largest=False).values % INDEX_SPAN

    # mmcv breaks ties at random, so it only supplies candidates, enough to cover the ties.
    candidate_count = torch.sym_min(2 * k + 8, count)
    if uses_mmcv(backend, positions) and candidate_count <= _MMCV_MAX_K:
        from mmcv.ops import knn

        index = knn(candidate_count, _to_xyz(positions), _to_xyz(positions)).transpose(1, 2).long()
        return select_nearest(positions, take(positions, index), index)
    index, positions = torch.arange(count, device=positions.device), positions.int()
    chunks = positions.split(max(_MAX_DISTANCES // (batch * count), 1), 1) if eager else [positions]
    return torch.cat([select_nearest(chunk, positions[:, None], index) for chunk in chunks], 1)


def sample_farthest_points(
    positions: Tensor, valid: Tensor, count: int, backend: str = 'auto'
) -> Tensor:
    """``[B,count]``, starting at point 0. An image with fewer points repeats some."""
    positions = torch.where(valid[..., None], positions, positions[:, :1])
    if uses_mmcv(backend, positions):
        from mmcv.ops import furthest_point_sample

        return furthest_point_sample(_to_xyz(positions), count).long()
    y, x = positions.int().unbind(-1)
    indices = [torch.zeros_like(valid[:, :1], dtype=torch.int64)]
    distances = torch.full_like(y, _PADDING_POSITION**2)
    for _ in range(count - 1):
        dy, dx = y - y.gather(1, indices[-1]), x - x.gather(1, indices[-1])
        distances = torch.minimum(distances, dy * dy + dx * dx)
        indices.append(distances.argmax(1, keepdim=True))
    return torch.cat(indices, 1)


def sample_random_points(valid: Tensor, count: int, training: bool) -> Tensor:
    """``[B,count]``, valid points first. Outside training, one fixed shuffle serves all images."""
    if training:
        keys = torch.rand(valid.shape, device=valid.device)
    else:
        keys = torch.arange(valid.shape[1], device=valid.device) + 1
        for _ in range(3):
            keys = (keys * 48271 + keys * keys % 65521 * 69621) % 2147483647
    return torch.where(valid, keys, -1).topk(count).indices
