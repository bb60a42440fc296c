"""Saving checkpoints during a run, and pruning the old ones afterwards."""

import os
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook
from mmengine.registry import HOOKS

from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.checkpoints.work_directory import POINTER, find_numbered_files
from spformer_mm.fileio.atomic import PARTIAL_SUFFIX, atomic_write

_MAIN_METRICS = ('mIoU', 'accuracy/top1', 'mDice', 'mFscore')


@HOOKS.register_module()
class SafeCheckpointHook(CheckpointHook):
    """``CheckpointHook`` that deletes a checkpoint only after the next one is completely written.

    Unless ``save_best`` is given, it keeps the best checkpoint by mIoU or by top-1 accuracy.
    """

    key_indicators: list[str]

    def __init__(self, **options: Any) -> None:
        self._selects_metric = 'save_best' not in options
        super().__init__(**{'save_best': 'auto', **options})

    def before_train(self, runner: Any) -> None:
        super().before_train(runner)
        self._saved_iter, directory = runner.iter, Path(self.out_dir)
        if not is_main_process():
            return
        for name in ('*.pth', POINTER):  # A killed run leaves its unfinished writes behind.
            for partial_file in directory.glob(f'.{name}.*{PARTIAL_SUFFIX}'):
                partial_file.unlink()
        # Read the best score from the best checkpoint, which may be newer than the resumed one.
        for path in sorted(directory.glob('best_*.pth'), key=os.path.getmtime):
            scores = read_checkpoint(path).get('message_hub', {}).get('runtime_info', {})
            for key, score in scores.items():
                if key.startswith('best_score'):
                    runner.message_hub.update_info(key, score)

    def before_stop(self, runner: Any) -> None:
        if self._saved_iter != runner.iter:
            template = 'iter_{}.pth' if self.by_epoch else self.filename_tmpl
            meta = {'epoch': runner.epoch, 'iter': runner.iter}
            self._save(runner, template.format(runner.iter), meta)
            self._prune(runner.epoch if self.by_epoch else runner.iter, runner.iter)

    def _save_checkpoint_with_step(self, runner: Any, step: int, meta: dict) -> None:
        self._save(runner, self.filename_tmpl.format(step), meta)
        self._prune(step, meta['iter'])

    def _save(self, runner: Any, name: str, meta: dict) -> None:
        runner.save_checkpoint(
            self.out_dir,
            name,
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            meta=meta,
        )
        self.last_ckpt, self._saved_iter = str(Path(self.out_dir, name)), meta['iter']
        if is_main_process():
            with atomic_write(Path(runner.work_dir, POINTER)) as stream:
                stream.write(os.fsencode(self.last_ckpt))

    def _prune(self, step: int, iteration: int) -> None:
        if not is_main_process():
            return
        directory, stale = Path(self.out_dir), []
        if self.max_keep_ckpts > 0:
            periodic = [
                p
                for n, p in find_numbered_files(directory, self.filename_tmpl).items()
                if n <= step
            ]
            stale += periodic[: -self.max_keep_ckpts]
        if self.by_epoch and self.filename_tmpl != 'iter_{}.pth':
            stale += [
                p for n, p in find_numbered_files(directory, 'iter_{}.pth').items() if n < iteration
            ]
        for path in stale:
            path.unlink()

    def _save_best_checkpoint(self, runner: Any, metrics: dict) -> None:
        if not self.save_best:
            return
        if self._selects_metric and self.key_indicators == ['auto']:
            if not (main_keys := [key for key in _MAIN_METRICS if key in metrics]):
                return
            self._init_rule(['greater'], main_keys[:1])
        # With these paths unset, the upstream method neither deletes nor rewrites a file.
        self.best_ckpt_path, self.best_ckpt_path_dict = None, dict.fromkeys(self.key_indicators)
        last, self.last_ckpt = self.last_ckpt, None  # type: ignore[assignment]
        super()._save_best_checkpoint(runner, metrics)
        self.last_ckpt = last
        for key in self.key_indicators:
            best = self.best_ckpt_path or self.best_ckpt_path_dict.get(key)
            template = f'best_{key}_{self.filename_tmpl}'.replace('/', '_')
            if best and is_main_process():
                for path in find_numbered_files(Path(self.out_dir), template).values():
                    if path != Path(best):
                        path.unlink()
