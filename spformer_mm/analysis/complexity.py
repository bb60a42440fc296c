"""Multiply-accumulates of a forward pass, including attention."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from spformer_mm.models.spformer.cross_attention import CrossAttention, PixelUpdate
from spformer_mm.models.spformer.stems import PooledStart


class Complexity(NamedTuple):
    parameters: int
    as_written: int  # MACs with every projection on the pixels, as the paper counts them.
    as_executed: int


def _count_paper_macs(layer: Any, pixels: Tensor, tokens: Tensor | None = None, *_: Any) -> int:
    if tokens is None:
        return pixels.numel() * layer.get_parameter('projection.weight').shape[0]
    pixel_dims, token_dims = pixels.shape[-1], tokens.shape[-1]
    if isinstance(layer, PixelUpdate):
        return 9 * pixels.numel() + tokens.numel() * pixel_dims
    # The CPE, then the key and value projections with their products.
    per_pixel = 9 * pixel_dims + (pixel_dims + 9) * (pixel_dims + token_dims)
    per_token = 9 * token_dims + token_dims * pixel_dims
    if layer.updates_pixels:
        per_pixel += pixel_dims * pixel_dims + 2 * 9 * pixel_dims
        per_token += 2 * token_dims * pixel_dims
    return math.prod(pixels.shape[:3]) * per_pixel + math.prod(tokens.shape[:3]) * per_token


def measure_complexity(model: nn.Module, forward: Callable[[], object]) -> Complexity:
    """Count the MACs of ``forward``. Use the meta device: CPU attention is not counted."""
    counter, correction = FlopCounterMode(display=False), 0

    def add_paper_macs(layer: nn.Module, inputs: tuple) -> None:
        nonlocal correction
        correction += _count_paper_macs(layer, *inputs) + counter.get_total_flops() // 2

    def remove_executed_macs(*_: Any) -> None:
        nonlocal correction
        correction -= counter.get_total_flops() // 2

    with ExitStack() as stack:
        for layer in model.modules():
            if isinstance(layer, CrossAttention | PixelUpdate | PooledStart):
                stack.enter_context(layer.register_forward_pre_hook(add_paper_macs))
                stack.enter_context(layer.register_forward_hook(remove_executed_macs))
        # With gradients on, nn.MultiheadAttention avoids its uncounted fast path.
        with counter, torch.enable_grad():
            forward()
    executed = counter.get_total_flops() // 2
    return Complexity(sum(p.numel() for p in model.parameters()), executed + correction, executed)
