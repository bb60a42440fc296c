"""Data loader worker processes: their start method, their number and their signal handling."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from multiprocessing.context import BaseContext
from typing import Any

import torch

from .preemption import STOP_SIGNALS


class _WorkerProcess(multiprocessing.Process):
    """A spawned worker imports this package, and so registers its types, before any dataset."""


class _SignalBlockingProcess(_WorkerProcess):
    """A worker that only its parent can terminate.

    Schedulers signal every process of a job, and a dead worker would abort the final checkpoint.
    """

    def start(self) -> None:
        # The child inherits the signal mask, so it is protected during its startup too.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            with warnings.catch_warnings():  # Workers take no lock of the parent's other threads.
                warnings.filterwarnings('ignore', '.* use of fork', DeprecationWarning)
                super().start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def run(self) -> None:
        threading.Thread(target=self._exit_with_parent, daemon=True).start()
        super().run()

    def _exit_with_parent(self) -> None:
        parent: Any = multiprocessing.parent_process()
        while parent.is_alive():
            signal_info = signal.sigtimedwait([signal.SIGTERM], 1)
            if signal_info and signal_info.si_pid == parent.pid:
                break
        os._exit(0)


class WorkerContext(BaseContext):
    """A ``DataLoader``'s ``multiprocessing_context``. It uses the process-wide start method."""

    # Windows and macOS cannot report the sender of a signal.
    Process = _SignalBlockingProcess if hasattr(signal, 'sigtimedwait') else _WorkerProcess

    def get_start_method(self, allow_none: bool = False) -> Any:
        return multiprocessing.get_start_method(allow_none)


def configure_env(env_cfg: dict, distributed: bool) -> dict:
    """Set the start method and thread counts, which ``Runner.setup_env`` would warn about.

    The default is ``fork`` on Linux: it imports nothing again and needs no ``__main__`` guard.
    On other platforms ``fork`` is missing or unsafe, and ``spawn`` replaces it.

    Returns:
        A copy of ``env_cfg`` with the effective ``mp_start_method``.
    """
    mp_cfg = {'mp_start_method': 'fork', **env_cfg.get('mp_cfg', {})}
    if mp_cfg['mp_start_method'] == 'fork' and sys.platform != 'linux':
        mp_cfg['mp_start_method'] = 'spawn'
    multiprocessing.set_start_method(mp_cfg['mp_start_method'], force=True)
    if distributed:
        os.environ.setdefault('OMP_NUM_THREADS', '1')
        os.environ.setdefault('MKL_NUM_THREADS', '1')
    return {**env_cfg, 'mp_cfg': mp_cfg}


def configure_loader(loader_config: dict, device: torch.device) -> dict:
    """Return a copy of ``loader_config`` with at most one worker per CPU core.

    Workers are persistent by default, and ``pin_memory`` applies only if ``device`` is CUDA.
    """
    loader_config = loader_config.copy()
    has_affinity = hasattr(os, 'sched_getaffinity')
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    loader_config['num_workers'] = min(loader_config.get('num_workers', 0), core_count)
    if loader_config['num_workers']:
        loader_config.setdefault('persistent_workers', True)
        loader_config.setdefault('multiprocessing_context', WorkerContext())
    else:
        loader_config.update(persistent_workers=False, prefetch_factor=None)
    if device.type != 'cuda':
        loader_config['pin_memory'] = False
    return loader_config
