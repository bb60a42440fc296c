"""Select the annotation format, and convert the masks' values to labels."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from .class_lookup import build_heading_error
from .class_templates import format_proposed_classes
from .formats import ClassificationLayoutError, select_candidate
from .formats.candidate import Candidate, Sample
from .formats.class_directories import check_class_names
from .formats.file_index import FileIndex
from .label_inference import (
    build_unnamed_labels,
    check_instance_ids,
    infer_labels,
    infer_mask_orientation,
    infer_orientation_convention,
)
from .labels import LABELS_VERSION, WHITE_VALUES, Labels
from .masks import LOSSY_MASK_ERROR, MISSING
from .messages import describe_skipped, raise_errors
from .rasterization import VectorAnnotation
from .scan import ScanCache, collect_errors
from .summaries import Summary


def select_format(files: FileIndex, task: str | None, reading: str | None) -> Candidate | None:
    """Return the segmentation format of ``files``, or None to read them as class directories."""
    if task != 'classification':
        try:
            return select_candidate(files, reading)
        except ClassificationLayoutError:
            if task:
                raise
    check_class_names(files)
    return None


def resolve_labels(
    candidate: Candidate,
    samples: dict[int, Sample],
    masks: dict[int, Summary],
    labels: Labels | None,
    model_labels: Labels | None,
    num_classes: int | None,
) -> Labels | None:
    """Complete the listed ``labels`` from the mask values. Returns None if there is no evidence.

    Also sets the version of the rules for the vector annotations in ``samples``.
    """
    version = model_labels.version if model_labels else LABELS_VERSION
    labels = labels and replace(labels, version=version)
    if candidate.is_vector:
        for n, sample in samples.items() if version != LABELS_VERSION else ():
            assert isinstance(sample.mask, VectorAnnotation)
            samples[n] = sample._replace(mask=sample.mask._replace(version=version))
        return labels
    # The test split is excluded, so that the classes do not depend on whether it is indexed.
    evidence = [n for n in samples if samples[n].split != 'test'] or list(samples)
    if not evidence:
        return labels
    summaries = {samples[n].source: masks[n] for n in evidence}
    if labels:
        if candidate.first_line_labels and not model_labels:
            labels = _resolve_first_line(candidate, labels, summaries)
        return infer_labels(summaries, labels)
    labels = infer_labels(summaries, None)
    if labels.id_limit == num_classes:
        return infer_labels(summaries, build_unnamed_labels(num_classes)) if labels.ids else labels
    if labels.white != 'threshold':
        check_instance_ids(summaries, samples[evidence[0]].image)
    return labels


def _resolve_first_line(candidate: Candidate, labels: Labels, masks: dict[Path, Summary]) -> Labels:
    """Return the reading of the class list's first line in which the last class has pixels."""
    assert candidate.first_line_labels
    ids = {
        value for mask in masks.values() for value in mask['values'] if value != mask.get('nodata')
    }
    is_binary = any(mask.get('soft') for mask in masks.values())
    id_limit = 2 if is_binary else max({1} | ids - {*WHITE_VALUES, MISSING}) + 1
    if id_limit < len(labels.classes):
        raise build_heading_error(candidate.class_file, candidate.first_line_labels.classes[0])
    if id_limit > len(labels.classes):
        return candidate.first_line_labels
    heading = candidate.first_line_labels.classes[0]
    candidate.notes.append(f'The line {heading!r} is a heading: the masks have {id_limit} ids.')
    return labels


def align_masks(
    samples: dict[int, Sample],
    images: dict[int, Summary],
    masks: dict[int, Summary],
    indices: list[int],
    mask_orientation: str | None,
) -> tuple[dict[int, Sample], list[str]]:
    """Return the samples at ``indices`` with their masks aligned, and the errors."""
    errors: list[str] = []
    # The size of a vector annotation does not show how its polygons were drawn.
    pending = {n for n in samples if _has_unoriented_polygons(samples[n], images[n], masks[n])}
    evidence = [n for n in samples if n not in pending]
    convention = mask_orientation or infer_orientation_convention(
        [images[n] for n in evidence], [masks[n] for n in evidence]
    )
    aligned = {
        n: _align_polygons(samples[n], images[n], mask_orientation, errors)
        if n in pending
        else _align_mask(samples[n], images[n], masks[n], convention, errors)
        for n in indices
    }
    return aligned, errors


def _has_unoriented_polygons(sample: Sample, image: Summary, mask: Summary) -> bool:
    """Return whether polygons have the stored size of an image that EXIF rotates or flips."""
    annotation = sample.mask
    if (
        image['orientation'] == 1
        or mask['is_upright']
        or not isinstance(annotation, VectorAnnotation)
    ):
        return False
    is_transposed = image['orientation'] >= 5
    return (
        annotation.version > 1
        and mask['size'] == image['size'][:: -1 if is_transposed else 1]
        and (annotation.is_relative or (is_transposed and mask['size'] != image['size']))
        and all(shape.kind == 'polygons' for shape in annotation.shapes)
    )


