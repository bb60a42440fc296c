"""Bilinear upsampling fused with cross-entropy, and with argmax.

For the loss a program is a *quad*: the stride x stride pixels between four logit positions.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import common
from .common import Value, load_rows


@triton.jit
def _get_corner_index(image: Value, y: Value, x: Value, height: Value, width: Value) -> Value:
    y, x = tl.minimum(tl.maximum(y, 0), height - 1), tl.minimum(tl.maximum(x, 0), width - 1)
    return (image * height + y) * width + x


@triton.jit
def _get_corner_weight(y_fraction: Value, x_fraction: Value, CORNER: tl.constexpr) -> Value:
    return (y_fraction if CORNER // 2 else 1 - y_fraction) * (
        x_fraction if CORNER % 2 else 1 - x_fraction
    )


@triton.jit
def _update_max(tile: Value, start: Value, peak: Value, best: Value) -> Value:
    top, index = tl.max(tile, 1, return_indices=True)
    return tl.maximum(peak, top), tl.where(top > peak, start + index, best)


@triton.jit
def _compute_cross_entropy(
    logits: Value, labels: Value, weights: Value, normalizers: Value, losses: Value,
    predictions: Value, d_loss: Value, d_logits: Value, height: Value, width: Value, rows: Value,
    columns: Value, K: tl.constexpr, STRIDE: tl.constexpr, BP: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    quad, p = tl.program_id(0).to(tl.int64), tl.arange(0, BP)
    image = quad // ((height + 1) * (width + 1))
    top, left = quad // (width + 1) % (height + 1) - 1, quad % (width + 1) - 1
    dy, dx = p // STRIDE - STRIDE // 2, p % STRIDE - STRIDE // 2
    y, x = (top + 1) * STRIDE + dy, (left + 1) * STRIDE + dx
    exists = (p < STRIDE * STRIDE) & (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
    pixel = (image * rows + y) * columns + x
    y_fraction, x_fraction = (
        ((dy + 0.5) / STRIDE + 0.5)[:, None],
        ((dx + 0.5) / STRIDE + 0.5)[:, None],
    )
    label, weight = tl.load(labels + pixel, exists, 0), tl.load(weights + pixel, exists, 0.0)

    peak, mass = tl.full((BP,), float('-inf'), tl.float32), tl.zeros((BP,), tl.float32)
    label_logit, best = tl.zeros((BP,), tl.float32), tl.zeros((BP,), tl.int32)
    if d_loss is not None:
        peak = tl.load(normalizers + 2 * pixel, exists, float('inf'))
        mass = tl.load(normalizers + 2 * pixel + 1, exists, 1.0)
        weight *= tl.load(d_loss)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        tile = tl.zeros((BP, BK), tl.float32)
        for corner in tl.static_range(4):
            offsets = (
                _get_corner_index(image, top + corner // 2, left + corner % 2, height, width) * K
                + k
            )
            tile += (
                _get_corner_weight(y_fraction, x_fraction, corner)
                * tl.load(logits + offsets, k < K, 0.0)[None, :]
            )
        tile = tl.where((k < K)[None, :], tile, float('-inf'))
        is_label = k[None, :] == label[:, None]
        if d_loss is not None:
            tile = tl.exp(tile - peak[:, None]) / mass[:, None] - is_label.to(tl.float32)
            tile *= weight[:, None]
            for corner in tl.static_range(4):
                offsets = (
                    _get_corner_index(image, top + corner // 2, left + corner % 2, height, width)
                    * K
                    + k
                )
                total = tl.sum(_get_corner_weight(y_fraction, x_fraction, corner) * tile, 0)
                tl.atomic_add(d_logits + offsets, total, k < K, sem='relaxed')
        else:
            new_peak, best = _update_max(tile, start, peak, best)
            mass = mass * tl.exp(peak - new_peak) + tl.sum(tl.exp(tile - new_peak[:, None]), 1)
            label_logit += tl.sum(tl.where(is_label, tile, 0.0), 1)
            peak = new_peak
    if d_loss is None:
        tl.store(normalizers + 2 * pixel, peak, exists)
        tl.store(normalizers + 2 * pixel + 1, mass, exists)
        tl.store(predictions + pixel, best, exists)
        tl.store(losses + quad, tl.sum(weight * (peak - label_logit + tl.log(mass)), 0))


@triton.jit
def _compute_argmax(
    logits: Value, labels: Value, count: Value, height: Value, width: Value, rows: Value,
    row_step: Value, row_offset: Value, columns: Value, column_step: Value, column_offset: Value,
    K: tl.constexpr, BP: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    pixel = tl.program_id(0).to(tl.int64) * BP + tl.arange(0, BP)
    exists, image = pixel < count, pixel // columns // rows
    y = (pixel // columns % rows + 0.5) * row_step + row_offset - 0.5
    x = (pixel % columns + 0.5) * column_step + column_offset - 0.5
    top, left = tl.floor(y).to(tl.int32), tl.floor(x).to(tl.int32)
    peak, best = tl.full((BP,), float('-inf'), tl.float32), tl.zeros((BP,), tl.int32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        tile = tl.zeros((BP, BK), tl.float32)
        for corner in tl.static_range(4):
            offsets = _get_corner_index(image, top + corner // 2, left + corner % 2, height, width)
            tile += _get_corner_weight(y - top, x - left, corner)[:, None] * load_rows(
                logits, offsets, exists, k, K
            )
        peak, best = _update_max(tl.where((k < K)[None, :], tile, float('-inf')), start, peak, best)
    tl.store(labels + pixel, best, exists)


def _count_quads(logits: Tensor) -> int:
    return logits.shape[0] * (logits.shape[2] + 1) * (logits.shape[3] + 1)


def _launch_loss(
    logits: Tensor, labels: Tensor, weights: Tensor, stride: int, **buffers: Tensor
) -> None:
    pixels, unused = (
        common.get_block_size(stride * stride),
        ('losses', 'predictions', 'd_loss', 'd_logits'),
    )
    common.launch(
        _compute_cross_entropy, (_count_quads(logits),), logits=logits.permute(0, 2, 3, 1),
        labels=labels, weights=weights, **dict.fromkeys(unused) | buffers, height=logits.shape[2],
        width=logits.shape[3], rows=labels.shape[1], columns=labels.shape[2], K=logits.shape[1],
        STRIDE=stride, BP=pixels, BK=32 if pixels <= 64 else 16, num_warps=min(max(pixels // 32, 1),
        8),
    )  # fmt: skip


def _allocate_loss_outputs(
    logits: Tensor, labels: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        common.allocate_output(logits, _count_quads(logits), dtype=torch.float32),
        common.allocate_output(labels, *labels.shape, dtype=torch.int32),
        common.allocate_output(logits, *labels.shape, 2, dtype=torch.float32),
    )


@torch.library.custom_op('spformer_mm::upsample_cross_entropy', mutates_args=())
def upsample_cross_entropy(
    logits: Tensor, labels: Tensor, weights: Tensor, stride: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted sum of the losses, the predictions, and each softmax's peak and mass."""
    losses, predictions, normalizers = _allocate_loss_outputs(logits, labels)
    _launch_loss(
        logits,
        labels,
        weights,
        stride,
        normalizers=normalizers,
        losses=losses,
        predictions=predictions,
    )
    return losses.sum(), predictions, normalizers


