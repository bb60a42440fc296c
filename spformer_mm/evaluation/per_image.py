"""Scores per class and per image, from each image's counts of true and predicted labels."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .bootstrap import compute_bootstrap_interval

# A larger confusion matrix would take gigabytes.
_MAX_CONFUSION_CLASSES = 1000


class ImageResult(NamedTuple):
    name: str
    counts: dict[tuple[int, int], int]  # By (true, predicted) label: pixels, or 1 for a classifier.
    true_score: float | None = None  # A classifier's probability of the true class.


def build_image_result(name: str, sample: Any, num_classes: int) -> ImageResult:
    """Count a predicted data sample's label pairs. Targets >= ``num_classes`` are ignored."""
    if 'pred_sem_seg' not in sample:
        true, predicted = int(sample.gt_label), int(sample.pred_label)
        return ImageResult(name, {(true, predicted): 1}, float(sample.pred_score[true]))
    mask = sample.pred_sem_seg.data.flatten().long()
    target = sample.gt_sem_seg.data.flatten().to(mask).clamp(max=num_classes)
    # Masks have long runs, so run-length encoding first is faster than sorting the pixels.
    pairs, lengths = (target * num_classes + mask).unique_consecutive(return_counts=True)
    pairs, inverse = pairs.cpu().unique(return_inverse=True)
    totals = torch.zeros_like(pairs).index_add_(0, inverse, lengths.cpu())
    counts = zip(pairs.tolist(), totals.tolist(), strict=True)
    return ImageResult(name, {divmod(k, num_classes): n for k, n in counts if k < num_classes**2})


def _to_percent(numerator: float, denominator: float) -> float | None:
    return round(100 * numerator / denominator, 2) if denominator else None


def _count_areas(counts: dict[tuple[int, int], int]) -> tuple[Counter, Counter, Counter]:
    """Return the areas of the intersection, the target and the prediction, by label."""
    intersection: Counter = Counter()
    true: Counter = Counter()
    predicted: Counter = Counter()
    for (row, column), count in counts.items():
        intersection[row] += count * (row == column)
        true[row] += count
        predicted[column] += count
    return intersection, true, predicted


def _score_image(result: ImageResult, classes: Sequence[str]) -> dict:
    if result.true_score is not None:
        ((true, predicted),) = result.counts
        names = {'true': classes[true], 'predicted': classes[predicted]}
        return {'name': result.name, **names, 'score': _to_percent(result.true_score, 1)}
    intersection, target, prediction = _count_areas(result.counts)
    ious = [intersection[k] / (target[k] + prediction[k] - intersection[k]) for k in target]
    accuracy = _to_percent(intersection.total(), target.total())
    return {'name': result.name, 'score': _to_percent(sum(ious), len(ious)), 'accuracy': accuracy}


def compute_mean_score(results: Sequence[ImageResult]) -> float | None:
    """Return the accuracy, or the mean IoU of the classes in the ground truth, in percent."""
    scores = _score_image(ImageResult('', _sum_counts(results)), ())
    return scores['score' if results[0].true_score is None else 'accuracy']


def _sum_counts(results: Sequence[ImageResult]) -> Counter:
    total: Counter = Counter()
    for result in results:
        total.update(result.counts)
    return total


def _compute_interval(results: Sequence[ImageResult], num_classes: int) -> list[float] | None:
    is_classifier = results[0].true_score is not None
    areas = np.zeros((3, len(results), 1 if is_classifier else num_classes))
    for index, result in enumerate(results):
        for image_areas, counts in zip(areas[:, index], _count_areas(result.counts), strict=True):
            for label, count in counts.items():
                image_areas[0 if is_classifier else label] += count
    intersection, target, prediction = areas
    union = target if is_classifier else target + prediction - intersection
    return compute_bootstrap_interval(intersection, union, target)


def compute_detailed_scores(results: Sequence[ImageResult], classes: Sequence[str]) -> dict:
    """Return percentages. An image's ``score`` is its true classes' mean IoU or probability."""
    total = _sum_counts(results)
    intersection, true, predicted = _count_areas(total)
    image_counts = Counter(k for result in results for k in {row for row, _ in result.counts})
    mistakes = {  # In ascending order of count, so that the most frequent one per row remains.
        row: {'label': column, 'percent': _to_percent(count, true[row])}
        for (row, column), count in sorted(total.items(), key=lambda item: item[::-1])
        if row != column
    }
    confusion = None
    if len(classes) <= _MAX_CONFUSION_CLASSES:
        confusion = np.zeros((len(classes),) * 2, np.int64)
        for pair, count in total.items():
            confusion[pair] = count
    return {
        'image_count': len(results),
        'interval': _compute_interval(results, len(classes)),
        'classes': [
            {
                'name': name,
                'IoU': _to_percent(intersection[k], true[k] + predicted[k] - intersection[k]),
                'recall': _to_percent(intersection[k], true[k]),
                'precision': _to_percent(intersection[k], predicted[k]),
                'share': _to_percent(true[k], true.total()),
                'image_count': image_counts[k],
                'mistaken_for': mistakes.get(k),
            }
            for k, name in enumerate(classes)
        ],
        'confusion': None if confusion is None else confusion.tolist(),
        'images': [_score_image(result, classes) for result in results],
    }
