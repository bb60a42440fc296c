"""CPE and LayerNorm inside the cross-attention kernels, and CPE's backward pass."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..grid import NORM_EPS
from . import common
from .common import Value, load_rows, store_rows

_EPS = tl.constexpr(NORM_EPS)


@triton.jit
def _load_shifted(
    maps: Value, pixel: Value, exists: Value, dy: Value, dx: Value, height: Value, width: Value,
    c: Value, C: tl.constexpr,
) -> Value:  # fmt: skip
    y, x = (pixel // width % height).to(tl.int32) + dy, (pixel % width).to(tl.int32) + dx
    inside = exists & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return load_rows(maps, pixel + dy * width + dx, inside, c, C).to(tl.float32)


@triton.jit
def normalize_name(
    pixels: Value, weight: Value, bias: Value, pixel: Value, exists: Value, height: Value,
    width: Value, c: Value, C: tl.constexpr,
) -> Value:  # fmt: skip
    """LayerNorm of CPE at ``pixel``, in float32, and the reciprocal deviations."""
    encoded = tl.load(bias + c, c < C, 0.0).to(tl.float32)[None, :]
    for tap in tl.static_range(9):
        tile = _load_shifted(pixels, pixel, exists, tap // 3 - 1, tap % 3 - 1, height, width, c, C)
        encoded += tile * tl.load(weight + c * 9 + tap, c < C, 0.0).to(tl.float32)[None, :]
    centered = tl.where((c < C)[None, :], encoded - tl.sum(encoded, 1)[:, None] / C, 0.0)
    scale = tl.rsqrt(tl.sum(centered * centered, 1) / C + _EPS)[:, None]
    return centered * scale, scale


@triton.jit
def _backward(
    pixels: Value, weight: Value, d_encoded: Value, d_skip: Value, d_pixels: Value,
    partial_sums: Value, count: Value, height: Value, width: Value, C: tl.constexpr,
    BC: tl.constexpr, BP: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    pixel, c = program * BP + tl.arange(0, BP), tl.arange(0, BC)
    exists = pixel < count
    center = load_rows(pixels, pixel, exists, c, C).to(tl.float32)
    total = tl.zeros((BP, BC), tl.float32)
    if d_skip is not None:
        total += load_rows(d_skip, pixel, exists, c, C)
    row = partial_sums + program * 10 * C + c
    for tap in tl.static_range(9):
        tile = _load_shifted(
            d_encoded, pixel, exists, 1 - tap // 3, 1 - tap % 3, height, width, c, C
        )
        total += tile * tl.load(weight + c * 9 + tap, c < C, 0.0).to(tl.float32)[None, :]
        tl.store(row + tap * C, tl.sum(tile * center, 0), c < C)
        if tap == 4:
            tl.store(row + 9 * C, tl.sum(tile, 0), c < C)
    store_rows(d_pixels, pixel, exists, c, C, total)


def backward(
    pixels: Tensor, weight: Tensor, d_encoded: Tensor, d_skip: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of CPE's pixels (plus ``d_skip``), weight and bias."""
    height, width, channels = pixels.shape[1:]
    count, tile = pixels.numel() // channels, 32
    programs = triton.cdiv(count, tile)
    d_pixels = common.allocate_output(pixels, *pixels.shape)
    partial_sums = common.allocate_output(pixels, programs, 10, channels, dtype=torch.float32)
    common.launch(
        _backward, (programs,), pixels=pixels, weight=weight, d_encoded=d_encoded, d_skip=d_skip,
        d_pixels=d_pixels, partial_sums=partial_sums, count=count, height=height, width=width,
        C=channels, BC=common.get_block_size(channels), BP=tile,
    )  # fmt: skip
    totals = partial_sums.sum(0)
    return d_pixels, totals[:9].T.reshape(weight.shape).contiguous(), totals[9].clone()
