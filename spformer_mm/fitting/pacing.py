"""Replanning the schedule of ``fit`` from the throughput that is measured during the run."""

from time import monotonic
from typing import Any

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook

from spformer_mm.engine.hooks.cache_tokens import cache_validation_outputs
from spformer_mm.engine.hooks.learning_curve import list_curve_steps
from spformer_mm.engine.lr_decay import ReplannedPolyLR
from spformer_mm.indexing.sampling import select_evenly_spaced

from .profiling import StepTimings
from .recipe import Recipe, set_counts
from .schedule import Schedule, get_schedule, replan_schedule

# Fractions of the time budget: one measurement window, and the smallest change of a plan.
_WINDOW_FRACTION, _TOLERANCE_FRACTION = 0.025, 0.005
_WARMUP_STEPS, _MIN_WINDOW_STEPS = 3, 3
_VAL_IMAGES_PER_PROBE, _MAX_PROBE_IMAGES = 8, 5
# Loading cached weights is faster than this, so any further time is a download.
_MAX_INIT_SECONDS = 5


class PacingHook(Hook):
    """Changes the view and step counts in the runner and its config, to end at ``deadline``."""

    priority = 'ABOVE_NORMAL'  # Other hooks must see a step's new counts.

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.timings, self.deadline = recipe, recipe.timings, recipe.budget.deadline
        self._last_time = monotonic()
        self.slowdown = 1.0  # relative to the profile
        self._curve_point_seconds = recipe.curve_seconds / 10
        self._view_count, self._phase, self._phase_steps = 0, '', 0
        self._view_durations: list[tuple[float, bool]] = []
        self._step_durations: list[float] = []
        self._is_calibrated = self._has_saved = False

    def _measure_interval(self) -> float:
        previous_time, self._last_time = self._last_time, monotonic()
        return self._last_time - previous_time

    def before_run(self, runner: Any) -> None:
        self._measure_interval()

    def before_train(self, runner: Any) -> None:
        init_seconds = self._measure_interval()
        if not runner.cfg.get('load_from'):  # A download is not charged to the budget.
            self.deadline += max(init_seconds - _MAX_INIT_SECONDS, 0)
        self._is_resumed = runner.iter > 0
        runner.train_loop.is_resizable = True
        runner.train_dataloader.dataset.view_chunk_size = self.recipe.view_chunk_size

    def before_views(self, runner: Any) -> None:
        self._measure_interval()

    def after_view(self, runner: Any, is_computed: bool) -> None:
        self._view_count += 1
        self._view_durations.append((self._measure_interval(), is_computed))

    def after_view_chunk(self, runner: Any) -> None:
        durations, self._view_durations = self._view_durations, []
        if self._is_resumed:
            return
        # A view from the token cache says nothing about the machine's load.
        if computed := [seconds for seconds, is_computed in durations if is_computed]:
            self._scale_timings(float(np.mean(computed)) / self.timings.view)
        if self.recipe.has_fixed_views:
            return
        view_seconds = max(float(np.mean([seconds for seconds, _ in durations])), 1e-6)
        timings = self.timings._replace(view=view_seconds)
        schedule = self._replan(runner, 0, timings, self.recipe.curve_seconds * self.slowdown)
        dataset = runner.train_dataloader.dataset
        dataset.view_count = runner.cfg.train_dataloader.dataset.views = schedule.view_count
        runner.mark_config_changed()

    def before_train_epoch(self, runner: Any) -> None:
        self._view_count = runner.train_dataloader.dataset.view_count
        self._measure_interval()
        if self._is_resumed:  # The time to restart is not charged to the budget.
            self.deadline = self._last_time + self.recipe.budget.remaining_seconds

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        self._has_saved = True

    def after_train_iter(self, runner: Any, *_: Any, **__: Any) -> None:
        step, schedule = runner.iter + 1, get_schedule(runner.cfg)
        phase = 'cached_step' if step <= schedule.cached_steps else 'finetune_step'
        if not self._record_step(runner, phase) or self.recipe.has_fixed_steps:
            return
        step_seconds = max(float(np.mean(self._step_durations)), 1e-6)
        self._step_durations = []
        self._scale_timings(step_seconds / getattr(self.timings, phase))
        if not self._is_calibrated:
            self._time_validation(runner)
            self._is_calibrated = True
        curve_seconds = self._curve_point_seconds * self.slowdown
        curve_seconds *= sum(point >= step for point in list_curve_steps(runner.max_iters))
        if step + 1 < runner.max_iters:  # Later, the learning rate is already zero.
            planned = self._replan(runner, step, self.timings, curve_seconds)
            change = Schedule(*np.abs(np.subtract(planned, schedule)))
            tolerance = _TOLERANCE_FRACTION * self.recipe.budget.total_seconds
            if change.estimate_seconds(self.timings) > tolerance:
                _resize_run(runner, planned)
        self._measure_interval()

    def _record_step(self, runner: Any, phase: str) -> bool:
        """Record the last step's duration, and return whether it completes a window."""
        seconds = self._measure_interval()
        if phase != self._phase:
            self._phase, self._phase_steps, self._step_durations = phase, 0, []
            self._is_calibrated = False
        self._phase_steps += 1
        # The interval includes the other hooks of the previous step.
        if self._has_saved:
            self._has_saved = False
        elif runner.iter == self.recipe.curve_hook.last_step:
            curve_seconds = max(seconds - getattr(self.timings, phase), 0)
            self._curve_point_seconds = curve_seconds / self.slowdown
        elif self._phase_steps > _WARMUP_STEPS:
            self._step_durations.append(seconds)
        window_seconds = _WINDOW_FRACTION * self.recipe.budget.total_seconds
        durations = self._step_durations
        return len(durations) >= _MIN_WINDOW_STEPS and sum(durations) >= window_seconds

    def _scale_timings(self, factor: float) -> None:
        if factor > 0:
            self.timings = StepTimings(*(seconds * factor for seconds in self.timings))
            self.slowdown *= factor

    @torch.no_grad()
    def _time_validation(self, runner: Any) -> None:
        """Replace the estimate of ``val_view`` by timing some real images, with their decoding."""
        sizes = self.recipe.budget.val_sizes
        if runner.val_loop is None or len(runner.val_dataloader.dataset) != len(sizes):
            return
        if not (image_count := min(len(sizes) // _VAL_IMAGES_PER_PROBE, _MAX_PROBE_IMAGES)):
            return
        model, durations = runner.bare_model.eval(), []
        with cache_validation_outputs(runner):
            for index in select_evenly_spaced(len(sizes), image_count):
                self._measure_interval()
                model.val_step(pseudo_collate([runner.val_dataloader.dataset[index]]))
                if runner.device.type != 'cpu':
                    torch.accelerator.synchronize(runner.device)
                durations.append(self._measure_interval() / sizes[index])
        model.train()
        self.timings = self.timings._replace(val_view=float(np.median(durations)))

    def _replan(
        self, runner: Any, step: int, timings: StepTimings, curve_seconds: float
    ) -> Schedule:
        budget = self.recipe.budget
        seconds = self.deadline - monotonic() - curve_seconds
        seconds -= budget.estimate_reserve_seconds(timings.val_view, self.slowdown)
        schedule = get_schedule(runner.cfg)
        return replan_schedule(schedule, self._view_count, step, seconds, timings, budget.limits)


def _resize_run(runner: Any, schedule: Schedule) -> None:
    """Apply the step counts of ``schedule``, between a step and its learning rate update."""
    set_counts(runner.cfg, schedule)
    max_iters = runner.cfg.train_cfg.max_iters
    runner.train_dataloader.dataset.cached_steps = schedule.cached_steps
    runner.train_loop.set_max_iters(max_iters)
    runner.optim_wrapper.initialize_count_status(runner.model, runner.iter + 1, max_iters)
    for scheduler, options in zip(runner.param_schedulers, runner.cfg.param_scheduler, strict=True):
        if isinstance(scheduler, ReplannedPolyLR):
            scheduler.replan(max_iters)
            options['plans'] = scheduler.plans
    runner.mark_config_changed()
