"""The one place that chooses between an op's PyTorch version and its kernel.

There is no process-wide backend: an op takes a ``backend`` argument, and a module that calls
one passes its own ``ops_backend`` attribute.
"""

import functools
import importlib.util
import os

import torch
from torch import Tensor, nn

from spformer_mm.errors import UserError

from .verdicts import get_verdicts

BACKENDS = ('auto', 'torch', 'triton', 'mmcv')


def _is_interpreted() -> bool:
    return os.environ.get('TRITON_INTERPRET') == '1'


def get_unavailable_reason(backend: str, device: torch.device) -> str | None:
    """Return why ``'triton'`` or ``'mmcv'`` cannot run on ``device``, or None if it can."""
    if backend == 'triton' and importlib.util.find_spec('triton') is None:
        return 'the triton package is not installed'
    if backend == 'mmcv' and importlib.util.find_spec('mmcv._ext') is None:
        return 'mmcv was installed without its compiled ops (see docs/spnet.md)'
    if backend == 'triton' and _is_interpreted():
        return None
    if device.type != 'cuda':
        return f'the device is {device.type}, not cuda'
    if backend == 'triton' and torch.cuda.get_device_capability(device) < (8, 0):
        return "the GPU's compute capability is below 8.0"
    return None


def set_backend(model: nn.Module, backend: str, device: torch.device) -> None:
    """Select the backend of every op in ``model``.

    Args:
        backend: One of ``BACKENDS``. ``'auto'`` takes each Triton kernel that was verified to be
            correct and faster on the GPU. Ops that a backend lacks run on PyTorch.
        device: Where ``model`` will run.
    """
    if backend not in BACKENDS:
        raise UserError(f'ops_backend must be one of {", ".join(BACKENDS)}; got {backend!r}')
    if backend in ('triton', 'mmcv') and (reason := get_unavailable_reason(backend, device)):
        raise UserError(f'ops_backend={backend!r} cannot run here: {reason}')
    for module in model.modules():
        if hasattr(module, 'ops_backend'):
            module.ops_backend = backend  # type: ignore[assignment]


def describe_backend(backend: str, device: torch.device, dtype: torch.dtype) -> str:
    """Return what ``backend`` selects and why, for the log. It may verify the kernels first."""
    if torch.are_deterministic_algorithms_enabled():
        return 'torch (deterministic mode is on, and the kernels add atomically)'
    if backend != 'auto':
        return f'{backend} (set by ops_backend)'
    if reason := get_unavailable_reason('triton', device) or (device.type != 'cuda' and 'no GPU'):
        return f'torch ({reason})'
    verdicts = get_verdicts(device, dtype).items()
    return ''.join(f'\n  {op}: {verdict.describe()}' for op, verdict in verdicts)


def uses_triton(op: str, backend: str, tensor: Tensor, fits_tile: bool = True) -> bool:
    """Return whether ``op`` should run its Triton kernel on ``tensor``.

    Args:
        fits_tile: The kernel's tile needs at most the 99 KB of shared memory that sm_86 has.
            Otherwise its launch could fail, so ``'auto'`` selects PyTorch.
    """
    if not (backend == 'triton' or (backend == 'auto' and fits_tile and tensor.is_cuda)):
        return False
    dtype = get_compute_dtype(tensor)
    return _allows_kernel(tensor) and _is_selected(op, backend, tensor.device, dtype)


def uses_mmcv(backend: str, tensor: Tensor) -> bool:
    """Return whether an op should run mmcv's CUDA kernel on ``tensor``."""
    return backend == 'mmcv' and tensor.is_cuda and _allows_kernel(tensor)


def _allows_kernel(tensor: Tensor) -> bool:
    # The kernels accumulate in float32, and their backward passes add atomically.
    return not (
        tensor.dtype == torch.float64
        or torch.are_deterministic_algorithms_enabled()
        or torch.compiler.is_exporting()
    )


@torch.compiler.assume_constant_result
def _is_selected(op: str, backend: str, device: torch.device, dtype: torch.dtype) -> bool:
    if not _load_kernels(device):
        return False
    return backend == 'triton' or get_verdicts(device, dtype)[op].is_selected


@functools.cache
def _load_kernels(device: torch.device) -> bool:
    if get_unavailable_reason('triton', device):
        return False
    importlib.import_module('spformer_mm.ops.kernels')  # Triton is optional and slow to import.
    return True


def is_tracing() -> bool:
    """Return whether a graph is being traced, which must not depend on the batch size."""
    return torch.compiler.is_compiling() or torch.compiler.is_exporting()


def get_compute_dtype(tensor: Tensor) -> torch.dtype:
    """Return the dtype that autocast would give a matrix product of ``tensor``."""
    device = tensor.device.type
    is_cast = torch.is_autocast_enabled(device) and tensor.dtype != torch.float64
    return torch.get_autocast_dtype(device) if is_cast else tensor.dtype
