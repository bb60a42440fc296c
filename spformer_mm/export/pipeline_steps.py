"""Running a test pipeline's transforms, and describing them as ``resizing`` steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import resizing


def describe_resize_step(transform: Any) -> dict | None:
    """Return a transform's entry in the ``resizing`` metadata, or None if the runner lacks it."""
    kind, interpolation = type(transform).__name__, getattr(transform, 'interpolation', None)
    if getattr(transform, 'backend', None) == 'pillow':
        interpolation = f'pillow {interpolation}'
    if kind == 'Rescale':
        factor = transform.factor
        return {'factor': factor, 'interpolation': 'area' if factor < 1 else 'bilinear'}
    if kind == 'CenterCrop' and not transform.auto_pad:
        return {'centre_crop': transform.crop_size[::-1]}
    if interpolation not in ('bilinear', 'bicubic', 'area', 'pillow bicubic'):
        return None
    if kind == 'ResizeEdge' and transform.edge == 'short':
        return {'short_side': transform.scale, 'interpolation': interpolation}
    if kind == 'Resize' and transform.scale:
        rule = 'within' if transform.keep_ratio else 'size'
        return {rule: transform.scale[::-1], 'interpolation': interpolation}
    return None


def run_transforms(transforms: Sequence, image: np.ndarray, allow_lazy: bool = False) -> dict:
    """Run ``transforms`` on ``image``, and return mmcv's results dict.

    A resize that would round a side to 0 keeps one pixel. With ``allow_lazy``, a final resize to
    a very large size gives a ``LazyResizedImage``. The standalone runner does both too.
    """
    results: dict = {'img': image, 'img_shape': image.shape[:2], 'ori_shape': image.shape[:2]}
    for transform in transforms:
        step, pixels = describe_resize_step(transform) or {}, np.atleast_3d(results['img'])
        if 'interpolation' in step:
            width, height = resizing.compute_resized_size(pixels.shape[1], pixels.shape[0], step)
            is_lazy = allow_lazy and transform is transforms[-1]
            is_lazy &= width * height * pixels.shape[2] > resizing.MAX_RESIZED_VALUES
            if is_lazy or not width * height:
                pixels = resizing.apply_resize_step(pixels, step, is_lazy)
                results.update(img=pixels, img_shape=pixels.shape[:2])
                continue
        results = transform(results)
    return results
