"""One reader per dataset format: ``read_candidate(file_index)`` returns a ``Candidate``."""

from dataclasses import replace

from spformer_mm.errors import UserError, format_truncated_list
from spformer_mm.indexing.messages import format_errors, raise_errors

from . import (
    cityscapes,
    class_directories,
    coco,
    cvat,
    labelme,
    mask_directories,
    nnunet,
    voc,
    yolo,
)
from .candidate import Candidate
from .file_index import FileIndex
from .names import split_words
from .split_lists import apply_split_lists
from .unclaimed import list_unclaimed

# Readers of mask files, most specific first. The first that finds samples or errors is used.
_MASK_READERS = (cityscapes, voc, nnunet, mask_directories)
_SHAPE_READERS = (coco, yolo, labelme, cvat)
_CLASS_DIRECTORIES = 'class_directories'
_READING_OPTION = (
    'check-data --reading {0}, and in training --cfg-options train_dataloader.dataset.reading={0}'
)


class ClassificationLayoutError(UserError):
    """The directory has the layout of a classification dataset."""


def select_candidate(file_index: FileIndex, choice: str | None = None) -> Candidate:
    """Return the only candidate with samples, or the one named ``choice``.

    Annotations that no reader claims are an error, unless ``choice`` names a candidate.
    """
    root = file_index.root
    if choice == _CLASS_DIRECTORIES:
        raise ClassificationLayoutError(f'{root}: reading={choice} is for a classifier')
    results = _run_readers(file_index)
    candidates = [
        part
        for result in results
        for candidate in (result, *result.alternatives)
        if candidate.samples
        for part in candidate.split_by_origin()
    ]
    unclaimed = list_unclaimed(file_index, results)
    if not candidates:
        raise _build_layout_error(file_index, unclaimed, choice)
    named = _select_by_name(candidates, choice) if choice else []
    selected, *others = named[:1] or [c for c in candidates if not c.requires_name]
    may_be_classes = selected.is_inferred_from_pixels and not named and _has_classes(file_index)
    if others or may_be_classes:
        lines = [
            f'{c.name}: {c.title}, {len(c.samples)} samples, such as {c.samples[0].source}'
            for c in (selected, *others)
        ]
        lines += [
            f'{_CLASS_DIRECTORIES}: one class per directory, for a classifier'
        ] * may_be_classes
        raise UserError(
            f'{root} can be read in {len(lines)} ways:{format_truncated_list(lines)}\n'
            f'Select one with {_READING_OPTION.format("NAME")}'
        )
    if choice and not named:
        names = ', '.join(dict.fromkeys(candidate.name for candidate in candidates))
        selected.reading_error = f'{root}: reading is {choice!r}; expected one of: {names}'
    if unclaimed and not named:
        advice = f'\nTo ignore them and read {selected.title}, pass {_READING_OPTION}'
        raise_errors(root, unclaimed, advice.format(selected.name))
    notes = [f'These annotations are not read:{format_errors(root, unclaimed)}'] * bool(unclaimed)
    if unused := [c.name for c in candidates if c is not selected and not c.requires_name]:
        notes.append(f'These readings are not used: {", ".join(unused)}.')
    samples = apply_split_lists(file_index, selected.samples)
    return replace(selected, samples=samples, notes=selected.notes + notes)


def _run_readers(file_index: FileIndex) -> list[Candidate]:
    for reader in _MASK_READERS:
        mask_candidate = reader.read_candidate(file_index)
        if mask_candidate.samples or mask_candidate.errors:
            break
    results = [reader.read_candidate(file_index) for reader in _SHAPE_READERS]
    # The names of YOLO labels do not describe masks, which also have a background.
    mask_candidate.yolo_class_files = [path for r in results for path in r.yolo_class_files]
    return [mask_candidate, *results]


def _has_classes(file_index: FileIndex) -> bool:
    return class_directories.is_plausible(class_directories.read(file_index))


def _select_by_name(candidates: list[Candidate], choice: str) -> list[Candidate]:
    """Return the candidates whose name, or else whose only annotation set, is ``choice``."""
    return [c for c in candidates if split_words(c.name) == split_words(choice)] or [
        c for c in candidates if all(sample.origin == choice for sample in c.samples)
    ]


def _build_layout_error(
    file_index: FileIndex, unclaimed: list[str], choice: str | None
) -> UserError:
    """Return the error for a directory without segmentation samples."""
    root = file_index.root
    has_classes = _has_classes(file_index)
    if unclaimed:
        advice = (
            '\nTo ignore them and use the directory names as classes, train a classifier config, '
            f'or pass check-data --reading {_CLASS_DIRECTORIES}'
        )
        listing = format_errors(root, unclaimed)
        return UserError(f'{root} cannot be used as it is:{listing}{advice * has_classes}')
    message = f'{root}: found no images with masks, or with COCO, YOLO, LabelMe or CVAT annotations'
    if not has_classes:
        return UserError(f'{message}. It contains:{file_index.describe()}')
    if choice:
        return UserError(f'{message}, so reading={choice} does not apply')
    return ClassificationLayoutError(f'{message}; this is a classification dataset')
