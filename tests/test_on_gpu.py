"""Whole runs on a CUDA device, with each backend."""

from pathlib import Path

import pytest
import torch

from .support import evaluate_metrics, run, write_tiny_segmentor

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    'setting',
    [
        "ops_backend = 'auto'",
        "ops_backend = 'torch'",
        "ops_backend = 'triton'",
        "ops_backend = 'triton'\nprecision = 'fp16'",
        "ops_backend = 'triton'\ncompile = dict(mode='reduce-overhead')",
        'randomness = dict(deterministic=True)',
    ],
)
def test_training_converges_and_backends_agree(setting, scenes, monkeypatch):
    monkeypatch.setenv('CUBLAS_WORKSPACE_CONFIG', ':4096:8')
    config = write_tiny_segmentor(Path.cwd(), 'train_cfg = dict(max_iters=300)', setting)
    try:
        assert run('train', config, '--data-root', scenes, '--work-dir', 'run') == 0
        plain, fused = (
            evaluate_metrics(config, 'run/iter_300.pth', '--cfg-options', f'ops_backend={name}')[
                'mIoU'
            ]
            for name in ('torch', 'triton')
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert plain > 25 and fused == pytest.approx(plain, abs=0.5)
