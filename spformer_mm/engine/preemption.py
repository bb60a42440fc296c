"""Stopping all ranks at the same iteration when a scheduler sends a signal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed
from mmengine.dist import get_comm_device, is_distributed
from torch import Tensor

# srun turns SIGTERM into SIGKILL, so tools/slurm_train.sh sends SIGUSR1, which Windows lacks.
STOP_SIGNALS = [getattr(signal, name) for name in ('SIGTERM', 'SIGUSR1') if hasattr(signal, name)]
EXIT_STATUS = 128 + signal.SIGTERM


class Preempted(Exception):
    """Raised on all ranks after any rank has received a stop signal."""


class StopFlag:
    """Whether any rank has received a stop signal. It uses only the default process group."""

    def __init__(self) -> None:
        self.received = False
        self._pending_reduction: tuple[Tensor, Any] | None = None

    @contextmanager
    def install_handlers(self) -> Iterator[None]:
        """Handle ``STOP_SIGNALS`` inside the context. Only the main thread can do so."""
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for signum in STOP_SIGNALS:
                    stack.callback(signal.signal, signum, signal.signal(signum, self._set_flag))
            yield

    def _set_flag(self, *_: object) -> None:
        self.received = True

    def sync(self) -> bool:
        """Return the flag, reduced over all ranks. Every rank must call this equally often."""
        return _read_reduction(*self._reduce_flag()) if is_distributed() else self.received

    def sync_deferred(self) -> bool:
        """Start a reduction and return the previous call's result, so the GPU does not stall."""
        if not is_distributed():
            return self.received
        previous, self._pending_reduction = self._pending_reduction, self._reduce_flag()
        return previous is not None and _read_reduction(*previous)

    def _reduce_flag(self) -> tuple[Tensor, Any]:
        flag_sum = torch.full((1,), int(self.received), device=get_comm_device())
        torch.distributed.all_reduce(flag_sum)
        if not flag_sum.is_cuda:
            return flag_sum, None
        return flag_sum.to('cpu', non_blocking=True), torch.cuda.current_stream().record_event()


def _read_reduction(flag_sum: Tensor, copy_event: Any) -> bool:
    if copy_event is not None:
        copy_event.synchronize()
    return bool(flag_sum.numpy()[0])
