"""Timing the stages of ``fit`` on this machine."""

import os
import time
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper

from spformer_mm.config.building import build_model, use_default_scope
from spformer_mm.datasets.token_views import View, pack_view
from spformer_mm.engine.device import select_dtype
from spformer_mm.engine.hooks.cache_tokens import build_token_extractor
from spformer_mm.engine.model_setup import setup_model
from spformer_mm.engine.optimizer import with_precision

from .workload import Workload, unfreeze_backbone


class StepTimings(NamedTuple):
    """Durations in seconds."""

    view: float  # extracting the tokens of one view
    cached_step: float
    finetune_step: float
    val_view: float  # validating as many pixels as one view has


def _time_call(function: Callable[[], object], min_seconds: float, device: torch.device) -> float:
    """Return the median duration of at least two calls, after one warm-up call."""
    durations: list[float] = []
    while len(durations) < 3 or sum(durations[1:]) < min_seconds:
        start_time = time.perf_counter()
        function()
        if device.type != 'cpu':
            torch.accelerator.synchronize(device)
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations[1:]))


def _exclude_page_faults(measure: Callable[[], float]) -> float:
    """Subtract system time: the heap is trimmed after each step, until cached views fill it."""
    start_times = os.times()
    seconds = measure()
    user, system = np.subtract(os.times(), start_times)[:2]
    return seconds * max(1 - system / (user + system + 1e-3), 0.88)


def select_precision(device: torch.device) -> str:
    """Return ``'auto'`` for an accelerator. A CPU trains in bf16 only if that is faster."""
    if device.type != 'cpu':
        return 'auto'
    fp32, bf16 = (torch.ones(384, 384, dtype=dtype) for dtype in (torch.float32, torch.bfloat16))
    bf16_seconds = _time_call(lambda: bf16 @ bf16, 0.02, device)
    fp32_seconds = _time_call(lambda: fp32 @ fp32, 0.02, device)
    return 'bf16-train' if 1.5 * bf16_seconds < fp32_seconds else 'fp32'


def measure_timings(
    workload: Workload,
    device: torch.device,
    min_seconds: float,
    should_finetune: Callable[[StepTimings], bool],
) -> StepTimings:
    """Time the model of ``workload.config`` on noise, each stage for at least ``min_seconds``.

    A fine-tuning step is slow, so it is timed only if ``should_finetune`` accepts an estimate.
    """
    config = deepcopy(workload.config)
    unfreeze_backbone(config, workload)
    model = build_model(config).eval()
    setup_model(model, config, device)
    dataset, is_segmentor = config.train_dataloader.dataset, 'decode_head' in config.model
    with use_default_scope(config):
        wrapper_config = with_precision(config.optim_wrapper, config.precision, device)
        optim_wrapper = build_optim_wrapper(model, wrapper_config)

    def create_view(size: int, tokens: Any = None) -> View:
        shape = (size, size, workload.dataset_index.meta.bands.count)
        image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        return View(image, image[..., 0] // 128 if is_segmentor else 0, tokens)

    def time_step(view: View, batch_size: int) -> float:
        def run_step() -> None:
            batch = pseudo_collate([pack_view(view) for _ in range(batch_size)])
            model.train().train_step(batch, optim_wrapper)

        return _time_call(run_step, min_seconds, device)

    pixels = pack_view(create_view(workload.view_side))['inputs']
    dtype = select_dtype(config.precision, device, training=True)
    extract_tokens = build_token_extractor(model, dtype == torch.bfloat16)
    view_seconds = _time_call(lambda: extract_tokens(pixels), min_seconds, device)
    with torch.no_grad():
        val_seconds = _time_call(lambda: model.test_step({'inputs': [pixels]}), 0, device)
    size = dataset.cached_crop if is_segmentor else 1
    cached_view = create_view(size, extract_tokens(pack_view(create_view(size))['inputs']))
    cached_seconds = _exclude_page_faults(lambda: time_step(cached_view, dataset.cached_batch))
    batch_size = config.train_dataloader.batch_size
    # Each trained block's backward pass costs twice as much as its forward pass.
    pass_count = 2 if workload.tunes_upper_half else 3
    estimate = pass_count * view_seconds * batch_size * (dataset.crop / workload.view_side) ** 2
    timings = StepTimings(view_seconds, cached_seconds, estimate, val_seconds)
    if not should_finetune(timings):
        return timings
    return timings._replace(finetune_step=time_step(create_view(dataset.crop), batch_size))
