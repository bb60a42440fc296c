"""Inferring the ``in_channels`` and ``strides`` that a neck's or head's config leaves out."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmengine.model import Sequential
from mmengine.registry import MODELS
from mmpretrain.models import GlobalAveragePooling
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from timm.models import FeatureInfo
from torch import nn

from spformer_mm.errors import UserError

_PROBE_SIZE = 224


class Feature(NamedTuple):
    """One output of a backbone or neck. A pooled vector has the stride of the map before it."""

    channels: int
    stride: int


def build_feature_info(features: Sequence[Feature]) -> FeatureInfo:
    """Return timm's description of ``features``, with its ``channels()`` and ``reduction()``."""
    entries = [
        {'num_chs': channels, 'reduction': stride, 'module': ''} for channels, stride in features
    ]
    return FeatureInfo(entries, tuple(range(len(entries))))


def require_in_channels(in_channels: Any, module: nn.Module) -> None:
    if not in_channels:
        raise UserError(
            f"{type(module).__name__}'s in_channels is not set. FastEncoderDecoder and the "
            'spformer-mm commands infer it; elsewhere, set it from backbone.feature_info'
        )


class FeatureChain:
    """Builds the necks and completes the head configs that follow a backbone.

    A class may define ``infer_options(features, config)``, which returns its arguments, and a
    neck ``get_output_features(features)``. Otherwise OpenMMLab's conventions are assumed.
    """

    def __init__(self, backbone: nn.Module, in_channels: int = 3) -> None:
        self.layers, self.in_channels = [backbone], in_channels
        self.neck_configs: list[dict] = []
        self.features: list[Feature] | None = None
        if isinstance(info := getattr(backbone, 'feature_info', None), FeatureInfo):
            self.features = list(map(Feature, info.channels(), info.reduction()))

    def build_neck(self, config: Any) -> nn.Module:
        """Build a neck, or a list of necks, and advance to its outputs."""
        if isinstance(config, list):
            return Sequential(*map(self.build_neck, config))
        neck = config
        if not isinstance(config, nn.Module):
            self.neck_configs.append(self.complete_config(config, is_neck=True))
            neck = MODELS.build(self.neck_configs[-1])
        self.layers.append(neck)
        if self.features and hasattr(neck, 'get_output_features'):
            self.features = neck.get_output_features(self.features)
        elif not isinstance(neck, GlobalAveragePooling):
            self.features = None
        return neck

    def complete_config(self, config: Any, is_neck: bool = False) -> Any:
        """Return a copy of a neck's or head's ``config``, or of a list, with no value replaced."""
        if isinstance(config, list):
            return [self.complete_config(item) for item in config]
        if not isinstance(config, dict):
            return config
        with MODELS.switch_scope_and_registry(config.get('_scope_')) as registry:
            cls = (
                registry.get(config['type']) if isinstance(config['type'], str) else config['type']
            )
        if self.features is None and config.get('in_channels') is not None:
            return config
        if hasattr(cls, 'infer_options'):
            options = cls.infer_options(self._get_features(), config)
        elif config.get('in_channels') is None and _requires_in_channels(cls):
            channels = [feature.channels for feature in self._get_features()]
            index = range(len(channels)) if is_neck else config.get('in_index', -1)
            options = {'in_channels': select_features(channels, index)}
        else:
            return config
        config = config.copy()
        config.update({key: value for key, value in options.items() if config.get(key) is None})
        return config

    @torch.no_grad()
    def _get_features(self) -> list[Feature]:
        """Other packages' layers do not describe their outputs, so they are run on one image."""
        if self.features is None:
            layers = nn.ModuleList(self.layers)
            outputs = torch.zeros(1, self.in_channels, _PROBE_SIZE, _PROBE_SIZE)
            for layer in layers.eval():
                outputs = layer(outputs)
            layers.train()
            self.features = [
                Feature(maps.shape[1], round(_PROBE_SIZE / (*maps.shape[2:], 1)[0]))
                for maps in (outputs if isinstance(outputs, Sequence) else [outputs])
            ]
        return self.features


def select_features(features: Sequence, index: int | Sequence[int]) -> Any:
    """Return the entry, or the list of entries, that a head's ``in_index`` selects."""
    try:
        return features[index] if isinstance(index, int) else [features[i] for i in index]
    except IndexError:
        raise UserError(f'in_index is {index}, but the head has {len(features)} inputs') from None


def _requires_in_channels(cls: Any) -> bool:
    if not inspect.isclass(cls):
        return False
    if parameter := inspect.signature(cls.__init__).parameters.get('in_channels'):
        return parameter.default is parameter.empty
    # mmseg's heads forward it in **kwargs. Another such class may set it itself.
    return issubclass(cls, BaseDecodeHead) and cls.__module__.startswith('mmseg.')
