"""Build GPU binaries of the kernels, as S/16 and SPNet launch them. It needs no GPU."""

import re
import subprocess
import tempfile

import torch
import triton
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from spformer_mm.ops.kernels import common


def get_stack_bytes(cubin):
    with tempfile.NamedTemporaryFile(suffix='.cubin') as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, '-res-usage', file.name])
    return int(re.search(rb'STACK:(\d+)', usage)[1])


def compile_instead(kernel, grid, num_warps=4, **arguments):
    # The JIT turns None, and an argument that equals 1, into constants.
    constants = {
        name: value
        for name, value in arguments.items()
        if name.isupper() or value is None or (type(value) is int and value == 1)
    }
    signature = {
        name: 'constexpr' if name in constants else mangle_type(arguments[name])
        for name in kernel.arg_names
    }
    # It also tells the compiler that tensors are aligned.
    aligned = {
        (index,): [['tt.divisibility', 16]]
        for index, name in enumerate(kernel.arg_names)
        if torch.is_tensor(arguments[name])
    }
    dtypes = {str(value.dtype) for value in arguments.values() if torch.is_tensor(value)}
    for capability in (80, 90):
        binary = triton.compile(
            ASTSource(kernel, signature, constants, aligned),
            target=GPUTarget('cuda', capability, 32),
            options={
                'num_warps': num_warps,
                'maxnreg': common.MAX_REGISTERS,
                'enable_fp_fusion': True,
            },
        )
        assert binary.metadata.shared <= 99 * 1024, 'more shared memory than sm_86 has'
        name = f'{kernel.fn.__module__}.{kernel.__name__} sm_{capability} {sorted(dtypes)}'
        print(f'{name} spills {get_stack_bytes(binary.asm["cubin"])} bytes')


def launch_all(dtype, n):
    """On a grid of n x n cells."""

    def make_float(*shape, dtype=dtype):
        return torch.zeros(shape, dtype=dtype, requires_grad=True)

    ops, float32 = torch.ops.spformer_mm, torch.float32
    attend = [
        make_float(*shape, dtype=float32) for shape in ((1, 4 * n, 4 * n, 64), (64, 1, 3, 3), (64,))
    ]
    labels = torch.zeros(1, 4 * n, 4 * n, dtype=torch.int64)
    position_bias = make_float(9, 16, dtype=float32).detach()
    for result in (
        sum(
            t.sum()
            for t in ops.cross_attend(
                *attend, make_float(6, 1, n, n, 64), make_float(2, 1, n, n, 1), position_bias
            )[:3]
        ),
        ops.cross_attend(*attend, make_float(2, 1, n, n, 64), None, None)[0],
        ops.expand(make_float(1, n, n, 150), make_float(1, 4 * n, 4 * n, 9, dtype=float32)),
        ops.upsample_cross_entropy(make_float(1, 150, n, n), labels, labels.float(), 4)[0],
        ops.mix_neighbors(make_float(4 * n, 256), labels[0], make_float(4 * n, 4 * n, 4)),
    ):
        result.sum().backward()
    ops.upsample_argmax(make_float(1, 150, n, n).detach(), 8, 0.25, 0.0, 8, 0.25, 0.0)


if __name__ == '__main__':
    common.launch = compile_instead
    launch_all(torch.bfloat16, 2)
    launch_all(torch.float16, 1)
    launch_all(torch.float32, 2)
