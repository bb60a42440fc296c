"""Moving SPNet's features between points. Features are packed: ``[T,C]``, no padding."""

import torch
from torch import Tensor

from .backend import get_compute_dtype, uses_mmcv, uses_triton
from .grid import promote_to_float32

# mmcv's grouping kernel misindexes past this many gathered points.
_MMCV_MAX_GROUPED = 2_097_152


def segment_mean(features: Tensor, segments: Tensor, count: int) -> Tensor:
    """SPNet's Eqs. 1 and 3: the mean ``[count,C]`` of each segment's rows, summed in float32."""
    rows = promote_to_float32(features)
    sums = rows.new_zeros(count, rows.shape[1]).index_add(0, segments, rows)
    sizes = rows.new_zeros(count).index_add(0, segments, rows.new_ones(rows.shape[0]))
    return (sums / sizes.clamp(min=1)[:, None]).to(features.dtype)


def segment_max(features: Tensor, segments: Tensor, count: int) -> Tensor:
    # Starting from -inf, since the backward pass would share a tie with a starting zero.
    peaks = features.new_full((count, features.shape[1]), -torch.inf)
    return peaks.scatter_reduce(0, segments[:, None].expand_as(features), features, 'amax')


def gather_rows(features: Tensor, index: Tensor, backend: str = 'auto') -> Tensor:
    """``[T,C]``, ``[M]`` or ``[M,K]`` -> ``[M,C]`` or ``[M,K,C]``."""
    if not uses_mmcv(backend, features):
        return features.index_select(0, index.flatten()).unflatten(0, index.shape)
    from mmcv.ops import gather_points, grouping_operation

    operation = gather_points if index.ndim == 1 else grouping_operation
    columns = features.float().T[None].contiguous()
    chunks = index.int().split(_MMCV_MAX_GROUPED // index[0].numel())
    parts = [operation(columns, chunk[None].contiguous())[0] for chunk in chunks]
    return torch.cat(parts, 1).movedim(0, -1).to(features.dtype)


def mix_neighbors(
    features: Tensor, neighbors: Tensor, weights: Tensor, backend: str = 'auto'
) -> Tensor:
    """M weighted sums of K neighbors: ``[T,C]``, ``[T,K]``, ``[T,K,M]`` -> ``[T,M,C]``."""
    if uses_triton('mix_neighbors', backend, features):
        features = features.to(get_compute_dtype(features))
        return torch.ops.spformer_mm.mix_neighbors(features, neighbors, weights)
    return weights.transpose(1, 2).to(features.dtype) @ gather_rows(features, neighbors, backend)
