"""The worker of ``verdicts``: it compares each kernel with its PyTorch version, and times both.

Usage: python -m spformer_mm.ops.verification DEVICE DTYPE TIMEOUT_SECONDS OP...
"""

import faulthandler
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .association import expand
from .cross_attention import cross_attend
from .point_features import mix_neighbors
from .upsampling import Axis, upsample_argmax, upsample_cross_entropy
from .verdicts import RESULT_PREFIX, Verdict

# Bounds on the relative error of a float result, and on the fraction of differing labels.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.int64: 1e-2}


class _Size(NamedTuple):
    batch_size: int
    rows: int
    columns: int
    cell_size: int
    channels: int
    num_classes: int


_REALISTIC_SIZE = _Size(4, 32, 32, 4, 64, 150)  # ade20k_s16
_ODD_SIZE = _Size(1, 2, 3, 3, 18, 37)
_GPU_SIZES = (_ODD_SIZE, _Size(2, 3, 2, 7, 30, 19), _REALISTIC_SIZE)

# A function of the inputs and the backend, and those inputs.
type _Case = tuple[Callable[..., Sequence[Tensor]], list[Tensor]]


def _build_cross_attend(size: _Size, dtype: torch.dtype) -> _Case:
    batch_size, rows, columns, cell_size, channels, _ = size
    grid, position_bias = (batch_size, rows, columns), torch.randn(9, cell_size**2)

    def run_both_forms(*inputs: Any, backend: str) -> list:
        pixels, weight, bias, projected_qkv, key_bias = inputs
        attend = partial(cross_attend, pixels, weight, bias, backend=backend)
        return [*attend(projected_qkv, key_bias, position_bias), attend(projected_qkv[:2])[0]]

    return run_both_forms, [
        torch.randn(batch_size, rows * cell_size, columns * cell_size, channels),
        torch.randn(channels, 1, 3, 3),
        torch.randn(channels),
        (torch.randn(6, *grid, channels) * channels**-0.5).to(dtype),
        torch.randn(2, *grid, 1, dtype=dtype),
    ]


def _build_expand(size: _Size, dtype: torch.dtype) -> _Case:
    batch_size, rows, columns, cell_size, _, num_classes = size
    return lambda values, weights, backend: [expand(values, weights, backend)], [
        torch.randn(batch_size, rows, columns, num_classes, dtype=dtype).permute(0, 3, 1, 2),
        torch.rand(batch_size, rows * cell_size, columns * cell_size, 9).permute(0, 3, 1, 2),
    ]


def _build_logits(size: _Size, dtype: torch.dtype) -> tuple[Tensor, list[int]]:
    """Return logits at stride ``cell_size``, and an image size that crops their last pixel."""
    sides = [side * size.cell_size for side in (size.rows, size.columns)]
    logits = torch.randn(size.batch_size, *sides, size.num_classes, dtype=dtype)
    return logits.permute(0, 3, 1, 2), [side * size.cell_size - 1 for side in sides]


def _build_cross_entropy(size: _Size, dtype: torch.dtype) -> _Case:
    logits, image_size = _build_logits(size, dtype)
    labels = torch.randint(size.num_classes, (size.batch_size, *image_size))
    labels[:, ::5] = 255
    return lambda logits, backend: upsample_cross_entropy(
        logits, labels, size.cell_size, backend=backend
    )[:1], [logits]


def _build_argmax(size: _Size, dtype: torch.dtype) -> _Case:
    logits, image_size = _build_logits(size, dtype)
    rows, columns = (Axis(side, 1 / size.cell_size) for side in image_size)
    return lambda logits, backend: [upsample_argmax(logits, rows, columns, backend)], [logits]


def _build_mix_neighbors(size: _Size, dtype: torch.dtype) -> _Case:
    point_count = size.batch_size * size.rows * size.columns * 7
    neighbors = torch.randint(point_count, (point_count, 9))
    return lambda features, weights, backend: [
        mix_neighbors(features, neighbors, weights, backend)
    ], [
        torch.randn(point_count, 2 * size.channels, dtype=dtype),
        torch.randn(point_count, 9, size.cell_size, dtype=dtype),
    ]


_CASE_BUILDERS = {
    'cross_attend': _build_cross_attend,
    'expand': _build_expand,
    'upsample_cross_entropy': _build_cross_entropy,
    'upsample_argmax': _build_argmax,
    'mix_neighbors': _build_mix_neighbors,
}


def _run_case(case: _Case, backend: str, output_gradients: list[Tensor]) -> list[Tensor]:
    """Return the outputs and input gradients. An empty ``output_gradients`` is filled at random."""
    function, inputs = case
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = list(function(*inputs, backend=backend))
    if not outputs[0].requires_grad:
        return outputs
    if not output_gradients:
        output_gradients += map(torch.randn_like, outputs)
    return [*outputs, *torch.autograd.grad(outputs, inputs, output_gradients)]


def _find_mismatch(case: _Case, dtype: torch.dtype) -> str | None:
    """Compare the kernel with the PyTorch version in float32."""
    function, inputs = case
    output_gradients: list[Tensor] = []
    results = _run_case(case, 'triton', output_gradients)
    references = _run_case((function, [t.float() for t in inputs]), 'torch', output_gradients)
    for index, (actual, expected) in enumerate(zip(results, references, strict=True)):
        if expected.is_floating_point():
            error, tolerance = (actual - expected).norm() / expected.norm(), _TOLERANCES[dtype]
        else:
            error, tolerance = (actual != expected).float().mean(), _TOLERANCES[torch.int64]
        if not error <= tolerance:  # NaN fails too.
            return f'mismatch: result {index} has error {error:.2g}, above {tolerance}'
    return None


def _measure_milliseconds(case: _Case, backend: str, device: torch.device) -> float:
    output_gradients: list[Tensor] = []
    durations = []
    for _ in range(9 if device.type == 'cuda' else 1):
        start_time = time.perf_counter()
        _run_case(case, backend, output_gradients)
        if device.type == 'cuda':
            torch.cuda.synchronize(device)
        durations.append(1e3 * (time.perf_counter() - start_time))
    return statistics.median(durations)


def verify_op(op: str, device: torch.device, dtype: torch.dtype) -> Verdict:
    """Check ``op`` forward and backward at each size, and time it at the last."""
    torch.manual_seed(0)
    # On a CPU the kernels are interpreted, which takes too long at the realistic size.
    for size in _GPU_SIZES if device.type == 'cuda' else (_ODD_SIZE,):
        with device:
            case = _CASE_BUILDERS[op](size, dtype)
        if mismatch := _find_mismatch(case, dtype):
            return Verdict(mismatch)
    return Verdict(
        None, *(_measure_milliseconds(case, name, device) for name in ('triton', 'torch'))
    )


def main() -> None:
    device, dtype, timeout_seconds, *ops = sys.argv[1:]
    torch.backends.cudnn.allow_tf32 = False
    for op in ops:
        # This watchdog is a C thread, so it fires even while a hung kernel holds the GIL.
        faulthandler.dump_traceback_later(float(timeout_seconds), exit=True)
        verdict = verify_op(op, torch.device(device), getattr(torch, dtype))
        print(RESULT_PREFIX + json.dumps(verdict), flush=True)


if __name__ == '__main__':
    main()
