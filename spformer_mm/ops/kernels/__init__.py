"""Triton kernels. Importing this registers them as ``torch.ops.spformer_mm.*``.

They accumulate in float32 and use 64-bit offsets. Their backward passes add atomically.
"""

from . import cross_attention, expand, upsampling
from . import mix_neighbors as mix_neighbors

__all__ = ['cross_attention', 'expand', 'mix_neighbors', 'upsampling']
