"""SIGKILL a run repeatedly, resume it, and compare its weights with an uninterrupted run's.

python -m tests.kill_and_resume --kills 20
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from spformer_mm.datasets.synthetic import write_scenes

from .support import has_same_weights, write_tiny_segmentor


def start_training(config, data, work_dir):
    command = ['train', config, '--data-root', data, '--work-dir', work_dir, '--resume']
    return subprocess.Popen(
        [sys.executable, '-m', 'spformer_mm', *map(str, command)],
        stdout=subprocess.DEVNULL,
        env={**os.environ, 'OMP_NUM_THREADS': '1'},
        start_new_session=True,
    )


def wait_until(process, condition):
    while not condition():
        assert process.poll() is None, f'the run ended with status {process.returncode}'
        time.sleep(0.0005)


def kill_and_resume(directory, kill_count, seed=0):
    """Return the number of kills that interrupted a checkpoint write."""
    steps, rng = 25 * kill_count, random.Random(seed)
    data = write_scenes(directory / 'data', train=11, val=2, size=48)
    config = write_tiny_segmentor(
        directory,
        'train_dataloader = dict(num_workers=2)\n'
        f'train_cfg = dict(max_iters={steps}, val_interval=7)\n'
        'default_hooks = dict(checkpoint=dict(interval=3, max_keep_ckpts=1))',
    )
    reference, interrupted, interrupted_save_count = (
        directory / 'reference',
        directory / 'interrupted',
        0,
    )
    assert start_training(config, data, reference).wait() == 0
    for kill in range(kill_count):
        process = start_training(config, data, interrupted)

        def is_saving(pid=process.pid):
            return any(interrupted.glob(f'.iter_*.{pid}.partial'))

        wait_until(process, is_saving)
        time.sleep(rng.uniform(0, 0.3))
        if kill % 2 == 0:
            wait_until(process, is_saving)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        interrupted_save_count += is_saving()
    assert start_training(config, data, interrupted).wait() == 0
    assert has_same_weights(reference / f'iter_{steps}.pth', interrupted / f'iter_{steps}.pth')
    assert not any(interrupted.glob('.*.partial'))
    return interrupted_save_count


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--kills', type=int, default=20)
    kill_count = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as directory:
        save_count = kill_and_resume(Path(directory), kill_count)
    print(f'Bit-identical weights after {kill_count} kills, {save_count} of them during a save.')
