"""Reader for one directory of binary masks per class, such as ``masks/road`` and ``masks/car``."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from spformer_mm.errors import UserError
from spformer_mm.indexing.masks import decode_mask
from spformer_mm.indexing.rasterization import Geometry, VectorAnnotation

from .candidate import Candidate, build_shape_labels
from .file_index import File, select_probes
from .names import MASK_WORDS, count_mask_words, is_generic_name, normalize_class_name, split_words

# Masks that overlap more than this are more likely two annotators' than two classes'.
_MAX_CLASS_IOU = 0.5


def read_class_masks(masks: Candidate, pairs: Sequence[tuple[File, File]]) -> Candidate | None:
    """Return the samples of ``masks``, whose files are ``pairs``, with a class per directory.

    Sets ``masks.requires_name`` if the directories can only be classes.
    """
    names = [_get_class_name(image.directory, mask.directory) for image, mask in pairs]
    # Beside a class directory, a name such as "frame" or "train" may be a class too.
    parents = {mask.directory[:-1] for name, (_, mask) in zip(names, pairs, strict=True) if name}
    has_generic_names = not all(names)
    for index, (_, mask) in enumerate(pairs):
        if not names[index] and mask.directory[:-1] in parents - {()}:
            names[index] = mask.directory[-1]
        if names[index] in ('', mask.stem):
            return None
    shapes: dict[Path, list[Geometry]] = defaultdict(list)
    by_name: dict[str, list[File]] = defaultdict(list)
    for name, (image, mask) in zip(names, pairs, strict=True):
        shapes[image.path].append(Geometry(name, 'file', mask.path))
        by_name[name].append(mask)
    try:
        probes = [decode_mask(f.path) for files in by_name.values() for f in select_probes(files)]
        foreground = [probe.values[probe.select_foreground()] for probe in probes]
        has_overlap = _has_overlap(select_probes([s for s in shapes.values() if len(s) > 1], 8))
    except UserError:
        return None  # Such masks store class ids, so their directories are not classes.
    labels = build_shape_labels(sorted(by_name))
    directories = {name: files[0].directory for name, files in by_name.items()}
    paths = {
        n: '/'.join(_list_class_parts(pairs[0][0].directory, d)) for n, d in directories.items()
    }
    labels = replace(
        labels,
        mask_directories=tuple(
            paths.get(name, '') or name * (name in paths) for name in labels.classes
        ),
        foreground_value=1 if {int(v.max()) for v in foreground if v.size} == {1} else 255,
    )
    samples = {
        sample.image: sample._replace(
            mask=VectorAnnotation(shapes[sample.image][0].geometry, shapes[sample.image]),
            origin='class_masks',
        )
        for sample in masks.samples
    }
    # Names such as batch1 and batch2, or lung_masks beside lung_fov_masks, may not be classes.
    is_numbered = len({re.sub(r'\d+', '', name) for name in by_name}) < len(by_name)
    is_nested = all(MASK_WORDS.isdisjoint(split_words(path)) for path in paths.values())
    is_nested &= all(map(count_mask_words, directories.values()))
    # With one name per image directory, the names only tell parts of the dataset apart.
    names_per_directory = {
        (image.directory, name) for (image, _), name in zip(pairs, names, strict=True)
    }
    has_classes = len(names_per_directory) > len({image.directory for image, _ in pairs})
    is_ambiguous = is_numbered or has_overlap or has_generic_names or not is_nested
    masks.requires_name = has_classes and not is_ambiguous
    return Candidate(
        'class_masks',
        'one mask directory per class',
        list(samples.values()),
        labels,
        unlabeled_images=masks.unlabeled_images,
        unmatched_annotations=masks.unmatched_annotations,
        errors=masks.errors,
        requires_name=not has_classes,
    )


def _list_class_parts(image_directory: tuple[str, ...], directory: tuple[str, ...]) -> list[str]:
    return [name for name in directory if name not in image_directory and not is_generic_name(name)]


@functools.lru_cache(4096)
def _get_class_name(image_directory: tuple[str, ...], mask_directory: tuple[str, ...]) -> str:
    """Return the last name that only ``mask_directory`` has, without words such as "masks"."""
    for name in reversed(_list_class_parts(image_directory, mask_directory)):
        stripped = re.sub(
            r'[^\W_]+', lambda word: word[0] * (word[0].lower() not in MASK_WORDS), name
        )
        return normalize_class_name(stripped.strip('_-. ') or name)
    return ''


def _has_overlap(images: Sequence[list[Geometry]]) -> bool:
    """Return whether two classes cover mostly the same pixels of ``images``."""
    margins: dict[tuple[str, ...], float] = defaultdict(float)
    for shapes in images:
        regions = {shape.name: decode_mask(shape.geometry).select_foreground() for shape in shapes}
        for names in combinations(sorted(regions), 2):
            first, second = (regions[name] for name in names)
            if first.shape == second.shape:
                margins[names] += (first & second).sum() - _MAX_CLASS_IOU * (first | second).sum()
    return any(margin > 0 for margin in margins.values())