def _align_polygons(
    sample: Sample, image: Summary, convention: str | None, errors: list[str]
) -> Sample:
    annotation, (height, width) = sample.mask, image['size']
    assert isinstance(annotation, VectorAnnotation) and annotation.size
    if convention == 'stored':
        return sample._replace(mask_orientation=image['orientation'])
    if annotation.shapes and not (convention or annotation.is_relative):
        errors.append(
            f'{sample.image}: is {width}x{height} with its EXIF orientation, but {sample.source} '
            f"says {height}x{width}. Set mask_orientation to 'stored' if the polygons were drawn "
            "on the unrotated pixels, or to 'upright' if they were drawn on the rotated image and "
            'scaled to that size, as Label Studio does'
        )
    # A point beyond the declared size shows that the coordinates were not scaled to it.
    limits = np.add(annotation.size[::-1], 1)
    polygons = [polygon for shape in annotation.shapes for polygon in shape.geometry]
    is_scaled = annotation.is_relative or all(
        (np.reshape(p, (-1, 2)) <= limits).all() for p in polygons
    )
    scale = (width / annotation.size[1], height / annotation.size[0]) if is_scaled else (1, 1)
    return sample._replace(mask=annotation._replace(size=(height, width), scale=scale))


def scan_samples(
    root: Path, samples: dict[int, Sample], errors: list[str]
) -> tuple[dict[int, Summary], dict[int, Summary]]:
    """Summarize the images and the masks, and set missing annotation sizes in ``samples``."""
    counts = Counter((sample.image, sample.split) for sample in samples.values())
    errors = errors + [f'{image}: is annotated twice' for (image, _), n in counts.items() if n > 1]
    with ScanCache(root) as scan:
        paths = [sample.image for sample in samples.values()]
        images = dict(zip(samples, scan.summarize_images(paths), strict=True))
        for n, sample in samples.items():
            if isinstance(sample.mask, VectorAnnotation) and not sample.mask.size:
                size = tuple(images[n].get('size', (1, 1)))
                samples[n] = sample._replace(mask=sample.mask._replace(size=size))
        masks = scan.summarize_masks([sample.mask for sample in samples.values()], paths)
    raise_errors(root, errors + collect_errors([*images.values(), *masks]))
    return images, dict(zip(samples, masks, strict=True))


def count_labels(
    root: Path,
    samples: dict[int, Sample],
    masks: dict[int, Summary],
    labels: Labels,
    class_file: Path | None,
) -> dict[int, dict[int, int]]:
    """Return each mask's pixel count per label. Raises UserError for values without a label."""
    counts, errors = {}, {}
    for n, mask in masks.items():
        try:
            if labels.white != 'threshold' and mask.get('lossy'):
                raise ValueError(f'{LOSSY_MASK_ERROR}; export it as PNG, like the rest')
            label_by_value = labels.map_values(
                mask['kind'], mask['values'], mask['palette'], mask.get('nodata')
            )
        except ValueError as error:
            errors[f'{samples[n].source}: {error}'] = mask['kind']
            continue
        pixels: dict[int, int] = {}
        for value, count in zip(mask['values'], mask['counts'], strict=True):
            pixels[label_by_value[value]] = pixels.get(label_by_value[value], 0) + count
        counts[n] = pixels
    if errors:
        advice = f'\nThe classes come from {class_file}.' if class_file else ''
        if 'named' not in errors.values():
            advice += format_proposed_classes({samples[n].source: masks[n] for n in masks}, labels)
        raise_errors(root, list(errors), advice)
    return counts


def _align_mask(
    sample: Sample, image: Summary, mask: Summary, convention: str | None, errors: list[str]
) -> Sample:
    """Return ``sample`` with the EXIF orientation that aligns its mask, or append to ``errors``."""
    orientation = infer_mask_orientation(image, mask, convention)
    if orientation is None:
        errors.append(
            f'{sample.image}: has EXIF orientation {image["orientation"]}, and the orientation of '
            "its mask is ambiguous; set mask_orientation to 'upright' or 'stored'"
        )
        return sample
    if (mask['size'][::-1] if orientation >= 5 else mask['size']) != image['size']:
        sizes = ['{1}x{0}'.format(*summary['size']) for summary in (mask, image)]
        errors.append(f'{sample.source}: its size is {sizes[0]}, but {sample.image} is {sizes[1]}')
    return sample if orientation == 1 else sample._replace(mask_orientation=orientation)


def describe_format(
    candidate: Candidate, labels: Labels, class_file: Path | None, excluded: list[Path]
) -> list[str]:
    example = next((s for s in candidate.samples if s.split == 'train'), candidate.samples[0])
    notes = [f'Read as {candidate.title}, such as {example.image} with {example.source}.']
    if class_file:
        notes.append(f'The classes come from {class_file}.')
    if labels.white == 'foreground':
        notes.append('The masks are binary: white is label 1.')
    if labels.white == 'threshold':
        notes.append('The masks are binary, with soft edges or JPEG noise: the threshold is 128.')
    if labels.nodata is not None:
        notes.append(f"The masks' nodata value, {labels.nodata}, is ignored.")
    if labels.ignores_unlisted:
        notes.append('Mask values that have no class are ignored.')
    if labels.ids:
        notes.append("The masks' ids become labels from 0, and predictions contain those labels.")
    for paths, reason in (
        (candidate.unlabeled_images, 'images have no annotation'),
        (excluded, 'images are in no usual split'),
        (candidate.unmatched_annotations, 'annotations have no image'),
    ):
        if paths:
            notes.append(describe_skipped(paths, reason))
    return notes + candidate.notes
