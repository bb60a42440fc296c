"""Models as plain ``nn.Module``s, from a builtin config or a checkpoint."""

import fnmatch
import logging
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.logging import MMLogger
from torch import nn

from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.config.building import SkipRandomInit, build_model, use_default_scope
from spformer_mm.config.from_checkpoint import resolve_config
from spformer_mm.config.from_data import apply_dataset_meta
from spformer_mm.config.loading import load_config
from spformer_mm.errors import UserError, format_suggestion
from spformer_mm.indexing.bands import Bands
from spformer_mm.indexing.meta import DatasetMeta
from spformer_mm.models.backbone import load_model_weights
from spformer_mm.models.standalone import Classifier, Segmentor

_TASKS = ('segmentation', 'classification', 'features')
_DEIT_B = {
    'arch': 'base',
    'init_cfg': {'type': 'PretrainedViT', 'model': 'deit_base_patch16_224.fb_in1k'},
}
# By name: the segmentor's config, and the backbone arguments that differ from it.
_MODELS: dict[str, tuple[str, dict]] = {
    'spformer_t16': ('spformer/custom_t16', {}),
    'spformer_s16': ('spformer/custom_s16_deit', {}),
    'spformer_s16_augreg': ('spformer/custom_s16_augreg', {}),
    'spformer_s16_dinov2': ('spformer/custom_s16', {}),
    'spformer_s16_paper': ('spformer/ade20k_s16_scratch', {}),
    'spformer_s32': ('spformer/ade20k_s32', {}),
    'spformer_b16': ('spformer/custom_s16_deit', {**_DEIT_B, 'pixel_dims': None}),
    'deit_t16': ('baselines/custom_deit_t16', {}),
    'deit_s16': ('baselines/custom_deit_s16', {}),
    'deit_b16': ('baselines/custom_deit_s16', _DEIT_B),
}
_SEGMENTATION_KEYS = ('out_pixels', 'out_image', 'locality', 'img_size')


def list_models(pattern: str = '*') -> list[str]:
    """Return the names that ``create_model`` takes and that match the wildcard ``pattern``."""
    return sorted(fnmatch.filter(_MODELS, pattern))


def create_model(
    name: str,
    task: str = 'segmentation',
    num_classes: int | None = None,
    pretrained: bool | str | Path = True,
    in_channels: int = 3,
    **backbone_options: Any,
) -> nn.Module:
    """Return a model in training mode, on the CPU, that takes normalized images ``[B,C,H,W]``.

    Args:
        name: One of ``list_models()``.
        task: ``'segmentation'`` gives logits ``[B,K,H,W]``, ``'classification'`` logits ``[B,K]``,
            and ``'features'`` the tuple of maps that ``feature_info`` describes.
        num_classes: K. Segmentation requires it, and classification defaults to 1000.
        pretrained: Load the timm ViT's weights: True downloads them, and a path reads them.
        backbone_options: Arguments of the backbone, such as ``out_indices``.
    """
    if name not in _MODELS:
        suggestion = format_suggestion(str(name), _MODELS)
        raise UserError(f'name is {name!r}; expected one of list_models(){suggestion}')
    if task not in _TASKS:
        raise UserError(f'task is {task!r}; expected one of {_TASKS}')
    if task == 'features':
        num_classes = 2  # The head is discarded.
    elif task == 'classification' and num_classes is None:
        num_classes = 1000
    for key, value in (('num_classes', num_classes), ('in_channels', in_channels)):
        if not isinstance(value, int) or value < 1:
            raise UserError(f'{key} must be a positive integer; got {value!r}')

    config, init_cfg = _load_task_config(name, task)
    config.model.backbone.update(backbone_options)
    if pretrained:
        if not init_cfg:
            raise UserError(f'{name} has no pretrained weights; pass pretrained=False')
        # At the top level, it also loads the ViT's classifier.
        owner = config.model if task == 'classification' else config.model.backbone
        owner.init_cfg = {**init_cfg, 'checkpoint': None if pretrained is True else str(pretrained)}
    config.model['head' if task == 'classification' else 'decode_head'].num_classes = num_classes
    if num_classes == 1 and task == 'segmentation':
        config.model.decode_head.update(num_classes=2, out_channels=1, threshold=0.5)
    dataset_meta = DatasetMeta(bands=Bands(count=in_channels))
    apply_dataset_meta(config, dataset_meta)
    model = build_model(config)
    _initialize_weights(model, config)
    return model.backbone if task == 'features' else _wrap_model(model, config, dataset_meta)


def load_model(path: str | Path, config: str | Path | None = None) -> nn.Module:
    """Return a checkpoint's segmentor or classifier, like ``create_model``'s but in eval mode.

    Args:
        config: Needed only if the checkpoint stores no config, or one with your own types.
    """
    checkpoint = read_checkpoint(path)
    resolved_config = resolve_config(config, checkpoint['meta'], path)
    if not {'decode_head', 'head'} & resolved_config.model.keys():
        raise UserError(f'{path}: {resolved_config.model.type} is no segmentor or classifier')
    with SkipRandomInit():
        model = build_model(resolved_config)
    load_model_weights(model, checkpoint['state_dict'], path)
    dataset_meta = DatasetMeta.from_dict(checkpoint['meta'].get('dataset_meta'))
    return _wrap_model(model, resolved_config, dataset_meta).eval()


def _load_task_config(name: str, task: str) -> tuple[Config, dict | None]:
    """Return the config without pretrained weights, and the ``init_cfg`` that would load them."""
    config_name, overrides = _MODELS[name]
    config = load_config(config_name)
    backbone = {**config.model.backbone, **overrides}
    init_cfg = backbone.pop('init_cfg', None)
    if task == 'classification':
        backbone = {key: value for key, value in backbone.items() if key not in _SEGMENTATION_KEYS}
        has_class_token = backbone.get('prefix_tokens')
        config = load_config(f'spformer/imagenet_s16{"_from_deit" if has_class_token else ""}')
        config.model.update(init_cfg=None, train_cfg=None)
        backbone['out_type'] = config.model.backbone.get('out_type', 'featmap')
    elif task == 'features':
        backbone['out_image'] = False
        config.model.neck, config.model.decode_head = None, {'type': 'LinearPatchHead'}
    config.model.backbone = backbone
    return config, init_cfg


def _initialize_weights(model: Any, config: Config) -> None:
    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    logger = MMLogger.get_current_instance()
    logger.addFilter(is_warning)  # Without a log file, mmengine prints a report per parameter.
    try:
        with use_default_scope(config):
            model.init_weights()
    finally:
        logger.removeFilter(is_warning)


def _wrap_model(model: nn.Module, config: Config, dataset_meta: DatasetMeta) -> nn.Module:
    wrapper_type = Segmentor if 'decode_head' in config.model else Classifier
    return wrapper_type(model, config.model.data_preprocessor or {}, dataset_meta)
