"""PointConv's gather and weighted sums, without the ``[T,K,C]`` tensor between them."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import common
from .common import Value, add_rows, load_rows, store_rows


@triton.jit
def _mix(
    features: Value, neighbors: Value, weights: Value, mixed: Value, d_features: Value,
    d_weights: Value, point_count: Value, K: tl.constexpr, M: tl.constexpr, C: tl.constexpr,
    BT: tl.constexpr, BM: tl.constexpr, BC: tl.constexpr,
) -> None:  # fmt: skip
    """Writes ``mixed`` or, in the backward pass, reads its gradient from there."""
    point = tl.program_id(0).to(tl.int64) * BT + tl.arange(0, BT)
    exists, m, c = point < point_count, tl.arange(0, BM), tl.arange(0, BC)
    pointers = mixed + (point[:, None, None] * M + m[None, :, None]) * C + c[None, None, :]
    mask = exists[:, None, None] & (m < M)[None, :, None] & (c < C)[None, None, :]
    tile = tl.zeros((BT, BM, BC), tl.float32)
    if d_weights is not None:
        tile += tl.load(pointers, mask, 0.0)
    for k in range(K):
        row = tl.load(neighbors + point * K + k, exists, 0)
        feature = load_rows(features, row, exists, c, C).to(tl.float32)[:, None, :]
        weight = load_rows(weights, point * K + k, exists, m, M).to(tl.float32)[:, :, None]
        if d_weights is not None:
            store_rows(d_weights, point * K + k, exists, m, M, tl.sum(tile * feature, 2))
            add_rows(d_features, row, exists, c, C, tl.sum(tile * weight, 1))
        else:
            tile += weight * feature
    if d_weights is None:
        tl.store(pointers, tile, mask)


def _launch(
    features: Tensor, neighbors: Tensor, weights: Tensor, mixed: Tensor,
    d_features: Tensor | None = None, d_weights: Tensor | None = None,
) -> None:  # fmt: skip
    (point_count, k, units), channels = weights.shape, features.shape[1]
    tile = {'BM': triton.next_power_of_2(units), 'BC': common.get_block_size(channels)}
    points = max(4096 // (tile['BM'] * tile['BC']), 1)
    common.launch(
        _mix, (triton.cdiv(point_count, points),), features=features, neighbors=neighbors,
        weights=weights, mixed=mixed, d_features=d_features, d_weights=d_weights,
        point_count=point_count, K=k, M=units, C=channels, BT=points, **tile,
    )  # fmt: skip


def _allocate_result(features: Tensor, neighbors: Tensor, weights: Tensor) -> Tensor:
    return common.allocate_output(features, weights.shape[0], weights.shape[2], features.shape[1])


def _allocate_gradients(
    features: Tensor, _: Tensor, weights: Tensor, *__: Any
) -> tuple[Tensor, Tensor]:
    return common.allocate_accumulator(features), common.allocate_output(weights, *weights.shape)


@torch.library.custom_op('spformer_mm::mix_neighbors', mutates_args=())
def mix_neighbors(features: Tensor, neighbors: Tensor, weights: Tensor) -> Tensor:
    mixed = _allocate_result(features, neighbors, weights)
    _launch(features, neighbors, weights, mixed)
    return mixed


@torch.library.custom_op('spformer_mm::mix_neighbors_backward', mutates_args=())
def mix_neighbors_backward(
    features: Tensor, neighbors: Tensor, weights: Tensor, d_mixed: Tensor
) -> tuple[Tensor, Tensor]:
    gradients = _allocate_gradients(features, neighbors, weights)
    _launch(features, neighbors, weights, d_mixed, *gradients)
    return gradients


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
    d_features, d_weights = mix_neighbors_backward(*ctx.saved_tensors, gradient)
    return d_features, None, d_weights


mix_neighbors.register_fake(_allocate_result)
mix_neighbors_backward.register_fake(_allocate_gradients)
mix_neighbors.register_autograd(
    _backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)
