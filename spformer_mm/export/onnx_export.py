"""Tracing a model to an ONNX graph, and checking the graph against PyTorch."""

import importlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from spformer_mm.config.loading import is_classification
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.errors import UserError
from spformer_mm.indexing.bands import HEADROOM, BandImage, Bands
from spformer_mm.models.segmentation.segmentor import FastEncoderDecoder
from spformer_mm.models.spnet.classifier import SuperpixelClassifier
from spformer_mm.ops import Axis, upsample
from spformer_mm.ops.grid import pad_to_multiple
from spformer_mm.superpixels import watershed

TOLERANCE, HALF_TOLERANCE = 1e-3, 0.1
# Smaller tensors, such as the input's range and the norms, stay in fp32.
_MIN_HALVED_SIZE = 256
# Batch size, height and width. The traced size is no multiple of a cell, so padding is traced.
_TRACE_SHAPE = (2, 117, 181)
_CHECK_SHAPES = ((1, 224, 224), (3, 17, 33), (1, 225, 161))


class OnnxExportWrapper(nn.Module):
    """An fp32 CPU ``model`` with its preprocessing: RGB ``[B,C,H,W]`` in 0..255 to logits.

    A classifier returns ``[B,K]``. A segmentor returns ``[B,K,H,W]``, and the logits of the padded
    image before upsampling. With a range in ``bands``, the input is the files' unscaled values.
    """

    def __init__(self, model: Any, config: Config, bands: Bands, in_channels: int) -> None:
        super().__init__()
        self.model, self.bands, self.in_channels = model, bands, in_channels
        self.is_segmentor = isinstance(model, FastEncoderDecoder)
        if not self.is_segmentor and not is_classification(config):
            kind = type(model).__name__
            raise UserError(f'ONNX export needs FastEncoderDecoder or a classifier; got {kind}')
        settings = config.model.data_preprocessor
        # Images are loaded as BGR, so the model takes BGR unless its preprocessor swaps channels.
        self.takes_bgr = not any(map(settings.get, ('bgr_to_rgb', 'rgb_to_bgr', 'to_rgb')))
        mean, std = settings.get('mean') or [0], settings.get('std') or [1]
        for name, values in dict(low=bands.low, high=bands.high, mean=mean, std=std).items():
            buffer = torch.tensor(values, dtype=torch.float32).view(-1, 1, 1)
            self.register_buffer(f'image_{name}', buffer)
        self.eval()

    def forward(self, image: Tensor, superpixels: Tensor | None = None) -> Any:
        if self.bands.low:
            low, high = self.get_buffer('image_low'), self.get_buffer('image_high')
            scaled = ((image - low) * (255 / (high - low))).clamp(-HEADROOM, 255 + HEADROOM)
            image = torch.where(image.isfinite(), scaled, 0)
        inputs = image.flip(1) if self.takes_bgr and image.shape[1] == 3 else image
        inputs = (inputs - self.get_buffer('image_mean')) / self.get_buffer('image_std')
        if not self.is_segmentor:
            batch = inputs if superpixels is None else (inputs, superpixels)
            return self.model.head(self.model.extract_feat(batch))
        inputs = pad_to_multiple(inputs, self.model.patch_size)
        coarse_logits = self.model(inputs)
        logits = F.interpolate(coarse_logits, inputs.shape[2:], mode='bilinear')
        return logits[..., : image.shape[2], : image.shape[3]], coarse_logits

    def generate_images(self) -> list[np.ndarray]:
        """Return two synthetic images ``[H,W,C]``, with the values of RGB files."""
        batches = [self.generate_inputs(1, *size)['image'] for size in ((150, 211), (333, 701))]
        return [batch[0].permute(1, 2, 0).numpy().astype(self.bands.dtype) for batch in batches]

    def generate_inputs(self, batch_size: int, height: int, width: int) -> dict[str, Tensor]:
        """Return synthetic keyword arguments for ``forward``."""
        scenes = [draw_scene(np.random.default_rng(seed))[0] for seed in range(batch_size)]
        images = np.stack([cv2.resize(scene, (width, height)) for scene in scenes])
        values = unscale_values(images[..., np.arange(self.in_channels) % 3], self.bands)
        inputs = {'image': torch.from_numpy(values.transpose(0, 3, 1, 2).astype(np.float32, 'C'))}
        if isinstance(self.model, SuperpixelClassifier):
            counts = [height * width // (64 + 30 * index) for index in range(batch_size)]
            inputs['superpixels'] = torch.tensor(np.stack([*map(watershed, images, counts)])).long()
        return inputs

    def compute_reference_logits(self, image: Tensor, superpixels: Tensor | None = None) -> Tensor:
        """Return the logits through the model's own preprocessor, independently of ``forward``."""
        if self.bands.low:
            scaled = [self.bands.apply(BandImage(item.permute(1, 2, 0).numpy())) for item in image]
            loaded = torch.from_numpy(np.stack(scaled)).permute(0, 3, 1, 2)
        else:
            loaded = (image.flip(1) if image.shape[1] == 3 else image).to(torch.uint8)
        inputs = self.model.data_preprocessor({'inputs': list(loaded)})['inputs']
        if superpixels is not None:
            return self.model(inputs, [DataSample(superpixels=labels) for labels in superpixels])
        if not self.is_segmentor:
            return self.model(inputs)
        padded = pad_to_multiple(inputs, self.model.patch_size)
        logits = self.model(padded)
        step = logits.shape[3] / padded.shape[3]
        return upsample(logits, *(Axis(length, step) for length in image.shape[2:]))


def unscale_values(scaled: Any, bands: Bands) -> np.ndarray:
    """Map RGB values from the model's range of 0..255 back to the range of the image files."""
    low, high = np.array(bands.low), np.array(bands.high)
    return low + np.multiply(scaled, (high - low) / 255) if bands.low else np.asarray(scaled)


@torch.no_grad()
def export_graph(wrapper: OnnxExportWrapper, path: Path, half: bool = False) -> tuple[Any, float]:
    """Return the ``ModelProto`` for ``path``, and its logits' maximum error in ONNX Runtime.

    Args:
        half: Store the weights in fp16. The graph still computes in fp32.
    """
    inputs = wrapper.generate_inputs(*_TRACE_SHAPE)
    axes = {
        'image': {0: 'batch', 2: 'height', 3: 'width'},
        'superpixels': {0: 'batch', 1: 'height', 2: 'width'},
    }
    program: Any = torch.onnx.export(
        wrapper,
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=['logits', 'coarse_logits'][: 1 + wrapper.is_segmentor],
        dynamic_shapes={name: axes[name] for name in inputs},
        opset_version=18,
        verbose=False,
        optimize=False,  # It takes minutes, and runtimes optimize a graph when they load it.
    )
    optimizer = importlib.import_module('onnxscript.optimizer')
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    graph = program.model_proto
    for node in graph.graph.node:
        node.ClearField('metadata_props')  # Stack traces, which contain local paths.
    max_error = _check_logits(wrapper, graph, path, TOLERANCE)
    if half:
        _halve_weights(graph.graph)
        max_error = _check_logits(wrapper, graph, path, HALF_TOLERANCE)
    return graph, max_error


def _check_logits(wrapper: OnnxExportWrapper, graph: Any, path: Path, tolerance: float) -> float:
    max_error = _measure_max_error(wrapper, graph.SerializeToString())
    if not max_error <= tolerance:
        raise UserError(
            f'{path} was not written: ONNX Runtime differs from PyTorch by {max_error:.1e}; '
            f'expected at most {tolerance:.0e}'
        )
    return max_error


def _halve_weights(graph: Any) -> None:
    """Store the large fp32 initializers in fp16, behind casts that a runtime folds on loading."""
    from onnx import TensorProto, helper, numpy_helper

    for tensor in graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        is_large = values.dtype == np.float32 and values.size >= _MIN_HALVED_SIZE
        if is_large and np.abs(values).max() <= np.finfo(np.float16).max:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f'{name}.half'))
            cast = helper.make_node('Cast', [tensor.name], [name], to=TensorProto.FLOAT)
            graph.node.insert(0, cast)


def _measure_max_error(wrapper: OnnxExportWrapper, content: bytes) -> float:
    import onnxruntime

    session, errors = onnxruntime.InferenceSession(content, providers=['CPUExecutionProvider']), []
    for shape in _CHECK_SHAPES:
        inputs = wrapper.generate_inputs(*shape)
        (actual,) = session.run(['logits'], {name: value.numpy() for name, value in inputs.items()})
        expected = wrapper.compute_reference_logits(**inputs).numpy()
        errors.append(np.abs(actual - expected).max() if actual.shape == expected.shape else np.inf)
    return float(np.max(errors))
