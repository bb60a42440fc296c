"""Launching, and the index arithmetic of a cell and its neighbors."""

from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

Value: TypeAlias = tl.tensor  # noqa: UP040 (A tile, scalar or pointer; Triton reads the alias.)
# The hardware limit per thread. By default, the assembler spills to reach a round number.
MAX_REGISTERS = 255


def launch(kernel: Any, grid: tuple[int, ...], **arguments: Any) -> None:
    """Inputs are made contiguous, as outputs already are. An unused buffer is None."""
    tensors = {k: v.contiguous() for k, v in arguments.items() if isinstance(v, Tensor)}
    with torch.cuda.device_of(next(iter(tensors.values()))):
        kernel[grid](**arguments | tensors, maxnreg=MAX_REGISTERS, enable_fp_fusion=True)


def get_block_size(size: int) -> int:
    """The tile side that holds ``size``: a power of two, and large enough for ``tl.dot``."""
    return max(triton.next_power_of_2(size), 16)


def allocate_output(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """A buffer that a kernel must fill. Tests swap this for one that is full of NaN."""
    return like.new_empty(shape, dtype=dtype)


def allocate_accumulator(like: Tensor) -> Tensor:
    return like.new_zeros(like.shape, dtype=torch.float32)


@triton.jit
def dot(left: Value, right: Value) -> Value:
    """In ``right``'s precision, accumulated in float32."""
    return tl.dot(left.to(right.dtype), right, input_precision='ieee')


@triton.jit
def get_neighbor_indices(cell: Value, rows: Value, columns: Value) -> Value:
    """The flat indices ``[16]`` of a cell's nine neighbors, and which of them exist."""
    k = tl.arange(0, 16)
    dy, dx = k // 3 - 1, k % 3 - 1
    row, column = cell // columns % rows + dy, cell % columns + dx
    exists = (k < 9) & (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    return cell + dy * columns + dx, exists


@triton.jit
def get_pixel_indices(
    cell: Value,
    columns: Value,
    CELL_HEIGHT: tl.constexpr,
    CELL_WIDTH: tl.constexpr,
    P: tl.constexpr,
) -> Value:
    """The flat indices ``[P]`` of a cell's pixels, and which of them exist."""
    p = tl.arange(0, P)
    line = cell // columns * CELL_HEIGHT + p // CELL_WIDTH
    return (
        line * columns + cell % columns
    ) * CELL_WIDTH + p % CELL_WIDTH, p < CELL_HEIGHT * CELL_WIDTH


@triton.jit
def load_rows(table: Value, index: Value, exists: Value, c: Value, width: Value) -> Value:
    """Columns ``c`` of the rows ``index`` of a ``[*,width]`` table; zero where there are none."""
    mask = exists[:, None] & (c < width)[None, :]
    return tl.load(table + index[:, None] * width + c[None, :], mask, 0.0)


@triton.jit
def store_rows(
    table: Value, index: Value, exists: Value, c: Value, width: Value, tile: Value
) -> None:
    mask = exists[:, None] & (c < width)[None, :]
    tl.store(table + index[:, None] * width + c[None, :], tile, mask)


@triton.jit
def add_rows(
    table: Value, index: Value, exists: Value, c: Value, width: Value, tile: Value
) -> None:
    mask = exists[:, None] & (c < width)[None, :]
    tl.atomic_add(table + index[:, None] * width + c[None, :], tile, mask, sem='relaxed')
