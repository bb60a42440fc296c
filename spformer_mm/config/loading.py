"""Loading a config, and overriding its keys and data paths."""

import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine.config import Config

from spformer_mm.errors import UserError

from .building import complete_upstream_model
from .builtin import find_config
from .validation import check_override

LOADERS = ('train_dataloader', 'val_dataloader', 'test_dataloader')


def load_config(name: str | Path, options: dict | None = None, needs: str = 'model') -> Config:
    """Load a config by path or builtin name, require the key ``needs``, and apply ``options``."""
    path = find_config(name)
    if path.suffix not in ('.py', '.json', '.yaml', '.yml'):
        raise UserError(f'{path}: not a config file; the config comes before the checkpoint')
    try:
        config = Config.fromfile(str(path))
    except Exception as error:  # The file is the user's program, and can raise any exception.
        raise UserError(f'{path}: {_format_load_error(error, path)}') from error
    for node in iter_nested_dicts(config._cfg_dict):
        # mmengine adds this to what `spformer_mm::` inherits, but default_scope resolves its types.
        if node.get('_scope_') == 'spformer_mm':
            del node['_scope_']
    if not config.get(needs):
        raise UserError(f'{path}: has no {needs}')
    return complete_upstream_model(apply_overrides(config, options))


def _format_load_error(error: Exception, path: Path) -> str:
    if isinstance(error, SyntaxError) and error.lineno:
        return f'line {error.lineno}: {error.msg}'
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f'line {f.lineno}: ' for f in frames if Path(f.filename) == path.absolute()]
    return ''.join(lines[-1:]) + ' '.join(f'{type(error).__name__}: {error}'.split())


def apply_overrides(config: Config, options: dict | None) -> Config:
    """Merge ``options``, whose keys are dotted, into ``config`` in place, and return it."""
    for key in options or {}:
        check_override(key, config)
    try:
        config.merge_from_dict(options or {})
    except (TypeError, LookupError) as error:  # A key goes through a scalar or past a list's end.
        raise UserError(f'{config.filename}: cannot be overridden by {options}: {error}') from error
    return config


def is_classification(config: Config) -> bool:
    return config.get('default_scope') == 'mmpretrain'


def iter_nested_dicts(node: Any) -> Iterator[dict]:
    """Yield every dict in a tree of dicts, lists and tuples, parents first."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from iter_nested_dicts(child)


def list_datasets(config: Config) -> list[dict]:
    """Return the dataset configs of all loaders, including those inside wrappers."""
    loaders = [config.get(name) for name in LOADERS]
    return [node for node in iter_nested_dicts(loaders) if 'data_root' in node]


def set_data_root(config: Config, root: str) -> None:
    if not list_datasets(config):
        raise UserError(f'{config.filename}: none of its datasets has a data_root to set')
    for dataset in list_datasets(config):
        dataset['data_root'] = root


def check_data_paths(config: Config) -> None:
    """Raise ``UserError`` for a missing data directory or annotation file."""
    for dataset in list_datasets(config):
        if not dataset['data_root'] or '://' in dataset['data_root'] or dataset.get('backend_args'):
            continue
        root = Path(dataset['data_root'])
        if not root.is_dir():
            raise UserError(f'{root}: no such data directory; pass --data-root')
        prefix = dataset.get('data_prefix', '')
        parts = [*prefix.values()] if isinstance(prefix, dict) else [prefix]
        if dataset['type'] == 'ImageNet':
            parts = [prefix or dataset.get('split', '')]
        for part in (*parts, dataset.get('ann_file', '')):
            if not (root / part).exists():
                raise UserError(f'{root / part}: not found, and {dataset["type"]} needs it')


def drop_stages(config: Config, *stages: str) -> None:
    """Remove ``'train'``, ``'val'`` or ``'test'``, so that their data need not exist."""
    for stage in stages:
        other_keys = (
            ('optim_wrapper', 'param_scheduler') if stage == 'train' else (f'{stage}_evaluator',)
        )
        for key in (f'{stage}_dataloader', f'{stage}_cfg', *other_keys):
            config[key] = None


def use_recorded_data_root(config: Config, trained: dict) -> None:
    """Fill each unset ``data_root`` from the checkpoint's metadata, then check the paths."""
    for dataset in list_datasets(config):
        if dataset['data_root'] is None:
            if 'data_root' not in trained:
                raise UserError(f'{config.filename} has no data_root: pass --data-root')
            dataset['data_root'] = trained['data_root']
    check_data_paths(config)


def get_work_dir(config: Config) -> Path:
    return Path(config.get('work_dir') or Path('work_dirs', Path(config.filename or 'run').stem))
