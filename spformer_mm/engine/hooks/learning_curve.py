"""Scoring a few training and validation views during a run on ``TokenViews``."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.structures import PixelData

from spformer_mm.datasets.token_views import View, pack_view
from spformer_mm.engine.optimizer import Bf16OptimWrapper
from spformer_mm.evaluation.per_image import ImageResult, build_image_result, compute_mean_score
from spformer_mm.evaluation.subsets import select_covering_subset
from spformer_mm.evaluation.summary import format_curve_name
from spformer_mm.models.cached_tokens import get_backbone_outputs
from spformer_mm.ops import Axis
from spformer_mm.ops.grid import pad_to_multiple
from spformer_mm.visualization.comparison import resize_labels

from .cache_tokens import build_token_extractor
from .loss_log import record_point
from .results import get_sample_labels

_LABEL_STRIDE = 31  # Counting every pixel of a thousand views would take seconds.


def list_curve_steps(step_count: int) -> list[int]:
    """Return the steps after which the views are scored."""
    return sorted({math.ceil(step_count * eighths / 8) for eighths in (1, 2, 4, 6, 8)})


def _count_due_points(step: int, step_count: int) -> int:
    return sum(point <= step for point in list_curve_steps(step_count))


class LearningCurveHook(Hook):
    """Adds both scores to ``runner.history``, without changing the weights or any buffer.

    It must follow ``CacheTokensHook``. Cached tokens replace the backbone until it is fine-tuned.

    Args:
        val_indices: The validation images to score. As many training views are scored.
        max_side: A segmentor's validation images are center-cropped to this side length.
    """

    def __init__(self, val_indices: Sequence[int], max_side: int) -> None:
        self.val_indices, self.max_side = val_indices, max_side
        self.views: dict[str, list[View]] = {}
        self.last_step: int | None = None  # at which the views were scored

    def before_train(self, runner: Any) -> None:
        if runner.val_loop is None or runner.iter >= runner.max_iters:
            return
        dataset, val_dataset = runner.train_dataloader.dataset, runner.val_dataloader.dataset
        use_bf16 = isinstance(runner.optim_wrapper, Bf16OptimWrapper)
        extract_tokens = build_token_extractor(runner.bare_model.eval(), use_bf16)
        val_views = []
        for index in self.val_indices:
            if index < len(val_dataset):  # An override may have shortened the dataset.
                view = self._create_val_view(val_dataset[index])
                val_views.append(view._replace(tokens=extract_tokens(pack_view(view)['inputs'])))
        labels = [
            set(np.unique(np.ravel(view.target)[::_LABEL_STRIDE]).tolist())
            for view in dataset.views
        ]
        train_views = [dataset.views[n] for n in select_covering_subset(labels, len(val_views))]
        if runner.max_iters > dataset.cached_steps:
            train_views = [_restore_pixels(view, dataset) for view in train_views]
        self.views = {'training': train_views, 'validation': val_views}
        self._point_count = _count_due_points(runner.iter, runner.max_iters)

    def _create_val_view(self, sample: dict) -> View:
        image = sample['inputs'].permute(1, 2, 0).numpy()
        target = get_sample_labels(sample['data_samples'], 'gt')
        if not np.ndim(target):
            return View(image, target)
        # The pipeline rescales the image, but not its mask.
        mask = resize_labels(target, image.shape[1::-1])
        sides = [min(length, self.max_side) for length in mask.shape]
        top, left = ((length - side) // 2 for length, side in zip(mask.shape, sides, strict=True))
        window = np.s_[top : top + sides[0], left : left + sides[1]]
        return View(image[window].copy(), mask[window].copy())

    def after_train_iter(self, runner: Any, *_: Any, **__: Any) -> None:
        # Counting the points keeps their number when max_iters changes during the run.
        step = runner.iter + 1
        point_count = _count_due_points(step, runner.max_iters)
        if not self.views or point_count <= self._point_count:
            return
        self._point_count, self.last_step = point_count, step
        dataset, model = runner.train_dataloader.dataset, runner.bare_model.eval()
        num_classes = len(dataset.metainfo['classes'])
        for split, views in self.views.items():
            if step > dataset.cached_steps:
                views = [view._replace(tokens=None) for view in views]
            results = [_score_view(model, view, num_classes) for view in views]
            if results and (score := compute_mean_score(results)) is not None:
                name = format_curve_name(split, hasattr(model, 'decode_head'))
                record_point(runner, name, step, score)
        model.train()


def _restore_pixels(view: View, dataset: Any) -> View:
    """Give a classifier's cached view, which has only tokens, a new view of its image."""
    if np.ndim(view.target):
        return view
    return view._replace(image=dataset[view.image_index]['inputs'].permute(1, 2, 0).numpy())


@torch.no_grad()
def _score_view(model: Any, view: View, num_classes: int) -> ImageResult:
    packed = pack_view(view)
    inputs = model.data_preprocessor({'inputs': [packed['inputs']]})['inputs']
    if np.ndim(view.target):
        inputs = pad_to_multiple(inputs, model.patch_size)
    sample = packed['data_samples'].to(inputs.device)
    features = get_backbone_outputs(model.backbone, inputs, [sample])
    features = model.neck(features) if model.with_neck else features
    if not np.ndim(view.target):
        return build_image_result('', model.head.predict(features, [sample])[0], num_classes)
    logits = model.decode_head(features)
    step = logits.shape[-1] / inputs.shape[-1]
    axes = (Axis(length, step) for length in view.target.shape)
    sample.pred_sem_seg = PixelData(data=model.decode_labels(logits, *axes))
    return build_image_result('', sample, num_classes)
