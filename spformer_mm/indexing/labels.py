"""A dataset's classes, and the mapping from stored mask values to labels."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .masks import GRAY, MISSING, Mask, count_values, unpack_color

IGNORE_NAME = '__ignore__'
WHITE_VALUES = {255, 65535}
BACKGROUND = 'background'
IGNORED = -1  # the label of ignored values in ``ids`` and ``more_colours``
# Version 2 ignores declared nodata, fills YOLO polygons as Ultralytics does, and does not assume
# that polygons refer to the stored pixels of an EXIF-rotated image.
LABELS_VERSION = 2


@dataclass(frozen=True)
class Labels:
    """The parameters for reading a dataset's masks. Checkpoints store the field names.

    Attributes:
        colours: 0xRRGGBB per class, or empty.
        white: The role of gray 255 (or 65535): ``'ignore'``, ``'foreground'``, or None if unknown.
            With ``'threshold'``, every gray level from 128 up is foreground.
        greys_are_colours: Gray masks store class colors instead of class ids.
        ids: ``(stored id, label)`` pairs. If empty, the stored ids are the labels. The first
            pair of a label has the id to write for it.
        more_colours: ``(color, label)`` pairs, for classes with several colors.
        ignores_unlisted: Ids and colors without a class are ignored, and are not an error.
        nodata: The value of ignored pixels, if the masks declare one or contain -1.
        mask_directories: Per class, the directory of its binary masks, or ``''`` if it has none.
            Empty unless the dataset has one mask directory per class.
        foreground_value: The nonzero value of the masks in ``mask_directories``.
        version: The ``LABELS_VERSION`` that the model was trained with.
    """

    classes: tuple[str, ...]
    colours: tuple[int, ...] = ()
    ignore_colour: int | None = None
    white: str | None = None
    greys_are_colours: bool = False
    ids: tuple[tuple[int, int], ...] = ()
    more_colours: tuple[tuple[int, int], ...] = ()
    ignores_unlisted: bool = False
    nodata: int | None = None
    mask_directories: tuple[str, ...] = ()
    foreground_value: int | None = None
    version: int = field(default=1, compare=False)

    def __post_init__(self) -> None:
        # JSON and configs deserialize tuples as lists.
        for name in ('classes', 'colours', 'mask_directories'):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        for name in ('ids', 'more_colours'):
            object.__setattr__(self, name, tuple(map(tuple, getattr(self, name))))

    @property
    def ignore_index(self) -> int:
        return 255 if len(self.classes) <= 255 else 65535

    @property
    def by_color(self) -> dict[int, int]:
        table = {color: label for label, color in enumerate(self.colours)}
        if self.ignore_colour is not None:
            table[self.ignore_colour] = self.ignore_index
        return table | self._build_table(self.more_colours)

    @property
    def by_id(self) -> dict[int, int]:
        return self._build_table(self.ids) or {label: label for label in range(len(self.classes))}

    @property
    def id_limit(self) -> int:
        return max(self.ids)[0] + 1 if self.ids else len(self.classes)

    def _build_table(self, pairs: Iterable[tuple[int, int]]) -> dict[int, int]:
        return {key: self.ignore_index if label == IGNORED else label for key, label in pairs}

    def map_values(
        self, kind: str, values: Collection[int], palette: Sequence, nodata: int | None = None
    ) -> dict[int, int]:
        """Map each of a ``Mask``'s unique ``values`` to its label, or raise ValueError."""
        missing = {nodata} if nodata is not None and self.is_nodata_ignored(nodata) else set()
        if kind == 'grey':
            missing.add(MISSING)
        valid = [value for value in values if value not in missing]
        mapping = self._map_valid_values(kind, valid, palette) if valid else {}
        return mapping | {value: self.ignore_index for value in missing if value in values}

    def is_nodata_ignored(self, nodata: int) -> bool:
        """Return False for 0 in a binary mask, where GIS programs declare it but it is a class."""
        is_background = nodata == 0 and len(self.classes) == 2 and 0 in self.by_id
        return self.version > 1 and not is_background

    def _map_valid_values(self, kind: str, values: list[int], palette: Sequence) -> dict[int, int]:
        if kind == 'named':
            return {value: self._map_name(palette[value]) for value in values}
        if kind == 'colour':
            return self._map_colors({value: value for value in values})
        if self.white == 'threshold':
            return self._map_by_threshold(kind, values, palette)
        if kind == 'palette':
            colors = {value: palette[value] for value in values if value < len(palette)}
            table, ids = self.by_color, self._build_table(self.ids)
            # Treat the palette as display-only, unless it contradicts the class colors.
            if len(set(colors.values())) == len(values) and any(
                color in table and table[color] != ids.get(value, value)
                for value, color in colors.items()
            ):
                return self._map_colors(colors)
        if kind == 'bit' and self.greys_are_colours:
            return self._map_colors({value: value * 255 * GRAY for value in values})
        if kind == 'bit' and 255 in dict(self.ids) and 1 not in dict(self.ids):
            return self._map_ids({value: value * 255 for value in values}, None)
        grays = get_gray_values(kind, values, palette, self.id_limit)
        if grays is None:
            return self._map_ids({value: value for value in values}, 'ignore')
        if self.greys_are_colours:
            return self._map_colors({value: gray * GRAY for value, gray in grays.items()})
        return self._map_ids(grays, self.white)

    def _add_unlisted(self, table: dict[int, int], keys: Iterable[int]) -> dict[int, int]:
        return dict.fromkeys(keys, self.ignore_index) | table if self.ignores_unlisted else table

    def _map_colors(self, colors: dict[int, int]) -> dict[int, int]:
        table = self._add_unlisted(self.by_color, colors.values())
        if unknown := [tuple(unpack_color(c)) for c in colors.values() if c not in table]:
            raise ValueError(f'colors with no class: {", ".join(map(str, unknown[:3]))}')
        return {value: table[color] for value, color in colors.items()}

    def _map_ids(self, ids: dict[int, int], white: str | None) -> dict[int, int]:
        table = self._add_unlisted(self.by_id, ids.values())
        if unknown := sorted(n for n in ids.values() if n not in table and n not in WHITE_VALUES):
            raise ValueError(
                f'id {unknown[-1]} has no class; add the line "{unknown[-1]} NAME" or '
                f'"{unknown[-1]} {IGNORE_NAME}" to classes.txt'
                if self.ids
                else f'label {unknown[-1]} is out of range for {len(self.classes)} classes; '
                f'expected 0 to {len(self.classes) - 1}, or {self.ignore_index} to ignore'
            )
        white_label = 1 if white == 'foreground' else self.ignore_index
        return {value: table.get(n, white_label) for value, n in ids.items()}

    def _map_by_threshold(self, kind: str, values: Collection[int], palette: Sequence) -> dict:
        grays = get_gray_values(kind, values, palette)
        if grays is None or set(grays.values()) in ({1}, {0, 1}):
            return self._map_ids(grays or {value: value for value in values}, 'ignore')
        black = self.by_color.get(0, 0) if 255 * GRAY in self.by_color else 0
        return {value: 1 - black if gray >= 128 else black for value, gray in grays.items()}

    def _map_name(self, name: str) -> int:
        if name == IGNORE_NAME:
            return self.ignore_index
        if name in self.classes:
            return self.classes.index(name)
        if is_background(name) and (backgrounds := [*filter(is_background, self.classes)]):
            return self.classes.index(backgrounds[0])
        raise ValueError(f'{name!r} is not one of the classes')

    def apply(self, mask: Mask) -> np.ndarray:
        """Return the labels ``[H,W]`` of ``mask``: uint8, or uint16 above 255 classes."""
        mapping = self.map_values(mask.kind, count_values(mask.values), mask.palette, mask.nodata)
        dtype = np.min_scalar_type(self.ignore_index)
        if all(value == label for value, label in mapping.items()):
            return mask.values.astype(dtype)
        table = np.zeros(max(mapping) + 1, dtype)
        table[list(mapping)] = list(mapping.values())
        return table[mask.values]

    def to_text(self) -> str:
        """Serialize the classes in the ``classes.txt`` format."""
        lines = []
        for label, name in [*enumerate(self.classes), (self.ignore_index, IGNORE_NAME)]:
            ids = [f'{n} ' for n, target in self._build_table(self.ids).items() if target == label]
            colors = [f' #{c:06x}' for c, target in self.by_color.items() if target == label]
            for n in range(max(len(ids), len(colors), name != IGNORE_NAME)):
                prefix, color = (p[n % len(p)] if p else '' for p in (ids, colors))
                lines.append(f'{prefix}{name}{color}\n')
        return ''.join(lines)


def is_background(name: str) -> bool:
    return name.strip('_').casefold() == BACKGROUND


def get_gray_values(
    kind: str, values: Collection[int], palette: Sequence[int], id_limit: int = 256
) -> dict[int, int] | None:
    """Map each of ``values`` to its gray level, or return None if the mask is not grayscale.

    PNG optimizers rewrite a gray mask with a palette of gray levels in arbitrary order.
    """
    if kind == 'grey':
        return {value: value for value in values}
    if kind != 'palette' or max(values) >= len(palette):
        return None
    if not all(c % GRAY == 0 and (c // GRAY < id_limit or c == 255 * GRAY) for c in palette):
        return None
    grays = {value: palette[value] // GRAY for value in values}
    return grays if len(set(grays.values())) == len(grays) else None
