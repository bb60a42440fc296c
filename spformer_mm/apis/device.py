"""What ``spformer-mm check-device`` reports."""

import torch

from spformer_mm.engine.device import select_device
from spformer_mm.ops.backend import get_unavailable_reason
from spformer_mm.ops.verdicts import KERNEL_OPS, describe_environment, load_verdicts


def check_device(name: str | None = None) -> tuple[dict[str, str], list[list[str]]]:
    """Verify the kernels on a device again, and update the cached verdicts.

    Returns:
        The device and library versions, and rows of op, dtype and the backend that is selected.
    """
    device = select_device(name)
    if reason := get_unavailable_reason('triton', device):
        return describe_environment(device), [[op, 'any', f'torch ({reason})'] for op in KERNEL_OPS]
    return describe_environment(device), [
        [op, str(dtype).removeprefix('torch.'), verdict.describe()]
        for dtype in (torch.bfloat16, torch.float16, torch.float32)
        for op, verdict in load_verdicts(device, dtype, refresh=True).items()
    ]
