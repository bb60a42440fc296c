"""The base config of ``fit`` for a data directory, and the size of its data in views."""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mmengine.config import Config

from spformer_mm.apis.data import INDEX_OPTIONS
from spformer_mm.config.loading import load_config
from spformer_mm.errors import UserError
from spformer_mm.indexing.index import DatasetIndex, index_dataset
from spformer_mm.models.vit.backbone import resolve_arch

from .backbones import configure_backbone, set_depth
from .earlier_model import EarlierModel, apply_earlier_model, index_for_model
from .mask_statistics import MaskStatistics, compute_mask_statistics

_MUON_LR = 5e-3
# At the full rate, a short run on few views loses more of a trained head than it regains.
_CONTINUED_LR_MULT = 0.25
_LINE_TOKEN_STRIDE, _SHORT_FINETUNE_BATCH_SIZE = 32, 3
_VIEW_OVERHEAD_BYTES = 1200  # significant for a classifier, whose view has one token


class Workload(NamedTuple):
    config: Config
    dataset_index: DatasetIndex
    view_side: int  # the side length of a square with the mean view's area
    view_bytes: float
    training: np.ndarray  # each image's size in views, at the selected scale
    validation: np.ndarray
    seconds_to_load: float  # one training image
    choices: list[str]
    is_thin: bool = False  # This and is_thick are those of MaskStatistics.
    is_thick: bool = False
    is_reduced: bool = False  # The ViT is shallow and coarse, because the objects are lines.
    tunes_upper_half: bool = False  # Fine-tuning leaves the first half of the blocks frozen.


