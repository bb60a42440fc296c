"""Run a model that spformer-mm exported: pip install onnxruntime numpy opencv-python-headless

TIFF files also need: pip install tifffile imagecodecs

python spformer_runner.py model.onnx photo.jpg --out masks

from spformer_runner import Model
mask = Model('model.onnx').segment('photo.jpg')
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime

from spformer_mm.export.resizing import apply_resize_step
from spformer_mm.fileio.orientation import ORIENTATION_TAG, undo_exif_orientation
from spformer_mm.ops.windows import Placement, Windows

METADATA = 'spformer_mm'
_MAX_TILE_LOGITS = 1 << 22
_TIFF_SIGNATURES = (b'II*\0', b'MM\0*', b'II+\0', b'MM\0+')


class Model:
    """An exported model. Images are paths, or unscaled ``[H,W,C]`` arrays, RGB if in color.

    In a ``numpy.ma.MaskedArray``, the masked values are nodata, as NaN is.
    """

    def __init__(self, model: str | Path | bytes, providers: list | None = None) -> None:
        providers = providers or ['CPUExecutionProvider']
        self.session = onnxruntime.InferenceSession(model, providers=providers)
        self.settings = json.loads(self.session.get_modelmeta().custom_metadata_map[METADATA])
        self.classes, self.palette = self.settings['classes'], self.settings['palette']

    def classify(self, image: str | Path | np.ndarray) -> np.ndarray:
        """Return the class probabilities, ``[K]``."""
        logits = self._run('logits', self._preprocess(self._load_image(image)[0]))
        exponentials = np.exp(logits - logits.max())
        return exponentials / exponentials.sum()

    def segment(self, image: str | Path | np.ndarray) -> np.ndarray:
        """Return the class indices ``[H,W]``. Nodata pixels get 255, or 65535 above 255 classes."""
        (values, is_nodata), num_classes = self._load_image(image), len(self.classes)
        inputs = self._preprocess(values)
        mask = np.empty(values.shape[:2], np.min_scalar_type(num_classes))
        windows = Windows(inputs.shape[:2], self.settings['patch_size'], self.settings['windows'])
        parts = (self._run_window(inputs[crop], windows.shape) for crop in windows.crops)
        tiles = windows.iter_output_tiles(
            parts, np.concatenate, mask.shape, _MAX_TILE_LOGITS // num_classes
        )
        for logits, rows, columns in tiles:
            for axis in (windows.along, windows.across):
                logits = _interpolate_axis(logits, (rows, columns)[axis], axis)
            labels = logits.argmax(0) if len(logits) > 1 else logits[0] > self.settings['threshold']
            mask[rows.pixels, columns.pixels] = labels
        np.copyto(mask, np.iinfo(mask.dtype).max, where=is_nodata)
        return mask

    def encode_mask(self, mask: np.ndarray, image_path: str | Path | None = None) -> bytes:
        """Encode the result of ``segment`` as a PNG, in the encoding of the training masks.

        If those ignored EXIF orientations, so does this one, given ``image_path`` and Pillow.
        """
        if self.settings.get('has_unrotated_masks') and image_path:
            mask = undo_exif_orientation(mask, _read_orientation(image_path))
        table = np.array(self.settings.get('mask_values') or range(len(self.classes) + 1))
        table = table[:, ::-1] if table.ndim == 2 else table
        stored = table.astype(np.min_scalar_type(table.max()))[mask.clip(max=len(self.classes))]
        return cv2.imencode('.png', stored)[1].tobytes()

    def _run_window(self, crop: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        padded = np.full((*shape, crop.shape[2]), self.settings['padding'], np.float32)
        padded[: crop.shape[0], : crop.shape[1]] = crop
        return self._run('coarse_logits', padded)

    def _run(self, output: str, image: np.ndarray) -> np.ndarray:
        batch = np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)
        return self.session.run([output], {'image': batch})[0][0]

    def _load_image(self, image: str | Path | np.ndarray) -> tuple[np.ndarray, Any]:
        """Return the values ``[H,W,C]``, and the pixels whose bands are all nodata."""
        num_bands, limits = len(self.settings['padding']), self.settings['limits']
        image = np.atleast_3d(image if isinstance(image, np.ndarray) else read_image(image))
        image = image.repeat(3, 2) if (image.shape[2], num_bands) == (1, 3) else image
        if image.shape[2] != num_bands or image.dtype != self.settings['dtype']:
            raise ValueError(
                f'the model takes {num_bands} bands of {self.settings["dtype"]}; '
                f'got {image.shape[2]} of {image.dtype}'
            )
        values, is_missing = np.ma.getdata(image), np.ma.getmask(image)
        if limits:
            is_missing = is_missing | ~np.isfinite(values)
            values = np.where(is_missing, limits['missing'], values)
            values = values.clip(limits['least'], limits['most']).astype(np.float32)
        return values, np.all(is_missing, 2) if is_missing.ndim else False

    def _preprocess(self, image: np.ndarray) -> Any:
        steps = self.settings['resizing']
        for step in steps:
            image = apply_resize_step(image, step, step is steps[-1] and 'windows' in self.settings)
        return image


def _interpolate_axis(logits: np.ndarray, placement: Placement, axis: int) -> np.ndarray:
    centers = np.arange(placement.pixels.stop - placement.pixels.start) + 0.5
    source = (centers * placement.step + placement.offset - 0.5).clip(0, logits.shape[axis] - 1)
    before, after = (logits.take(index.astype(int), axis) for index in (source, np.ceil(source)))
    weight = (source % 1).astype(np.float32)
    return before + (after - before) * (weight[:, None] if axis == -2 else weight)


def read_image(path: str | Path) -> np.ndarray:
    """Decode a file to ``[H,W,C]`` as ``spformer-mm predict`` does, or raise ValueError."""
    if _is_tiff(path):
        return _read_tiff(path)
    content = np.fromfile(path, np.uint8)
    image: Any = cv2.imdecode(content, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if image is None:
        raise ValueError('cannot be decoded as a grayscale or RGB image')
    return np.atleast_3d(image)[..., ::-1]


def _is_tiff(path: str | Path) -> bool:
    with open(path, 'rb') as stream:
        return stream.read(4) in _TIFF_SIGNATURES


def _read_orientation(path: str | Path) -> int:
    if _is_tiff(path):
        return 1  # _read_tiff rejects any other.
    from PIL import Image

    with Image.open(path) as image:
        orientation = image.getexif().get(ORIENTATION_TAG, 1)
    return orientation if orientation in range(2, 9) else 1


def _read_tiff(path: str | Path) -> np.ndarray:
    """Return a TIFF's bands as stored. OpenCV would convert some layouts, and ignore nodata."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        series, *other_series = file.series
        page: Any = series.keyframe
        is_jpeg_rgb = (page.compression, page.photometric, series.axes) == (7, 6, 'YXS')
        conversions = {
            'several images': series.axes not in ('YX', 'YXS', 'SYX')
            or any(not (s.keyframe.is_reduced or s.keyframe.is_mask) for s in other_series),
            'a palette or another color space': page.photometric not in (1, 2) and not is_jpeg_rgb,
            'an alpha band': any(page.extrasamples),
            'an orientation': page.tags.valueof('Orientation', 1) != 1,
            'fewer than 8 bits': np.min(page.bitspersample) < 8,
            'planar JPEG compression': (page.compression, series.axes) == (7, 'SYX'),
        }
        if causes := [cause for cause, is_needed in conversions.items() if is_needed]:
            raise ValueError(f'the runner cannot read a TIFF with {causes[0]}; pass an array')
        values, nodata = series.asarray(), page.tags.valueof('GDAL_NODATA')
    values = np.moveaxis(values, 0, 2) if series.axes == 'SYX' else np.atleast_3d(values)
    if nodata is None:
        return values
    with np.errstate(over='ignore'):
        return np.ma.masked_array(values, values == float(nodata.replace(',', '.')))


def main() -> int:
    parser = argparse.ArgumentParser(description='Write masks, or print predicted classes.')
    parser.add_argument('model')
    parser.add_argument('images', type=Path, nargs='+')
    parser.add_argument('--out', type=Path, default=Path('masks'), help='no file is replaced')
    arguments, exit_code = parser.parse_args(), 0
    model = Model(arguments.model)
    for path in arguments.images:
        try:
            if 'windows' in model.settings:
                content = model.encode_mask(model.segment(path), path)
                arguments.out.mkdir(parents=True, exist_ok=True)
                with open(arguments.out / f'{path.stem}.png', 'xb') as stream:
                    stream.write(content)
            else:
                scores = model.classify(path)
                print(f'{path}: {model.classes[scores.argmax()]} {scores.max():.3f}')
        except Exception as error:  # Each codec raises different exception types.
            print(f'{path}: {error}', file=sys.stderr)
            exit_code = 1
    return exit_code


if __name__ == '__main__':
    sys.exit(main())
