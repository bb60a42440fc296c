"""Vector annotations, and their rasterization into masks."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from spformer_mm.errors import UserError
from spformer_mm.fileio.decoding import check_image_size, open_pillow_image

from .labels import BACKGROUND, LABELS_VERSION
from .masks import Mask, decode_mask

# LabelMe's defaults, in pixels, for shapes without an area.
_LINE_WIDTH, _POINT_RADIUS = 10, 5
# The coordinate limit, in image sizes. Rasterizing a longer edge can take gigabytes.
_MAX_COORDINATE_RATIO = 16


class Geometry(NamedTuple):
    """One object.

    Attributes:
        kind: COCO's ``'polygons'`` or ``'rle'``, YOLO's ``'unit polygons'``, CVAT's ``'box rle'``,
            ``'file'`` for the path of a binary mask, or a LabelMe shape type.
    """

    name: str
    kind: str
    geometry: Any
    is_box: bool = False


class VectorAnnotation(NamedTuple):
    """The shapes of one image.

    Attributes:
        source: The annotation file.
        size: ``(height, width)`` from that file, or else from the image.
        is_upright: Coordinates refer to the image with its EXIF orientation applied.
        sort_by_area: Draw smaller shapes over larger ones, instead of in file order.
        is_relative: Coordinates are fractions of the EXIF-oriented image times ``size``, even if
            ``size`` is that of the stored pixels. Label Studio exports them so.
        scale: The factors for the x and y coordinates of polygons.
        version: The ``Labels.version`` whose rules apply.
    """

    source: Path
    shapes: Sequence[Geometry]
    size: tuple[int, int] | None = None
    is_upright: bool = True
    sort_by_area: bool = True
    is_relative: bool = False
    scale: tuple[float, float] = (1, 1)
    version: int = LABELS_VERSION

    def list_mask_files(self) -> list[Path]:
        return [shape.geometry for shape in self.shapes if shape.kind == 'file']

    def draw(self) -> Mask:
        try:
            return self._rasterize()
        except UserError:
            raise
        except (ValueError, TypeError, KeyError, IndexError, OverflowError, OSError) as error:
            raise UserError(f'{self.source}: a shape cannot be rasterized: {error}') from error

    def _rasterize(self) -> Mask:
        assert self.size is not None
        try:
            check_image_size(*self.size)
        except UserError as error:
            raise ValueError(error) from None
        names = list(dict.fromkeys([BACKGROUND, *(shape.name for shape in self.shapes)]))
        kind = self.shapes[0].kind if self.shapes else 'polygons'
        size, is_upright = self.size, self.is_upright
        order: Any = 'C'
        layers: Any
        if kind == 'file':
            layers, is_upright = _read_mask_files(self.shapes)
            size = layers[0][1].shape
        elif kind == 'unit polygons' and self.version > 1:
            layers = _rasterize_yolo(self.shapes, size)
        elif kind in ('polygons', 'unit polygons', 'rle', 'box rle'):
            layers, order = _rasterize_coco(self, size), 'F'
        else:
            layers = ((shape, _rasterize_labelme(shape, size)) for shape in self.shapes)
        dtype = np.min_scalar_type(len(names))
        values = np.zeros(size, dtype, order)
        for shape, region in layers:
            np.copyto(values, dtype.type(names.index(shape.name)), where=region)
        return Mask(np.ascontiguousarray(values), 'named', names, is_upright)


def _read_mask_files(shapes: Sequence[Geometry]) -> tuple[list, bool]:
    """Return ``(shape, bool mask [H,W])`` by decreasing area, and whether they are oriented."""
    layers: list[tuple[Geometry, np.ndarray]] = []
    for shape in shapes:
        mask = decode_mask(shape.geometry)
        if layers and mask.values.shape != layers[0][1].shape:
            raise UserError(f'{shape.geometry}: its size differs from {shapes[0].geometry}')
        try:
            layers.append((shape, mask.select_foreground()))
        except UserError as error:
            raise UserError(f'{shape.geometry}: {error} of the class {shape.name!r}') from None
    return sorted(layers, key=lambda layer: -np.count_nonzero(layer[1])), mask.is_upright


def _rasterize_yolo(shapes: Sequence[Geometry], size: tuple[int, int]) -> Any:
    """Yield ``(shape, bool mask [H,W])`` as Ultralytics fills them: truncated, with the outline."""

    def fill_polygon(shape: Geometry) -> np.ndarray:
        points = _parse_points(shape.geometry[0], size).astype(np.float32)
        corners = (points * np.array(size[::-1], np.float32)).astype(np.int32)
        return cv2.fillPoly(np.zeros(size, np.uint8), [corners], (1,)).view(bool)

    ordered = sorted(shapes, key=lambda s: (not s.is_box, -np.count_nonzero(fill_polygon(s))))
    return ((shape, fill_polygon(shape)) for shape in ordered)


def _parse_points(coordinates: Any, size: tuple[int, int], scale: Any = 1) -> np.ndarray:
    points = np.asarray(coordinates, np.float64).reshape(-1, 2) * scale
    if not (np.abs(points) <= _MAX_COORDINATE_RATIO * max(size)).all():
        raise ValueError('a point is NaN or far outside the image')
    return points


def _rasterize_coco(annotation: VectorAnnotation, size: tuple[int, int]) -> Any:
    """Yield ``(shape, bool mask [H,W])`` in drawing order, with boxes first."""
    from pycocotools import mask as coco

    encoded = []
    for shape in annotation.shapes:
        if shape.kind == 'box rle':
            counts, box = shape.geometry
            rle = coco.encode(_decode_box_rle(counts, box, size))
        elif shape.kind == 'rle':
            rle = shape.geometry
            if tuple(rle['size']) != size:
                raise ValueError(f'the RLE has size {rle["size"]}; expected {[*size]}')
            counts = rle['counts']
            if _count_rle_pixels(counts) != math.prod(size):
                raise ValueError(f'the RLE does not cover the {math.prod(size)} pixels exactly')
            rle = rle if isinstance(counts, str) else coco.frPyObjects(rle, *size)
        else:
            scale = size[::-1] if shape.kind == 'unit polygons' else annotation.scale
            polygons = [_parse_points(polygon, size, scale).ravel() for polygon in shape.geometry]
            if not (polygons := [polygon.tolist() for polygon in polygons if len(polygon) >= 6]):
                continue
            rle = coco.merge(coco.frPyObjects(polygons, *size))
        encoded.append((shape, rle))
    if annotation.sort_by_area:
        encoded.sort(key=lambda item: -int(coco.area(item[1])))
    encoded.sort(key=lambda item: not item[0].is_box)
    return ((shape, coco.decode(rle).view(bool)) for shape, rle in encoded)


def _decode_box_rle(counts: np.ndarray, box: Sequence[int], size: tuple[int, int]) -> np.ndarray:
    """Decode row-major run lengths within ``box`` (left, top, width, height) to uint8 ``[H,W]``."""
    left, top, width, height = box
    if min(box) < 0 or left + width > size[1] or top + height > size[0]:
        raise ValueError(f'the mask at {[*box]} exceeds the image')
    if _count_rle_pixels(counts) != width * height:
        raise ValueError(f'the RLE does not cover the {width * height} pixels exactly')
    pixels = np.zeros(size, np.uint8, 'F')
    runs = np.repeat(np.arange(len(counts)) % 2, counts)
    pixels[top : top + height, left : left + width] = runs.reshape(height, width)
    return pixels


def _count_rle_pixels(counts: str | np.ndarray) -> int:
    """Return an RLE's pixel count, or -1 if malformed, which can crash pycocotools."""
    if not isinstance(counts, str):
        return -1 if counts.min() < 0 else counts.sum()
    runs: list[int] = []
    run = shift = 0
    for code in counts.encode('ascii'):
        code -= 48
        if not 0 <= code < 64 or shift > 30:
            return -1
        run, shift = run | (code & 31) << shift, shift + 5
        if not code & 32:
            run -= (code & 16) << shift - 4
            runs.append(run + (runs[-2] if len(runs) > 2 else 0))
            run = shift = 0
    return -1 if shift or min(runs, default=0) < 0 else sum(runs)


