"""Dataset-wide inference of the masks' label encoding and EXIF orientation."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from spformer_mm.errors import UserError

from .class_templates import find_blended_values, format_proposed_classes
from .formats.names import split_words
from .labels import IGNORE_NAME, IGNORED, LABELS_VERSION, WHITE_VALUES, Labels, get_gray_values
from .masks import GRAY, LOSSY_MASK_ERROR, MISSING
from .summaries import Summary

# Fewer intermediate gray levels than this are classes, even if they occur only on edges.
_MIN_SOFT_GRAY_LEVELS = 3
# Fewer ids than this that count up in each mask may be nested classes, such as organ and tumor.
_MIN_INSTANCE_IDS = 4


def infer_labels(masks: dict[Path, Summary], listed: Labels | None) -> Labels:
    """Infer ``Labels`` from mask summaries and any ``listed`` classes. Ambiguity is an error."""
    nodata = next((mask['nodata'] for mask in masks.values() if 'nodata' in mask), None)
    valid = {path: _drop_missing(mask, listed) for path, mask in masks.items()}
    labels = _infer_encoding({path: mask for path, mask in valid.items() if mask['values']}, listed)
    if nodata is None or not labels.is_nodata_ignored(nodata):
        return labels
    if not listed and nodata in labels.by_id and len(labels.classes) > 2:
        labels = _build_sparse_labels(labels.by_id.keys() - {nodata})
    return replace(labels, nodata=nodata)


def build_unnamed_labels(num_classes: int) -> Labels:
    """Return the labels ``class_0``, ``class_1``, ... of masks that store label numbers."""
    names = tuple(f'class_{number}' for number in range(num_classes))
    return Labels(names, version=LABELS_VERSION)


def _drop_missing(mask: Summary, listed: Labels | None) -> Summary:
    missing = {MISSING} if mask['kind'] == 'grey' else set()
    # A nodata value of 0 may still be a class, which Labels decides once the classes are known.
    if mask.get('nodata') and (not listed or listed.is_nodata_ignored(mask['nodata'])):
        missing.add(mask['nodata'])
    if missing.isdisjoint(mask['values']):
        return mask
    counts = {v: n for v, n in zip(mask['values'], mask['counts'], strict=True) if v not in missing}
    return mask | {'values': list(counts), 'counts': list(counts.values())}


def _infer_encoding(masks: dict[Path, Summary], listed: Labels | None) -> Labels:
    if _has_soft_binary_masks(masks, listed):
        return replace(listed or build_unnamed_labels(2), white='threshold')
    if listed and listed.white == 'threshold':
        listed = replace(listed, white='foreground')
    id_limit = listed.id_limit if listed else 256
    grays: dict[Path, set[int]] = {}
    ids: dict[Path, set[int]] = {}
    for path, mask in masks.items():
        if levels := get_gray_values(mask['kind'], mask['values'], mask['palette'], id_limit):
            grays[path] = set(levels.values())
        elif mask['kind'] != 'colour':
            ids[path] = set(mask['values'])
    all_grays = set().union(*grays.values())

    if listed and listed.colours:
        has_color_masks = any(mask['kind'] == 'colour' for mask in masks.values())
        if all(gray * GRAY in listed.by_color for gray in all_grays) and (
            has_color_masks or max(all_grays, default=0) >= id_limit
        ):
            return replace(listed, greys_are_colours=True)
        if _has_gray_class_colors(listed, all_grays):
            white = [(255 * GRAY, IGNORED)] * (
                255 in all_grays and 255 * GRAY not in listed.by_color
            )
            more_colors = (*listed.more_colours, *white)
            return replace(listed, greys_are_colours=True, more_colours=more_colors)
    elif color_masks := [path for path, mask in masks.items() if mask['kind'] == 'colour']:
        template = format_proposed_classes(masks, listed)
        raise UserError(f'{color_masks[0]}: colors with no class.{template}')
    else:
        _check_palettes_match({path: masks[path] for path in ids})

    labels = listed or _infer_unnamed_labels(grays | ids, masks)
    if labels.white or not all_grays & WHITE_VALUES.difference(dict(labels.ids)):
        return labels
    return replace(labels, white=_infer_white_mode(grays, len(labels.classes)))


def _has_gray_class_colors(listed: Labels, grays: set[int]) -> bool:
    """Return whether gray levels small enough to be ids are the listed colors of the classes."""
    colors = {gray * GRAY for gray in grays - WHITE_VALUES}
    if listed.version == 1 or listed.ids or not (colors - {0}) & listed.by_color.keys():
        return False
    return colors <= listed.by_color.keys() or all(c % GRAY == 0 for c in listed.colours)


def _has_soft_binary_masks(masks: dict[Path, Summary], listed: Labels | None) -> bool:
    """Return whether all masks are binary, and some have antialiasing or JPEG noise."""
    soft = [mask for mask in masks.values() if mask.get('soft')]
    jpegs = [path for path, mask in masks.items() if mask.get('lossy')]
    if not soft and not jpegs:
        return False
    non_binary = [path for path, m in masks.items() if not m.get('soft', _is_binary(m))]
    grays = set().union(*map(_get_gray_levels, soft))
    constant, isolated, foreground = np.sum([[0, 0, 0], *(m['gray_lines'] for m in soft)], 0)
    has_gray_class = not listed and constant > max(isolated / 2, foreground / 100)
    if listed and (len(listed.classes) != 2 or listed.white == 'ignore'):
        message = f'{jpegs and jpegs[0]}: {LOSSY_MASK_ERROR}, but the classes are not binary'
    elif non_binary or has_gray_class:
        path = (
            non_binary[0]
            if non_binary
            else max(masks, key=lambda p: masks[p].get('gray_lines', []))
        )
        message = f'{path}: {LOSSY_MASK_ERROR}, and this one has other gray levels'
    elif jpegs or (listed and listed.white == 'threshold'):
        return True
    else:
        midtones = grays - {0, 255}
        is_unlisted = not listed or not midtones <= listed.by_id.keys()
        has_levels = len(midtones) >= _MIN_SOFT_GRAY_LEVELS and min(midtones) < 128 <= max(midtones)
        return is_unlisted and has_levels
    if jpegs:
        raise UserError(f'{message}. Export the masks again from their source, as PNG')
    return False


def _get_gray_levels(mask: Summary) -> set[int]:
    levels = get_gray_values(mask['kind'], mask['values'], mask['palette'])
    return set(levels.values() if levels else mask['values'])


def _is_binary(mask: Summary) -> bool:
    return mask['kind'] == 'bit' or _get_gray_levels(mask) <= {0, 255}


def check_instance_ids(masks: dict[Path, Summary], image: Path) -> None:
    """Raise UserError if the unnamed ids of ``masks`` appear to number objects, not classes."""
    ids = {
        path: set(mask['values']).difference(WHITE_VALUES, (0, MISSING, mask.get('nodata')))
        for path, mask in masks.items()
    }
    id_sets = [values for values in ids.values() if values]
    all_ids = set().union(*id_sets)
    if len(all_ids) < 2:
        return
    path = max(ids, key=lambda path: len(ids[path]))
    # The dataset's name, which the path of an image has too, says nothing about the masks.
    words = set(split_words(str(path))).difference(split_words(str(image)))
    is_named = not {'instance', 'instances', 'inst'}.isdisjoint(words)
    counts_up = all(max(values) == len(values) for values in id_sets) and (
        len(all_ids) >= _MIN_INSTANCE_IDS and len({len(values) for values in id_sets}) > 2
    )
    is_unique = sum(map(len, id_sets)) == len(all_ids) >= 2 * len(id_sets) >= 2 * _MIN_INSTANCE_IDS
    if is_named or counts_up or is_unique:
        raise UserError(
            f'{path}: its {len(ids[path])} ids appear to number instances, not classes. To merge '
            f'all objects into one class, save these lines as classes.txt; if the ids '
            f'are classes, list their names there.\n\n0 background\n1..{max(254, *all_ids)} object'
        )


def _build_sparse_labels(ids: set[int]) -> Labels:
    names = tuple(f'class_{class_id}' for class_id in sorted(ids))
    pairs = tuple((class_id, label) for label, class_id in enumerate(sorted(ids)))
    is_dense = max(ids) < len(ids)
    return Labels(names, ids=() if is_dense else pairs, version=LABELS_VERSION)


def _infer_unnamed_labels(masks: dict[Path, set[int]], summaries: dict[Path, Summary]) -> Labels:
    if blended := find_blended_values(summaries):
        path = next(
            path for path, mask in summaries.items() if blended.intersection(mask['values'])
        )
        raise UserError(
            f'{path}: {len(blended)} values, such as {min(blended)}, occur only on the edges '
            f'between other values.{format_proposed_classes(summaries, None)}'
        )
    all_values = set().union(*masks.values())
    class_ids = all_values - WHITE_VALUES
    max_id = max(class_ids, default=0)
    if 255 in all_values:
        in_sequence = max_id > 255 and {254, 256} <= class_ids
        # Values that are sparse or reach almost 255 suggest gray levels or antialiasing.
        if not in_sequence and (max_id >= 224 or (max_id >= 32 and 2 * len(class_ids) < max_id)):
            path = next(path for path, values in masks.items() if max_id in values)
            raise UserError(
                f'{path}: the masks contain {max_id} and 255, so 255 may be a class or '
                f'ignored.{format_proposed_classes(summaries, None)}'
            )
    if 2 <= len(class_ids) <= max_id / 2 and not (255 in all_values and max_id > 255):
        return _build_sparse_labels(class_ids)
    return build_unnamed_labels(max(max_id + 1, 2))


def _infer_white_mode(grays: dict[Path, set[int]], num_classes: int) -> str:
    white = {path: values - WHITE_VALUES for path, values in grays.items() if values & WHITE_VALUES}
    if any(others - {0} for others in white.values()):
        return 'ignore'
    labeled = [path for path, values in grays.items() if values - WHITE_VALUES - {0}]
    if num_classes == 2 and not labeled:
        return 'foreground'
    if labeled and (num_classes > 2 or not any(white.values())):
        return 'ignore'
    conflict = f'{labeled[0]} uses label 1' if labeled else f'there are {num_classes} classes'
    raise UserError(
        f'{next(iter(white))}: has only 0 and 255, while {conflict}, so 255 may be foreground or '
        f'ignored. Use one encoding, or add the line {IGNORE_NAME} to classes.txt to ignore 255'
    )


def _check_palettes_match(masks: dict[Path, Summary]) -> None:
    """Reject per-file palettes, in which one color has different indices in different files."""
    first_use: dict[int, tuple[int, Path]] = {}
    for path, mask in masks.items():
        indices = {mask['palette'][v]: v for v in mask['values'] if v < len(mask['palette'])}
        if len(indices) < len(mask['values']):
            continue
        for color, value in indices.items():
            other_value, other_path = first_use.setdefault(color, (value, path))
            if other_value != value and 255 not in (value, other_value):
                raise UserError(
                    f'{path}: color #{color:06x} has index {value} here and {other_value} in '
                    f'{other_path}. List the class colors in classes.txt, as "name R G B"'
                )


def infer_mask_orientation(image: Summary, mask: Summary, convention: str | None) -> int | None:
    """Return the EXIF orientation for a mask, or None if it is ambiguous without ``convention``."""
    if image['orientation'] == 1 or mask['is_upright']:
        return 1
    if image['orientation'] >= 5 and image['size'][0] != image['size'][1]:
        return 1 if mask['size'] == image['size'] else image['orientation']
    return {'upright': 1, 'stored': image['orientation'], None: None}[convention]


def infer_orientation_convention(images: list[Summary], masks: list[Summary]) -> str | None:
    """Return ``'upright'`` or ``'stored'`` if all unambiguous samples agree, otherwise None."""
    orientations = {
        infer_mask_orientation(image, mask, None)
        for image, mask in zip(images, masks, strict=True)
        if image['orientation'] != 1 and not mask['is_upright']
    }
    conventions = {'upright' if value == 1 else 'stored' for value in orientations if value}
    return conventions.pop() if len(conventions) == 1 else None
