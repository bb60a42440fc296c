"""mmseg's IoU metric, counted in integers."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import METRICS
from mmseg.evaluation import IoUMetric
from torch import Tensor

from spformer_mm.errors import UserError
from spformer_mm.fileio.outputs import Outputs

from .result_files import write_masks


def count_class_areas(
    predicted: Tensor, target: Tensor, num_classes: int, ignore_index: int, source: object
) -> tuple[Tensor, ...]:
    """Return the pixel counts ``[K]`` of the intersection, union, prediction and target."""
    if predicted.shape[-2:] != target.shape[-2:]:
        raise UserError(
            f'{source}: its size is {list(target.shape[-2:])}, '
            f'but its image is {list(predicted.shape[-2:])}'
        )
    predicted, target = predicted.flatten(), target.flatten()
    is_ignored = target == ignore_index
    if (is_invalid := ~is_ignored & ((target < 0) | (target >= num_classes))).any():
        label = int(target[is_invalid][0])
        raise UserError(f'{source}: label {label} is beyond the {num_classes} classes')
    if (label := int(predicted.max())) >= num_classes:
        raise UserError(f"predicted label {label} is beyond the dataset's {num_classes} classes")

    def count_labels(labels: Tensor, is_excluded: Tensor) -> Tensor:
        labels = labels.masked_fill(is_excluded, num_classes)
        return labels.bincount(minlength=num_classes + 1)[:-1].cpu()

    intersection = count_labels(target, is_ignored | (predicted != target))
    predicted_area, true_area = (count_labels(labels, is_ignored) for labels in (predicted, target))
    return intersection, predicted_area + true_area - intersection, predicted_area, true_area


@METRICS.register_module()
class ExactIoUMetric(IoUMetric):
    """``IoUMetric`` that is exact above 2^24 pixels and rejects labels outside the classes."""

    default_prefix = ''

    def process(self, data_batch: Any, data_samples: list[dict]) -> None:
        num_classes = len(self.dataset_meta['classes'])
        for sample in [] if self.format_only else data_samples:
            predicted = sample['pred_sem_seg']['data'].long()
            target = sample['gt_sem_seg']['data'].to(predicted)
            source = sample.get('seg_map_path') or sample.get('img_path', 'a mask')
            areas = count_class_areas(predicted, target, num_classes, self.ignore_index, source)
            self.results.append(areas)
        if self.output_dir is not None:
            write_masks(self._outputs, data_samples, self.dataset_meta)

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs(Path(self.output_dir))

    @staticmethod
    def total_area_to_metrics(*args: Any, **kwargs: Any) -> dict:
        # The areas are on the CPU, where float64 is always available.
        float_args = [arg.double() if torch.is_tensor(arg) else arg for arg in args]
        return IoUMetric.total_area_to_metrics(*float_args, **kwargs)
