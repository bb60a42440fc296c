"""Extraction of a model's superpixel associations."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spformer_mm.errors import UserError
from spformer_mm.models.spformer.backbone import SPFormer
from spformer_mm.ops import Axis
from spformer_mm.ops.association import compute_superpixel_map
from spformer_mm.ops.grid import pad_to

from .association import PixelAssociation
from .segmentor import FastEncoderDecoder


class Association(NamedTuple):
    """One head's association for one image, with the axes that map image pixels to it."""

    weights: Tensor  # [1,9,h,w]
    cell_size: int
    rows: Axis
    columns: Axis

    def compute_label_map(self) -> np.ndarray:
        """Return each image pixel's most probable superpixel, ``[H,W]``."""
        return compute_superpixel_map(*self)[0].cpu().numpy()


def extract_associations(model: Any, inputs: Tensor, size: Sequence[int]) -> dict[str, Association]:
    """Return the stages' last associations (``'stageN/headM'``) and the decoder's (``'decoder'``).

    A segmentor runs on its inference windows, whose overlaps are averaged.

    Args:
        inputs: One normalized image, ``[1,C,H,W]``.
        size: Height and width of the image that ``inputs`` was resized from.
    """
    height, width = inputs.shape[2:]
    windows = model.plan_windows(height, width) if isinstance(model, FastEncoderDecoder) else None
    if windows is None or len(windows.crops) == 1:
        associations = _extract_from_window(model, inputs)
    else:
        crops = (pad_to(inputs[..., y, x], *windows.shape) for y, x in windows.crops)
        per_window, associations = [_extract_from_window(model, crop) for crop in crops], {}
        for name, (_, *layout) in per_window[0].items():
            weights = windows.merge_logits((entry[name][0] for entry in per_window), torch.cat)
            associations[name] = (weights, *layout)

    def build_association(weights: Tensor, cell_size: int, stride: int) -> Association:
        axes = (Axis(n, side / n / stride) for n, side in zip(size, (height, width), strict=True))
        return Association(weights, cell_size, *axes)

    return {name: build_association(*association) for name, association in associations.items()}


def _extract_from_window(model: Any, inputs: Tensor) -> dict[str, tuple]:
    """Return ``{name: (weights [1,9,h,w], cell size, stride in inputs)}``."""
    associations = {}

    def record_decoder(module: Any, _: Any, outputs: tuple) -> None:
        associations['decoder'] = (
            outputs[0],
            module.cell_size,
            getattr(model.decode_head, 'stride', 4),
        )

    backbone, features = getattr(model, 'backbone', None), None
    if isinstance(backbone, SPFormer):
        features, stages = backbone(inputs, with_associations=True)
        stride = backbone.pixel_stride
        for index, heads in enumerate(stages):
            for head, weights in enumerate(heads.unbind(1)):
                associations[f'stage{index}/head{head}'] = (weights, backbone.cell_size, stride)
    if decoders := [module for module in model.modules() if isinstance(module, PixelAssociation)]:
        with ExitStack() as stack:
            for module in decoders:
                stack.enter_context(module.register_forward_hook(record_decoder))
            features = features or model.backbone(inputs)
            model.decode_head(model.neck(features) if model.with_neck else features)
    if not associations:
        raise UserError(f'this {type(model).__name__} learns no superpixels')
    return associations
