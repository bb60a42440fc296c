"""A contact sheet of a dataset's images and labels, as training reads them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from spformer_mm.fileio.encoding import encode_image
from spformer_mm.fileio.outputs import Outputs
from spformer_mm.indexing.bands import to_display_bgr
from spformer_mm.indexing.index import DatasetIndex
from spformer_mm.indexing.palette import build_default_palette
from spformer_mm.indexing.sampling import select_evenly_spaced

from .drawing import draw_overlay
from .legend import format_label, load_font

_WIDTH, _HEIGHT, _LINE_HEIGHT, _GAP = 320, 240, 22, 6
_COLUMNS, _ROWS = 4, 6
_MAX_LEGEND_ENTRIES = 120


def write_data_sheet(index: DatasetIndex, path: Path, overwrite: bool) -> None:
    """Write evenly spaced samples of each split to the image file ``path``."""
    samples, labels = [s for split in index.samples.values() for s in split], index.meta.labels
    inputs = {sample.image for sample in samples} | {sample.source for sample in samples if labels}
    for sample in samples if labels and labels.mask_directories else ():
        inputs.update(sample.mask.list_mask_files())
    outputs = Outputs.from_file(path, inputs, overwrite)
    sheet = _draw_mask_sheet(index) if labels else _draw_class_sheet(index)
    outputs.write(path, encode_image(path, sheet))


def _draw_mask_sheet(index: DatasetIndex) -> np.ndarray:
    """Return a BGR sheet of each image beside its mask, with a legend of the visible classes."""
    labels, count = index.meta.labels, len(index.meta.classes)
    assert labels
    samples = []
    for split, sample in _select_samples(index.samples, _COLUMNS * _ROWS // 2):
        image, mask = index.load(sample)
        mask = np.minimum(_resize_to_tile(mask, cv2.INTER_NEAREST_EXACT), count)
        samples.append(
            (f'{split}: {sample.image.name}', _resize_to_tile(to_display_bgr(image)), mask)
        )
    visible = np.unique(np.concatenate([mask.ravel() for *_, mask in samples]))
    palette: Any = np.zeros((count + 1, 3), np.uint8)
    if labels.colours:
        palette[:count] = index.meta.palette
    else:
        # Label 0 stays black, and only the classes on the sheet are assigned a hue.
        palette[np.union1d(visible, 0)] = build_default_palette(len(np.union1d(visible, 0)))
    palette[count] = 255
    tiles = []
    for title, image, mask in samples:
        tiles += [(image, title), (draw_overlay(image, mask, palette), '')]
    names = [*(f'{label} {name}' for label, name in enumerate(labels.classes)), '(ignored)']
    legend = [(names[label], palette[label].tolist()) for label in visible]
    return _draw_sheet(tiles, legend[:_MAX_LEGEND_ENTRIES])


def _draw_class_sheet(index: DatasetIndex) -> np.ndarray:
    """Return a BGR sheet of images captioned with their class names."""
    tiles = []
    for split, sample in _select_samples(index.samples, _COLUMNS * _ROWS):
        image, label = index.load(sample)
        tiles.append(
            (_resize_to_tile(to_display_bgr(image)), f'{split}: {index.meta.classes[label]}')
        )
    return _draw_sheet(tiles, [])


def _select_samples(splits: Mapping[str, Sequence], count: int) -> Iterator[tuple[str, Any]]:
    for split, members in splits.items():
        for index in select_evenly_spaced(len(members), max(count // len(splits), 1)):
            yield split, members[index]


def _resize_to_tile(array: np.ndarray, interpolation: int = cv2.INTER_AREA) -> np.ndarray:
    height, width = array.shape[:2]
    scale = min(_WIDTH / width, _HEIGHT / height)
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    return cv2.resize(array, size, interpolation=interpolation)


def _draw_sheet(
    tiles: list[tuple[np.ndarray, str]], legend: list[tuple[str, list[int]]]
) -> np.ndarray:
    column_width = _WIDTH + _GAP
    row_height = max(len(tile) for tile, _ in tiles) + _LINE_HEIGHT + _GAP
    legend_top = -(-len(tiles) // _COLUMNS) * row_height
    height = legend_top + -(-len(legend) // _COLUMNS) * _LINE_HEIGHT
    sheet = Image.new('RGB', (_COLUMNS * column_width, height), 'white')
    draw = ImageDraw.Draw(sheet)

    def draw_text(text: str, left: int, top: int) -> None:
        draw.text((left, top + 3), format_label(text, 36), 'black', load_font())

    for index, (tile, title) in enumerate(tiles):
        left, top = index % _COLUMNS * column_width, index // _COLUMNS * row_height
        draw_text(title, left + 2, top)
        sheet.paste(Image.fromarray(tile[..., ::-1]), (left, top + _LINE_HEIGHT))
    for index, (name, color) in enumerate(legend):
        left = index % _COLUMNS * column_width + 2
        top = legend_top + index // _COLUMNS * _LINE_HEIGHT
        draw.rectangle((left, top + 3, left + 16, top + 19), tuple(color), 'black')
        draw_text(name, left + 22, top)
    return np.ascontiguousarray(np.asarray(sheet)[..., ::-1])
