"""Parsing of file and directory names: the split, and whether they denote images or masks."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence, Set

SPLIT_WORDS = {
    **dict.fromkeys(['train', 'training', 'trainset', 'trn'], 'train'),
    **dict.fromkeys(['val', 'valid', 'validation', 'validate', 'valset', 'validset'], 'val'),
    **dict.fromkeys(['test', 'testing', 'testset', 'tests'], 'test'),
}
IMAGE_WORDS = {
    *('image', 'images', 'img', 'imgs', 'im', 'jpeg', 'jpegimages', 'rgb', 'photo', 'photos'),
    *('picture', 'pictures', 'frame', 'frames', 'input', 'inputs', 'original', 'originals'),
    *('raw', 'sat'),
}
MASK_WORDS = {
    *('mask', 'masks', 'msk', 'label', 'labels', 'lbl', 'lab', 'labelmap', 'labelmaps', 'gt'),
    *('annotation', 'annotations', 'ann', 'anns', 'anno', 'annos', 'annot', 'gts', 'groundtruth'),
    *('truth', 'truths', 'seg', 'segs', 'segmentation', 'segmentations', 'target', 'targets'),
    *('trimap', 'trimaps', 'manual', 'semantic'),
}
FILLER_WORDS = {'dir', 'data', 'dataset', 'set', 'split', 'ground', 'png', 'jpg', 'tif', 'tiff'}
_JOINED_SPLIT = re.compile(rf'(?i)^({"|".join(SPLIT_WORDS)})(?=annot|imag|img|mask|label|data)')


def normalize_name(name: str) -> str:
    """Return ``name`` in NFC, because macOS stores accented characters decomposed."""
    return unicodedata.normalize('NFC', name)


def normalize_class_name(text: str) -> str:
    """Normalize the Unicode form and whitespace of a class name. Raise ValueError if empty."""
    if not (name := ' '.join(normalize_name(text).split())):
        raise ValueError('a class has no name')
    return name


def get_stem(name: str) -> str:
    return normalize_name(name.rpartition('.')[0] or name)


def split_path(path: str) -> tuple[str, ...]:
    """Split a POSIX or Windows path from an annotation file. The parts are only matched."""
    return tuple(part for part in re.split(r'[/\\]', normalize_name(path)) if part.strip('.'))


@functools.lru_cache(4096)
def split_words(name: str) -> tuple[str, ...]:
    """Split ``name`` into lowercase words: ``'trainImages_2017'`` gives train, images, 2017."""
    name = _JOINED_SPLIT.sub(r'\1 ', name)
    matches = re.findall(r'[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_A-Za-z\d]+', name)
    return tuple(word.lower() for word in matches)


@functools.lru_cache(4096)
def count_mask_words(directory: tuple[str, ...]) -> int:
    """Count the parts of ``directory`` that contain a mask word."""
    return sum(not MASK_WORDS.isdisjoint(split_words(name)) for name in directory)


def infer_split(name: str, strict: bool = False) -> str | None:
    """Return the only split in ``name``, or None. ``strict`` rejects unrelated words in it."""
    splits = {SPLIT_WORDS[word] for word in split_words(name) if word in SPLIT_WORDS}
    others = set(split_words(name)).difference(SPLIT_WORDS, IMAGE_WORDS, MASK_WORDS, FILLER_WORDS)
    if len(splits) != 1 or (strict and not all(word.isdigit() for word in others)):
        return None
    return splits.pop()


@functools.lru_cache(4096)
def is_generic_name(name: str) -> bool:
    """Return whether a directory's ``name`` gives only its role or split, as ``train2017`` does."""
    words = set(split_words(name))
    others = words.difference(SPLIT_WORDS, IMAGE_WORDS, MASK_WORDS, FILLER_WORDS)
    return (
        name.lower() in IMAGE_WORDS
        or not others
        or (others < words and all(map(str.isdigit, others)))
    )


def is_other_directory(
    image: Sequence[str], reference: Sequence[str], image_names: Set[str], reference_names: Set[str]
) -> bool:
    """Return whether the directory ``reference`` is a sibling of ``image``, as cam2 is of cam1.

    Otherwise, a difference means that the path is stale. The sets contain the names of all image
    directories and of all referenced ones.
    """
    image_only = {name for name in image if name not in reference and not is_generic_name(name)}
    reference_only = {name for name in reference if name not in image and not is_generic_name(name)}
    is_known = not (
        reference_only.isdisjoint(image_names) and image_only.isdisjoint(reference_names)
    )
    return bool(image_only and reference_only and is_known)


def strip_split_words(names: Iterable[str]) -> str:
    """Join the words of ``names`` except split words, giving ``instances`` or ``masks``."""
    return '_'.join(w for name in names for w in split_words(name) if w not in SPLIT_WORDS)