@upsample_cross_entropy.register_fake
def _infer_loss_outputs(logits: Tensor, labels: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    losses, predictions, normalizers = _allocate_loss_outputs(logits, labels)
    return losses.sum(), predictions, normalizers


def _allocate_gradient(logits: Tensor, *_: Any) -> Tensor:
    return common.allocate_accumulator(logits.permute(0, 2, 3, 1))


@torch.library.custom_op('spformer_mm::upsample_cross_entropy_backward', mutates_args=())
def upsample_cross_entropy_backward(
    logits: Tensor,
    labels: Tensor,
    weights: Tensor,
    normalizers: Tensor,
    d_loss: Tensor,
    stride: int,
) -> Tensor:
    """The logits' gradient, channels-last."""
    d_logits = _allocate_gradient(logits)
    _launch_loss(
        logits, labels, weights, stride, normalizers=normalizers, d_loss=d_loss, d_logits=d_logits
    )
    return d_logits


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:3], output[2])
    ctx.stride = inputs[3]


def _backward(ctx: Any, d_loss: Tensor, *_: Any) -> tuple:
    d_logits = upsample_cross_entropy_backward(*ctx.saved_tensors, d_loss, ctx.stride)
    return d_logits.permute(0, 3, 1, 2), None, None, None


def _allocate_labels(
    logits: Tensor, rows: int, _: float, __: float, columns: int, *___: float
) -> Tensor:
    return common.allocate_output(logits, logits.shape[0], rows, columns, dtype=torch.int64)


@torch.library.custom_op('spformer_mm::upsample_argmax', mutates_args=())
def upsample_argmax(
    logits: Tensor, rows: int, row_step: float, row_offset: float,
    columns: int, column_step: float, column_offset: float,
) -> Tensor:  # fmt: skip
    axes = (rows, row_step, row_offset, columns, column_step, column_offset)
    labels, tile = _allocate_labels(logits, *axes), 64
    common.launch(
        _compute_argmax, (triton.cdiv(labels.numel(), tile),), logits=logits.permute(0, 2, 3, 1),
        labels=labels, count=labels.numel(), height=logits.shape[2], width=logits.shape[3],
        rows=rows, row_step=row_step, row_offset=row_offset, columns=columns,
        column_step=column_step, column_offset=column_offset, K=logits.shape[1], BP=tile, BK=32,
    )  # fmt: skip
    return labels


upsample_cross_entropy.register_autograd(_backward, setup_context=_save)
upsample_cross_entropy_backward.register_fake(_allocate_gradient)
upsample_argmax.register_fake(_allocate_labels)
