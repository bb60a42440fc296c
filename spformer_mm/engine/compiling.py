"""``torch.compile`` for a model that also handles data samples."""

from typing import Any

import torch
from torch import nn


def compile_tensor_parts(model: nn.Module, **options: Any) -> None:
    """Compile the training forward of the parts that see only tensors, never data samples.

    Validation stays eager: its images come in every size.
    """
    for name in ('backbone', 'neck', 'decode_head'):
        if (module := getattr(model, name, None)) is not None:
            _compile_for_training(module, options)


def _compile_for_training(module: nn.Module, options: dict) -> None:
    eager, compiled = module.forward, torch.compile(module.forward, **options)
    module.forward = lambda *args, **kwargs: (compiled if module.training else eager)(
        *args, **kwargs
    )
