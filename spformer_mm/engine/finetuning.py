"""Loading a checkpoint into a model of other classes, whose classifier rows are matched by name."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spformer_mm.indexing.annotations import build_unnamed_labels
from spformer_mm.indexing.meta import DatasetMeta
from spformer_mm.models.backbone import load_model_weights

# The tensors with one row per class. Segmenter's cls_emb [1,K,C] has its rows on axis 1.
_CLASSIFIER_KEY = re.compile(
    r'(\.conv_seg|\.conv_pixels|_head\.mask_norm|head\.fc|head\.layers\.head)\.|_head\.cls_emb$'
)
_MAX_LOGGED_NAMES = 30


class ClassMatch(NamedTuple):
    """What ``load_finetuning_weights`` did with the classifier layers.

    Attributes:
        matched: The classes whose rows were loaded by name.
        initialized: The model's classes that the checkpoint lacks.
        dropped: The checkpoint's classes that the model lacks.
        positional_keys: The tensors without class names that were loaded as stored.
        reinitialized_keys: The tensors without class names whose row count differs.
    """

    matched: list[str]
    initialized: list[str]
    dropped: list[str]
    positional_keys: list[str]
    reinitialized_keys: list[str]

    @property
    def is_complete(self) -> bool:
        """Whether every class of both sides was matched by name."""
        unnamed_keys = self.positional_keys + self.reinitialized_keys
        return not (self.initialized or self.dropped or unnamed_keys)

    def describe(self) -> str:
        """Return one line for each nonempty attribute."""
        titles = (
            'Classes matched by name',
            'New classes, initialized',
            'Classes of the checkpoint, dropped',
            'Without class names, loaded by position',
            'Without class names and of another class count, reinitialized',
        )
        return '\n'.join(
            f'{title} ({len(names)}): {", ".join(map(repr, names[:_MAX_LOGGED_NAMES]))}'
            + ', ...' * (len(names) > _MAX_LOGGED_NAMES)
            for title, names in zip(titles, self, strict=True)
            if names
        )


def load_finetuning_weights(
    model: nn.Module, checkpoint: dict, source: object, classes: Sequence[str] | None
) -> ClassMatch:
    """Load ``checkpoint`` strictly, except that classifier rows follow the names in ``classes``.

    The row of a new class keeps the value that it has in ``model``.

    Args:
        checkpoint: The result of ``read_checkpoint``, which is not modified.
        source: The checkpoint's name, for error messages.
        classes: The names of ``model``'s classes, in label order, or None if they are unknown.
    """
    names = tuple(classes or ())
    stored_names = DatasetMeta.from_dict(checkpoint['meta'].get('dataset_meta')).classes
    indices = _match_names(stored_names, names)
    weights, match = dict(checkpoint['state_dict']), ClassMatch([], [], [], [], [])
    is_matched_by_name = False
    for key, initial in model.state_dict().items():
        if not _CLASSIFIER_KEY.search(key) or key not in weights:
            continue
        axis = int(key.endswith('cls_emb'))
        stored, initial = weights[key].movedim(axis, 0), initial.movedim(axis, 0)
        if stored.shape[1:] != initial.shape[1:]:
            continue  # load_model_weights reports the shapes.
        if _has_named_rows(stored, stored_names) and _has_named_rows(initial, names):
            weights[key] = _copy_rows(stored, initial, indices).movedim(0, axis)
            is_matched_by_name = True
        elif len(stored) == len(initial):
            match.positional_keys.append(key)
        else:
            weights[key] = initial.movedim(0, axis)
            match.reinitialized_keys.append(key)
    load_model_weights(model, weights, source, resample=True)
    if is_matched_by_name:
        loaded = set(indices.values())
        match.matched.extend(names[index] for index in indices)
        match.initialized.extend(name for i, name in enumerate(names) if i not in indices)
        match.dropped.extend(name for i, name in enumerate(stored_names) if i not in loaded)
    return match


def _match_names(stored_names: Sequence[str], names: Sequence[str]) -> dict[int, int]:
    """Map indices of ``names`` to those of ``stored_names``. Repeated names pair up in order."""

    def index_occurrences(sequence: Sequence[str]) -> dict[tuple[str, int], int]:
        counts: Counter[str] = Counter()
        indices = {}
        for index, name in enumerate(sequence):
            indices[name, counts[name]] = index
            counts[name] += 1
        return indices

    stored = index_occurrences(stored_names)
    return {index: stored[key] for key, index in index_occurrences(names).items() if key in stored}


def _has_named_rows(rows: Tensor, names: tuple[str, ...]) -> bool:
    """Placeholder names, which only number the classes, do not count as names."""
    is_binary = (len(rows), len(names)) == (1, 2)
    has_row_per_name = len(rows) == len(names) or is_binary
    return has_row_per_name and names != build_unnamed_labels(len(names)).classes


def _copy_rows(stored: Tensor, initial: Tensor, indices: dict[int, int]) -> Tensor:
    """A binary head's one row is the difference of its two classes' rows."""
    source, rows = (
        torch.cat([-tensor, tensor]) / 2 if len(tensor) == 1 else tensor.clone()
        for tensor in (stored.to(initial), initial)
    )
    rows[list(indices)] = source[list(indices.values())]
    return rows[1:] - rows[:1] if len(initial) == 1 else rows
