"""A training loop, by iteration or by epoch, that can stop and resume at any iteration."""

import copy
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import torch
from mmengine.dist import barrier, broadcast
from mmengine.hooks import Hook
from mmengine.registry import LOOPS
from mmengine.runner import EpochBasedTrainLoop

from spformer_mm.errors import UserError

from .batches import generate_training_batches, seed_step
from .preemption import EXIT_STATUS, Preempted, StopFlag


class _StopValidationHook(Hook):
    """Interrupts validation, which can outlast a launcher's grace period before SIGKILL."""

    def __init__(self, stop_flag: StopFlag) -> None:
        self.stop_flag = stop_flag

    def after_val_iter(self, runner: Any, batch_idx: int, *_: Any, **__: Any) -> None:
        # Each rank must all_reduce the stop flag exactly once before collect_results.
        must_sync = batch_idx + 1 == len(runner.val_dataloader) or self.stop_flag.received
        if must_sync and runner.optim_wrapper.should_update() and self.stop_flag.sync():
            raise Preempted


@LOOPS.register_module()
class ResumableLoop(EpochBasedTrainLoop):
    """Trains for ``max_iters`` or ``max_epochs``; ``val_interval`` has the same unit."""

    is_resizable = False  # Set it before the first step to allow ``set_max_iters``.

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        max_iters: int | None = None,
        max_epochs: int | None = None,
        **options: Any,
    ) -> None:
        self.by_epoch = max_iters is None
        options.setdefault('val_interval', 1 if self.by_epoch else 1000)
        super().__init__(runner, dataloader, max_epochs or 1, **options)
        if not len(self.dataloader):
            raise UserError(
                f'train_dataloader yields no batch: the dataset has {len(self.dataloader.dataset)} '
                f'samples and batch_size={self.dataloader.batch_size}'
            )
        if max_iters is not None:
            self._max_iters = max_iters
        self._epoch_length = max_iters or len(self.dataloader)
        self._stop_flag = StopFlag()

    def set_max_iters(self, max_iters: int) -> None:
        """Change the length of a running iteration-based loop."""
        self._max_iters = self._epoch_length = max_iters
        self.runner.message_hub.update_info('max_iters', max_iters)

    def request_stop(self) -> None:
        """Save a checkpoint and exit after the current step, as for a stop signal."""
        self._stop_flag.received = True

    def run(self) -> torch.nn.Module:
        runner = self.runner
        runner.call_hook('before_train')
        with self._handle_preemption():
            # A checkpoint does not record whether the validation after it completed.
            if self._iter and (not self.by_epoch or self._iter % self._epoch_length == 0):
                self._validate_if_due()
            stop = sys.maxsize if self.is_resizable else self._max_iters
            batches = generate_training_batches(self.dataloader, runner.seed, self._iter, stop)
            with closing(batches):
                while self._iter < self._max_iters and not self.stop_training:
                    self._run_epoch(batches)
        runner.call_hook('after_train')
        return runner.model

    @contextmanager
    def _handle_preemption(self) -> Iterator[None]:
        runner, hook = self.runner, _StopValidationHook(self._stop_flag)
        with ExitStack() as stack:
            stack.enter_context(self._stop_flag.install_handlers())
            runner.register_hook(hook)
            stack.callback(runner.hooks.remove, hook)
            if runner.val_loop is not None:
                # Persistent workers belong to this copy, so they stop when it is dropped.
                stack.callback(setattr, runner.val_loop, 'dataloader', runner.val_dataloader)
                runner.val_loop.dataloader = copy.copy(runner.val_dataloader)
            try:
                yield
            except Preempted:
                runner.call_hook('before_stop')
                barrier()  # Once any rank has exited, the launcher kills the rest.
                runner.logger.info(f'Stopped by a signal after iteration {self._iter}.')
                raise SystemExit(EXIT_STATUS) from None

    def _run_epoch(self, batches: Iterator) -> None:
        self.runner.call_hook('before_train_epoch')
        self.runner.model.train()
        for index in range(self._iter % self._epoch_length, sys.maxsize):
            batch = next(batches)
            seed_step(self.runner.seed, self._iter)
            self.run_iter(index, batch)
            if not self.by_epoch:
                self._validate_if_due()
            if index + 1 >= self._epoch_length:
                break
            self._stop_if_requested()
            if self.stop_training:
                break
        self.runner.call_hook('after_train_epoch')
        if self.by_epoch:
            self._epoch += 1
            self._validate_if_due()
            self._stop_if_requested()

    def _stop_if_requested(self) -> None:
        # Checkpoints do not store partially accumulated gradients.
        may_stop = self._iter < self._max_iters and self.runner.optim_wrapper.should_update()
        if may_stop and self._stop_flag.sync_deferred():
            raise Preempted

    def _validate_if_due(self) -> None:
        step = self._epoch if self.by_epoch else self._iter
        milestone_count = sum(milestone <= step + 1 for milestone in self.dynamic_milestones)
        self.val_interval = self.dynamic_intervals[milestone_count - 1]
        is_due = step % self.val_interval == 0 or self._iter >= self._max_iters
        if self.runner.val_loop is None or step < self.val_begin or not is_due:
            return
        # Checkpoints hold rank 0's BatchNorm statistics, so every rank validates with those.
        for buffer in self.runner.model.buffers():
            broadcast(buffer)
        self.runner.val_loop.run()
        self.runner.model.train()
