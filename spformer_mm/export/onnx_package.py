"""The metadata of an ONNX file, and the source of its standalone runner."""

import inspect
import json
import math
from typing import Any

import numpy as np

from spformer_mm.checkpoints.plain_data import to_plain_data
from spformer_mm.checkpoints.serialization import ONNX_META, encode_meta
from spformer_mm.evaluation.mask_encoding import MaskEncoding
from spformer_mm.fileio import orientation
from spformer_mm.indexing.bands import HEADROOM
from spformer_mm.models.spnet.classifier import SuperpixelClassifier
from spformer_mm.ops import windows

from . import onnx_runner, resizing
from .onnx_export import OnnxExportWrapper, unscale_values
from .pipeline_steps import describe_resize_step

RUNNER = 'spformer_runner.py'


def build_runner_source() -> bytes:
    """Return the source of ``onnx_runner``, with its imports from this package inlined."""
    source = inspect.getsource(onnx_runner)
    for module in (resizing, orientation, windows):
        import_line = next(
            line for line in source.splitlines() if line.startswith(f'from {module.__name__} ')
        )
        source = source.replace(import_line, inspect.getsource(module).split('"""', 2)[2] + '\n')
    return source.encode()


def find_unsupported_step(wrapper: OnnxExportWrapper, transforms: list) -> str | None:
    """Return the name of the first preprocessing step that the runner does not implement."""
    if isinstance(wrapper.model, SuperpixelClassifier):
        return 'superpixels'
    if wrapper.in_channels != wrapper.bands.count:
        return 'a conversion to grayscale'
    if getattr(wrapper.model.data_preprocessor, 'test_cfg', None):
        return 'the padding of data_preprocessor.test_cfg'
    return next((repr(step) for step in transforms if not describe_resize_step(step)), None)


def add_metadata(
    graph: Any,
    wrapper: OnnxExportWrapper,
    transforms: list,
    meta: dict,
    classes: list[str],
    palette: list,
    mask_encoding: MaskEncoding | None,
) -> None:
    """Add the runner's settings to ``graph``, and ``meta`` (from ``build_export_meta``)."""
    model, bands = wrapper.model, wrapper.bands
    takes_bgr = wrapper.takes_bgr and wrapper.in_channels == 3
    mean, std = (
        np.resize(wrapper.get_buffer(name).flatten().numpy(), wrapper.in_channels)
        for name in ('image_mean', 'image_std')
    )
    # The file values that normalize to 0 and to 1.
    zero, one = (unscale_values(v[::-1] if takes_bgr else v, bands) for v in (mean, mean + std))
    backbone = {'type': 'OnnxGraph', 'gain': one - zero, 'offset': zero, 'takes_bgr': takes_bgr}
    headroom = HEADROOM * wrapper.is_segmentor
    limits = {'missing': 0, 'least': -headroom, 'most': 255 + headroom}
    settings: dict = {
        'classes': classes,
        'palette': palette,
        'dtype': bands.dtype,
        'padding': zero,
        'limits': bands.low and {key: unscale_values(v, bands) for key, v in limits.items()},
    }
    if not find_unsupported_step(wrapper, transforms):
        settings['resizing'] = list(map(describe_resize_step, transforms))
    if mask_encoding:
        settings['mask_values'] = mask_encoding.table
        settings['has_unrotated_masks'] = mask_encoding.is_unrotated
    if wrapper.is_segmentor:
        keys = ('num_classes', 'out_channels', 'threshold')
        head = {key: getattr(model.decode_head, key) for key in keys}
        backbone['patch_size'] = settings['patch_size'] = model.patch_size
        settings['windows'] = dict(model.test_cfg or {})
        if head['out_channels'] == 1:
            settings['threshold'] = math.log(head['threshold'] / (1 - head['threshold']))
        layers = {'type': 'FastEncoderDecoder', 'decode_head': {'type': 'GivenLogitsHead', **head}}
    else:
        is_spnet = isinstance(model, SuperpixelClassifier)
        kind = 'SuperpixelClassifier' if is_spnet else 'ImageClassifier'
        layers = {'type': kind, 'head': {'type': 'ClsHead'}}
    meta['dataset_meta']['classes'] = classes
    meta['onnx_model'] = to_plain_data({**layers, 'backbone': backbone})
    graph.metadata_props.add(key=onnx_runner.METADATA, value=json.dumps(to_plain_data(settings)))
    graph.metadata_props.add(key=ONNX_META, value=encode_meta(meta))
