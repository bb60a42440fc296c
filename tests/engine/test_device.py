"""Device selection and precision."""

from pathlib import Path

import pytest
import torch

from spformer_mm import Predictor
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.engine.device import select_device
from spformer_mm.errors import UserError

from ..support import run


@pytest.mark.parametrize('name', ['gpu', 'cuda:99', 'xpu'])
def test_invalid_device_is_named(name):
    with pytest.raises(UserError, match=f"device='{name}' cannot be used"):
        select_device(name)


def test_gpu_without_kernels_gives_one_error(monkeypatch):
    def raise_cuda_error(*_, **__):
        raise RuntimeError('CUDA error: no kernel image is available\nCompile with ...')

    monkeypatch.setattr(torch, 'ones', raise_cuda_error)
    monkeypatch.setattr(torch.cuda, 'get_device_capability', lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, 'get_device_name', lambda _: 'Tesla V100')
    monkeypatch.setattr(torch.cuda, 'get_arch_list', lambda: ['sm_75', 'sm_90'])
    with pytest.raises(UserError, match='Tesla V100 is sm_70, .* sm_75, sm_90 only.*--device cpu$'):
        select_device('cuda:0')


def test_device_flag_is_used_and_not_stored(train, capsys):
    assert train(flags=('--device', 'cuda:99')) == 1
    assert "device='cuda:99' cannot be used" in capsys.readouterr().err
    assert train(flags=('--device', 'cpu')) == 0
    assert 'device' not in read_checkpoint('run/iter_4.pth')['meta']['resolved_config']
    assert 'device' not in Path('run/tiny.py').read_text()
    assert run('test', 'run/iter_4.pth', '--device', 'cuda:99') == 1


def test_precision_belongs_to_each_predictor(trained, scenes):
    dtypes = []
    predictors = [
        Predictor(trained[1], device='cpu', options=options)
        for options in ({'precision': 'bf16'}, {})
    ]
    for predictor in predictors:
        layer = predictor.model.backbone.blocks[0].mlp.fc1
        layer.register_forward_hook(lambda _, __, output: dtypes.append(output.dtype))
    low, full = (predictor.segment(scenes / 'images/val/0000.png') for predictor in predictors)
    assert dtypes == [torch.bfloat16, torch.float32]
    assert (low == full).mean() > 0.97
