"""Creating and destroying the process group of a distributed job."""

import gc
import os
from collections.abc import Callable

import torch
from mmengine.config import Config
from mmengine.dist import barrier, init_dist, is_distributed

from spformer_mm.errors import UserError

from .preemption import EXIT_STATUS


def init_distributed(config: Config) -> None:
    """Join the process group of ``config.launcher``, and set ``config.device`` to match."""
    launcher = config.get('launcher', 'none')
    if launcher == 'none':
        return
    config.device = str(config.get('device') or ('cuda' if torch.cuda.is_available() else 'cpu'))
    if config.device not in ('cpu', 'cuda'):
        raise UserError(
            f"device must be 'cpu' or 'cuda' with --launcher {launcher}; got {config.device!r}. "
            'Select GPUs with CUDA_VISIBLE_DEVICES'
        )
    if is_distributed():
        return
    if launcher == 'pytorch' and 'RANK' not in os.environ:
        raise UserError(
            '--launcher pytorch needs torchrun; use tools/dist_train.sh or dist_test.sh'
        )
    if config.device == 'cuda' and torch.cuda.is_available():
        init_dist(launcher, **config.get('env_cfg', {}).get('dist_cfg', {}))
    elif launcher == 'pytorch':
        torch.distributed.init_process_group('gloo')
    else:
        raise UserError(f'--launcher {launcher} needs GPUs; on CPUs use tools/dist_train.sh')


def _destroy_process_group() -> None:
    """Join the group's threads: one that frees a tensor while Python exits aborts the process."""
    if is_distributed():
        barrier()
        torch.distributed.destroy_process_group()
        gc.collect()  # A finished Runner's reference cycles keep the group alive.


def run_distributed_job(job: Callable[[], object]) -> int:
    """Run a job that finishes or is preempted on all ranks together, and return its exit status."""
    status = 0
    try:
        job()
    except SystemExit as stop:
        if stop.code != EXIT_STATUS:
            raise
        status = EXIT_STATUS
    _destroy_process_group()
    return status
