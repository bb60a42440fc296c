"""The parameters and MACs of a config's model, without data or a checkpoint."""

from collections.abc import Sequence

import numpy as np
import torch
from mmengine.config import Config
from mmengine.structures import BaseDataElement
from torch import nn

from spformer_mm.config.building import build_model
from spformer_mm.config.from_data import has_unset_num_classes
from spformer_mm.config.loading import iter_nested_dicts
from spformer_mm.errors import UserError
from spformer_mm.models.spnet.classifier import SuperpixelClassifier
from spformer_mm.models.spnet.ssn import SSN
from spformer_mm.superpixels import patches

from .complexity import Complexity, measure_complexity


def _get_input_size(config: Config) -> tuple[int, ...]:
    """Return the size of the training pipeline's last crop or resize, or else MNIST's."""
    size: Sequence[int] | int = 28
    for step in iter_nested_dicts(config.get('train_dataloader')):
        size = step.get('crop_size', step.get('scale', size)) if 'type' in step else size
    return (size, size) if isinstance(size, int) else tuple(size)


def measure_config_complexity(
    config: Config, size: Sequence[int] | None = None
) -> tuple[Sequence[int], Complexity]:
    """Return the input's height and width, by default the config's, and the model's counts."""
    if has_unset_num_classes(config):
        raise UserError(f'{config.filename}: num_classes is unset; set it with --cfg-options')
    model, size = build_model(config).eval(), size or _get_input_size(config)
    try:
        return size, _measure_model(model, config, size)
    except RuntimeError as error:  # PyTorch's type for an input that is too small for a layer.
        raise UserError(f'{config.filename}: cannot run at {size[0]}x{size[1]}: {error}') from error


def _measure_model(model: nn.Module, config: Config, size: Sequence[int]) -> Complexity:
    means = config.model.data_preprocessor.get('mean') or 'rgb'
    images = torch.zeros(1, config.model.get('backbone', {}).get('in_channels', len(means)), *size)
    if not isinstance(model, SuperpixelClassifier | SSN):
        # The count depends only on shapes. SPNet and SSN need values, but have no attention.
        model = model.to('meta')
        return measure_complexity(model, lambda: model(images.to('meta'), mode='tensor'))
    # SPNet's cost depends on the number of superpixels; use the configured number.
    steps = iter_nested_dicts(config.get('train_dataloader'))
    num_superpixels = next((step['n'] for step in steps if 'n' in step), 784)
    labels = torch.from_numpy(patches(np.zeros((*size, 3), np.uint8), num_superpixels))
    samples = [BaseDataElement(superpixels=labels)]
    return measure_complexity(model, lambda: model(images, samples, mode='tensor'))
