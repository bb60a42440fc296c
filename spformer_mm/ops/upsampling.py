"""Bilinear upsampling of logits, fused with their consumer, one tile at a time.

Output pixel ``i`` samples the logits at ``(i + 0.5) * step + offset - 0.5``. With
``step = 1 / stride`` that stays aligned with the image when the logits cover padding too.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import uses_triton
from .grid import ceil_div, promote_to_float32

# Logits per tile: few enough for a CPU's cache, and enough to amortize a GPU's launches.
CPU_TILE = 1 << 19
GPU_TILE = 1 << 25


class Axis(NamedTuple):
    """How one axis of the output samples the logits."""

    size: int
    step: float
    offset: float = 0.0


class _Span(NamedTuple):
    output: slice
    source: slice
    weights: Tensor  # [output, source]


def _build_spans(axis: Axis, length: int, logits: Tensor, source_size: int) -> list[_Span]:
    """Split ``axis`` into spans of ``length`` output pixels, each with its bilinear weights."""

    def get_position(index: int) -> float:
        return (index + 0.5) * axis.step + axis.offset - 0.5

    # MPS has no float64. Positions are relative to their span, so float32 is precise enough.
    indices = torch.arange(max(length, source_size), dtype=logits.dtype, device=logits.device)
    spans = []
    for start in range(0, axis.size, length):
        stop = min(start + length, axis.size)
        first = min(max(int(get_position(start)), 0), source_size - 1)
        source = slice(first, min(max(int(get_position(stop - 1)), 0) + 2, source_size))
        positions = indices[: stop - start, None] * axis.step + (get_position(start) - first)
        positions = positions.clamp(-first, source_size - 1 - first)
        distance = (positions - indices[: source.stop - first]).abs()
        spans.append(_Span(slice(start, stop), source, (1 - distance).clamp(min=0)))
    return spans


def _iter_tiles(
    logits: Tensor, rows: Axis, columns: Axis
) -> Iterator[tuple[int, _Span, _Span, Tensor]]:
    """Yield the image's index, the two spans and the upsampled tile ``[rows,K,columns]``."""
    classes, height, width = logits.shape[1:]
    budget = GPU_TILE if logits.is_cuda else CPU_TILE
    tile_width = min(columns.size, 512 if logits.is_cuda else 128)
    # The weights are dense, so a tile's cost for each pixel grows with its sides.
    tile_height = min(ceil_div(budget, classes * tile_width), 512 if logits.is_cuda else 48)
    row_spans = _build_spans(rows, tile_height, logits, height)
    column_spans = _build_spans(columns, tile_width, logits, width)
    for image in range(logits.shape[0]):
        for y in row_spans:
            for x in column_spans:
                row_tile = logits[image, :, y.source, x.source].transpose(0, 1) @ x.weights.T
                yield image, y, x, (y.weights @ row_tile.flatten(1)).unflatten(1, (classes, -1))


def _find_max(tile: Tensor) -> tuple[Tensor, Tensor]:
    """Return the max and argmax over axis 1. On CPUs pooling is vectorized; argmax is not."""
    peak, index = F.max_pool2d(
        tile[:, :, None].permute(0, 3, 1, 2), (tile.shape[1], 1), return_indices=True
    )
    return peak[:, :, 0, 0], index[:, :, 0, 0]


def upsample(logits: Tensor, rows: Axis, columns: Axis) -> Tensor:
    """``[B,K,h,w]`` -> ``[B,K,H,W]``, for callers that want every logit."""
    logits = promote_to_float32(logits)
    (y,) = _build_spans(rows, rows.size, logits, logits.shape[2])
    (x,) = _build_spans(columns, columns.size, logits, logits.shape[3])
    with torch.autocast(logits.device.type, enabled=False):
        return y.weights @ (logits[..., y.source, x.source] @ x.weights.T)


@torch.no_grad()
def upsample_argmax(logits: Tensor, rows: Axis, columns: Axis, backend: str = 'auto') -> Tensor:
    """``[B,K,h,w]`` -> the argmax class of each output pixel, int64 ``[B,H,W]``."""
    if uses_triton('upsample_argmax', backend, logits):
        return torch.ops.spformer_mm.upsample_argmax(logits, *rows, *columns)
    labels = logits.new_empty(logits.shape[0], rows.size, columns.size, dtype=torch.int64)
    with torch.autocast(logits.device.type, enabled=False):
        for image, y, x, tile in _iter_tiles(promote_to_float32(logits), rows, columns):
            labels[image, y.output, x.output] = _find_max(tile)[1]
    return labels


class _CrossEntropy(torch.autograd.Function):
    """Computes each tile's gradient in the forward pass, so that no tile is saved."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, weights: Tensor, stride: int
    ) -> tuple[Tensor, Tensor]:
        gradient = torch.zeros_like(logits)
        losses, predictions = torch.empty_like(weights), torch.empty_like(labels)
        rows, columns = (Axis(size, 1 / stride) for size in labels.shape[1:])
        for image, y, x, tile in _iter_tiles(logits, rows, columns):
            region = (image, y.output, x.output)
            label, weight = labels[region][:, None], weights[region][:, None]
            peak, predictions[region] = _find_max(tile)
            tile -= peak[:, None]
            label_logits = tile.gather(1, label)
            # Below e^-60 nothing changes in float32, but denormals would slow the products.
            mass = tile.clamp_(min=-60).exp_().sum(1, keepdim=True)
            losses[region] = (mass.log() - label_logits)[:, 0]
            tile.mul_(weight / mass).scatter_add_(1, label, -weight)
            source_gradient = (y.weights.T @ tile.flatten(1)).unflatten(
                1, tile.shape[1:]
            ) @ x.weights
            gradient[image, :, y.source, x.source].add_(source_gradient.transpose(0, 1))
        ctx.save_for_backward(gradient)
        ctx.mark_non_differentiable(predictions)
        return (losses * weights).sum(), predictions

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.saved_tensors[0] * scale, None, None, None


def upsample_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    stride: int,
    ignore_index: int = 255,
    class_weight: Tensor | None = None,
    pixel_weight: Tensor | None = None,
    backend: str = 'auto',
) -> tuple[Tensor, Tensor, Tensor]:
    """Cross-entropy of ``[B,K,h,w]`` logits, upsampled by ``stride``, with ``[B,H,W]`` labels.

    Returns:
        The weighted sum of the losses, the sum of the valid pixels' class weights, and the
        accuracy in percent. A label that is neither a class nor ``ignore_index`` makes the
        loss NaN: raising would cost a host synchronization.
    """
    is_valid = labels != ignore_index
    classes = labels.clamp(0, logits.shape[1] - 1)
    weights = is_valid.to(torch.promote_types(logits.dtype, torch.float32))
    if class_weight is not None:
        weights = weights * class_weight[classes]
    total_weight = weights.sum()
    if pixel_weight is not None:
        weights = weights * pixel_weight
    if uses_triton('upsample_cross_entropy', backend, logits, stride <= 32):
        fused = torch.ops.spformer_mm.upsample_cross_entropy
        loss, predictions, _ = fused(logits, classes, weights, stride)
    else:
        with torch.autocast(logits.device.type, enabled=False):
            loss, predictions = _CrossEntropy.apply(logits.to(weights), classes, weights, stride)
    loss = loss * torch.where((is_valid & (classes != labels)).any(), torch.nan, 1.0)
    return loss, total_weight, compute_pixel_accuracy(predictions, labels, ignore_index)


def compute_pixel_accuracy(predictions: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    is_valid = labels != ignore_index
    return 100 * ((predictions == labels) & is_valid).sum() / is_valid.sum().clamp(min=1)