def build_workload(
    root: Path,
    options: dict,
    fast: bool,
    is_long_run: bool,
    backbone: str,
    earlier: EarlierModel | None = None,
) -> Workload:
    """Index ``root``, with the dataset options among the config overrides in ``options``.

    ``earlier`` replaces ``backbone``, and determines the tier, the scale and the bands.
    """
    overrides = {key.rpartition('.')[2]: value for key, value in options.items()}
    keys = overrides.keys() & {*INDEX_OPTIONS, 'num_classes'}
    index_options = {key: overrides[key] for key in keys}
    if earlier:
        index, fixed_index = index_for_model(root, earlier, index_options)
        if fast and not earlier.is_fast:
            raise UserError(f'{earlier.path} is not of the fast tier; omit --fast or --from')
    else:
        index = index_dataset(root, task=None, **index_options)
    is_segmentor = index.task == 'segmentation'
    if fast and not is_segmentor:
        raise UserError(f'{root} has one directory per class, and only segmentors have a fast tier')
    config = load_config(f'spformer/fit{"_fast" * fast if is_segmentor else "_classifier"}')
    if earlier:
        apply_earlier_model(config, earlier, fixed_index)
    else:
        configure_backbone(config, backbone)
    if not is_segmentor:
        return _build_classification_workload(config, index)
    _enable_muon(config)
    if earlier and not is_long_run and set(index.meta.classes) <= set(earlier.meta.classes):
        config.optim_wrapper.optimizer.lr *= _CONTINUED_LR_MULT
    statistics = compute_mask_statistics(index, is_long_run and not fast, not (is_long_run or fast))
    statistics = statistics._replace(scale=earlier.scale) if earlier else statistics
    if is_reduced := statistics.has_only_lines and not (is_long_run or earlier):
        set_depth(config, resolve_arch(config.model.backbone.arch).depth // 2)
        config.model.backbone.patch_size = _LINE_TOKEN_STRIDE
    if stride := config.model.backbone.get('patch_size'):
        config.model.data_preprocessor.size_divisor = stride
        config.train_dataloader.dataset.cell_size = stride
    if tunes_upper_half := statistics.is_thick and not is_long_run:  # It doubles the step count.
        config.train_dataloader.batch_size = _SHORT_FINETUNE_BATCH_SIZE
    workload = _build_segmentation_workload(config, index, statistics)
    if is_reduced:
        workload.choices.append(
            'The objects are thin lines, so half of the ViT and a token for each '
            f'{stride}x{stride} pixels are enough.'
        )
    return workload._replace(is_reduced=is_reduced, tunes_upper_half=tunes_upper_half)


def unfreeze_backbone(config: Config, workload: Workload) -> None:
    """Make the blocks that ``workload`` fine-tunes trainable in ``config``."""
    backbone = config.model.backbone
    half_depth = resolve_arch(backbone.arch).depth // 2
    backbone.frozen_stages = half_depth if workload.tunes_upper_half else -1


def _enable_muon(config: Config) -> None:
    """Train the matrices of the necks and the association with Muon, and the rest with AdamW."""
    optimizer, rules = (
        config.optim_wrapper.optimizer,
        config.optim_wrapper.paramwise_cfg.custom_keys,
    )
    optimizer.type = 'MuonAdamW'
    for key in ('neck.0', 'neck.1', 'decode_head.associate'):
        rule = rules.get(key, {})
        muon_lr_mult = _MUON_LR / optimizer.lr / rule.get('lr_mult', 1)
        rules[key] = {**rule, 'muon_lr_mult': round(muon_lr_mult, 2)}


def _compute_token_bytes(config: Config) -> int:
    """Return the size of one cell's float16 tokens, or of a class token."""
    backbone = config.model.backbone
    return 2 * resolve_arch(backbone.arch).embed_dims * np.size(backbone.get('out_indices', -1))


def _build_segmentation_workload(
    config: Config, index: DatasetIndex, statistics: MaskStatistics
) -> Workload:
    views, size = config.train_dataloader.dataset, 'their own size'
    if statistics.scale != 1:
        rescale, size = (
            {'type': 'Rescale', 'factor': statistics.scale},
            f'{statistics.scale:g} times their size',
        )
        views.dataset.pipeline.append(rescale)
        for loader in (config.val_dataloader, config.test_dataloader):
            loader.dataset.pipeline.insert(1, rescale)
        config.tta_pipeline.insert(1, rescale)
    description = f'Images are used at {size}, and flipped.'
    if not statistics.has_vertical_prior:
        views.pipeline.append({'type': 'RandomQuarterTurn'})
        description += ' No class favors the top or the bottom, so they are also rotated.'

    train, val = (np.array(index.sizes[split]) * statistics.scale for split in ('train', 'val'))
    side = _compute_mean_view_side(train, views)
    image_bytes = index.meta.bands.count * (4 if index.meta.bands.low else 1)
    return Workload(
        config,
        index,
        view_side=side,
        view_bytes=side**2 * (_compute_token_bytes(config) / views.cell_size**2 + image_bytes + 1),
        training=train.prod(1) / side**2,
        validation=val.prod(1) / side**2,
        seconds_to_load=statistics.seconds_per_pixel * train.prod(1).mean() / statistics.scale**2,
        choices=[description],
        is_thin=statistics.is_thin,
        is_thick=statistics.is_thick,
    )


def _compute_mean_view_side(sizes: np.ndarray, views: Config) -> int:
    cropping = views.pipeline[0]
    ratios = np.linspace(min(cropping.ratio_range), max(cropping.ratio_range), 5)[:, None, None]
    sides = np.clip(sizes * ratios, views.cached_crop, cropping.crop_size)
    return round(np.ceil(sides / views.cell_size).prod(2).mean() ** 0.5) * views.cell_size


def _build_classification_workload(config: Config, index: DatasetIndex) -> Workload:
    samples, start_time = list(index.samples['train'])[:8], time.perf_counter()
    for sample in samples:
        index.load(sample)
    return Workload(
        config,
        index,
        view_side=config.train_dataloader.dataset.crop,
        view_bytes=_compute_token_bytes(config) + _VIEW_OVERHEAD_BYTES,
        training=np.ones(len(index.samples['train'])),
        validation=np.ones(len(index.samples['val'])),
        seconds_to_load=(time.perf_counter() - start_time) / len(samples),
        choices=[],
    )
