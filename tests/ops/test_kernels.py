"""Every kernel against the float64 equations: on a GPU if there is one, else interpreted."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from spformer_mm import ops
from spformer_mm.models.spformer.cross_attention import CrossAttention
from spformer_mm.ops import backend
from spformer_mm.ops.kernels import common
from spformer_mm.ops.point_features import mix_neighbors

from .. import literal
from ..support import ARCH, ROOT, build_from_config, randomize_parameters

DEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'
# The interpreter's bf16 products are wrong, so bf16 is checked on GPUs only.
DTYPES = [torch.float32, torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)]
TOLERANCE = {torch.float32: 2e-5, torch.float16: 1e-2, torch.bfloat16: 8e-2}
pytestmark = pytest.mark.filterwarnings('ignore::RuntimeWarning')  # NumPy, in masked lanes


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Fills output buffers with NaN, and lists the kernels that were launched."""
    kernels, launch = [], common.launch

    def allocate_poisoned(like, *shape, dtype=None):
        return like.new_full(
            shape, torch.nan if (dtype or like.dtype).is_floating_point else -1, dtype=dtype
        )

    def record_launch(kernel, *arguments, **constants):
        kernels.append(kernel)
        launch(kernel, *arguments, **constants)

    monkeypatch.setattr(common, 'allocate_output', allocate_poisoned)
    monkeypatch.setattr(common, 'launch', record_launch)
    monkeypatch.setattr(torch.backends.cudnn, 'allow_tf32', False)
    return kernels


def assert_near(results, references, tolerance):
    for actual, expected in zip(results, references, strict=True):
        assert actual.shape == expected.shape
        assert (actual.double().cpu() - expected).norm() <= tolerance * expected.norm() + 1e-6


def compare(
    run_kernel, reference, inputs, dtype, tolerance=None, parameters=((), ()), fp32_inputs=False
):
    """Values and gradients of two functions, the second in float64, on the same rounded inputs."""
    inputs = [tensor.to(dtype) for tensor in inputs]
    stored = torch.float32 if fp32_inputs else dtype
    kernel_inputs = [tensor.to(DEVICE, stored, copy=True).requires_grad_() for tensor in inputs]
    reference_inputs = [tensor.double().requires_grad_() for tensor in inputs]
    with torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32):
        actual = run_kernel(*kernel_inputs)
    expected = reference(*reference_inputs)
    assert_near(actual, expected, tolerance or TOLERANCE[dtype])
    output_gradients = [torch.randn_like(tensor) for tensor in expected]
    assert_near(
        torch.autograd.grad(
            actual,
            [*kernel_inputs, *parameters[0]],
            [p.to(f) for p, f in zip(output_gradients, actual, strict=True)],
        ),
        torch.autograd.grad(expected, [*reference_inputs, *parameters[1]], output_gradients),
        tolerance or TOLERANCE[dtype],
    )


def compare_iteration(layer, grid, cell, dtype, tolerance=None):
    reference = copy.deepcopy(layer).double()
    backend.set_backend(layer.to(DEVICE), 'triton', torch.device(DEVICE))

    output_slice = slice(None) if layer.updates_pixels else slice(1, 2)

    def run_kernel(*inputs):
        return layer(*inputs)[output_slice]

    def run_equations(*inputs):
        return literal.run_cross_attention(reference, *inputs)[output_slice]

    size = [side * cell for side in grid]
    inputs = [torch.randn(2, *size, layer.pixel_key.in_features), torch.randn(2, *grid, 12)]
    compare(
        run_kernel,
        run_equations,
        inputs,
        dtype,
        tolerance,
        (layer.parameters(), reference.parameters()),
        True,
    )


@pytest.mark.parametrize('dtype', DTYPES)
@pytest.mark.parametrize(
    'grid, cell, width, heads, updates',
    [
        ((3, 3), 4, 16, 2, True),
        ((1, 2), 7, 24, 3, True),
        ((1, 1), 2, 6, 1, True),
        ((3, 1), 3, 8, 2, False),
    ],
)
def test_cross_attention(grid, cell, width, heads, updates, dtype, launches):
    layer = randomize_parameters(CrossAttention(width, 12, heads, 1, updates))
    layer.place_bias = torch.randn(9, cell**2) if heads == 2 else None
    compare_iteration(layer, grid, cell, dtype)
    assert len(launches) == 4


