"""Resolving a checkpoint's config: the stored one, or the user's, which must not conflict."""

import re
from pathlib import Path

from mmengine.config import Config

from spformer_mm.checkpoints.plain_data import get_stored_config, to_plain_data
from spformer_mm.errors import UserError, format_truncated_list
from spformer_mm.indexing.meta import DatasetMeta

from .allowlist import INFERENCE_KEYS, check_buildable, select_portable_keys
from .differences import Difference, diff_configs
from .from_data import apply_dataset_meta, has_unset_num_classes
from .loading import apply_overrides, iter_nested_dicts, load_config

# Model keys that do not affect the interpretation of the weights.
_WEIGHT_INDEPENDENT_KEYS = re.compile(
    r"""
    model\.(type|pretrained|train_cfg|test_cfg)\b
    | model\.data_preprocessor\.(?!mean|std|bgr_to_rgb|rgb_to_bgr|to_rgb)
    | .*\.(init_cfg|loss|loss_decode|sampler|rebuild_weight|compactness|ignore_index|threshold
        |_scope_|topk|cal_acc|\w*drop\w*|with_cp|frozen_stages|norm_eval|layer_scale|img_size
        |locality|norm_cfg\.(requires_grad|momentum))\b
    """,
    re.VERBOSE,
)
_ONNX_WRAPPER_KEYS = ('data_preprocessor', 'test_cfg')


def _get_model_config(config: dict) -> dict:
    model = to_plain_data(config.get('model') or {})
    if not model.get('data_preprocessor'):
        model['data_preprocessor'] = to_plain_data(config.get('data_preprocessor'))
    return {'model': model}


def find_model_conflicts(saved: dict, config: Config) -> list[Difference]:
    """Return the differences that make weights trained with ``saved`` invalid for ``config``."""
    return [
        difference
        for difference in diff_configs(
            _get_model_config(saved), _get_model_config(config.to_dict())
        )
        if not _WEIGHT_INDEPENDENT_KEYS.match(difference.key) and not _is_sync_bn_change(difference)
    ]


def _is_sync_bn_change(difference: Difference) -> bool:
    def is_batch_norm(value: object) -> bool:
        return (value.get('type') if isinstance(value, dict) else value) in ('BN', 'SyncBN', None)

    return '.norm_cfg' in difference.key and all(map(is_batch_norm, difference[1:]))


def build_config_from_checkpoint(
    meta: dict, source: str | Path, keys: tuple[str, ...] = INFERENCE_KEYS
) -> Config:
    """Return the ``keys`` of the stored config, merged over the builtin runtime settings."""
    stored = get_stored_config(meta)
    if not stored or 'model' not in stored:
        raise UserError(f'{source}: stores no config; put CONFIG before the checkpoint')
    part = select_portable_keys(stored, keys)
    check_buildable(part, source)
    if root := DatasetMeta.from_dict(meta.get('dataset_meta')).data_root:
        for dataset in iter_nested_dicts(part):
            if 'data_root' in dataset:  # The stored value may be relative to another directory.
                dataset['data_root'] = root
    task = 'classification' if part.get('default_scope') == 'mmpretrain' else 'segmentation'
    runtime = load_config(f'_base_/runtimes/{task}', needs='default_scope').to_dict()
    return Config({'default_hooks': {}, **runtime, **part}, cfg_text=' ', filename=str(source))


def resolve_config(
    name: str | Path | None, meta: dict, source: str | Path, options: dict | None = None
) -> Config:
    """Return the config ``name``, or else the stored one, configured for the checkpoint."""
    config = (
        load_config(name, options)
        if name
        else apply_overrides(build_config_from_checkpoint(meta, source), options)
    )
    configure_for_checkpoint(config, meta, source)
    if 'onnx_model' in meta:
        layers = select_portable_keys(meta, ('onnx_model',))
        check_buildable(layers, source)
        wrapper_options = {
            key: config.model[key] for key in _ONNX_WRAPPER_KEYS if key in config.model
        }
        config.model = {**wrapper_options, **layers['onnx_model']}
    return config


def configure_for_checkpoint(config: Config, meta: dict, source: str | Path) -> None:
    """Apply the checkpoint's classes and bands to ``config``. Raise ``UserError`` on a conflict."""
    apply_dataset_meta(config, DatasetMeta.from_dict(meta.get('dataset_meta')))
    if has_unset_num_classes(config):
        raise UserError(f'{source}: names no classes; set num_classes with --cfg-options')
    saved = get_stored_config(meta) or {}
    if 'model' in saved and (conflicts := find_model_conflicts(saved, config)):
        raise UserError(
            f'{config.filename} contradicts the model in {source}. Leave the config out to use '
            f"the checkpoint's own, or correct:{format_truncated_list(conflicts)}"
        )
