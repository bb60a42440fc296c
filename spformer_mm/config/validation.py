"""Checking a config before anything is built from it.

Only keys with a known registry are checked, so a config that builds is never rejected.
"""

import inspect
from collections.abc import Collection, Iterator
from typing import Any

from mmengine import registry
from mmengine.config import Config
from mmengine.dist import get_world_size
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from spformer_mm.errors import UserError, format_suggestion
from spformer_mm.models.spformer.cross_attention import BUILDER_ARGUMENTS

from .differences import find_registered_type, get_setting
from .signatures import inspect_constructor

_TOP_LEVEL_KEYS = {
    *inspect.signature(Runner).parameters,
    *('activation_checkpointing', 'efficient_conv_bn_eval'),
    *('find_unused_parameters', 'model_wrapper_cfg', 'sync_bn'),
    *('compile', 'device', 'ops_backend', 'precision', 'tta_model', 'tta_pipeline'),
}
_LOADER_KEYS = {*inspect.signature(DataLoader).parameters, 'num_batch_per_epoch'}
_SUBMODULE_KEYS = ('backbone', 'neck', 'decode_head', 'auxiliary_head', 'head', 'loss_decode')
# The arguments that a component builds from a registry.
_CHILD_REGISTRIES = {
    **dict.fromkeys((*_SUBMODULE_KEYS, 'cross_attention'), registry.MODELS),
    **dict.fromkeys(('dataset', 'datasets'), registry.DATASETS),
    'pipeline': registry.TRANSFORMS,
}
# Other classes, such as the user's, may edit the configs of their children before building them.
_PLAIN_PARENTS = (
    *('spformer_mm.', 'mmengine.', 'mmseg.datasets.', 'mmpretrain.datasets.'),
    *('mmseg.models.segmentors.', 'mmseg.models.decode_heads.', 'mmpretrain.models.classifiers.'),
)
# The keys that a registry's builder adds or removes.
_BUILDER_KEYS = {
    registry.DATA_SAMPLERS: ('dataset', 'seed'),
    registry.HOOKS: ('priority',),
    registry.LOOPS: ('runner', 'dataloader', 'by_epoch'),
    registry.OPTIMIZERS: ('params',),
    registry.PARAM_SCHEDULERS: ('optimizer', 'convert_to_iter_based', 'epoch_length'),
}


def check_override(key: str, config: Config) -> None:
    """Raise ``UserError`` if nothing would read the top-level part of the dotted ``key``."""
    name = key.partition('.')[0]
    if name in ('train_pipeline', 'test_pipeline'):
        effective = name.replace('_pipeline', '_dataloader.dataset.pipeline')
        raise UserError(f'{config.filename}: setting {name} would have no effect; set {effective}')
    if name == 'dinov2' or (name not in config and name not in _TOP_LEVEL_KEYS):
        suggestion = format_suggestion(name, _TOP_LEVEL_KEYS)
        raise UserError(f'{config.filename}: has no setting {name}{suggestion}')


def validate_config(config: Config) -> None:
    """Raise ``UserError`` for the first error in a config that a ``Runner`` is to be built from."""
    validate_model(config)
    _raise_first(config, _iter_runner_errors(config))


def validate_model(config: Config) -> None:
    """Raise ``UserError`` for an unknown type, or an unknown or missing argument, in ``model``."""
    _raise_first(config, _iter_component_errors(config.get('model'), 'model', registry.MODELS))


def validate_backbone(config: Config) -> None:
    errors = _iter_component_errors(config.model.backbone, 'model.backbone', registry.MODELS)
    _raise_first(config, errors)


def _raise_first(config: Config, errors: Iterator[str]) -> None:
    with registry.DefaultScope.overwrite_default_scope(config.get('default_scope')):
        error = next(errors, None)
    if error:
        raise UserError(f'{config.filename}: {error}')


def _iter_runner_errors(config: Config) -> Iterator[str]:
    for stage in ('train', 'val', 'test'):
        companion = 'optim_wrapper' if stage == 'train' else f'{stage}_evaluator'
        keys = (f'{stage}_dataloader', f'{stage}_cfg', companion)
        missing = [key for key in keys if config.get(key) is None]
        if 0 < len(missing) < len(keys):
            yield f'{missing[0]} is missing; set all of {", ".join(keys)}, or none'
        yield from _iter_loader_errors(config.get(keys[0]), keys[0])
    components = [
        (config.get('param_scheduler'), 'param_scheduler', registry.PARAM_SCHEDULERS),
        (config.get('custom_hooks'), 'custom_hooks', registry.HOOKS),
        (config.get('val_evaluator'), 'val_evaluator', registry.METRICS),
        (config.get('test_evaluator'), 'test_evaluator', registry.METRICS),
    ]
    for name, hook in (config.get('default_hooks') or {}).items():
        components.append((hook, f'default_hooks.{name}', registry.HOOKS))
    if isinstance(wrapper := config.get('optim_wrapper'), dict):
        optimizer = wrapper.get('optimizer')
        components.append((optimizer, 'optim_wrapper.optimizer', registry.OPTIMIZERS))
    if isinstance(loop := config.get('train_cfg'), dict):
        components.append(({'type': 'ResumableLoop', **loop}, 'train_cfg', registry.LOOPS))
    for options, key, root in components:
        # These may be a dict of schedulers, an Evaluator or a partial hook, which have no type.
        if not isinstance(options, dict) or ('type' in options and 'metrics' not in options):
            yield from _iter_component_errors(options, key, root)
    yield from _iter_schedule_errors(config)
    yield from _iter_batch_norm_errors(config)


