"""Exporting weights and metadata without the training state."""

from mmengine.config import Config
from torch import nn

from spformer_mm.checkpoints.plain_data import to_plain_data
from spformer_mm.checkpoints.serialization import encode_weights
from spformer_mm.config.allowlist import INFERENCE_KEYS, select_portable_keys
from spformer_mm.config.loading import iter_nested_dicts

_PATH_KEYS = ('data_root', 'image_folder')


def build_export_meta(config: Config, meta: dict) -> dict:
    """Return a checkpoint's ``meta`` with the inference part of ``config`` and no local path."""
    portable = {k: v for k, v in (meta.get('dataset_meta') or {}).items() if k not in _PATH_KEYS}
    settings = select_portable_keys(to_plain_data(config.to_dict()), INFERENCE_KEYS)
    for node in iter_nested_dicts(settings):
        if 'data_root' in node:
            node['data_root'] = None
        if isinstance(node.get('class_weight'), str):
            node['class_weight'] = None
    return {'dataset_meta': portable, 'resolved_config': settings, 'history': meta.get('history')}


def encode_safetensors(model: nn.Module, config: Config, meta: dict) -> bytes:
    return encode_weights(model.state_dict(), build_export_meta(config, meta))
