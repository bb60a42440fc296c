"""A ``classes.txt`` template for masks whose colors or ids have no class."""

import contextlib
import hashlib
from collections import Counter
from pathlib import Path

from spformer_mm.fileio.atomic import atomic_write
from spformer_mm.fileio.cache import get_cache_directory

from .labels import IGNORE_NAME, Labels, get_gray_values
from .masks import GRAY, MISSING
from .summaries import Summary

_MAX_TEMPLATE_LINES = 1000
# A longer template is saved to a file, to keep the error message short.
_MAX_PRINTED_LINES = 24


def find_blended_values(masks: dict[Path, Summary]) -> set[int]:
    """Return the values that interpolation created. A single one is a boundary class."""
    totals: Counter = Counter()
    edge_totals: Counter = Counter()
    for mask in masks.values():
        counts = dict(zip(mask['values'], mask['counts'], strict=True))
        totals.update(counts)
        edge_totals.update({value: counts.get(value, 0) for value in mask.get('edge_values', ())})
    blended = {value for value, count in edge_totals.items() if count > totals[value] / 2}
    is_minority = sum(totals[value] for value in blended) < totals.total() / 3
    return blended if len(blended) > 1 and is_minority else set()


def format_proposed_classes(masks: dict[Path, Summary], labels: Labels | None) -> str:
    """Return an error message suffix: the masks' colors or ids as a ``classes.txt`` template."""
    by_color = any(mask['kind'] == 'colour' for mask in masks.values())
    pixel_counts = _count_pixels(masks, by_color)
    names = {}
    if labels and (by_color or labels.ids):
        for value, label in (labels.by_color if by_color else labels.by_id).items():
            names[value] = labels.classes[label] if label < len(labels.classes) else IGNORE_NAME
    blended = find_blended_values(masks).difference(names)
    values = [value for value, _ in pixel_counts.most_common(_MAX_TEMPLATE_LINES)]
    lines = []
    for index, value in enumerate(values if by_color else sorted(values)):
        name = names.get(value, f'class_{index if by_color else value}')
        name = IGNORE_NAME if value in blended else name
        line = f'{name} #{value:06x}' if by_color else f'{value} {name}'
        lines.append(f'{line:<32} # {pixel_counts[value] / pixel_counts.total():.2%}')
    if omitted_count := len(pixel_counts) - len(values):
        lines.append(f'# ... and {omitted_count:,} more')
    kind, template = 'colors' if by_color else 'ids', '\n'.join(lines)
    message = (
        '\nResizing appears to have blended the edges; export the masks again with '
        'nearest-neighbor interpolation, or ignore the blends.'
    ) * bool(blended or omitted_count)
    advice = (
        'as classes.txt in the data directory, and edit the names. Equal names are merged, and '
        f'pixels named {IGNORE_NAME} are ignored.'
    )
    if len(lines) > _MAX_PRINTED_LINES:
        digest = hashlib.sha256(template.encode()).hexdigest()[:16]
        path = get_cache_directory('class-lists') / f'{digest}.txt'
        with contextlib.suppress(OSError):  # Without a writable cache, the template is printed.
            with atomic_write(path) as stream:
                stream.write(f'{template}\n'.encode())
            return (
                f'{message}\n{path} lists the {len(values)} {kind} in the masks. Save it {advice}'
            )
    return (
        f'{message}\nAll {kind} in the masks follow, with their pixel fractions. Save the lines '
        f'{advice}\n\n{template}'
    )


def _count_pixels(masks: dict[Path, Summary], by_color: bool) -> Counter:
    pixel_counts: Counter = Counter()
    for mask in masks.values():
        kind, palette = mask['kind'], mask['palette']
        grays = get_gray_values(kind, mask['values'], palette) or {}
        for value, count in zip(mask['values'], mask['counts'], strict=True):
            if kind == 'grey' and value == MISSING:
                continue
            if not by_color:
                value = grays.get(value, value)
            elif kind == 'palette' and value < len(palette):
                value = palette[value]
            elif kind != 'colour':
                value = min(value * 255 if kind == 'bit' else value, 255) * GRAY
            pixel_counts[value] += count
    return pixel_counts
