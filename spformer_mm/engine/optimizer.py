"""Fused optimizer steps and bf16."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.logging import MMLogger
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS
from torch import Tensor, nn

from spformer_mm.errors import UserError
from spformer_mm.models.vit.backbone import ViTBackbone

from .device import select_dtype


def merge_param_groups(groups: list[dict]) -> list[dict]:
    """Return one group per distinct set of settings, ordered by their first parameters."""
    merged: dict[str, dict] = {}
    for group in groups:
        settings = {key: value for key, value in group.items() if key != 'params'}
        target = merged.setdefault(repr(sorted(settings.items())), {**settings, 'params': []})
        target['params'] += group['params']
    return list(merged.values())


def _normalize_strides(gradient: Tensor) -> Tensor:
    """DDP compares strides even along dimensions of size 1, and warns if they differ."""
    return gradient.reshape(-1).view(gradient.shape)


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class FusedOptimConstructor(DefaultOptimWrapperConstructor):
    """Merges the upstream constructor's per-parameter groups, so that AdamW can fuse its step.

    A custom key changes only what it names. In the upstream constructor, a key with just an
    ``lr_mult`` also switches off ``flat_decay_mult``, and a ``decay_mult`` the ``lr``.

    ``paramwise_cfg`` also takes ``layer_decay``: the factor on a ViT layer's ``lr`` for each block
    that follows it. It does not apply to the cross-attention stages, the neck or the head.
    """

    paramwise_cfg: dict

    def __call__(self, model: nn.Module) -> OptimWrapper:
        if self.optimizer_cfg['type'] in ('AdamW', 'MuonAdamW'):
            self.optimizer_cfg.setdefault('fused', True)
        for parameter in model.parameters():
            if parameter.requires_grad and parameter.ndim > 1 and 1 in parameter.shape:
                parameter.register_hook(_normalize_strides)
        return super().__call__(model)

    def add_params(self, params: list, module: nn.Module, prefix: str = '', **options: Any) -> None:
        if prefix:
            super().add_params(params, module, prefix, **options)
            return
        keys = self.paramwise_cfg.get('custom_keys', {})
        lr_keys = {key: rule for key, rule in keys.items() if rule.keys() != {'decay_mult'}}
        decay_keys = {key: rule for key, rule in keys.items() if 'decay_mult' in rule}
        groups = self.build_upstream_groups(module, lr_keys)
        for group, decay_group in zip(
            groups, self.build_upstream_groups(module, decay_keys), strict=True
        ):
            if 'weight_decay' in decay_group:
                group['weight_decay'] = decay_group['weight_decay']
        params += merge_param_groups(groups)

    def build_upstream_groups(
        self, model: nn.Module, custom_keys: dict | None = None
    ) -> list[dict]:
        """Return one group per parameter, by the upstream rules and ``layer_decay``."""
        groups: list[dict] = []
        settings, logger = self.paramwise_cfg, MMLogger.get_current_instance()
        if custom_keys is not None:
            self.paramwise_cfg = {**settings, 'custom_keys': custom_keys}
        logger.disabled = True  # The upstream method logs several lines per parameter.
        try:
            super().add_params(groups, model)
        finally:
            self.paramwise_cfg, logger.disabled = settings, False
        self._apply_layer_decay(groups, model)
        return groups

    def _apply_layer_decay(self, groups: list[dict], model: nn.Module) -> None:
        if (decay := self.paramwise_cfg.get('layer_decay', 1)) == 1:
            return
        backbone = getattr(model, 'backbone', None)
        if not isinstance(backbone, ViTBackbone) or not 0 < decay < 1:
            raise UserError(
                'layer_decay must be between 0 and 1, with an SPFormer or PlainViT backbone; '
                f'got {decay} with {type(backbone).__name__}'
            )
        depths = backbone.get_layer_depths()
        for group in groups:
            group['lr'] = group.get('lr', self.base_lr) * decay ** depths.get(group['params'][0], 0)


@OPTIM_WRAPPERS.register_module()
class Bf16OptimWrapper(OptimWrapper):
    """bf16 autocast. It needs no loss scaling, and unlike ``AmpOptimWrapper`` runs on CPUs."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        device = next(model.parameters()).device
        with super().optim_context(model), torch.autocast(device.type, torch.bfloat16):
            yield


def with_precision(wrapper: dict, precision: str, device: torch.device) -> dict:
    """Return the ``optim_wrapper`` config for ``precision``; a type that the user set is kept."""
    types = {
        torch.float32: 'OptimWrapper',
        torch.bfloat16: 'Bf16OptimWrapper',
        torch.float16: 'AmpOptimWrapper',
    }
    dtype = select_dtype(precision, device, training=True)
    if wrapper.get('type', 'OptimWrapper') != 'OptimWrapper':
        return wrapper
    return {**wrapper, 'type': types[dtype]}