def _rasterize_labelme(shape: Geometry, size: tuple[int, int]) -> np.ndarray:
    """Rasterize ``shape`` to a bool mask ``[H,W]`` with Pillow, as LabelMe does."""
    from PIL import Image, ImageDraw

    coordinates, patch_bytes = shape.geometry
    points = [(x, y) for x, y in _parse_points(coordinates, size).tolist()]
    canvas = Image.new('1', size[::-1])
    draw = ImageDraw.Draw(canvas)
    xs, ys = zip(*points, strict=True)
    if shape.kind in ('polygon', 'oriented_rectangle', 'rotation'):
        if len(points) > 2:
            draw.polygon(points, fill=1, outline=1)
    elif shape.kind == 'rectangle':
        draw.rectangle([min(xs), min(ys), max(xs), max(ys)], fill=1, outline=1)
    elif shape.kind in ('line', 'linestrip'):
        draw.line(points, fill=1, width=_LINE_WIDTH)
    elif shape.kind in ('circle', 'point', 'points'):
        radius = math.dist(*points) if shape.kind == 'circle' else _POINT_RADIUS
        for x, y in points[:1] if shape.kind == 'circle' else points:
            draw.ellipse([x - radius, y - radius, x + radius, y + radius], fill=1, outline=1)
    elif shape.kind == 'mask':
        patch = np.asarray(open_pillow_image(io.BytesIO(patch_bytes)).convert('L')) > 0
        canvas.paste(Image.fromarray(patch), (int(min(xs)), int(min(ys))))
    else:
        raise ValueError(f'unknown LabelMe shape_type {shape.kind!r}')
    return np.asarray(canvas) != 0
