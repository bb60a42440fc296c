"""``ops.cross_attention.cross_attend`` as one pass over the pixels, and a merge of nine cells.

A program is a cell. Per head, it holds the cell's pixels ``[P,C]`` and a row for each of the
nine neighbors ``[16,C]``. The backward pass recomputes the first, as FlashAttention does.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import common, position
from .common import (
    Value,
    add_rows,
    dot,
    get_neighbor_indices,
    get_pixel_indices,
    load_rows,
    store_rows,
)
from .position import normalize_name


@triton.jit
def _forward(
    pixels: Value, weight: Value, bias: Value, projected_qkv: Value, key_bias: Value,
    position_bias: Value, means: Value, peaks: Value, masses: Value, updated: Value,
    association: Value, rows: Value, columns: Value, CELL: tl.constexpr, G: tl.constexpr,
    C: tl.constexpr, BP: tl.constexpr, BC: tl.constexpr,
) -> None:  # fmt: skip
    cell, cells = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64)
    k, c, p = tl.arange(0, 16), tl.arange(0, BC), tl.arange(0, BP)
    neighbors, on_grid = get_neighbor_indices(cell, rows, columns)
    pixel, in_cell = get_pixel_indices(cell, columns, CELL, CELL, BP)
    x, _ = normalize_name(pixels, weight, bias, pixel, in_cell, rows * CELL, columns * CELL, c, C)
    x = x.to(projected_qkv.dtype.element_ty)
    if key_bias is not None:
        result = load_rows(pixels, pixel, in_cell, c, C).to(tl.float32)
    for head in range(G):
        row, entry = head * cells + neighbors, (cell * G + head) * 9 + k
        scores = dot(load_rows(projected_qkv, row, on_grid, c, C), tl.trans(x))
        if position_bias is not None:
            scores += load_rows(position_bias, k, k < 9, p, CELL * CELL)
        scores = tl.where(in_cell[None, :], scores, float('-inf'))
        peak = tl.max(scores, 1)
        weights = tl.exp(scores - peak[:, None])
        mass = tl.sum(weights, 1)
        # Means, unlike sums, cannot overflow the 16 bits that they are stored in.
        store_rows(means, entry, on_grid, c, C, dot(weights, x) / mass[:, None])
        tl.store(peaks + entry, peak, on_grid)
        tl.store(masses + entry, mass, on_grid)
        if key_bias is not None:
            scores = dot(load_rows(projected_qkv, G * cells + row, on_grid, c, C), tl.trans(x))
            scores += tl.load(key_bias + row, on_grid, float('-inf')).to(tl.float32)[:, None]
            if position_bias is not None:
                scores += load_rows(position_bias, k, k < 9, p, CELL * CELL)
            weights = tl.exp(scores - tl.max(scores, 0)[None, :])
            weights /= tl.sum(weights, 0)[None, :]
            store_rows(association, entry, k < 9, p, CELL * CELL, weights)
            result += dot(
                tl.trans(weights), load_rows(projected_qkv, 2 * G * cells + row, on_grid, c, C)
            )
    if key_bias is not None:
        store_rows(updated, pixel, in_cell, c, C, result)


@triton.jit
def _merge(
    means: Value, peaks: Value, masses: Value, pooled: Value, normalizers: Value, rows: Value,
    columns: Value, G: tl.constexpr, C: tl.constexpr, BC: tl.constexpr,
) -> None:  # fmt: skip
    cell, cells = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64)
    c = tl.arange(0, BC)
    neighbors, on_grid = get_neighbor_indices(cell, rows, columns)
    for head in tl.static_range(G):
        # This cell is neighbor 8 - k of its neighbor k.
        entry, row = (neighbors * G + head) * 9 + 8 - tl.arange(0, 16), head * cells + cell
        peak = tl.load(peaks + entry, on_grid, float('-inf'))
        top = tl.max(peak, 0)
        mass = tl.load(masses + entry, on_grid, 0.0) * tl.exp(peak - top)
        total = tl.sum(mass, 0)
        mean = tl.sum(load_rows(means, entry, on_grid, c, C) * mass[:, None], 0) / total
        tl.store(pooled + row * C + c, mean, c < C)
        # Stored separately: peak + log(mass) would round the mass away at a peak of 1e4.
        tl.store(normalizers + 2 * row, top)
        tl.store(normalizers + 2 * row + 1, total)


@triton.jit
def _backward(
    pixels: Value, weight: Value, bias: Value, projected_qkv: Value, position_bias: Value,
    pooled: Value, normalizers: Value, association: Value, d_pooled: Value, d_updated: Value,
    d_association: Value, d_encoded: Value, d_projected_qkv: Value, d_key_bias: Value, rows: Value,
    columns: Value, CELL: tl.constexpr, G: tl.constexpr, C: tl.constexpr, BP: tl.constexpr,
    BC: tl.constexpr,
) -> None:  # fmt: skip
    """The gradient of an unused output is None."""
    cell, cells = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64)
    k, c, p = tl.arange(0, 16), tl.arange(0, BC), tl.arange(0, BP)
    neighbors, on_grid = get_neighbor_indices(cell, rows, columns)
    pixel, in_cell = get_pixel_indices(cell, columns, CELL, CELL, BP)
    x_float32, scale = normalize_name(
        pixels, weight, bias, pixel, in_cell, rows * CELL, columns * CELL, c, C
    )
    x = x_float32.to(projected_qkv.dtype.element_ty)
    d_x = tl.zeros((BP, BC), tl.float32)
    for head in range(G):
        row, entry = head * cells + neighbors, (cell * G + head) * 9 + k
        if d_pooled is not None:
            query = load_rows(projected_qkv, row, on_grid, c, C)
            d_mean = load_rows(d_pooled, row, on_grid, c, C).to(x.dtype)
            scores = dot(query, tl.trans(x)) - tl.load(normalizers + 2 * row, on_grid, 0.0)[:, None]
            if position_bias is not None:
                scores += load_rows(position_bias, k, k < 9, p, CELL * CELL)
            weights = tl.exp(tl.where(on_grid[:, None] & in_cell[None, :], scores, float('-inf')))
            weights /= tl.load(normalizers + 2 * row + 1, on_grid, 1.0)[:, None]
            expected = tl.sum(d_mean * load_rows(pooled, row, on_grid, c, C).to(tl.float32), 1)
            d_scores = weights * (dot(d_mean, tl.trans(x)) - expected[:, None])
            d_x += dot(tl.trans(d_scores), query) + dot(tl.trans(weights), d_mean)
            add_rows(d_projected_qkv, row, on_grid, c, C, dot(d_scores, x))
        if d_key_bias is not None:
            key, value = G * cells + row, 2 * G * cells + row
            weights = load_rows(association, entry, k < 9, p, CELL * CELL).to(tl.float32)
            d_weights = tl.zeros((16, BP), tl.float32)
            if d_association is not None:
                d_weights += load_rows(d_association, entry, k < 9, p, CELL * CELL)
            if d_updated is not None:
                d_result = load_rows(d_updated, pixel, in_cell, c, C).to(x.dtype)
                d_weights += dot(load_rows(projected_qkv, value, on_grid, c, C), tl.trans(d_result))
                add_rows(d_projected_qkv, value, on_grid, c, C, dot(weights, d_result))
            d_scores = weights * (d_weights - tl.sum(weights * d_weights, 0)[None, :])
            d_x += dot(tl.trans(d_scores), load_rows(projected_qkv, key, on_grid, c, C))
            add_rows(d_projected_qkv, key, on_grid, c, C, dot(d_scores, x))
            tl.atomic_add(d_key_bias + row, tl.sum(d_scores, 1), on_grid, sem='relaxed')
    d_x -= (tl.sum(d_x, 1)[:, None] + x_float32 * tl.sum(d_x * x_float32, 1)[:, None]) / C
    store_rows(d_encoded, pixel, in_cell, c, C, d_x * scale)


def _launch(kernel: Any, pooled: Tensor, **tensors: Tensor | None) -> None:
    heads, batch, rows, columns, channels = pooled.shape
    arguments: dict[str, Any] = {'pooled': pooled, **tensors}
    cell = arguments['pixels'].shape[1] // rows
    tile = {'BP': common.get_block_size(cell * cell), 'BC': common.get_block_size(channels)}
    # float32 products use no tensor cores, and need more threads to stay in registers.
    per_warp = 128 if pooled.dtype == torch.float32 else 256
    arguments |= dict(rows=rows, columns=columns, CELL=cell, G=heads, C=channels, **tile)
    common.launch(
        kernel, (batch * rows * columns,), **{name: arguments[name] for name in kernel.arg_names},
        num_warps=min(max(tile['BP'] * tile['BC'] // per_warp, 1), 8),
    )  # fmt: skip


def _allocate_outputs(
    pixels: Tensor,
    weight: Tensor,
    bias: Tensor,
    projected_qkv: Tensor,
    key_bias: Tensor | None,
    *_: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    heads, *grid = (projected_qkv if key_bias is None else key_bias).shape[:4]
    association = (*grid, heads, 9, (pixels.shape[1] // grid[1]) ** 2)
    return (
        common.allocate_output(projected_qkv, heads, *projected_qkv.shape[1:]),
        common.allocate_output(pixels, *((0,) if key_bias is None else pixels.shape)),
        common.allocate_output(projected_qkv, *((0,) if key_bias is None else association)),
        common.allocate_output(pixels, heads, *grid, 2, dtype=torch.float32),
    )


@torch.library.custom_op('spformer_mm::cross_attend', mutates_args=())
def cross_attend(
    pixels: Tensor, weight: Tensor, bias: Tensor, projected_qkv: Tensor, key_bias: Tensor | None,
    position_bias: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """Pooled pixels, updated pixels, the association, and Eq. 2's softmax peaks and masses."""
    pooled, updated, association, normalizers = _allocate_outputs(
        pixels, weight, bias, projected_qkv, key_bias
    )
    entry_count = pooled[..., 0].numel() * 9
    peaks, masses = common.allocate_output(projected_qkv, 2, entry_count, dtype=torch.float32)
    means = common.allocate_output(projected_qkv, entry_count, projected_qkv.shape[4])
    tensors = dict(
        pixels=pixels.contiguous(), weight=weight, bias=bias, projected_qkv=projected_qkv,
        key_bias=key_bias, means=means, peaks=peaks, masses=masses, updated=updated,
        association=association, normalizers=normalizers, position_bias=position_bias,
    )  # fmt: skip
    _launch(_forward, pooled, **tensors)
    _launch(_merge, pooled, **tensors)
    return pooled, updated, association, normalizers


