"""Whether each Triton kernel is correct and faster than PyTorch on the user's GPU.

A subprocess runs ``verification``, since a faulty kernel can crash or hang its process.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock

import spformer_mm
from spformer_mm.fileio.atomic import atomic_write
from spformer_mm.fileio.cache import get_cache_directory

KERNEL_OPS = (
    'cross_attend',
    'expand',
    'upsample_cross_entropy',
    'upsample_argmax',
    'mix_neighbors',
)
OP_TIMEOUT_SECONDS = 90
WORKER_COMMAND = (sys.executable, '-m', 'spformer_mm.ops.verification')
RESULT_PREFIX = 'verdict: '

logger = logging.getLogger(__name__)


class Verdict(NamedTuple):
    """The result for one op and dtype.

    Attributes:
        error: The mismatch, crash or timeout, or None if the kernel matches PyTorch.
        triton_ms, torch_ms: The time of a forward and backward pass at a realistic size.
    """

    error: str | None = None
    triton_ms: float = 0.0
    torch_ms: float = 0.0

    @property
    def is_selected(self) -> bool:
        return self.error is None and self.triton_ms < self.torch_ms

    def describe(self) -> str:
        """Return the selected backend and the reason for it."""
        timing = f'{self.triton_ms:.2f} ms on triton, {self.torch_ms:.2f} ms on torch'
        return f'{"triton" if self.is_selected else "torch"} ({self.error or timing})'


def describe_environment(device: torch.device) -> dict[str, str]:
    """Return everything that a verdict depends on."""
    return {
        'device': torch.cuda.get_device_name(device) if device.type == 'cuda' else device.type,
        'torch': str(torch.__version__),
        'triton': next(
            (d.version for d in importlib.metadata.distributions(name='triton')), 'none'
        ),
        'spformer-mm': spformer_mm.__version__,
    }


def load_verdicts(
    device: torch.device, dtype: torch.dtype, refresh: bool = False
) -> dict[str, Verdict]:
    """Return each op's verdict from the disk cache, verifying first if needed or if ``refresh``.

    A file lock lets one process of a machine verify while the others wait for its result.
    """
    key = hashlib.sha256(f'{describe_environment(device)} {dtype}'.encode()).hexdigest()[:16]
    path = get_cache_directory('kernels') / f'{key}.json'
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # The cache directory may be read-only.
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix('.lock')))
        if not refresh:
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                stored = json.loads(path.read_bytes())
                return {op: Verdict(*stored[op]) for op in KERNEL_OPS}
        verdicts = _verify_ops(KERNEL_OPS, device, dtype)
        # Other jobs cause an out-of-memory error, so it says nothing about the next run.
        if not any('out of memory' in (verdict.error or '') for verdict in verdicts.values()):
            with contextlib.suppress(OSError), atomic_write(path) as stream:
                stream.write(json.dumps(verdicts).encode())
        return verdicts


@functools.cache
def get_verdicts(device: torch.device, dtype: torch.dtype) -> dict[str, Verdict]:
    """Return ``load_verdicts``' result, once per process, and log each kernel that failed."""
    verdicts = load_verdicts(device, dtype)
    for op, verdict in verdicts.items():
        if verdict.error:
            logger.warning(f'{op} in {dtype} runs on {verdict.describe()}')
    return verdicts


def _verify_ops(ops: Sequence[str], device: torch.device, dtype: torch.dtype) -> dict[str, Verdict]:
    """Run workers until each op has a verdict. A worker's exit fails only its current op."""
    verdicts: dict[str, Verdict] = {}
    while pending := [op for op in ops if op not in verdicts]:
        output, error = _run_worker(pending, device, dtype)
        results = [
            Verdict(*json.loads(line.removeprefix(RESULT_PREFIX)))
            for line in output.splitlines()
            if line.startswith(RESULT_PREFIX)
        ]
        verdicts.update(zip(pending, [*results, Verdict(error)], strict=False))
    return verdicts


def _run_worker(ops: list[str], device: torch.device, dtype: torch.dtype) -> tuple[str, str]:
    """Return the worker's standard output, and the error to report if it is incomplete."""
    dtype_name = str(dtype).removeprefix('torch.')
    command = [*WORKER_COMMAND, str(device), dtype_name, str(OP_TIMEOUT_SECONDS), *ops]
    search_path = [str(Path(spformer_mm.__file__).parents[1]), *filter(None, sys.path)]
    environment = os.environ | {'PYTHONPATH': os.pathsep.join(search_path)}
    timeout_error = f'timeout: no result in {OP_TIMEOUT_SECONDS} s'
    try:
        # The worker's watchdog bounds each op; this timeout also covers its imports.
        result = subprocess.run(
            command, capture_output=True, text=True, errors='replace', env=environment,
            stdin=subprocess.DEVNULL, timeout=OP_TIMEOUT_SECONDS * len(ops) + 120,
        )  # fmt: skip
    except subprocess.TimeoutExpired:
        return '', timeout_error
    if 'Timeout (' in result.stderr:
        return result.stdout, timeout_error
    causes = [line for line in result.stderr.splitlines() if 'Error' in line.partition(' ')[0]]
    return result.stdout, ', '.join([f'crash: exit status {result.returncode}', *causes[-1:]])
