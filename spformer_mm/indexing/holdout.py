"""The automatic split: which images of a training pool are held out for validation."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from .duplicates import ImageSet
from .formats.names import get_stem, infer_split

# One group in this many is on the validation side.
_PERIOD, MAX_HELD_OUT = 5, 2000
# Roboflow names each augmented copy of an image NAME.rf.HASH.
_ROBOFLOW_SUFFIX = re.compile(r'\.rf\.\w+$')
_NUMBER = re.compile(r'([0-9]+)')
SINGLE_GROUP_NOTE = (
    'All images are near-duplicates of each other, so the last ones by name are held out, '
    'and the score is inflated. Add a val directory with other scenes.'
)


class Holdout(NamedTuple):
    """The validation images, those beyond ``MAX_HELD_OUT``, and messages for the user."""

    val: list[int]
    surplus: list[int]
    notes: list[str]


def get_source_name(image: Path, root: Path) -> str:
    """Return the path below ``root`` and any split directory, without suffixes."""
    *directories, name = image.parts[len(root.parts) :]
    depths = [n + 1 for n, part in enumerate(directories) if infer_split(part, strict=True)]
    return _ROBOFLOW_SUFFIX.sub(
        '', get_stem('/'.join([*directories[min(depths, default=0) :], name]))
    )


def select_holdout(root: Path, images: ImageSet, classes: Mapping[int, Collection]) -> Holdout:
    """Select among the keys of ``classes``, which maps an image's index to the classes in it.

    The side of a group of near-duplicates depends only on its shortest name, so other images do
    not affect it. The result is empty if the pool has only one distinct image.
    """
    names = {n: get_source_name(images.paths[n], root) for n in classes}
    # A copy's name extends the original's, and a later frame has a larger number.
    order = sorted(names, key=lambda n: (len(names[n]), names[n], images.paths[n].name))
    known_pairs = [*_find_equal_pairs(order, names), *_find_equal_pairs(order, images.fingerprints)]
    patterns = {n: _NUMBER.sub('0', names[n]) for n in order}
    by_number = sorted(order, key=lambda n: [*map(int, _NUMBER.findall(names[n]))])
    groups = images.group_near_duplicates(
        order, known_pairs, _find_equal_pairs(by_number, patterns)
    )
    if len(groups) == 1:
        return _select_last_frames(order, images)

    ranked = sorted(groups, key=lambda group: _hash_name(names[group[0]]))
    val_side = [group for group in ranked if _is_val_name(names[group[0]])]
    selected = _filter_removable(val_side, classes)
    notes = []
    if grouped := [len(group) for group in groups if len(group) > 1]:
        notes.append(
            f'{sum(grouped)} images are near-duplicates, in {len(grouped)} groups of up to '
            f'{max(grouped)}. Each group stays on one side.'
        )
    if not selected or len(selected) < len(val_side):
        # If every image has a unique class, hold out the labeled one with the fewest classes.
        selected = (
            selected
            or _filter_removable(ranked, classes)[:1]
            or [
                min(
                    ranked,
                    key=lambda group: (not classes[group[0]], len(group), len(classes[group[0]])),
                )
            ]
        )
        notes.append(
            'The split was adjusted so that both sides have images and training has each class. '
            'Adding images can undo that; a val directory fixes the split.'
        )
    holdout = Holdout([], [], notes)
    for group in selected:
        (holdout.val if len(holdout.val) < MAX_HELD_OUT else holdout.surplus).extend(group)
    return holdout


def _find_equal_pairs(
    order: list[int], keys: Mapping[int, str] | list[str]
) -> list[tuple[int, int]]:
    """Pair each index with the next one in ``order`` that has the same key."""
    by_key = sorted(order, key=keys.__getitem__)
    return [(first, second) for first, second in pairwise(by_key) if keys[first] == keys[second]]


def _hash_name(name: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:8])


def _is_val_name(name: str) -> bool:
    """Select one name in five, and exactly one of each block of five consecutive numbers."""
    *leading, suffix = _NUMBER.split(name)
    block, offset = divmod(int(leading.pop()) if leading else 0, _PERIOD)
    return _hash_name(f'{"".join(leading)}/{block}/{suffix}') % _PERIOD == offset


def _filter_removable(
    groups: list[list[int]], classes: Mapping[int, Collection]
) -> list[list[int]]:
    """Return the ``groups`` whose removal leaves each class, and a third of the images."""
    train_counts = Counter(label for labels in classes.values() for label in labels)
    selected, max_count = [], 2 * len(classes) // 3
    for group in groups:
        counts = Counter(label for index in group for label in classes[index])
        if len(group) <= max_count and all(train_counts[c] > count for c, count in counts.items()):
            train_counts.subtract(counts)
            max_count -= len(group)
            selected.append(group)
    # Images whose pixels are all ignored give no score.
    return selected if any(classes[index] for group in selected for index in group) else []


def _select_last_frames(order: list[int], images: ImageSet) -> Holdout:
    """Hold out the end of a single sequence, whose frames cannot be separated any better."""
    distinct = list(dict.fromkeys(images.fingerprints[n] for n in order))
    last = set(distinct[1:][-max(len(distinct) // _PERIOD, 1) :])
    return Holdout([n for n in order if images.fingerprints[n] in last], [], [SINGLE_GROUP_NOTE])
