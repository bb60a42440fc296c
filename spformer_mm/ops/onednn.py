"""A ViT's linear layers and attention, through the CPU library that is fastest for them.

PyTorch gives float32 products, and all of its fused attention, to Intel's MKL, which leaves
AVX-512 unused on AMD's processors. Convolutions and bf16 products go to oneDNN, which uses it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .backend import get_compute_dtype, is_tracing

_CAPABILITIES = torch.cpu.get_capabilities()
PREFERS_ONEDNN = bool(
    _CAPABILITIES.get('avx512_f') and _CAPABILITIES.get('sse4a')
)  # Only AMD has SSE4a.
_MIN_ROWS, _MAX_TOKENS = 128, 2600
_MAX_SCORES = 1 << 20  # at a time, so that they stay in the cache
LONG_SEQUENCE = 512  # From this token count, the backward pass recomputes activations.


def _get_onednn_dtype(tensor: Tensor) -> torch.dtype | None:
    if PREFERS_ONEDNN and tensor.device.type == 'cpu' and not is_tracing():
        return get_compute_dtype(tensor)
    return None


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As ``F.linear``."""
    if _get_onednn_dtype(inputs) != torch.float32 or inputs[..., 0].numel() < _MIN_ROWS:
        return F.linear(inputs, weight, bias)
    maps = inputs.reshape(1, 1, -1, inputs.shape[-1]).contiguous().permute(0, 3, 1, 2)
    # A dilation does nothing to a 1x1 kernel, but without it PyTorch would hand this to MKL.
    maps = F.conv2d(maps, weight.contiguous()[..., None, None], bias, dilation=2)
    return maps.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


def attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """As ``F.scaled_dot_product_attention``, for ``[B,G,N,C]``."""
    dtype, tokens = _get_onednn_dtype(queries), queries.shape[2]
    is_faster = dtype == torch.bfloat16 or (dtype == torch.float32 and tokens >= LONG_SEQUENCE)
    if not is_faster or tokens > _MAX_TOKENS:
        return F.scaled_dot_product_attention(queries, keys, values)
    heads = 1 if dtype == torch.float32 else max(_MAX_SCORES // tokens**2, 1)
    scaled = queries * queries.shape[3] ** -0.5
    groups = zip(*(t.flatten(0, 1).split(heads) for t in (scaled, keys, values)), strict=True)
    if tokens >= LONG_SEQUENCE and queries.requires_grad:
        options: dict = {'use_reentrant': False, 'preserve_rng_state': False}
        results = [checkpoint(_compute_attention, *group, **options) for group in groups]
    else:
        results = [_compute_attention(*group) for group in groups]
    return torch.cat(results).view(queries.shape)


def _compute_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    if len(queries) == 1:
        return linear(linear(queries, keys[0]).softmax(2), values[0].T)
    return (queries @ keys.mT).softmax(2) @ values