def _iter_schedule_errors(config: Config) -> Iterator[str]:
    """A scheduler's default ``end`` is the run's length, which must exceed its ``begin``."""
    schedulers, loop = config.get('param_scheduler'), config.get('train_cfg')
    if not (isinstance(schedulers, list) and isinstance(loop, dict)):
        return
    for index, scheduler in enumerate(schedulers):
        if isinstance(scheduler, dict) and 'end' not in scheduler:
            unit = 'max_epochs' if scheduler.get('by_epoch', True) else 'max_iters'
            length, begin = loop.get(unit), scheduler.get('begin', 0)
            if isinstance(length, int) and 0 < length <= begin:
                yield (
                    f'train_cfg.{unit}={length} must exceed param_scheduler.{index}.begin={begin}; '
                    'lengthen the run, or shorten the warm-up'
                )


def _iter_loader_errors(loader: Any, key: str) -> Iterator[str]:
    if not isinstance(loader, dict):
        return
    yield from _iter_key_errors(loader, f'{key}: DataLoader', _LOADER_KEYS, {'dataset', 'sampler'})
    size = loader.get('batch_size')
    if size is not None and not (isinstance(size, int) and size > 0):
        yield f'{key}.batch_size must be a positive integer; got {size!r}'
    yield from _iter_component_errors(loader['dataset'], f'{key}.dataset', registry.DATASETS)
    yield from _iter_component_errors(loader['sampler'], f'{key}.sampler', registry.DATA_SAMPLERS)


def _iter_component_errors(
    options: Any, key: str, root: registry.Registry, optional: Collection[str] = ()
) -> Iterator[str]:
    """``optional`` names the arguments that the parent supplies if ``options`` lacks them."""
    if isinstance(options, list | tuple):
        for index, item in enumerate(options):
            yield from _iter_component_errors(item, f'{key}.{index}', root, optional)
    if not isinstance(options, dict):
        return
    if 'type' not in options:
        yield f'{key}.type is missing'
        return
    with root.switch_scope_and_registry(options.get('_scope_')) as scoped:
        name, errors = options['type'], []
        cls = scoped.get(name) if isinstance(name, str) else name
        # Without a default scope, a parent class may build the type from its own registry.
        if cls is None and not (scoped is root and find_registered_type(name, [root])):
            suggestion = format_suggestion(str(name), {*scoped.module_dict, *root.module_dict})
            errors.append(f'{key}.type: {name} is not in the {root.name} registry{suggestion}')
        elif inspect.isclass(cls):
            accepted, required = inspect_constructor(cls)  # type: ignore[arg-type]
            implicit = {'type', *_BUILDER_KEYS.get(root, ())}
            accepted = None if accepted is None else accepted | implicit
            errors += _iter_key_errors(
                options, f'{key}: {cls.__name__}', accepted, required - implicit - {*optional}
            )
            supplied = {'in_channels'} if hasattr(cls, 'infers_in_channels') else set()
            for child, child_root in _CHILD_REGISTRIES.items():
                if cls.__module__.startswith(_PLAIN_PARENTS) and options.get(child):
                    keys = BUILDER_ARGUMENTS if child == 'cross_attention' else supplied
                    errors += _iter_component_errors(
                        options[child], f'{key}.{child}', child_root, keys
                    )
    yield from errors  # Outside the block, which must restore the scope even if iteration stops.


def _iter_key_errors(
    options: dict, owner: str, accepted: Collection[str] | None, required: set[str]
) -> Iterator[str]:
    for name in options:
        if accepted is not None and name not in accepted and name != '_scope_':
            yield f'{owner} has no argument {name!r}{format_suggestion(str(name), accepted)}'
    for name in sorted(required - options.keys()):
        yield f'{owner} requires the argument {name!r}'


def _iter_batch_norm_errors(config: Config) -> Iterator[str]:
    """BatchNorm cannot train on one value per channel, which global pooling of one image gives."""
    loader, model = config.get('train_dataloader'), config.get('model')
    if not (isinstance(loader, dict) and isinstance(model, dict)):
        return
    if loader.get('batch_size', 1) != 1 or get_world_size() > 1:
        return
    for key in ('decode_head', 'auxiliary_head'):
        if not isinstance(head := model.get(key), dict):
            continue
        scales = get_setting(head, 'pool_scales')
        is_global = 'ASPPHead' in str(head['type']) or (
            isinstance(scales, list | tuple) and 1 in scales
        )
        if is_global and (head.get('norm_cfg') or {}).get('type') in ('BN', 'SyncBN'):
            yield (
                f'model.{key}: {head["type"]} applies BatchNorm after global pooling, which fails '
                'with batch_size=1; set train_dataloader.batch_size to 2 or more'
            )
