"""Counting the training images that a run used, per class."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from mmengine.hooks import Hook

from spformer_mm.evaluation.summary import get_last_step

# The counts are stored beside the curves, because checkpoints and exports both carry the history.
_HISTORY_KEY = 'training images'


class SeenImagesHook(Hook):
    """Records the images that the batches of a ``TokenViews`` came from.

    Args:
        image_labels: The labels in each image of the training set.
    """

    def __init__(self, image_labels: Sequence[Collection[int]]) -> None:
        self.image_labels = image_labels
        self.seen_indices: set[int] = set()

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.seen_indices.update(sample.image_index for sample in data_batch['data_samples'])
        dataset = runner.train_dataloader.dataset
        # With an override such as ``indices``, the dataset no longer matches ``image_labels``.
        if not self.is_last_train_iter(runner) or len(dataset) != len(self.image_labels):
            return
        labeled = Counter(label for labels in self.image_labels for label in labels)
        seen = Counter(label for index in self.seen_indices for label in self.image_labels[index])
        labels = range(len(dataset.metainfo['classes']))
        runner.history[_HISTORY_KEY] = {
            'step': runner.max_iters,
            'labeled': len(dataset),
            'seen': len(self.seen_indices),
            'classes': [{'labeled': labeled[label], 'seen': seen[label]} for label in labels],
        }


def split_history(history: dict) -> tuple[dict, dict | None]:
    """Return the curves, and the image counts unless training continued after they were taken."""
    curves = dict(history)
    counts = curves.pop(_HISTORY_KEY, None)
    return curves, counts if counts and counts['step'] >= get_last_step(curves) else None
