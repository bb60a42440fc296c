"""Selecting the device of a job, and the dtype that it computes in."""

import os
import warnings

import torch
from mmengine.device import get_device

from spformer_mm.errors import UserError


def select_device(name: str | torch.device | None = None) -> torch.device:
    """Return a device on which PyTorch can run kernels.

    Args:
        name: Such as ``'cpu'``, ``'cuda:1'`` or ``'mps'``. None selects an accelerator if there is
            one. ``'cuda'`` without an index selects the GPU of this process's local rank.

    Raises:
        UserError: The device does not exist, or this build of PyTorch has no kernels for it.
    """
    name = name or get_device()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')  # The error below replaces PyTorch's long warnings.
            device = torch.device(name)
            if device.type == 'cuda':
                device = _resolve_cuda_device(device)
            torch.ones(1, device=device).add(1).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition('\n')[0]
        if 'no kernel image' in cause:
            cause = _describe_missing_kernels(device)
        raise UserError(f"device='{name}' cannot be used: {cause}") from error
    return device


def _resolve_cuda_device(device: torch.device) -> torch.device:
    if device.index is not None:
        return device
    local_rank = int(os.environ.get('LOCAL_RANK', 0))
    return torch.device('cuda', local_rank or torch.cuda.current_device())


def _describe_missing_kernels(device: torch.device) -> str:
    major, minor = torch.cuda.get_device_capability(device)
    return (
        f'{torch.cuda.get_device_name(device)} is sm_{major}{minor}, but torch {torch.__version__} '
        f'has kernels for {", ".join(torch.cuda.get_arch_list())} only. Install a PyTorch build '
        'for this GPU, or pass --device cpu'
    )


def has_fast_bf16(device: torch.device) -> bool:
    """Return whether ``device`` is a GPU with bf16 tensor cores (Ampere or later)."""
    return device.type == 'cuda' and torch.cuda.get_device_capability(device) >= (8, 0)


def select_dtype(precision: str, device: torch.device, training: bool) -> torch.dtype:
    """Return the autocast dtype for a config's ``precision``; float32 means no autocast.

    Args:
        precision: ``'fp32'``, ``'bf16'``, ``'fp16'``, ``'bf16-train'`` (fp32 for inference),
            ``'amp'`` (the 16-bit type that suits ``device``) or ``'auto'`` (bf16 for training
            where it is fast, else fp32).
    """
    is_cuda, is_fast = device.type == 'cuda', has_fast_bf16(device)
    dtypes = {
        'auto': torch.bfloat16 if is_fast and training else torch.float32,
        'amp': torch.float16 if is_cuda and not is_fast else torch.bfloat16,
        'fp32': torch.float32,
        'bf16': torch.bfloat16,
        'bf16-train': torch.bfloat16 if training else torch.float32,
    } | ({'fp16': torch.float16} if is_cuda else {})
    if precision not in dtypes:
        raise UserError(
            f'precision must be one of {", ".join(dtypes)} on {device.type}; got {precision!r}'
        )
    return dtypes[precision]


def create_autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return the autocast context for a dtype from ``select_dtype``."""
    is_enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_enabled else None, enabled=is_enabled)
