"""Index and validate a data directory, for segmentation or classification."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from spformer_mm.errors import UserError

from .annotations import (
    align_masks,
    count_labels,
    describe_format,
    resolve_labels,
    scan_samples,
    select_format,
)
from .band_statistics import describe_bands, infer_bands
from .bands import Bands
from .class_lookup import find_listed_classes
from .formats import class_directories
from .formats.candidate import Candidate
from .formats.file_index import FileIndex
from .formats.names import get_stem, normalize_name
from .formats.split_lists import LegacyFileIndex, apply_split_lists
from .labels import Labels
from .messages import describe_skipped, raise_errors
from .meta import DatasetMeta, SplitRecord
from .palette import select_palette
from .scan import ScanCache, collect_errors
from .splits import SPLITS, STANDARD_SPLITS, SplitPlan, SplitRequest
from .summaries import Summary


class ClassifiedImage(NamedTuple):
    """A classification sample."""

    image: Path
    label: int


@dataclass(frozen=True)
class DatasetIndex:
    """The validated content of a data directory, independent of its format.

    Attributes:
        root: The directory as the caller gave it; sample paths start with it.
        samples: Per split, each ``Sample``, or each ``ClassifiedImage`` for classification.
        sizes: Per split, the height and width of each image.
        label_counts: Per split, the pixel count of each label; for classification, the image count.
        notes: Messages for the user on the detected format and the skipped files.
        scoring: Per split that is not trained on: the number of images ``scored``, the numbers
            ``excluded`` by reason, and ``notes`` for the reader of the score.
    """

    root: Path
    meta: DatasetMeta
    samples: Mapping[str, tuple[Any, ...]]
    sizes: Mapping[str, tuple[tuple[int, int], ...]]
    label_counts: Mapping[str, Mapping[int, int]]
    notes: tuple[str, ...]
    scoring: Mapping[str, dict]

    @property
    def task(self) -> str:
        return 'segmentation' if self.meta.labels else 'classification'

    def load(self, sample: Any) -> tuple[np.ndarray, Any]:
        """Return the ``[H,W,C]`` image, and its ``[H,W]`` label map or its class label."""
        image, labels = self.meta.bands.read(sample.image), self.meta.labels
        return image, sample.read_labels(labels) if labels else sample.label


def index_dataset(
    root: str | Path,
    splits: Sequence[str] | None = SPLITS,
    labels: Labels | None = None,
    *,
    task: str | None = 'segmentation',
    bands: Bands | None = None,
    held_out: str | None = None,
    reading: str | None = None,
    image_bits: int | None = None,
    mask_orientation: str | None = None,
    num_classes: int | None = None,
    training_splits: Sequence[str] | None = None,
    split_record: SplitRecord | None = None,
    resume: bool = False,
) -> DatasetIndex:
    """List ``root`` once and validate its files. Raises a UserError that lists the invalid ones.

    Args:
        splits: The splits to index, which must exist. None selects all that exist.
        labels, bands, held_out: Those of a trained model, which the data must match.
        task: ``'segmentation'``, ``'classification'``, or None to detect it from the layout.
        reading: The format reader to use if several match.
        image_bits: Shift 16-bit images down from this depth, instead of measuring their range.
        mask_orientation: Whether masks of EXIF-rotated images align with the ``'upright'`` or
            the ``'stored'`` pixels, where the files are ambiguous.
        num_classes: The model's. Unnamed mask ids up to ``num_classes - 1`` are not renumbered.
        training_splits: The splits that will be trained on. The default is ``train``, or none if
            ``held_out`` is given and ``splits`` lacks ``train``.
        split_record: That of a trained model, whose training images are not scored.
        resume: Restore the splits that ``held_out`` and ``split_record`` describe.
    """
    if mask_orientation not in (None, 'upright', 'stored'):
        raise UserError(f"mask_orientation is {mask_orientation!r}; expected 'upright' or 'stored'")
    if training_splits is None:
        training_splits = ['train'] * (held_out is None or 'train' in (splits or SPLITS))
    is_legacy = resume and split_record and split_record.uses_legacy_lists
    custom_splits = set(splits or ()).difference(STANDARD_SPLITS)
    files = (LegacyFileIndex if is_legacy else FileIndex)(Path(root), custom_splits)
    split_request = SplitRequest(splits or (), training_splits, held_out, split_record, resume)
    request = _Request(split_request, labels, bands, image_bits, mask_orientation, num_classes)
    if candidate := select_format(files, task, reading):
        return _index_masks(files, candidate, request)
    return _index_class_directories(files, request)


class _Request(NamedTuple):
    """The arguments of ``index_dataset`` that apply after the format is selected."""

    splits: SplitRequest
    labels: Labels | None
    bands: Bands | None
    image_bits: int | None
    mask_orientation: str | None
    num_classes: int | None


def _index_masks(files: FileIndex, candidate: Candidate, request: _Request) -> DatasetIndex:
    root = files.root
    labels, class_file = find_listed_classes(files, candidate, request.labels)
    listed = sorted(candidate.samples, key=lambda sample: get_stem(str(sample.image)))
    splits = SplitPlan(root, listed, request.splits)
    samples = {n: listed[n] for n in splits.list_indices()}
    images, masks = scan_samples(root, samples, candidate.errors)

    labels = resolve_labels(candidate, samples, masks, labels, request.labels, request.num_classes)
    if labels is None:
        splits.assign_splits({}, {})  # Raises an error that names the missing split.
    assert labels
    counts = count_labels(root, samples, masks, labels, class_file)
    classes = {n: counts[n].keys() - {labels.ignore_index} for n in samples}
    assignment = splits.assign_splits(images, classes)

    used = [n for indices in assignment.values() for n in indices]
    aligned, errors = align_masks(samples, images, masks, used, request.mask_orientation)
    samples |= aligned
    meta = DatasetMeta(
        labels.classes,
        tuple(map(tuple, select_palette(labels, masks.values()))),
        labels,
        reading=candidate.name,
        mask_orientation=request.mask_orientation,
        has_unrotated_masks=request.mask_orientation == 'stored'
        or any(sample.mask_orientation != 1 for sample in aligned.values()),
    )
    excluded = {listed[n].image for n in splits.unassigned} - {samples[n].image for n in used}
    notes = describe_format(candidate, labels, class_file, sorted(excluded))
    index = _build_index(meta, splits, assignment, samples, images, counts, request, notes, errors)
    for split, indices in assignment.items():
        min_classes = (
            2 if split == 'train' else int(bool(request.splits.required) or split == 'val')
        )
        if len(set().union(*(classes[n] for n in indices))) < min_classes:
            raise UserError(f'{root}: fewer than {min_classes} classes occur in its {split} split')
    return index


def _index_class_directories(files: FileIndex, request: _Request) -> DatasetIndex:
    """Index ``root/[SPLIT/]CLASS/**``. A split may lack training classes, but not add any."""
    root, entries = files.root, sorted(class_directories.read(files))
    # Competitions publish their test images without classes.
    unlabeled = [entry for entry in entries if not entry.name and entry.split in (None, 'test')]
    listed = [entry for entry in entries if entry.name or entry.split not in (None, 'test')]
    if not listed:
        raise UserError(f'{root}: found no class directories. It contains:{files.describe()}')
    if not isinstance(files, LegacyFileIndex):
        listed = apply_split_lists(files, listed)
    splits = SplitPlan(root, listed, request.splits)
    selected = {n: listed[n] for n in splits.list_indices()}
    training = [entry for entry in listed if entry.split == 'train'] or listed
    names = sorted({entry.name for entry in training if entry.name})
    classes = request.labels.classes if request.labels else tuple(names)
    labels = {normalize_name(name): label for label, name in enumerate(classes)}
    with ScanCache(root) as scan:
        images = dict(
            zip(selected, scan.summarize_images([e.image for e in selected.values()]), strict=True)
        )
    unknown = {e.name: e.image for e in selected.values() if e.name and e.name not in labels}
    errors = [
        *(f'{e.image}: not inside a class directory' for e in selected.values() if not e.name),
        *(f'{image.parent}: {name} is not a training class' for name, image in unknown.items()),
        *collect_errors(list(images.values())),
    ]
    raise_errors(root, errors or ['it has one class; expected at least 2'] * (len(classes) < 2))

    assignment = splits.assign_splits(images, {n: [e.name] for n, e in selected.items()})
    samples = {n: ClassifiedImage(e.image, labels[e.name or '']) for n, e in selected.items()}
    counts = {n: {sample.label: 1} for n, sample in samples.items()}
    notes = ['Read as one directory of images per class.']
    if skipped := [entry.image for entry in unlabeled] + [
        listed[n].image for n in splits.unassigned
    ]:
        notes.append(describe_skipped(skipped, 'images are in no class or split'))
    meta = DatasetMeta(classes)
    return _build_index(meta, splits, assignment, samples, images, counts, request, notes, [])


def _build_index(
    meta: DatasetMeta,
    splits: SplitPlan,
    assignment: dict[str, list[int]],
    samples: Mapping[int, Any],
    images: dict[int, Summary],
    counts: dict[int, dict[int, int]],
    request: _Request,
    notes: list[str],
    errors: list[str],
) -> DatasetIndex:
    """Infer the bands, and group the per-sample values by split."""
    # An excluded copy still shows how the training directory's images are stored.
    copies = {samples[n].image: images[n] for n in splits.train_copies}
    used = {samples[n].image: images[n] for group in assignment.values() for n in group} | copies
    training = {samples[n].image: images[n] for n in splits.indices.get('train', [])} | copies
    bands = infer_bands(training or used, used, request.bands, request.image_bits, errors)
    raise_errors(splits.root, errors)
    root, groups = str(splits.root.absolute()), assignment.items()
    return DatasetIndex(
        splits.root,
        replace(
            meta,
            bands=bands,
            held_out=splits.held_out or '',
            data_root=root,
            split_record=splits.record,
        ),
        MappingProxyType({split: tuple(samples[n] for n in group) for split, group in groups}),
        MappingProxyType(
            {split: tuple(tuple(images[n]['size']) for n in group) for split, group in groups}
        ),
        MappingProxyType({split: _sum_counts(counts[n] for n in group) for split, group in groups}),
        (*notes, *describe_bands(bands, used), *splits.notes),
        MappingProxyType(splits.scoring),
    )


def _sum_counts(counts: Iterable[dict[int, int]]) -> Mapping[int, int]:
    total: Counter = Counter()
    for sample_counts in counts:
        for label, count in sample_counts.items():
            total[label] += count
    return MappingProxyType(total)
