"""Dividing a time budget among token extraction, cached steps and fine-tuning."""

import math
from typing import NamedTuple

from mmengine.config import Config

from .profiling import StepTimings
from .workload import Workload

# Beyond this step count, more views improve the head more than more steps do.
_TARGET_CACHED_STEPS = 1500
# Thin classes depend on the pixel branch, so cached steps help them more than fine-tuning does.
_THIN_CLASS_MULTIPLIER = 4
_MIN_VIEWS, _MIN_CACHED_STEPS = 4, 30
# Fine-tuning needs an almost converged head, and too few of its steps lose to cached steps.
_WARMUP_VIEWS, _WARMUP_STEPS, _MIN_FINETUNE_STEPS = 300, 1000, 400
# A head for a few thick classes converges sooner, so its warm-up grows with the class count.
_THICK_PIXELS_PER_CLASS, _THICK_STEPS, _THICK_STEPS_PER_CLASS = 3.3e6, 200, 25
_THICK_MIN_FINETUNE_STEPS = 80
_WARMUP_FRACTION = 0.25  # of a budget that allows more than the minimum warm-up
# A run that has slowed down abandons its fine-tuning below this fraction of the minimum steps.
_REPLANNED_FINETUNE_FRACTION = 0.25


class Schedule(NamedTuple):
    view_count: int
    cached_steps: int
    finetune_steps: int

    def estimate_seconds(self, timings: StepTimings) -> float:
        return sum(count * seconds for count, seconds in zip(self, timings, strict=False))


class Limits(NamedTuple):
    max_views: int
    max_finetune_steps: int
    is_thin: bool
    min_finetuning: Schedule  # the shortest schedule that fine-tunes


def select_min_finetuning(workload: Workload) -> Schedule:
    """Return the shortest schedule in which fine-tuning beats more cached steps."""
    if workload.is_thick:
        num_classes = len(workload.dataset_index.meta.classes)
        view_count = math.ceil(_THICK_PIXELS_PER_CLASS * num_classes / workload.view_side**2)
        steps = _THICK_STEPS + _THICK_STEPS_PER_CLASS * num_classes
        return Schedule(
            min(view_count, _WARMUP_VIEWS), min(steps, _WARMUP_STEPS), _THICK_MIN_FINETUNE_STEPS
        )
    multiplier = _THIN_CLASS_MULTIPLIER if workload.is_thin else 1
    return Schedule(multiplier * _WARMUP_VIEWS, multiplier * _WARMUP_STEPS, _MIN_FINETUNE_STEPS)


def get_schedule(config: Config) -> Schedule:
    dataset, max_iters = config.train_dataloader.dataset, config.train_cfg.max_iters
    cached_steps = min(dataset.cached_steps, max_iters)
    return Schedule(dataset.views, cached_steps, max_iters - cached_steps)


def plan_schedule(seconds: float, timings: StepTimings, limits: Limits) -> Schedule:
    """Return the schedule that fills ``seconds``, or a shorter one if it reaches the limits."""
    warmup = _plan_warmup(seconds, timings, limits)
    steps = int((seconds - warmup.estimate_seconds(timings)) / timings.finetune_step)
    if steps >= limits.min_finetuning.finetune_steps:
        return warmup._replace(finetune_steps=min(steps, limits.max_finetune_steps))
    view_count = _plan_view_count(seconds, timings, limits.max_views, limits.is_thin)
    steps = int((seconds - view_count * timings.view) / timings.cached_step)
    return Schedule(view_count, max(steps, _MIN_CACHED_STEPS), 0)


def _plan_warmup(seconds: float, timings: StepTimings, limits: Limits) -> Schedule:
    view_count, steps, _ = limits.min_finetuning
    factor = _WARMUP_FRACTION * seconds / Schedule(view_count, steps, 0).estimate_seconds(timings)
    view_count = max(view_count, min(int(factor * view_count), _WARMUP_VIEWS))
    steps = max(steps, min(int(factor * steps), _WARMUP_STEPS))
    return Schedule(min(view_count, limits.max_views), steps, 0)


def _plan_view_count(seconds: float, timings: StepTimings, max_views: int, is_thin: bool) -> int:
    target_steps = _TARGET_CACHED_STEPS * (_THIN_CLASS_MULTIPLIER if is_thin else 1)
    view_seconds = max(seconds / 2, seconds - target_steps * timings.cached_step)
    return max(min(int(view_seconds / timings.view), max_views), _MIN_VIEWS)


def replan_schedule(
    schedule: Schedule,
    view_count: int,
    step: int,
    seconds: float,
    timings: StepTimings,
    limits: Limits,
) -> Schedule:
    """Return ``schedule`` changed to end in ``seconds``, after ``view_count`` views and ``step``.

    At step 0 only the view count changes, and later only the step counts. A schedule without
    fine-tuning never gains it, since its backbone has no optimizer state.
    """
    if not step:
        max_views = schedule.view_count if schedule.finetune_steps else limits.max_views
        total_seconds = seconds + view_count * timings.view
        planned_count = _plan_view_count(total_seconds, timings, max_views, limits.is_thin)
        return schedule._replace(view_count=max(planned_count, view_count))
    if schedule.finetune_steps:
        cached_seconds = max(schedule.cached_steps - step, 0) * timings.cached_step
        done_steps = max(step - schedule.cached_steps, 0)
        steps = done_steps + int((seconds - cached_seconds) / timings.finetune_step)
        min_steps = _REPLANNED_FINETUNE_FRACTION * limits.min_finetuning.finetune_steps
        if step >= schedule.cached_steps or steps >= min_steps:
            steps = min(steps, limits.max_finetune_steps)
            return schedule._replace(finetune_steps=max(steps, done_steps + 2))
    steps = step + max(int(seconds / timings.cached_step), 2)
    return Schedule(schedule.view_count, max(steps, _MIN_CACHED_STEPS), 0)
