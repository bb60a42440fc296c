"""Applying a config's execution settings to a model, for a runner or a ``Predictor``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor

from spformer_mm.models.segmentation.segmentor import FastEncoderDecoder
from spformer_mm.ops.backend import set_backend

from .device import create_autocast, select_dtype


def setup_model(model: Any, config: Config, device: torch.device) -> None:
    """Move ``model`` to ``device``, and apply ``ops_backend`` and the inference ``precision``.

    The settings belong to this model alone. The optimizer wrapper sets the training precision.
    """
    set_backend(model.to(device), config.get('ops_backend', 'auto'), device)
    dtype = select_dtype(config.get('precision', 'fp32'), device, training=False)
    # Autocast goes inside the model, since mmengine's loops disable any that surrounds them.
    if dtype != torch.float32 and isinstance(model, FastEncoderDecoder):
        model._forward = partial(_compute_logits, model._forward, device, dtype)
    elif dtype != torch.float32:
        model.predict = partial(_call_with_autocast, model.predict, device, dtype)


def _call_with_autocast(
    function: Callable, device: torch.device, dtype: torch.dtype, *args: Any, **kwargs: Any
) -> Any:
    with create_autocast(device, dtype):
        return function(*args, **kwargs)


def _compute_logits(*args: Any, **kwargs: Any) -> Tensor:
    return _call_with_autocast(*args, **kwargs).float()
