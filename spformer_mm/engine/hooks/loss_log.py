"""Logging the losses without a host-device synchronization at every step."""

import math
from typing import Any

import torch
from mmengine.hooks import LoggerHook, RuntimeInfoHook
from mmengine.registry import HOOKS

from spformer_mm.errors import UserError


@HOOKS.register_module()
class DeferredLossHook(RuntimeInfoHook):
    """Reads the losses once per log interval and before every save; stops on a non-finite one."""

    def __init__(self) -> None:
        self._pending: list[tuple[int, str, torch.Tensor]] = []

    def before_train(self, runner: Any) -> None:
        super().before_train(runner)
        intervals = [hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook)]
        self._interval = min(intervals, default=50)

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: dict | None = None
    ) -> None:
        for name, value in (outputs or {}).items():
            self._pending.append((runner.iter + 1, name, torch.as_tensor(value).detach()))
        if (
            self.every_n_inner_iters(batch_idx, self._interval)
            or self.end_of_epoch(runner.train_dataloader, batch_idx)
            or self.is_last_train_iter(runner)
        ):
            self._flush(runner)

    def after_val_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        super().after_val_epoch(runner, metrics)
        for name in ('mIoU', 'accuracy/top1'):
            if metrics and name in metrics:
                record_point(runner, f'validation {name}', runner.iter, float(metrics[name]))

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        self._flush(runner)

    def _flush(self, runner: Any) -> None:
        pending, self._pending = self._pending, []
        losses: list[float] = []
        for iteration, name, tensor in pending:
            value = tensor.item()
            if name == 'loss' and not math.isfinite(value):
                raise UserError(
                    f'the loss is {value} at iteration {iteration}, which was not saved. Check for '
                    'an excessive learning rate or a label >= num_classes'
                )
            runner.message_hub.update_scalar(f'train/{name}', value)
            losses += [value] * (name == 'loss')
        if losses:
            record_point(runner, 'training loss', iteration, sum(losses) / len(losses))


def record_point(runner: Any, curve: str, step: int, value: float) -> None:
    """Append a point to ``runner.history[curve]``, replacing those from ``step`` on."""
    points = runner.history.get(curve, [])
    runner.history[curve] = [
        *(point for point in points if point[0] < step),
        [step, round(value, 4)],
    ]
