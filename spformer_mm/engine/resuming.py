"""Resuming: each difference from the saved config either takes effect or is rejected by key."""

import math
import re
from copy import deepcopy
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from spformer_mm.checkpoints.migration import infer_data_fingerprints, is_schema_change
from spformer_mm.checkpoints.plain_data import get_stored_config, to_plain_data
from spformer_mm.config.differences import UNSET, Difference, diff_configs
from spformer_mm.config.from_checkpoint import find_model_conflicts
from spformer_mm.config.loading import iter_nested_dicts
from spformer_mm.datasets.fingerprint import compute_data_fingerprint
from spformer_mm.errors import UserError, format_truncated_list

# The saved state depends on these keys.
_FIXED_KEYS = re.compile(r'optim_wrapper\.optimizer\.type|model\.backbone\.img_size')
_EPOCH_KEYS = re.compile(r'train_dataloader\.(batch_size|drop_last|sampler)')
# These keys apply only before the first step, so they may be omitted but not changed.
_INIT_KEYS = re.compile(r'load_from|randomness\.seed|.*\.(init_cfg|layer_scale)\b')
# These keys affect only the remaining steps.
_STEP_KEYS = re.compile(
    r'model\.(?!test_cfg|.*init_cfg)|optim_wrapper|param_scheduler|auto_scale_lr'
    r'|train_dataloader\.(batch_size|sampler|dataset\.pipeline)'
)
_LR_KEYS = re.compile(r'optim_wrapper|param_scheduler|auto_scale_lr|train_cfg\.max_')
_LOGGED_KEYS = re.compile(rf'{_STEP_KEYS.pattern}|train_cfg|precision')


def check_resumable(runner: Any, checkpoint: dict, source: str) -> None:
    """Raise ``UserError`` for config changes that cannot take effect, and log the others."""
    if not {'optimizer', 'message_hub'} <= checkpoint.keys():
        raise UserError(f'{source}: has no optimizer state to resume; use it as load_from')
    meta, loop = checkpoint['meta'], runner.train_loop
    saved = get_stored_config(meta)
    changes = _list_changes(saved, meta, runner.cfg) if saved else []
    errors: list = [
        change
        for change in changes
        if _FIXED_KEYS.match(change.key)
        or (loop.by_epoch and _EPOCH_KEYS.match(change.key))
        or (_INIT_KEYS.match(change.key) and _is_init_change(change))
        or (_LR_KEYS.match(change.key) and _has_plateau_scheduler(runner.cfg))
    ]
    errors += _list_length_errors(loop, meta, changes) + _list_data_errors(runner, meta)
    if errors:
        raise _build_resume_error(source, errors)
    if logged := [
        change
        for change in changes
        if _LOGGED_KEYS.match(change.key) and not _INIT_KEYS.match(change.key)
    ]:
        runner.logger.warning(
            f'These changes take effect from here on:{format_truncated_list(logged, 20)}'
        )


def _is_init_change(change: Difference) -> bool:
    was_set, is_set = (value not in (None, UNSET) for value in change[1:])
    return is_set and (was_set or change.key == 'load_from')


def check_same_model(config: Config, meta: dict, source: str) -> None:
    """Raise ``UserError`` if the model in ``config`` conflicts with the one stored in ``meta``."""
    if (saved := get_stored_config(meta)) and (conflicts := find_model_conflicts(saved, config)):
        raise _build_resume_error(source, conflicts)


def _build_resume_error(source: str, causes: list) -> UserError:
    return UserError(
        f'{source}: cannot be resumed with these changes. Undo them, or start a new run from it '
        f'with another --work-dir and --cfg-options load_from={source}:'
        + format_truncated_list(causes)
    )


def _list_changes(saved: dict, meta: dict, config: Config) -> list[Difference]:
    current = to_plain_data(config.to_dict())
    saved['randomness'] = {**(saved.get('randomness') or {}), 'seed': meta.get('seed')}
    if saved.get('resume'):  # With resume=True, load_from named the checkpoint to resume.
        saved['load_from'] = current.get('load_from')
    return list(diff_configs(saved, current))


def _has_plateau_scheduler(config: Config) -> bool:
    return any(
        'Plateau' in str(part.get('type'))
        for part in iter_nested_dicts(config.get('param_scheduler'))
    )


def _list_length_errors(loop: Any, meta: dict, changes: list[Difference]) -> list:
    step_count, unit = meta['iter'], 'max_epochs' if loop.by_epoch else 'max_iters'
    lengths = [change for change in changes if change.key.startswith('train_cfg.max_')]
    if step_count > loop.max_iters:
        return [f'train_cfg.{unit}: the run has already made {step_count} steps, which exceeds it']
    if any(not isinstance(value, int) for change in lengths for value in change[1:]):
        return lengths  # The unit changed between epochs and iterations.
    length = len(loop.dataloader)
    if loop.by_epoch and meta['epoch'] not in ((step_count - 1) // length, step_count // length):
        return ['the number of ranks, which changes the length of an epoch']
    if step_count == loop.max_iters:
        return [
            f'{change}, but no step is left; raise train_cfg.{unit}'
            for change in changes
            if _STEP_KEYS.match(change.key)
            and not is_schema_change(meta, change.key, UNSET in change[1:])
        ]
    return [
        f'param_scheduler: the decay has end={change.saved}; raise or remove it with {change.key}'
        for change in lengths
        if change.current > change.saved == _get_schedule_end(loop.runner.cfg)
    ]


def _get_schedule_end(config: Config) -> float:
    schedulers = (
        part for part in iter_nested_dicts(config.get('param_scheduler')) if 'type' in part
    )
    return max((part.get('end', math.inf) for part in schedulers), default=math.inf)


def _list_data_errors(runner: Any, meta: dict) -> list[str]:
    dataset = runner.cfg.train_dataloader.dataset

    def compute_fingerprint(data_root: str) -> str | None:
        options = {**deepcopy(dataset), 'data_root': data_root}
        return compute_data_fingerprint(DATASETS.build(options))

    saved = infer_data_fingerprints(meta, dataset.get('data_root'), compute_fingerprint)
    return [
        f'{stage}_dataloader.dataset: these are other images or labels than in the saved run'
        for stage, fingerprint in runner.data_fingerprints.items()
        if fingerprint and saved.get(stage) not in (None, fingerprint)
    ]