@torch.library.custom_op('spformer_mm::compute_cross_attend_gradients', mutates_args=())
def compute_cross_attend_gradients(
    pixels: Tensor, weight: Tensor, bias: Tensor, projected_qkv: Tensor, key_bias: Tensor | None,
    position_bias: Tensor | None, pooled: Tensor, association: Tensor, normalizers: Tensor,
    d_pooled: Tensor | None, d_updated: Tensor | None, d_association: Tensor | None,
) -> list[Tensor]:  # fmt: skip
    """The gradients of ``cross_attend``'s inputs; only the pixels' is not float32."""
    pixels, d_encoded = pixels.contiguous(), common.allocate_output(pixels, *pixels.shape)
    d_updated = None if key_bias is None or d_updated is None else d_updated.contiguous()
    totals = [
        common.allocate_accumulator(tensor)
        for tensor in (projected_qkv, key_bias)
        if tensor is not None
    ]
    _launch(
        _backward, pooled, pixels=pixels, weight=weight, bias=bias, projected_qkv=projected_qkv,
        normalizers=normalizers, association=association, d_pooled=d_pooled, d_updated=d_updated,
        d_association=d_association, d_encoded=d_encoded, d_projected_qkv=totals[0],
        d_key_bias=None if key_bias is None else totals[1], position_bias=position_bias,
    )  # fmt: skip
    return [*position.backward(pixels, weight, d_encoded, d_updated), *totals]


@compute_cross_attend_gradients.register_fake
def _allocate_gradients(pixels: Tensor, *others: Tensor | None) -> list[Tensor]:
    totals = [common.allocate_accumulator(tensor) for tensor in others[:4] if tensor is not None]
    return [pixels.new_empty(pixels.shape), *totals]


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    pooled, _, association, normalizers = output
    ctx.mark_non_differentiable(normalizers)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs, pooled, association, normalizers)


def _compute_gradients(ctx: Any, *gradients: Tensor | None) -> tuple:
    return (*compute_cross_attend_gradients(*ctx.saved_tensors, *gradients[:3]), None, None)[:6]


cross_attend.register_fake(_allocate_outputs)
cross_attend.register_autograd(_compute_gradients, setup_context=_save)
