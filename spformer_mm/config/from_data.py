"""Set a config's class count and input channels from a ``DatasetMeta``."""

from statistics import fmean

from mmengine.config import Config

from spformer_mm.errors import UserError
from spformer_mm.indexing.meta import DatasetMeta

from .loading import iter_nested_dicts


def apply_dataset_meta(config: Config, meta: DatasetMeta) -> None:
    """Set ``num_classes``, the ignore index and the input channels in place.

    A config with a different ``num_classes`` keeps it, for the caller to compare or load.
    """
    count = len(meta.classes)
    parts = iter_nested_dicts(config.model)
    is_consistent = all(part.get('num_classes', count) == count for part in parts)
    if count and (has_unset_num_classes(config) or (is_consistent and meta.labels)):
        set_num_classes(config, count)
    _set_in_channels(config, meta.bands.count)


def _set_in_channels(config: Config, band_count: int) -> None:
    if band_count == 3 or 'backbone' not in config.model:
        return
    config.model.backbone['in_channels'] = band_count
    for part in iter_nested_dicts([config.model, config.get('data_preprocessor')]):
        if part.get('type') == 'PixelDetail' and part.get('in_channels'):
            part['in_channels'] = (band_count, *part['in_channels'][1:])
        if part.get('mean') and part.get('std'):
            # OpenMMLab's preprocessors take three values, or one for all bands.
            part.update({key: [round(fmean(part[key]), 6)] for key in ('mean', 'std')})
            part.update({key: False for key in ('bgr_to_rgb', 'to_rgb') if key in part})


def set_num_classes(config: Config, num_classes: int) -> None:
    """Replace each ``num_classes=None``, and use ignore index 65535 above 255 classes."""
    parts = list(iter_nested_dicts([config.model, config.get('data_preprocessor')]))
    for part in parts:
        if part.get('num_classes', num_classes) not in (None, num_classes):
            raise UserError(
                f'{config.filename}: {part.get("type", "the model")} has '
                f'num_classes={part["num_classes"]}, but there are {num_classes} classes'
            )
        if 'num_classes' in part:
            part['num_classes'] = num_classes
    if num_classes <= 255 or 'decode_head' not in config.model:
        return
    heads = [config.model.decode_head, config.model.get('auxiliary_head')]
    evaluators = [config.get('val_evaluator'), config.get('test_evaluator')]
    for part in iter_nested_dicts([heads, evaluators]):
        if 'num_classes' in part or 'IoU' in str(part.get('type')):
            part['ignore_index'] = 65535
    for part in parts:
        if 'seg_pad_val' in part:
            part['seg_pad_val'] = 65535


def has_unset_num_classes(config: Config) -> bool:
    """Return whether any module of the model has ``num_classes=None``."""
    parts = iter_nested_dicts(config.get('model'))
    return any(part.get('num_classes', 0) is None for part in parts)
