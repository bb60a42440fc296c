"""Writing predicted masks in a dataset's own encoding: the inverse of ``Labels``."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spformer_mm.errors import UserError
from spformer_mm.fileio.decoding import decode_raster
from spformer_mm.fileio.encoding import encode_geotiff, encode_image, encode_labels
from spformer_mm.fileio.georeference import Georeference
from spformer_mm.fileio.orientation import undo_exif_orientation
from spformer_mm.indexing.labels import IGNORED, Labels
from spformer_mm.indexing.masks import GRAY, Mask, pack_colors, unpack_color

_NODATA_COLOR = 0xE0E0C0  # Pascal VOC's color for void pixels


@dataclass(frozen=True)
class MaskEncoding:
    """The stored value of each class.

    Attributes:
        kind: ``'grey'``, ``'palette'`` or ``'colour'``, as in ``Mask``.
        values: Each class's gray level, palette index or 0xRRGGBB color.
        ignore_value: The value that the dataset ignores, or None if it has none.
        colors: Each class's 0xRRGGBB color in a palette, then that of ``ignore_value``.
        is_unrotated: The dataset's masks ignore the EXIF orientation of their images.
    """

    kind: str
    values: tuple[int, ...]
    ignore_value: int | None = None
    colors: tuple[int, ...] = ()
    is_unrotated: bool = False

    @property
    def table(self) -> np.ndarray:
        """The stored values ``[K+1]``, or RGB ``[K+1,3]``. The last one is for nodata pixels."""
        values = [*self.values, self.values[0] if self.ignore_value is None else self.ignore_value]
        if self.kind == 'colour':
            return np.array([unpack_color(value) for value in values], np.uint8)
        return np.array(values, np.min_scalar_type(max(values)))

    @property
    def palette(self) -> list[int]:
        """The 0xRRGGBB color of each of the 256 palette indices; empty for other kinds."""
        colors = dict(zip([*self.values, self.ignore_value], self.colors, strict=False))
        return [colors.get(index, 0) for index in range(256)] if self.kind == 'palette' else []

    def encode_png(self, mask: np.ndarray, image_path: str | Path | None = None) -> bytes:
        """Encode the class indices ``[H,W]`` of an image. Any index past the classes is nodata."""
        if self.is_unrotated and image_path:
            mask = undo_exif_orientation(mask, decode_raster(image_path).orientation)
        if self.kind == 'colour':
            return encode_image(Path('mask.png'), _apply_table(self.table[:, ::-1], mask))
        stored, palette = _apply_table(self.table, mask), [*map(unpack_color, self.palette)]
        return encode_labels(stored, np.iinfo(stored.dtype).max + 1, palette)

    def encode_tiff(self, mask: np.ndarray, georeference: Georeference) -> bytes:
        """Encode ``mask`` as one band that declares its nodata value. Colors go in a palette."""
        encoding = self
        if self.kind == 'colour':
            indices = tuple(range(len(self.values)))
            unused_color = _find_unused_color(self.values)
            colors = (
                *self.values,
                unused_color if self.ignore_value is None else self.ignore_value,
            )
            is_small = len(indices) <= 255
            encoding = MaskEncoding('palette' if is_small else 'grey', indices, None, colors)
        if (nodata := encoding.ignore_value) is None:
            limit = 255 if max(encoding.values) <= 255 and len(self.values) <= 255 else 65535
            nodata = max(set(range(limit + 1)).difference(encoding.values))
        encoding = replace(encoding, ignore_value=nodata)
        stored, palette = _apply_table(encoding.table, mask), [*map(unpack_color, encoding.palette)]
        return encode_geotiff(stored, georeference, nodata, palette)


def _apply_table(table: np.ndarray, mask: np.ndarray) -> np.ndarray:
    stored = np.empty((*mask.shape, *table.shape[1:]), table.dtype)
    for top in range(0, len(mask), 256):  # take converts its indices to int64.
        table.take(mask[top : top + 256], 0, stored[top : top + 256], 'clip')
    return stored


def select_mask_encoding(
    dataset_meta: dict, reduce_zero_label: bool = False, palette: Sequence = ()
) -> MaskEncoding:
    """Return the encoding of the dataset's masks.

    Args:
        reduce_zero_label: An upstream dataset's masks count from 1, and ignore 0.
        palette: RGB colors that display the classes, where a palette PNG reads back the same.
    """
    if stored_labels := dataset_meta.get('labels'):
        labels = Labels(**stored_labels)
    else:
        classes = dataset_meta['classes']
        # A subset of an upstream dataset's classes keeps the whole dataset's ids in its masks.
        label_map = dataset_meta.get('label_map') or {n: n for n in range(len(classes))}
        ids = [(int(n) + reduce_zero_label, k) for n, k in label_map.items() if k < len(classes)]
        labels = Labels(classes, ids=(*[(0, IGNORED)] * reduce_zero_label, *ids))
    for encoding in _iter_candidates(labels, palette):
        # The reader decides, so that this module never repeats its rules.
        for candidate in (encoding, replace(encoding, ignore_value=None)):
            if _is_read_back(candidate, labels):
                return replace(candidate, is_unrotated='has_unrotated_masks' in dataset_meta)
    raise UserError(f'no mask can store all of these classes:\n{labels.to_text()}')


def _iter_candidates(labels: Labels, palette: Sequence) -> Iterator[MaskEncoding]:
    """Yield the possible encodings, starting with the closest to the dataset's masks."""
    ignore_index, indices = labels.ignore_index, range(len(labels.classes))
    id_by_label = {label: value for value, label in reversed(labels.by_id.items())}
    ids = tuple(id_by_label.get(label, label) for label in indices)
    ignore_id = id_by_label.get(ignore_index, 65535 if max(ids) > 255 else ignore_index)
    ignore_color = next((c for c, k in labels.by_color.items() if k == ignore_index), None)
    colors = labels.colours
    if labels.white == 'threshold':
        yield from (MaskEncoding('grey', values) for values in ((0, 255), (255, 0)))
    if labels.greys_are_colours and colors:
        if all(color % GRAY == 0 for color in (*colors, ignore_color or 0)):
            ignore_gray = None if ignore_color is None else ignore_color // GRAY
            yield MaskEncoding('grey', tuple(color // GRAY for color in colors), ignore_gray)
        yield MaskEncoding('colour', colors, ignore_color)
    if labels.white == 'foreground':
        yield MaskEncoding('grey', (ids[0], 255, *ids[2:]), ignore_id)
    if len(palette) >= len(ids) and max(*ids, ignore_id) <= 255:
        displayed = colors or pack_colors(np.array(palette[: len(ids)])).tolist()
        last = _find_unused_color([*labels.by_color]) if ignore_color is None else ignore_color
        yield MaskEncoding('palette', ids, ignore_id, (*displayed, last))
    yield MaskEncoding('grey', ids, ignore_id)
    if colors:
        yield MaskEncoding('colour', colors, ignore_color)


def _find_unused_color(colors: Sequence[int]) -> int:
    return next(color for color in range(_NODATA_COLOR, 1 << 24) if color not in colors)


def _is_read_back(encoding: MaskEncoding, labels: Labels) -> bool:
    values, expected = list(encoding.values), list(range(len(labels.classes)))
    if encoding.ignore_value is not None:
        values, expected = [*values, encoding.ignore_value], [*expected, labels.ignore_index]
    try:
        actual = labels.apply(Mask(np.array([values]), encoding.kind, encoding.palette))
    except ValueError:
        return False
    return actual[0].tolist() == expected
