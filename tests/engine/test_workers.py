import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest
import torch
from mmengine.utils.dl_utils import set_multi_processing
from torch.utils.data import DataLoader

from spformer_mm import Predictor
from spformer_mm.engine.workers import WorkerContext, configure_env, configure_loader

from ..support import ROOT, has_same_weights, run, write_tiny_segmentor

# Spawned workers run the top level too. Libraries keep their Linux code paths, which
# multiprocessing's resource tracker selects at import time.
NON_POSIX_SCRIPT = """
import multiprocessing.resource_tracker, os, signal, sys
import torch

multiprocessing.resource_tracker._HAVE_SIGMASK = False
for name in ('SIGUSR1', 'SIGUSR2', 'SIGHUP', 'SIGALRM', 'SIGQUIT', 'alarm', 'setitimer',
             'pthread_sigmask', 'pthread_kill', 'sigwait', 'sigwaitinfo', 'sigtimedwait'):
    delattr(signal, name)
for name in ('fork', 'forkpty', 'killpg', 'setsid', 'setpgid', 'getpgid', 'sched_getaffinity'):
    delattr(os, name)

if __name__ == '__main__':
    import numpy as np
    import spformer_mm
    from spformer_mm.cli import main

    config, data_root = sys.argv[1:]
    assert main(['train', config, '--data-root', data_root, '--work-dir', 'spawned']) == 0
    mask = spformer_mm.Predictor('spawned/iter_4.pth').segment(f'{data_root}/images/val/0000.png')
    mask.astype(np.uint8).tofile('mask.bin')
else:
    open(f'worker_{os.getpid()}', 'w').close()
"""
SPAWN_CONFIG = """
env_cfg = dict(mp_cfg=dict(mp_start_method='spawn'))
train_dataloader = dict(num_workers=1)
val_dataloader = dict(num_workers=1)
"""


def test_spawn_without_posix_signals_matches_single_process(scenes):
    config = write_tiny_segmentor(Path.cwd())
    assert run('train', config, '--data-root', scenes, '--work-dir', 'expected') == 0
    Path('script.py').write_text(NON_POSIX_SCRIPT)
    result = subprocess.run(
        [sys.executable, 'script.py', write_tiny_segmentor(Path.cwd(), SPAWN_CONFIG), scenes],
        env={
            **os.environ,
            'PYTHONPATH': str(ROOT),
            'OMP_NUM_THREADS': str(torch.get_num_threads()),
        },
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert 'Warning' not in result.stderr
    assert len(list(Path().glob('worker_*'))) == 2  # One trained and one validated.
    assert has_same_weights('expected/iter_4.pth', 'spawned/iter_4.pth')
    expected = Predictor('expected/iter_4.pth').segment(scenes / 'images/val/0000.png')
    assert list(Path('mask.bin').read_bytes()) == expected.ravel().tolist()


@pytest.mark.parametrize(
    ('platform', 'mp_cfg', 'expected'),
    [
        ('darwin', {}, 'spawn'),
        ('win32', {'mp_start_method': 'fork'}, 'spawn'),
        ('linux', {'mp_start_method': 'spawn'}, 'spawn'),
        ('linux', {'mp_start_method': 'fork'}, 'fork'),
        ('linux', {}, 'fork'),
    ],
)
def test_configure_env_prevents_warnings(monkeypatch, platform, mp_cfg, expected):
    multiprocessing.set_start_method('forkserver', force=True)
    with monkeypatch.context() as patch, warnings.catch_warnings(action='error'):
        patch.setattr(sys, 'platform', platform)
        patch.setattr(os, 'environ', {})
        env_cfg = configure_env({'mp_cfg': mp_cfg}, distributed=True)
        set_multi_processing(**env_cfg['mp_cfg'], distributed=True)
    assert multiprocessing.get_start_method() == expected


def test_configure_loader_limits_workers_and_pinning():
    config, cpu = {'num_workers': 9999, 'pin_memory': True}, torch.device('cpu')
    with warnings.catch_warnings(action='error'):
        loader = DataLoader([0], **configure_loader(config, cpu))
    assert loader.num_workers == len(os.sched_getaffinity(0))
    assert loader.persistent_workers and not loader.pin_memory
    assert configure_loader(config, torch.device('cuda'))['pin_memory']
    assert config == {'num_workers': 9999, 'pin_memory': True}
    options = {'num_workers': 0, 'persistent_workers': True, 'prefetch_factor': 4}
    assert list(DataLoader([7], **configure_loader(options, cpu))) == [7]


def test_only_parent_can_terminate_worker():
    configure_env({}, distributed=False)
    context = WorkerContext()
    connection, worker_connection = context.Pipe()

    def run_echo_loop():
        while True:
            worker_connection.send(worker_connection.recv())

    worker = context.Process(target=run_echo_loop, daemon=True)
    worker.start()
    for signum in (signal.SIGTERM, signal.SIGUSR1):
        subprocess.run(['sh', '-c', f'kill -{int(signum)} {worker.pid}'], check=True)
    time.sleep(0.2)
    connection.send('alive')
    assert connection.poll(10) and connection.recv() == 'alive'
    worker.terminate()
    worker.join(10)
    assert worker.exitcode == 0
