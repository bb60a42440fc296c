"""Selecting a config for a dataset, a device and a deadline."""

import math
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import numpy as np
import torch
from mmengine.config import Config

from spformer_mm.config.from_data import apply_dataset_meta
from spformer_mm.config.loading import apply_overrides, set_data_root
from spformer_mm.engine.device import select_dtype
from spformer_mm.engine.hooks.learning_curve import LearningCurveHook
from spformer_mm.evaluation.subsets import select_covering_subset

from .backbones import DEFAULT_BACKBONE, get_backbone_name
from .budget import MIN_TRAINING_FRACTION, Budget
from .earlier_model import EarlierModel
from .profiling import StepTimings, measure_timings, select_precision
from .schedule import Limits, Schedule, get_schedule, plan_schedule, select_min_finetuning
from .validation import MAX_VAL_IMAGES, list_image_labels, plan_curve
from .workload import Workload, build_workload, unfreeze_backbone

_MAX_CACHE_BYTES = 2.2e9  # views and tokens in memory
# A shorter run gains more from many cheap views than from a larger scale or a deeper ViT.
_LONG_RUN_SECONDS = 600
# Beyond these limits, more training on the same images gains nothing.
_MAX_VIEWS_PER_IMAGE, _MAX_LINE_VIEWS_PER_IMAGE, _MAX_FINETUNE_EPOCHS = 24, 6, 200
_CURVE_FRACTION = 0.04  # of the time budget
_STEP_OVERHEAD = 1.12  # the Runner's, as a factor
_CACHE_WRITE_SECONDS = 0.008  # per view; significant for small views
_CHECKPOINT_STEPS = 1000, 500  # the interval without and with fine-tuning
# Each chunk of views decodes its images again, which may take this fraction of the views' time.
_MIN_VIEW_CHUNKS, _MAX_VIEW_CHUNKS, _MAX_DECODING_FRACTION = 3, 16, 0.05
_VIEW_KEY = 'train_dataloader.dataset.views'
_STEP_KEYS = ('train_dataloader.dataset.cached_steps', 'train_cfg.max_iters', 'param_scheduler')


class Request(NamedTuple):
    """The arguments of ``fit`` that determine its model."""

    data_root: Path
    minutes: float
    device: torch.device
    options: dict
    fast: bool = False
    backbone: str | None = None
    seed: int = 0
    from_model: Path | None = None


class SavedState(NamedTuple):
    """What a checkpoint stores of the choices that depend on timing, and of the hooks' results."""

    schedule: list[int]
    plans: list  # see ReplannedPolyLR
    initial_schedule: list[int]
    timings: list[float]
    precision: str
    remaining_seconds: float
    curve_image_count: int
    seen_indices: list[int]
    extra_scores: dict
    reused_views: list[int]


class Recipe(NamedTuple):
    config: Config
    schedule: Schedule  # the first plan
    timings: StepTimings
    budget: Budget
    curve_seconds: float
    curve_hook: LearningCurveHook
    workload: Workload
    train_labels: list[set[int]]  # of each training image
    view_chunk_size: int
    has_fixed_views: bool  # The user's overrides are never replanned.
    has_fixed_steps: bool


