"""SIGTERM, as each launcher and scheduler delivers it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

from spformer_mm.engine.preemption import StopFlag

from ..support import ROOT, find_free_port, write_tiny_segmentor

# Delays iterations and checkpointing, and makes the creation of a second process group fail.
SLOW_HOOK = """
import os, pathlib, time, torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class DelayHook(Hook):
    priority = 'HIGHEST'

    def __init__(self, stage):
        self.stage, torch.distributed.new_group = stage, None

    def delay_stage(self, stage):
        if stage == self.stage:
            pathlib.Path(f'waiting{os.environ.get("RANK", 0)}').write_text(str(os.getpid()))
            time.sleep(0.5)

    def before_val_iter(self, runner, **_):
        self.delay_stage('val')

    def before_train_iter(self, runner, **_):
        self.delay_stage('train')

    def before_save_checkpoint(self, runner, **_):
        time.sleep(1)
"""
# A mock srun for one task, with srun's handling of SIGTERM and SIGUSR1.
SRUN = """#!/usr/bin/env bash
while [[ $1 == --* ]]; do shift; done
setsid "$1" "$2" "$3" "${@:6}" &
trap 'kill -KILL -- -$!' TERM
trap 'kill -USR1 -- -$!; wait $!; exit' USR1
wait $!
"""


def start_job(tool, leading_args, trailing_args, stage, scenes):
    Path('slow.py').write_text(SLOW_HOOK)
    Path('srun').write_text(SRUN)
    Path('srun').chmod(0o755)
    config = write_tiny_segmentor(
        Path.cwd(),
        f"""
custom_imports = dict(imports=['spformer_mm', 'slow'])
custom_hooks = [dict(type='DelayHook', stage={stage!r})]
train_cfg = dict(max_iters=1000, val_interval={3 if stage == 'val' else 1000})
train_dataloader = dict(num_workers=1)
val_dataloader = dict(num_workers=1, persistent_workers=True, dataset=dict(indices=[0] * 2000))
""",
    )
    environment = {
        **os.environ,
        'PYTHON': sys.executable,
        'PORT': find_free_port(),
        'PYTHONPATH': os.pathsep.join(map(str, (Path.cwd(), ROOT))),
        'PATH': os.pathsep.join([str(Path.cwd()), os.environ['PATH']]),
    }
    command = [ROOT / 'tools' / tool, *leading_args, config, *trailing_args, '--data-root', scenes]
    job = subprocess.Popen([*command, '--work-dir', 'run'], env=environment, start_new_session=True)
    pid_file = Path(f'waiting{len(trailing_args)}')
    while not (pid_file.exists() and pid_file.read_text()):
        assert job.poll() is None
        time.sleep(0.05)
    return job


def list_checkpoints():
    return [path.name for path in Path('run').glob('iter_*.pth')]


def test_torchrun_sigterm_in_validation_saves_checkpoint(scenes):
    job = start_job('dist_train.sh', [], ['2'], 'val', scenes)
    job.terminate()  # torchrun forwards it to each rank's process group, workers included.
    assert job.wait(120) == 143 and list_checkpoints() == ['iter_3.pth']


def test_sigterm_to_one_rank_stops_all_ranks(scenes):
    job = start_job('dist_train.sh', [], ['2'], 'train', scenes)
    os.kill(int(Path('waiting1').read_text()), signal.SIGTERM)
    assert job.wait(120) == 143 and len(list_checkpoints()) == 1


def test_slurm_script_sends_sigusr1_to_srun(scenes):
    job = start_job('slurm_train.sh', ['gpu', 'job'], [], 'val', scenes)
    os.killpg(job.pid, signal.SIGTERM)
    assert job.wait(120) == 143 and list_checkpoints() == ['iter_3.pth']


def test_sync_deferred_lags_one_call():
    torch.distributed.init_process_group(
        'gloo', store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        stop_flag, results = StopFlag(), []
        for stop_flag.received in (False, True, True):
            results.append(stop_flag.sync_deferred())
    finally:
        torch.distributed.destroy_process_group()
    assert results == [False, False, True]
