"""Eq. 1 on channels-last maps. A program is a cell."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import common
from .common import (
    Value,
    add_rows,
    dot,
    get_neighbor_indices,
    get_pixel_indices,
    load_rows,
    store_rows,
)


@triton.jit
def _expand(
    values: Value, association: Value, result: Value, d_values: Value, d_association: Value,
    rows: Value, columns: Value, CELL_HEIGHT: tl.constexpr, CELL_WIDTH: tl.constexpr,
    C: tl.constexpr, BP: tl.constexpr, BC: tl.constexpr,
) -> None:  # fmt: skip
    """Writes ``result`` or, in the backward pass, reads its gradient from there."""
    cell, k = tl.program_id(0).to(tl.int64), tl.arange(0, 16)
    neighbors, on_grid = get_neighbor_indices(cell, rows, columns)
    pixel, in_cell = get_pixel_indices(cell, columns, CELL_HEIGHT, CELL_WIDTH, BP)
    weights = load_rows(association, pixel, in_cell, k, 9)
    d_weights = tl.zeros((BP, 16), tl.float32)
    for start in range(0, C, BC):
        c = start + tl.arange(0, BC)
        neighbor_values = load_rows(values, neighbors, on_grid, c, C)
        if d_values is not None:
            d_result = load_rows(result, pixel, in_cell, c, C)
            d_weights += dot(d_result, tl.trans(neighbor_values))
            add_rows(d_values, neighbors, on_grid, c, C, dot(tl.trans(weights), d_result))
        else:
            store_rows(result, pixel, in_cell, c, C, dot(weights, neighbor_values))
    if d_values is not None:
        store_rows(d_association, pixel, in_cell, k, 9, d_weights)


def _launch(
    values: Tensor, association: Tensor, result: Tensor,
    d_values: Tensor | None = None, d_association: Tensor | None = None,
) -> None:  # fmt: skip
    batch, rows, columns, channels = values.shape
    cell_height, cell_width = association.shape[1] // rows, association.shape[2] // columns
    common.launch(
        _expand, (batch * rows * columns,), values=values, association=association, result=result,
        d_values=d_values, d_association=d_association, rows=rows, columns=columns,
        CELL_HEIGHT=cell_height, CELL_WIDTH=cell_width, C=channels,
        BP=common.get_block_size(cell_height * cell_width), BC=32,
        num_warps=2 if cell_height * cell_width <= 64 else 8,
    )  # fmt: skip


def _allocate_result(values: Tensor, association: Tensor) -> Tensor:
    return common.allocate_output(values, *association.shape[:3], values.shape[3])


def _allocate_gradients(values: Tensor, association: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return common.allocate_accumulator(values), common.allocate_output(
        association, *association.shape
    )


@torch.library.custom_op('spformer_mm::expand', mutates_args=())
def expand(values: Tensor, association: Tensor) -> Tensor:
    """``[B,sh,sw,C]``, ``[B,H,W,9]`` -> ``[B,H,W,C]``."""
    result = _allocate_result(values, association)
    _launch(values, association, result)
    return result


@torch.library.custom_op('spformer_mm::expand_backward', mutates_args=())
def expand_backward(values: Tensor, association: Tensor, d_result: Tensor) -> tuple[Tensor, Tensor]:
    gradients = _allocate_gradients(values, association)
    _launch(values, association, d_result, *gradients)
    return gradients


expand.register_fake(_allocate_result)
expand_backward.register_fake(_allocate_gradients)
expand.register_autograd(
    lambda ctx, gradient: expand_backward(*ctx.saved_tensors, gradient),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