def build_recipe(
    request: Request,
    start_time: float,
    earlier: EarlierModel | None = None,
    saved: SavedState | None = None,
) -> Recipe:
    """Plan a run whose budget began at ``start_time``, a ``time.monotonic`` value."""
    device, options, total_seconds = request.device, request.options, 60 * request.minutes
    is_cuda = device.type == 'cuda'
    is_long_run = is_cuda or total_seconds >= _LONG_RUN_SECONDS
    backbone = request.backbone or DEFAULT_BACKBONE
    workload = build_workload(
        request.data_root, options, request.fast, is_long_run, backbone, earlier
    )
    config, loader, index = (
        workload.config,
        workload.config.train_dataloader,
        workload.dataset_index,
    )
    set_data_root(config, str(request.data_root.absolute()))
    config.device, config.randomness.seed = str(device), request.seed
    config.precision = saved.precision if saved else select_precision(device)
    config.param_scheduler[-1].type, loader.dataset.seed_by_name = 'ReplannedPolyLR', True
    if is_cuda:  # Both apply to fine-tuning steps only.
        loader.update(batch_size=4 * loader.batch_size, num_workers=4)
    apply_dataset_meta(apply_overrides(config, options), index.meta)

    train_labels, val_labels = (list_image_labels(index, split) for split in ('train', 'val'))
    val_indices = select_covering_subset(val_labels, MAX_VAL_IMAGES)
    if len(val_indices) < len(val_labels):
        config.val_dataloader.dataset.indices = val_indices
    budget = Budget(
        start_time + total_seconds,
        total_seconds,
        saved.remaining_seconds if saved else total_seconds,
        workload.validation[val_indices],
        max((1 - MIN_TRAINING_FRACTION) * total_seconds - (monotonic() - start_time), 0),
        _compute_limits(workload),
    )
    if saved:
        schedule, timings = Schedule(*saved.initial_schedule), StepTimings(*saved.timings)
        curve_count, curve_seconds = saved.curve_image_count, _CURVE_FRACTION * total_seconds
    else:
        # Throughput varies from second to second, so a long run is profiled for longer.
        min_seconds = float(np.clip(total_seconds / 200, 0.3, 2))
        measured = measure_timings(
            workload,
            device,
            min_seconds,
            lambda timings: _plan_run(workload, budget, timings)[0].finetune_steps > 0,
        )
        schedule, timings, curve_count, curve_seconds = _plan_run(workload, budget, measured)
    _apply_schedule(workload, schedule, saved)
    apply_overrides(config, options)
    curve_indices = select_covering_subset([val_labels[n] for n in val_indices], curve_count)
    return Recipe(
        config,
        schedule,
        timings,
        budget,
        curve_seconds,
        LearningCurveHook(curve_indices, workload.view_side),
        workload,
        train_labels,
        _compute_view_chunk_size(workload, schedule.view_count, timings.view),
        has_fixed_views=_is_overridden(options, _VIEW_KEY),
        has_fixed_steps=any(_is_overridden(options, key) for key in _STEP_KEYS),
    )


def _is_overridden(options: dict, key: str) -> bool:
    """Return whether ``options``, which may be nested, sets the dotted ``key`` or a part of it."""
    return any(
        f'{name}.'.startswith(f'{key}.')
        or (
            isinstance(value, dict)
            and key.startswith(f'{name}.')
            and _is_overridden(value, key.removeprefix(f'{name}.'))
        )
        for name, value in options.items()
    )


def _compute_limits(workload: Workload) -> Limits:
    loader, sizes = workload.config.train_dataloader, workload.training
    views_per_image = _MAX_LINE_VIEWS_PER_IMAGE if workload.is_reduced else _MAX_VIEWS_PER_IMAGE
    distinct_views = views_per_image * np.maximum(sizes, 1).sum()
    max_views = int(min(_MAX_CACHE_BYTES / workload.view_bytes, distinct_views))
    crop_count = sizes.sum() * (workload.view_side / loader.dataset.crop) ** 2
    max_steps = int(_MAX_FINETUNE_EPOCHS * crop_count / loader.batch_size)
    min_finetuning = select_min_finetuning(workload)
    max_steps = max(max_steps, min_finetuning.finetune_steps)
    return Limits(max_views, max_steps, workload.is_thin, min_finetuning)


def _plan_run(
    workload: Workload, budget: Budget, measured: StepTimings
) -> tuple[Schedule, StepTimings, int, float]:
    """Return the schedule, the timings with overheads, and the result of ``plan_curve``."""
    loader, load_seconds = workload.config.train_dataloader, workload.seconds_to_load
    val_view = measured.val_view + load_seconds / workload.training.mean()
    seconds = budget.deadline - monotonic() - budget.estimate_reserve_seconds(val_view)
    # An image is decoded once for all its views, and once per fine-tuning crop.
    view_count = max(min(seconds / 2 / measured.view, budget.limits.max_views), 1)
    view_load_seconds = min(len(workload.training) / view_count, 1) * load_seconds
    step_seconds = measured.finetune_step * _STEP_OVERHEAD
    batch_load_seconds = loader.batch_size * load_seconds
    timings = StepTimings(
        measured.view * _STEP_OVERHEAD + _CACHE_WRITE_SECONDS + view_load_seconds,
        measured.cached_step * _STEP_OVERHEAD,
        max(step_seconds, batch_load_seconds / loader.num_workers)
        if loader.num_workers
        else step_seconds + batch_load_seconds,
        val_view,
    )
    # The curve's cost depends on the schedule, so a second pass uses its actual duration.
    curve_seconds = _CURVE_FRACTION * (budget.deadline - monotonic())
    schedule = plan_schedule(seconds - curve_seconds, timings, budget.limits)
    curve_count, curve_seconds = plan_curve(curve_seconds, schedule, timings, workload)
    schedule = plan_schedule(seconds - curve_seconds, timings, budget.limits)
    return schedule, timings, curve_count, curve_seconds


