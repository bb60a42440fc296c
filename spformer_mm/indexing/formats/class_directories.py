"""Reader for classification datasets, with one directory per class."""

from pathlib import Path
from typing import NamedTuple

from spformer_mm.errors import UserError

from .file_index import FileIndex, find_common_prefix
from .names import IMAGE_WORDS, MASK_WORDS, SPLIT_WORDS, infer_split, split_words

_LAYOUT_NAMES = {'images', 'image', 'img', 'imgs', 'jpegimages', 'masks', 'annotations', 'labels'}


class ClassSample(NamedTuple):
    image: Path
    name: str | None  # None outside any class directory
    split: str | None


def read(file_index: FileIndex) -> list[ClassSample]:
    """Index ``[SPLIT/]CLASS/**``. A class may be named "train", so a split needs subdirectories."""
    directories = {file.directory for file in file_index.images}
    prefix_length = len(file_index.common_prefix)
    depths = [
        depth
        for directory in directories
        for depth, name in enumerate(directory[:-1])
        if depth <= prefix_length + 1 and _get_split(file_index, name)
    ]
    if depths:
        level = min(depths)
        splits = {d: _get_split(file_index, d[level]) if d[level:] else None for d in directories}
        # As in train/images/CLASS, a level common to all images is not a class.
        inner = [d[level + 1 : -1] for d in directories if splits[d] and d[level + 1 :]]
        prefix = find_common_prefix(inner) if len({d[-1] for d in directories}) > 1 else ()
        start = level + 1 + sum(name.lower() in IMAGE_WORDS for name in prefix)
    else:
        splits = dict.fromkeys(directories)
        start = len(find_common_prefix([d for d in directories if len(d) > prefix_length]))
        start = start if len(directories) > 1 else max(start - 1, 0)
    return [
        ClassSample(file.path, next(iter(file.directory[start:]), None), splits[file.directory])
        for file in file_index.images
    ]


def _get_split(file_index: FileIndex, name: str) -> str | None:
    return name if name in file_index.custom_splits else infer_split(name, strict=True)


def check_class_names(file_index: FileIndex) -> None:
    """Raise UserError if the directories that would be classes are images and their masks."""
    names = sorted({sample.name for sample in read(file_index) if sample.name})
    roles = [set(split_words(name)).difference(SPLIT_WORDS, ('tr', 'ts')) for name in names]
    is_mask = [bool(words) and words <= MASK_WORDS for words in roles]
    if any(is_mask) and not all(is_mask) and all(w <= IMAGE_WORDS | MASK_WORDS for w in roles):
        raise UserError(
            f'{file_index.root}: {", ".join(names)} are the directories of a segmentation dataset, '
            'not classes; train a segmentation config'
        )


def is_plausible(samples: list[ClassSample]) -> bool:
    """Return whether the directory names look like classes rather than another layout's parts."""
    names = {sample.name for sample in samples if sample.name}
    if len(names) < 2 or all(infer_split(name) for name in names):
        return False
    # Some datasets store each class in CLASS/images.
    parent_names = {sample.image.parent.name for sample in samples if sample.name}
    return not any(name.lower() in _LAYOUT_NAMES for name in names | (parent_names - {'images'}))
