"""Lets mmengine's ``load_checkpoint``, and so ``init_model``, read a safetensors export."""

from pathlib import Path
from typing import Any

import safetensors.torch
from mmengine.runner import CheckpointLoader

from .serialization import read_checkpoint


@CheckpointLoader.register_scheme(prefixes=r'(?!.*://).*\.safetensors$')
def load_from_safetensors(filename: str, map_location: Any = None) -> dict:
    """Return an export with its ``meta``, and any other file as its tensors, on the CPU."""
    path = Path(filename).expanduser()
    checkpoint = read_checkpoint(path)
    return checkpoint if checkpoint['meta'] else safetensors.torch.load_file(path)
