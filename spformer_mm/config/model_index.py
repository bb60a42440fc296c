"""Adds the builtin classifiers to MMPretrain's ``list_models`` and ``get_model``."""

from mmpretrain.apis import ModelHub

from .builtin import get_config_root

# The metafiles also list segmentors, which MMPretrain cannot build.
ModelHub.register_model_index(get_config_root() / 'classifiers.json', get_config_root().parent)
