"""The parts of a checkpoint's config that may be built when the user passes no config.

A checkpoint is untrusted input. Registries import any dotted type name, and some upstream types
unpickle, download or write the paths in their arguments.
"""

from typing import Any

from mmengine import registry

from spformer_mm.errors import UserError

from .differences import find_registered_type
from .loading import iter_nested_dicts

_REGISTRIES = [item for item in vars(registry).values() if isinstance(item, registry.Registry)]
_SAFE_MODULES = (
    *('spformer_mm.', 'torch.nn.', 'torch.optim.', 'mmengine.optim.scheduler.'),
    *('mmseg.models.decode_heads.', 'mmseg.models.necks.', 'mmseg.models.losses.'),
)
_SAFE_TYPES = {
    'EncoderDecoder', 'SegDataPreProcessor', 'SegTTAModel', 'SyncBN', 'ResNet', 'ResNetV1c',
    'ResNetV1d', 'SwinTransformer', 'ImageClassifier', 'ClsDataPreprocessor', 'ClsHead',
    'LinearClsHead', 'GlobalAveragePooling', 'LeNet5', 'LabelSmoothLoss', 'CrossEntropyLoss',
    'Mixup', 'CutMix', 'AverageClsScoreTTA', 'ADE20KDataset', 'PascalContextDataset59',
    'PascalVOCDataset', 'CityscapesDataset', 'BaseSegDataset', 'ImageNet', 'LoadImageFromFile',
    'LoadAnnotations', 'Resize', 'ResizeEdge', 'CenterCrop', 'RandomCrop', 'RandomResize',
    'RandomResizedCrop', 'RandomFlip', 'RandAugment', 'RandomErasing', 'PhotoMetricDistortion',
    'TestTimeAug', 'PackInputs', 'PackSegInputs', 'DefaultSampler', 'InfiniteSampler',
    'RepeatAugSampler', 'default_collate', 'pseudo_collate', 'IoUMetric', 'Accuracy', 'ValLoop',
    'TestLoop', 'IterBasedTrainLoop', 'EpochBasedTrainLoop', 'OptimWrapper', 'AmpOptimWrapper',
    'LoggerHook', 'CheckpointHook', 'VisualizationHook',
}  # fmt: skip
# These keys name only initial weights, output paths and registry scopes.
_DROPPED_KEYS = ('init_cfg', 'pretrained', 'output_dir', 'out_dir', 'collect_dir', '_scope_')
_REJECTED_KEYS = ('backend_args', 'file_client_args', 'filename_tmpl', 'worker_init_fn')
INFERENCE_KEYS = (
    *('default_scope', 'model', 'data_preprocessor', 'tta_model', 'tta_pipeline'),
    *('test_dataloader', 'test_evaluator', 'test_cfg'),
)
TRAINING_KEYS = (
    *INFERENCE_KEYS,
    *('train_dataloader', 'train_cfg', 'val_dataloader', 'val_evaluator', 'val_cfg'),
    *('optim_wrapper', 'param_scheduler', 'auto_scale_lr', 'randomness', 'precision'),
    *('default_hooks', 'custom_hooks', 'find_unused_parameters'),
)


def select_portable_keys(stored: dict, keys: tuple[str, ...]) -> dict:
    """Return the top-level ``keys`` of ``stored``. Removes ``_DROPPED_KEYS`` from them in place."""
    part = {key: stored[key] for key in keys if key in stored}
    for node in iter_nested_dicts(part):
        for key in _DROPPED_KEYS:
            node.pop(key, None)
    return part


def check_buildable(part: dict, source: object) -> None:
    """Raise ``UserError``, naming ``source``, if ``part`` has a type or value that is unsafe."""
    for node in iter_nested_dicts(part):
        for key, value in node.items():
            if _is_unsafe(key, value):
                raise UserError(
                    f'{source}: its config has {key}={value!r}, which is only taken from a config '
                    'file that you give; put CONFIG before the checkpoint'
                )


def _is_unsafe(key: str, value: Any) -> bool:
    if key == 'default_scope':
        return value not in ('mmseg', 'mmpretrain')
    if key in ('type', 'constructor'):
        return not isinstance(value, str) or not _is_safe_type(value)
    if key in ('class_weight', 'pos_weight', 'collate_fn'):
        return isinstance(value, str)
    return bool(value) if key in _REJECTED_KEYS else isinstance(value, str) and '://' in value


def _is_safe_type(name: str) -> bool:
    if name.removeprefix('mmseg.').removeprefix('mmpretrain.') in _SAFE_TYPES:
        return True
    return getattr(find_registered_type(name, _REGISTRIES), '__module__', '').startswith(
        _SAFE_MODULES
    )
