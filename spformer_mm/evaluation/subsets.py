"""Selecting a subset of images in which every class occurs."""

from collections import defaultdict
from collections.abc import Sequence

from spformer_mm.indexing.sampling import select_evenly_spaced


def select_covering_subset(image_labels: Sequence[set[int]], max_count: int) -> list[int]:
    """Return up to ``max_count`` sorted indices: a greedy cover, then evenly spaced images.

    The rarest class is covered first, by its image with the most uncovered classes.
    """
    indices_by_label = defaultdict(list)
    for index, labels in enumerate(image_labels):
        for label in labels:
            indices_by_label[label].append(index)
    uncovered, selected = set(indices_by_label), set[int]()
    for label, indices in sorted(indices_by_label.items(), key=lambda item: len(item[1])):
        if label in uncovered and len(selected) < max_count:
            index = max(indices, key=lambda n: len(image_labels[n] & uncovered))
            selected.add(index)
            uncovered -= image_labels[index]
    if free_count := max_count - len(selected):
        remaining = [index for index in range(len(image_labels)) if index not in selected]
        selected.update(remaining[n] for n in select_evenly_spaced(len(remaining), free_count))
    return sorted(selected)