def _compute_view_chunk_size(workload: Workload, view_count: int, view_seconds: float) -> int:
    image_count, chunk_count = len(workload.training), float(_MAX_VIEW_CHUNKS)
    if view_count > image_count:
        decoding_seconds = _MAX_DECODING_FRACTION * view_count * view_seconds
        chunk_count = decoding_seconds / (image_count * workload.seconds_to_load)
    return math.ceil(view_count / np.clip(chunk_count, _MIN_VIEW_CHUNKS, _MAX_VIEW_CHUNKS))


def set_counts(config: Config, schedule: Schedule) -> None:
    view_count, cached_steps, finetune_steps = schedule
    config.train_dataloader.dataset.update(views=view_count, cached_steps=cached_steps)
    config.train_cfg.max_iters = cached_steps + finetune_steps


def _apply_schedule(workload: Workload, schedule: Schedule, saved: SavedState | None) -> None:
    config = workload.config
    set_counts(config, Schedule(*saved.schedule) if saved else schedule)
    config.param_scheduler[0].end = max(schedule.cached_steps // 16, 2)
    if saved and saved.reused_views:
        config.train_dataloader.dataset.reused_views = saved.reused_views
    if saved and saved.plans:
        config.param_scheduler[-1].plans = saved.plans
    config.default_hooks.checkpoint.interval = _CHECKPOINT_STEPS[schedule.finetune_steps > 0]
    if schedule.finetune_steps:
        unfreeze_backbone(config, workload)


def describe_recipe(recipe: Recipe, request: Request) -> list[str]:
    """Return sentences for the user on the choices that do not change during the run."""
    config, workload, device = recipe.config, recipe.workload, request.device
    is_cuda = device.type == 'cuda'
    device_name = torch.cuda.get_device_name(device) if is_cuda else f'the {device.type.upper()}'
    num_classes = len(workload.dataset_index.meta.classes)
    dtype = select_dtype(config.precision, device, training=True)
    precision = {torch.bfloat16: 'bf16', torch.float16: 'fp16', torch.float32: 'fp32'}[dtype]
    lines = [
        *workload.choices,
        f'{len(workload.training)} training images of {num_classes} classes, '
        f'on {device_name} in {precision}.',
    ]
    val_seconds = recipe.budget.estimate_val_seconds(recipe.timings.val_view)
    if val_seconds > recipe.budget.max_val_seconds:
        lines.append(
            f'Validation on {len(recipe.budget.val_sizes)} images takes about '
            f'{math.ceil(val_seconds)} s, so the run exceeds its time budget.'
        )
    return lines


def describe_schedule(config: Config) -> list[str]:
    """Return sentences for the user on the backbone, and on the views and steps in ``config``."""
    dataset, is_segmentor = config.train_dataloader.dataset, 'decode_head' in config.model
    samples = f'crops of {dataset.cached_crop} pixels' if is_segmentor else 'views'
    view_count, cached_steps, finetune_steps = get_schedule(config)
    backbone = f'A frozen {get_backbone_name(config)}'
    if config.get('load_from'):
        backbone = f'The frozen ViT of {Path(config.load_from).name}'
    lines = [
        f'{backbone} encodes {view_count} views once, '
        f'for {cached_steps} steps of {dataset.cached_batch} {samples}, '
        f'with cross-entropy{" and Dice" * is_segmentor}.',
    ]
    if reused_count := sum(dataset.get('reused_views', ())):
        lines.append(f'Those steps also use {reused_count} cached views of an earlier run.')
    if finetune_steps:
        frozen_count = config.model.backbone.frozen_stages
        subject = f'Its blocks after the first {frozen_count} are' if frozen_count > 0 else 'It is'
        lines.append(
            f'{subject} then fine-tuned for {finetune_steps} steps of '
            f'{config.train_dataloader.batch_size} crops of {dataset.crop} pixels.'
        )
    return lines
