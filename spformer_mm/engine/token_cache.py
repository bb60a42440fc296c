"""A disk cache of a frozen ViT's outputs. It can be deleted at any time."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from spformer_mm.fileio.atomic import atomic_write
from spformer_mm.fileio.cache import get_cache_directory

MAX_BYTES = 2 << 30


class TokenCache:
    """Keyed by the input's content and by ``model_key``, which identifies weights and settings."""

    def __init__(self, model_key: str) -> None:
        self.directory, self.model_key = get_cache_directory('tokens'), model_key
        self.miss_count = 0

    def get_path(self, pixels: Tensor, dtype: torch.dtype = torch.float16) -> Path:
        digest = hashlib.sha256(f'{self.model_key} {pixels.shape} {pixels.dtype} {dtype}'.encode())
        digest.update(pixels.contiguous().numpy().data)
        return self.directory / f'{digest.hexdigest()[:40]}.safetensors'

    def get(
        self,
        pixels: Tensor,
        compute: Callable[[Tensor], Tensor],
        dtype: torch.dtype = torch.float16,
    ) -> Tensor:
        """Return ``compute(pixels)`` as ``dtype`` on the CPU, from the cache if possible."""
        path = self.get_path(pixels, dtype)
        with contextlib.suppress(OSError, KeyError, safetensors.SafetensorError):
            tokens = safetensors.torch.load(path.read_bytes())['tokens']
            path.touch()
            return tokens
        tokens = compute(pixels).to('cpu', dtype).contiguous()
        self.miss_count += 1
        with contextlib.suppress(OSError), atomic_write(path) as stream:
            stream.write(safetensors.torch.save({'tokens': tokens}))
        return tokens

    def prune(self) -> None:
        """Delete the least recently used files beyond ``MAX_BYTES``."""
        with contextlib.suppress(OSError):  # Another process may be pruning concurrently.
            entries = [(path.stat(), path) for path in self.directory.iterdir()]
            total_bytes = 0
            for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                if (total_bytes := total_bytes + stat.st_size) > MAX_BYTES:
                    path.unlink()


def select_cache_device(byte_count: int, device: torch.device) -> torch.device:
    """Return ``device`` if it is a GPU with ``2 * byte_count`` free bytes, else the CPU."""
    has_memory = device.type == 'cuda' and 2 * byte_count <= torch.cuda.mem_get_info(device)[0]
    return device if has_memory else torch.device('cpu')
