"""Tensor functions. They know nothing of OpenMMLab."""

from .association import associate, expand, pool
from .upsampling import Axis, upsample, upsample_argmax, upsample_cross_entropy

__all__ = [
    'Axis',
    'associate',
    'expand',
    'pool',
    'upsample',
    'upsample_argmax',
    'upsample_cross_entropy',
]
