"""Upgrading older and upstream ``Runner`` checkpoints to the current format.

``read_checkpoint`` applies ``upgrade_meta``. The other steps need the built model or dataset, so
their callers pass in what they need. Format 2 added the resolved config, the optimizer's parameter
names and the data fingerprints. Format 3 added fields to ``DatasetMeta``, ``Labels`` and ``Bands``,
whose defaults reproduce format 2.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from spformer_mm.indexing.bands import Bands

from .plain_data import parse_dumped_config

FORMAT_VERSION = 3


def get_format_version(meta: dict) -> int:
    """Return the format that the file was written in. Upstream checkpoints count as format 1."""
    return meta.get('spformer_mm_format', 1)


def upgrade_meta(meta: dict) -> dict:
    """Return ``meta`` with ``resolved_config``, and ``bands`` and ``reading`` in ``dataset_meta``.

    The steps test keys, not the version: a format-2 export copies a format-1 ``dataset_meta``.
    """
    meta = dict(meta)
    if not isinstance(meta.get('resolved_config'), dict) and isinstance(meta.get('cfg'), str):
        meta['resolved_config'] = parse_dumped_config(meta['cfg'])
    if isinstance(meta.get('dataset_meta'), dict) and meta['dataset_meta']:
        dataset_meta = meta['dataset_meta'] = dict(meta['dataset_meta'])
        if not dataset_meta.get('bands'):
            dataset_meta['bands'] = asdict(Bands(bits=dataset_meta.get('image_bits')))
        if dataset_meta.get('labels') and not dataset_meta.get('reading'):
            dataset_meta['reading'] = 'annotations'  # The only reader of format 1.
    return meta


def add_missing_weights(weights: dict[str, Tensor], model_state: Mapping[str, Tensor]) -> None:
    """Add a zero ``place_bias`` to ``weights`` wherever only ``model_state`` has one."""
    for key, tensor in model_state.items():
        if key.rpartition('.')[2] == 'place_bias':
            weights.setdefault(key, torch.zeros_like(tensor))


def is_schema_change(meta: dict, key: str, is_unset: bool) -> bool:
    """Return whether a difference in ``key`` may come from updates to the builtin configs.

    They gained keys and changed types after format 1. ``is_unset``: one config lacks the key.
    """
    return get_format_version(meta) == 1 and (is_unset or '.type' in key)


def infer_optimizer_parameters(
    optimizer_state: dict,
    optim_wrapper: dict,
    current_names: list[str],
    shapes: Mapping[str, torch.Size],
    list_upstream_groups: Callable[[dict], list[list[str]]],
) -> list[str] | None:
    """Return the parameter name for each index of an unnamed optimizer state, or None.

    Args:
        optimizer_state: The checkpoint's ``optimizer``.
        optim_wrapper: The config that this optimizer was built from.
        current_names: The parameter names of the current optimizer, in order.
        shapes: The shape of each parameter, by name.
        list_upstream_groups: Maps ``optim_wrapper`` to the names in each parameter group under
            mmengine's rules, in which a custom key overrides all others. Format 1 used those.
    """
    candidates = [current_names]
    group_sizes = [len(group['params']) for group in optimizer_state['param_groups']]
    is_fused = optim_wrapper.get('constructor') == 'FusedOptimConstructor'
    if is_fused and optim_wrapper.get('paramwise_cfg'):
        groups = list_upstream_groups(optim_wrapper)
        if list(map(len, groups)) == group_sizes:
            candidates.insert(0, [name for group in groups for name in group])
    for names in candidates:
        if len(names) == sum(group_sizes) and all(
            value.shape in ((), shapes[names[index]])
            for index, state in optimizer_state['state'].items()
            for value in state.values()
            if isinstance(value, Tensor)
        ):
            return names
    return None


def infer_data_fingerprints(
    meta: dict, data_root: str | None, compute_fingerprint: Callable[[str], str | None]
) -> dict[str, str | None]:
    """Return the stored fingerprints by stage, or else that of the original training set.

    Args:
        meta: The checkpoint's ``meta``.
        data_root: The data directory of the resumed run.
        compute_fingerprint: Maps a data directory to the fingerprint of its training set.
    """
    if meta.get('data_fingerprints'):
        return meta['data_fingerprints']
    loader = (meta.get('resolved_config') or {}).get('train_dataloader') or {}
    saved_root = (meta.get('dataset_meta') or {}).get('data_root')
    saved_root = saved_root or loader.get('dataset', {}).get('data_root')
    if not (saved_root and data_root and Path(saved_root).is_dir()):
        return {}
    return (
        {} if Path(saved_root).samefile(data_root) else {'train': compute_fingerprint(saved_root)}
    )