def test_cross_attention_with_scores_of_1e4():
    layer = randomize_parameters(CrossAttention(8, 12, 2, 1, True))
    with torch.no_grad():
        layer.token_query.weight *= 1e4
        layer.token_key.weight *= 1e4
    pixels, tokens = torch.randn(1, 12, 4, 8), torch.randn(1, 3, 1, 12)
    reference = copy.deepcopy(layer).double()
    backend.set_backend(layer.to(DEVICE), 'triton', torch.device(DEVICE))
    assert (
        layer._project_tokens(layer.token_norm(tokens.to(DEVICE)))[0].norm(dim=-1).max() * 8**0.5
        > 1e4
    )
    # Saturated softmaxes pass no gradient, so only rounding is left there, magnified 1e4 times.
    compare(
        lambda *inputs: layer(*inputs)[:2],
        lambda *inputs: literal.run_cross_attention(reference, *inputs)[:2],
        [pixels, tokens],
        torch.float32,
        tolerance=5e-3,
    )


@pytest.mark.parametrize('dtype', DTYPES)
@pytest.mark.parametrize(
    'grid, size, channels', [((3, 2), (12, 8), 37), ((1, 3), (7, 9), 1), ((2, 1), (16, 8), 3)]
)
def test_expand(grid, size, channels, dtype, launches):
    inputs = [torch.randn(2, channels, *grid), torch.rand(2, 9, *size)]
    compare(lambda *x: [ops.expand(*x, 'triton')], lambda *x: [literal.expand(*x)], inputs, dtype)
    assert len(launches) == 2


