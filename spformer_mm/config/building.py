"""Building the model of a config without a Runner."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from torch import nn
from torch.overrides import TorchFunctionMode

from spformer_mm.models.features import FeatureChain

from .differences import find_registered_type
from .validation import validate_backbone, validate_model

_RANDOM_INITIALIZERS = (nn.init.kaiming_uniform_, nn.init.normal_, nn.init.uniform_)


@contextmanager
def use_default_scope(config: Config) -> Iterator[None]:
    """Resolve registered types in ``config.default_scope`` inside the block."""
    with DefaultScope.overwrite_default_scope(config.get('default_scope')):
        yield


class SkipRandomInit(TorchFunctionMode):
    """Skips random parameter initialization, for a model that then loads a checkpoint."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _RANDOM_INITIALIZERS and isinstance(tensor := kwargs['tensor'], nn.Parameter):
            return tensor
        return func(*args, **(kwargs or {}))


def complete_upstream_model(config: Config) -> Config:
    """Write the inferred ``in_channels`` and ``strides`` into an upstream model type's config.

    Our own types infer them while they are built, so that they follow later changes to ``config``.
    """
    model: Any = config.get('model') or {}
    name = str(model.get('type')).rpartition('.')[2]
    backbone_type = find_registered_type((model.get('backbone') or {}).get('type'))
    if name not in ('EncoderDecoder', 'ImageClassifier') or not hasattr(
        backbone_type, 'feature_info'
    ):
        return config
    validate_backbone(config)
    with use_default_scope(config), torch.device('meta'):
        chain = FeatureChain(MODELS.build(model.backbone), model.backbone.get('in_channels', 3))
        if neck := model.get('neck'):
            chain.build_neck(neck)
            model.neck = chain.neck_configs if isinstance(neck, list) else chain.neck_configs[0]
        for key in model.keys() & {'decode_head', 'auxiliary_head', 'head'}:
            model[key] = chain.complete_config(model[key])
    return config


def build_model(config: Config) -> Any:
    """Return ``config.model`` with random weights, and BatchNorm in place of SyncBatchNorm."""
    validate_model(config)
    with use_default_scope(config):
        config.model.setdefault('data_preprocessor', config.get('data_preprocessor', {}))
        return revert_sync_batchnorm(MODELS.build(config.model))
