"""SPFormer and SPNet for MMSegmentation and MMPretrain. Importing this registers all types."""

import importlib
from typing import Any

from .config.builtin import shipped_config
from .registration import register_all, register_on_import

__all__ = [
    'Predictor',
    'create_model',
    'evaluate',
    'fit',
    'list_models',
    'load_model',
    'shipped_config',
]
__version__ = '0.3.0'

_LAZY_EXPORTS = {
    'Predictor': 'apis.predictor',
    'evaluate': 'apis.evaluation',
    'fit': 'fitting.fit',
    **dict.fromkeys(('create_model', 'list_models', 'load_model'), 'apis.models'),
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_EXPORTS:
        register_all()  # It silences the notices that importing OpenMMLab prints.
        return getattr(importlib.import_module(f'.{_LAZY_EXPORTS[name]}', __name__), name)
    if name in ('ops', 'superpixels'):
        return importlib.import_module(f'.{name}', __name__)
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')


register_on_import()