@pytest.mark.parametrize('dtype', DTYPES)
@pytest.mark.parametrize(
    'stride, size, classes, scale',
    [
        (4, (9, 7), 37, 3),
        (4, (5, 8), 5, 1e4),
        (3, (4, 1), 2, 3),
        (2, (5, 6), 3, 3),
        (16, (17, 9), 3, 3),
    ],
)
def test_cross_entropy(stride, size, classes, scale, dtype, launches):
    logits = torch.randn(2, classes, *[-(-side // stride) for side in size]) * scale
    labels, weight = torch.randint(classes, (2, *size)), torch.rand(classes) + 0.1
    labels[0, ::2] = 255

    def run_kernel(logits):
        total, count, run_kernel.accuracy = ops.upsample_cross_entropy(
            logits, labels.to(DEVICE), stride, 255, weight.to(DEVICE), backend='triton'
        )
        return [total / count]

    def run_reference(logits):
        full = F.interpolate(logits, scale_factor=stride, mode='bilinear')[
            ..., : size[0], : size[1]
        ]
        run_reference.accuracy = 100 * (full.argmax(1) == labels)[labels != 255].double().mean()
        return [F.cross_entropy(full, labels, weight.double(), ignore_index=255)]

    compare(run_kernel, run_reference, [logits], dtype)
    assert run_kernel.accuracy.item() == pytest.approx(run_reference.accuracy.item())
    assert len(launches) == 2


@pytest.mark.parametrize('dtype', DTYPES)
@pytest.mark.parametrize('size, scale', [((1, 1), 1), ((17, 23), 1), ((2, 31), 1e4)])
def test_argmax(size, scale, dtype, launches):
    logits = (torch.randn(2, 37, 5, 3) * scale).to(dtype)
    axes = ops.Axis(size[0], 5 / size[0]), ops.Axis(size[1], 3 / size[1])
    labels = ops.upsample_argmax(logits.to(DEVICE), *axes, 'triton').cpu()
    full = F.interpolate(logits.double(), size, mode='bilinear')
    assert_near([full.gather(1, labels[:, None])[:, 0]], [full.amax(1)], 1e-7)
    assert len(launches) == 1


@pytest.mark.parametrize('dtype', DTYPES)
@pytest.mark.parametrize('count, k, units, channels', [(1, 1, 4, 1), (45, 9, 3, 40)])
def test_mix_neighbors(count, k, units, channels, dtype, launches):
    index = torch.randint(count, (count, k))
    compare(
        lambda features, weights: [mix_neighbors(features, index.to(DEVICE), weights, 'triton')],
        lambda features, weights: [torch.einsum('tkm,tkc->tmc', weights, features[index])],
        [torch.randn(count, channels), torch.randn(count, k, units)],
        dtype,
    )
    assert len(launches) == 2


def build_opcheck_cases():
    def make_float(*shape):
        return torch.randn(shape, device=DEVICE, requires_grad=True)

    def make_indices(bound, *shape):
        return torch.randint(bound, shape, device=DEVICE)

    attend = (make_float(1, 2, 4, 4), make_float(4, 1, 3, 3), make_float(4))
    return [
        ('cross_attend', (*attend, make_float(2, 1, 1, 2, 4), None, None)),
        (
            'cross_attend',
            (
                *attend,
                make_float(6, 1, 1, 2, 4),
                make_float(2, 1, 1, 2, 1),
                make_float(9, 4).detach(),
            ),
        ),
        ('expand', (make_float(1, 1, 2, 3), make_float(1, 2, 4, 9))),
        (
            'upsample_cross_entropy',
            (make_float(1, 3, 1, 2), make_indices(3, 1, 4, 7), make_float(1, 4, 7).detach(), 4),
        ),
        ('upsample_argmax', (make_float(1, 3, 2, 2).detach(), 5, 0.4, 0.0, 3, 0.5, 0.0)),
        ('mix_neighbors', (make_float(5, 3), make_indices(5, 5, 2), make_float(5, 2, 4))),
    ]


@pytest.mark.parametrize('name, arguments', build_opcheck_cases())
def test_opcheck(name, arguments):
    results = torch.library.opcheck(getattr(torch.ops.spformer_mm, name).default, arguments)
    assert set(results.values()) == {'SUCCESS'}


@pytest.mark.parametrize('name', ['torch', 'triton'])
def test_model_compiles_without_graph_break(name, launches):
    backbone = build_from_config(
        dict(type='SPFormer', arch=ARCH, out_pixels=True, layer_scale=0.5)
    ).to(DEVICE)
    head = build_from_config(dict(type='SuperpixelHead', in_channels=(8, 24), num_classes=3)).to(
        DEVICE
    )
    images, labels = (
        torch.randn(1, 3, 15, 20, device=DEVICE),
        torch.randint(3, (1, 15, 20), device=DEVICE),
    )

    def loss():
        return head.compute_losses(head(backbone(images)), labels)['loss_ce']

    backend.set_backend(torch.nn.ModuleList([backbone, head]), name, torch.device(DEVICE))
    torch._dynamo.reset()
    compiled = torch.compile(
        loss, fullgraph=True, backend='inductor' if DEVICE == 'cuda' else 'aot_eager'
    )
    actual, expected = (torch.autograd.grad(f(), backbone.stem.weight)[0] for f in (compiled, loss))
    assert_near([actual], [expected.double().cpu()], 1e-3)
    assert bool(launches) == (name == 'triton')


def test_deterministic_mode_and_float64_use_torch(launches):
    values, association = (
        torch.randn(1, 2, 1, 1, device=DEVICE),
        torch.rand(1, 9, 2, 2, device=DEVICE),
    )
    ops.expand(values.double(), association.double(), 'triton')
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        ops.expand(values, association, 'triton')
    finally:
        torch.use_deterministic_algorithms(False)
    assert not launches


def test_backend_belongs_to_each_model(launches):
    first, second = (CrossAttention(8, 12, 2, 1, True).to(DEVICE) for _ in range(2))
    backend.set_backend(first, 'triton', torch.device(DEVICE))
    backend.set_backend(second, 'torch', torch.device(DEVICE))
    inputs = torch.randn(1, 2, 2, 8, device=DEVICE), torch.randn(1, 1, 1, 12, device=DEVICE)
    second(*inputs)
    assert not launches
    first(*inputs)
    assert len(launches) == 2


def test_kernels_compile_for_sm80_and_sm90_without_spills():
    environment = {k: v for k, v in os.environ.items() if k != 'TRITON_INTERPRET'}
    command = [sys.executable, '-m', 'tests.ops.compile_kernels']
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    # Fifteen launches, for two targets and three dtypes.
    lines = result.stdout.splitlines()
    assert len(lines) == 15 * 2 * 3
    assert [line for line in lines if not line.endswith(' spills 0 bytes')] == []
