"""The validation images of ``fit``, and the cost of its learning curve."""

import numpy as np

from spformer_mm.engine.hooks.learning_curve import list_curve_steps
from spformer_mm.indexing.annotations import count_labels
from spformer_mm.indexing.index import DatasetIndex
from spformer_mm.indexing.scan import ScanCache

from .profiling import StepTimings
from .schedule import Schedule
from .workload import Workload

MAX_VAL_IMAGES = 200
_MIN_CURVE_IMAGES, _MAX_CURVE_IMAGES = 2, 64


def list_image_labels(index: DatasetIndex, split: str) -> list[set[int]]:
    """Return the labels in each image of ``split``, from the summaries that indexing cached."""
    samples, labels = index.samples[split], index.meta.labels
    if not labels:
        return [{sample.label} for sample in samples]
    with ScanCache(index.root) as scan:
        masks = scan.summarize_masks([s.mask for s in samples], [s.image for s in samples])
    counts = count_labels(
        index.root, dict(enumerate(samples)), dict(enumerate(masks)), labels, None
    )
    return [image_counts.keys() - {labels.ignore_index} for image_counts in counts.values()]


def plan_curve(
    seconds: float, schedule: Schedule, timings: StepTimings, workload: Workload
) -> tuple[int, float]:
    """Return the image count of a learning curve of about ``seconds``, and its duration."""
    dataset = workload.config.train_dataloader.dataset
    is_segmentor = workload.dataset_index.task == 'segmentation'
    crop_count = (workload.view_side / dataset.cached_crop) ** 2 if is_segmentor else 1
    # The head's forward pass takes a third as long as a training step on as many pixels.
    head_seconds = timings.cached_step * crop_count / dataset.cached_batch / 3
    point_seconds = sum(
        head_seconds if step <= schedule.cached_steps else timings.val_view
        for step in list_curve_steps(schedule.cached_steps + schedule.finetune_steps)
    )
    # Each validation image is encoded once, and is paired with a training view.
    image_seconds = timings.view + 2 * point_seconds
    image_count = int(np.clip(seconds / image_seconds, _MIN_CURVE_IMAGES, _MAX_CURVE_IMAGES))
    image_count = min(image_count, len(workload.validation))
    return image_count, image_count * image_seconds
