"""Computing the tokens of a ``TokenViews`` dataset before its cached steps."""

import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from mmengine.dist import barrier, get_dist_info
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from torch import Tensor

from spformer_mm.checkpoints.serialization import compute_weights_fingerprint
from spformer_mm.datasets.token_views import View
from spformer_mm.engine.device import create_autocast, select_dtype
from spformer_mm.engine.optimizer import Bf16OptimWrapper
from spformer_mm.engine.token_cache import TokenCache, select_cache_device

# The backbone's outputs depend on these only through its weights, if at all.
_INIT_KEYS = ('init_cfg', 'frozen_stages')
_MAX_VAL_BYTES = 600 << 20
# Images get views in a fixed order, so this many uncached images in a row end the cached ones.
_MAX_CONSECUTIVE_MISSES = 32


def build_token_extractor(model: Any, use_bf16: bool) -> Callable[[Tensor], Tensor]:
    """Return a function from an unnormalized ``[C,H,W]`` image to backbone outputs ``[...,C]``."""
    device, dtype = model.data_preprocessor.device, torch.bfloat16 if use_bf16 else torch.float32

    @torch.no_grad()
    def extract_tokens(pixels: Tensor) -> Tensor:
        inputs = model.data_preprocessor({'inputs': [pixels]})['inputs']
        with create_autocast(device, dtype):
            outputs = model.backbone(inputs)[-len(model.backbone.out_indices) :]
        return torch.cat([output[0].movedim(0, -1) for output in outputs], -1)

    return extract_tokens


def _create_token_cache(runner: Any, use_bf16: bool) -> TokenCache:
    config = runner.cfg.model
    backbone = {key: value for key, value in config.backbone.items() if key not in _INIT_KEYS}
    settings = json.dumps([backbone, config.get('data_preprocessor')], sort_keys=True, default=str)
    fingerprint = compute_weights_fingerprint(runner.bare_model.backbone.state_dict())
    return TokenCache(f'{fingerprint} {settings} {use_bf16}')


def count_cached_views(runner: Any, max_count: int) -> list[int]:
    """Return each training image's number of cached views, up to ``max_count`` in total."""
    dataset, seed = runner.train_dataloader.dataset, runner.seed
    cache = _create_token_cache(runner, isinstance(runner.optim_wrapper, Bf16OptimWrapper))
    counts, miss_count = [0] * len(dataset), 0

    def is_cached(view: View) -> bool:
        return cache.get_path(view.pixels).exists()

    for index in dataset.compute_image_order(seed):
        views = dataset.generate_image_views(seed, index, range(max_count))
        counts[index] = sum(1 for _ in itertools.takewhile(is_cached, views))
        max_count -= counts[index]
        miss_count = 0 if counts[index] else miss_count + 1
        if miss_count == _MAX_CONSECUTIVE_MISSES:
            break
    return counts


@contextmanager
def cache_backbone_outputs(runner: Any) -> Iterator[None]:
    """Make inference in fp32 on a CPU store and reuse the backbone's exact outputs.

    It skips outputs that, once per validation batch, would exceed ``_MAX_VAL_BYTES``.
    """
    dtype = select_dtype(runner.cfg.get('precision', 'fp32'), runner.device, training=False)
    if runner.device.type != 'cpu' or dtype != torch.float32:
        yield
        return
    backbone, cache = runner.bare_model.backbone, _create_token_cache(runner, use_bf16=False)
    forward, map_count = backbone.forward, len(backbone.out_indices)
    max_bytes = _MAX_VAL_BYTES / len(runner.val_dataloader)

    def compute_tokens(images: Tensor) -> Tensor:
        return torch.stack([output.movedim(1, -1) for output in forward(images)[-map_count:]])

    def forward_with_cache(images: Tensor) -> tuple[Tensor, ...]:
        cell_count = images[0, 0].numel() / backbone.patch_size**2
        token_count = len(images) * (cell_count if backbone.out_type == 'featmap' else 1)
        if 4 * token_count * map_count * backbone.arch.embed_dims > max_bytes:
            return forward(images)
        tokens = cache.get(images, compute_tokens, torch.float32)
        return (*[images] * backbone.out_image, *tokens.movedim(-1, 2))

    backbone.forward = forward_with_cache
    try:
        yield
    finally:
        del backbone.forward
        cache.prune()


def cache_validation_outputs(runner: Any) -> AbstractContextManager:
    """Return ``cache_backbone_outputs``, unless the run fine-tunes and so invalidates them."""
    is_frozen = runner.max_iters <= runner.train_dataloader.dataset.cached_steps
    return cache_backbone_outputs(runner) if is_frozen else nullcontext()


class ValidationTokensHook(Hook):
    """Applies ``cache_validation_outputs`` to the validation loop."""

    def before_val_epoch(self, runner: Any) -> None:
        self._context = ExitStack()
        self._context.enter_context(cache_validation_outputs(runner))

    def after_val_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        self._context.close()


@HOOKS.register_module()
class CacheTokensHook(Hook):
    """Fills a ``TokenViews`` with views and tokens, and releases them after its cached steps."""

    def before_train(self, runner: Any) -> None:
        dataset, model = runner.train_dataloader.dataset, runner.bare_model
        if runner.iter >= dataset.cached_steps:
            return
        use_bf16 = isinstance(runner.optim_wrapper, Bf16OptimWrapper)
        extract_tokens = build_token_extractor(model.eval(), use_bf16)
        cache = _create_token_cache(runner, use_bf16)

        def attach_tokens(view: View) -> Any:
            tokens = cache.get(view.pixels, extract_tokens)
            # A classifier's head does not read the image, so one pixel replaces it to save memory.
            image = view.image if np.ndim(view.target) else view.image[:1, :1].copy()
            return view._replace(image=image, tokens=tokens)

        runner.logger.info(f'Computing the tokens of {dataset.view_count} views.')
        rank, world_size = get_dist_info()
        order = dataset.compute_image_order(runner.seed)
        if world_size > 1:  # Each rank computes one shard, and reads the others from the cache.
            shard = range(rank, dataset.view_count, world_size)
            for view in dataset.generate_views(runner.seed, order, shard):
                attach_tokens(view)
            barrier()
        reused_views = [
            attach_tokens(view)
            for index, count in enumerate(dataset.reused_views)
            if count
            for view in dataset.generate_image_views(runner.seed, index, range(count))
        ]
        runner.call_hook('before_views')
        views: list = []
        while len(views) < dataset.view_count:
            chunk = range(len(views), dataset.view_count)[: dataset.view_chunk_size]
            for view in dataset.generate_views(runner.seed, order, chunk):
                miss_count = cache.miss_count
                views.append(attach_tokens(view))
                runner.call_hook('after_view', is_computed=cache.miss_count > miss_count)
            runner.call_hook('after_view_chunk')
        # Grouping by image makes the result independent of the chunk size.
        positions = {index: position for position, index in enumerate(order)}
        views = sorted(reused_views + views, key=lambda view: positions[view.image_index])
        device = select_cache_device(sum(view.tokens.nbytes for view in views), runner.device)
        dataset.set_views([view._replace(tokens=view.tokens.to(device)) for view in views])
        cache.prune()

    def after_train_iter(self, runner: Any, *_: Any, **__: Any) -> None:
        if runner.iter + 1 == (dataset := runner.train_dataloader.dataset).cached_steps:
            dataset.clear_views()
