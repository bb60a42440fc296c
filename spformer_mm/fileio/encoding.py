"""Encoding of images and label maps into file contents."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import Image

from spformer_mm.errors import UserError

from .atomic import atomic_write
from .orientation import ORIENTATION_TAG, undo_exif_orientation

if TYPE_CHECKING:  # It imports tifffile, which is slow.
    from .georeference import Georeference

_GDAL_NODATA_TAG = 42113


def encode_image(path: Path, image: np.ndarray) -> bytes:
    """Encode a BGR ``[H,W,3]`` or gray ``[H,W]`` image in the format of ``path``'s suffix."""
    success, data = cv2.imencode(path.suffix, image)
    if not success:
        raise UserError(f'{path}: this format cannot encode an image of shape {image.shape}')
    return data.tobytes()


def encode_labels(labels: np.ndarray, num_classes: int, palette: Sequence = ()) -> bytes:
    """Encode ``labels`` ``[H,W]`` as PNG: 8-bit with the RGB ``palette``, or 16-bit if needed."""
    stream = io.BytesIO()
    dtype = np.uint8 if num_classes <= 256 else np.uint16
    image = Image.fromarray(labels.astype(dtype, copy=False))
    if len(palette) and num_classes <= 256:
        image.putpalette(np.array(palette, np.uint8)[:num_classes].tobytes().ljust(768, b'\0'))
    image.save(stream, 'PNG', compress_level=1)
    return stream.getvalue()


def encode_geotiff(
    band: np.ndarray, georeference: 'Georeference', nodata: int, palette: Sequence = ()
) -> bytes:
    """Encode ``band`` ``[H,W]`` in the stored orientation that the georeferencing tags use."""
    import tifffile

    orientation, stream = georeference.orientation, io.BytesIO()
    tags: Any = [*georeference.tags, (_GDAL_NODATA_TAG, 's', 0, str(nodata))]
    tags += [(ORIENTATION_TAG, 'H', 1, orientation)] * (orientation != 1)
    colormap = np.array(palette, np.uint16).T * 257 if len(palette) else None
    stored = undo_exif_orientation(band, orientation)
    tifffile.imwrite(
        stream, stored, compression='zlib', metadata=None, colormap=colormap, extratags=tags
    )
    return stream.getvalue()


def write_image(path: Path, image: np.ndarray) -> None:
    """Write ``image`` atomically with no overwrite check. Command outputs use ``Outputs``."""
    with atomic_write(path) as stream:
        stream.write(encode_image(path, image))
