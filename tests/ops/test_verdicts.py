"""Verification of the kernels on first use: on a GPU if there is one, else interpreted."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from spformer_mm.engine.device import select_device
from spformer_mm.ops import backend, cross_attention, verdicts
from spformer_mm.ops.verdicts import KERNEL_OPS, Verdict

from ..support import ROOT, run

CPU = torch.device('cpu')


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path))


@pytest.fixture
def worker_calls(monkeypatch):
    calls = []

    def verify_ops(ops, device, dtype):
        calls.append(dtype)
        time.sleep(0.1)
        return dict.fromkeys(ops, Verdict(None, 1.0, 2.0))

    monkeypatch.setattr(verdicts, '_verify_ops', verify_ops)
    return calls


@pytest.mark.parametrize(
    'timeout_seconds, expected',
    [
        (300, {'cross_attend': 'crash', 'expand': 'mismatch', 'upsample_argmax': None}),
        (3, {'mix_neighbors': 'timeout'}),
    ],
)
def test_faulty_kernels_select_torch(timeout_seconds, expected, monkeypatch, caplog):
    command = (sys.executable, '-m', 'tests.ops.faulty_worker')
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv('TRITON_INTERPRET', '1')
    monkeypatch.setattr(verdicts, 'WORKER_COMMAND', command)
    monkeypatch.setattr(verdicts, 'OP_TIMEOUT_SECONDS', timeout_seconds)
    monkeypatch.setattr(verdicts, 'KERNEL_OPS', tuple(expected))
    actual = verdicts.get_verdicts.__wrapped__(CPU, torch.float32)
    for op, kind in expected.items():
        if kind:
            assert not actual[op].is_selected
            assert f'{op} in torch.float32 runs on torch ({kind}: ' in caplog.text
        else:
            assert actual[op].error is None and actual[op].triton_ms > 0


def test_auto_follows_verdicts(monkeypatch):
    results = [Verdict(None, 1, 2), Verdict(None, 2, 1), Verdict('crash', 1, 2)]
    monkeypatch.setattr(backend, 'get_verdicts', lambda *_: dict(enumerate(results)))
    selected = [backend._is_selected(op, 'auto', select_device(), torch.float32) for op in range(3)]
    assert selected == [True, False, False]


@pytest.mark.parametrize(
    'cell_size, channels, dtype, expected',
    [
        (4, 64, torch.float32, True),
        (8, 64, torch.bfloat16, True),
        (8, 64, torch.float32, False),  # It compiles to 104 KB of shared memory.
        (4, 128, torch.float32, False),  # 114 KB
        (16, 8, torch.bfloat16, False),
    ],
)
def test_large_cross_attention_tiles_are_flagged(cell_size, channels, dtype, expected, monkeypatch):
    flags = []
    monkeypatch.setattr(cross_attention, 'uses_triton', lambda *args: flags.append(args[3]))
    pixels, queries = (
        torch.randn(1, cell_size, cell_size, channels),
        torch.randn(1, 1, 1, 1, channels),
    )
    weight, bias = torch.randn(channels, 1, 3, 3), torch.randn(channels)
    cross_attention.cross_attend(pixels, weight, bias, queries.to(dtype))
    assert flags == [expected]


def test_concurrent_callers_verify_once(worker_calls):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(verdicts.load_verdicts, [CPU] * 4, [torch.float32] * 4))
    assert worker_calls == [torch.float32]
    assert results == [dict.fromkeys(KERNEL_OPS, Verdict(None, 1.0, 2.0))] * 4


@pytest.mark.parametrize('version', ['spformer_mm.__version__', 'torch.__version__'])
def test_cache_is_keyed_by_versions(version, worker_calls, monkeypatch):
    verdicts.load_verdicts(CPU, torch.float32)
    monkeypatch.setattr(version, '99')
    verdicts.load_verdicts(CPU, torch.float32)
    assert len(worker_calls) == 2


def test_check_device_verifies_again_and_prints_table(worker_calls, capsys):
    verdicts.load_verdicts(select_device(), torch.float32)
    assert run('check-device') == 0
    output = capsys.readouterr().out
    assert worker_calls.count(torch.float32) == 2
    assert f'torch: {torch.__version__}' in output
    assert output.count('triton (1.00 ms on triton, 2.00 ms on torch)') == 3 * len(KERNEL_OPS)


@pytest.mark.gpu
def test_every_kernel_passes_verification():
    actual = verdicts.load_verdicts(select_device(), torch.bfloat16)
    assert [verdict.error for verdict in actual.values()] == [None] * len(KERNEL_OPS)
