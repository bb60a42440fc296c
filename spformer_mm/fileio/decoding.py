"""Decoding of image and mask files into their stored values."""

import contextlib
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageOps,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    WebPImagePlugin,
)

from spformer_mm.errors import UserError

from .orientation import ORIENTATION_TAG, apply_exif_orientation

MAX_PIXELS = 128_000_000
MAX_SIDE_LENGTH = 1_000_000  # the PNG encoder's limit, which applies to predicted masks
MAX_VALUES = 4 * MAX_PIXELS
TIFF_SIGNATURES = (b'II*\0', b'MM\0*', b'II+\0', b'MM\0+')

_GDAL_NODATA_TAG = 42113
# Prefixes of the TIFF codecs that have both a lossless and a lossy mode, with no tag for it.
_OPTIONALLY_LOSSY_CODECS = ('JPEG2000', 'JPEG_2000', 'APERIO_JP2000', 'JPEGX', 'LERC')
# Image.open would apply Pillow's own size limit, which only a global setting can change.
_PILLOW_CLASSES = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    GifImagePlugin.GifImageFile,
    PpmImagePlugin.PpmImageFile,
    WebPImagePlugin.WebPImageFile,
)


class Raster(NamedTuple):
    """A file's stored values, with the EXIF ``orientation`` applied.

    Attributes:
        values: ``[H,W,C]`` in the file's band order, without ``alpha``; ``bool`` for 1-bit files.
        palette: RGB ``[N,3]``, if ``values`` are palette indices.
        alpha: ``[H,W]``, the band that the file declares as alpha.
        lossy: Whether the compression alters values, or None if the file does not declare it.
        photometric: The TIFF photometric interpretation, or None for other formats.
        depth: The bits per sample that a TIFF, PGM or PPM file declares.
    """

    values: np.ndarray
    orientation: int = 1
    palette: np.ndarray | None = None
    alpha: np.ndarray | None = None
    lossy: bool | None = False
    photometric: str | None = None
    depth: int | None = None
    nodata: float | None = None


def decode_raster(path: str | Path) -> Raster:
    """Decode the file at ``path``. Every failure raises a UserError that names the file."""
    try:
        with open(path, 'rb') as stream:
            is_tiff = stream.peek(4).startswith(TIFF_SIGNATURES)
            raster = _decode_tiff(stream) if is_tiff else _decode_non_tiff(stream)
    except UserError as error:
        raise UserError(f'{path}: {error}') from None
    except Exception as error:  # Each codec raises different exception types.
        cause = getattr(error, 'strerror', None) or 'the file is damaged or truncated'
        raise UserError(f'{path}: {cause}') from error
    orientation = int(raster.orientation) if raster.orientation in range(2, 9) else 1
    values = apply_exif_orientation(raster.values, orientation)
    alpha = None if raster.alpha is None else apply_exif_orientation(raster.alpha, orientation)
    return raster._replace(values=values, alpha=alpha, orientation=orientation)


def from_pillow(image: Image.Image) -> Raster:
    """Convert a Pillow image to a ``Raster``, applying its EXIF orientation."""
    check_image_size(image.height, image.width)
    image = ImageOps.exif_transpose(image)
    if image.mode not in ('RGB', 'RGBA', 'F') and not image.mode.startswith('I'):
        image = image.convert('RGBA' if image.mode in ('LA', 'PA') else 'RGB')
    values = np.atleast_3d(np.asarray(image))
    values = values.astype(values.dtype.newbyteorder('='), copy=False)
    return Raster(values[..., :3], alpha=values[..., 3] if image.mode == 'RGBA' else None)


def check_image_size(height: int, width: int, num_bands: int = 1) -> None:
    """Raise UserError if an image of this shape is empty or exceeds a size limit."""
    for actual, limit, unit in (
        (height * width, MAX_PIXELS, 'pixels'),
        (max(height, width), MAX_SIDE_LENGTH, 'pixels per side'),
        (height * width * num_bands, MAX_VALUES, 'values over all bands'),
    ):
        if actual > limit:
            raise UserError(f'more than {limit:,} {unit}, the limit; got {actual:,}')
    if min(height, width, num_bands) < 1:
        raise UserError(f'the image is empty: {width}x{height} pixels, {num_bands} bands')


def open_pillow_image(stream: BinaryIO) -> Any:
    """Parse the header of a non-TIFF ``stream``, and return its undecoded Pillow image."""
    for image_class in _PILLOW_CLASSES:
        stream.seek(0)
        with contextlib.suppress(SyntaxError, OSError):
            header = image_class(stream)
            check_image_size(header.height, header.width)
            return header
    raise UserError('not an image, or damaged')


def _decode_non_tiff(stream: BinaryIO) -> Raster:
    header = open_pillow_image(stream)
    if getattr(header, 'is_animated', False):
        raise UserError('contains multiple frames; save each as its own file')
    # PngImageFile.getexif decodes every pixel in case the tag comes last; the base class doesn't.
    orientation = Image.Image.getexif(header).get(ORIENTATION_TAG, 1)
    # OpenCV cannot return palette indices, and Pillow cannot decode 16-bit color.
    if header.mode in ('P', '1') or header.format == 'GIF':
        indices = np.asarray(header)[..., None]
        if header.mode == '1':
            return Raster(indices != 0, orientation)
        palette = np.array(header.getpalette() or [], np.uint8).reshape(-1, 3)
        return Raster(indices, orientation, palette if len(palette) else None)
    stream.seek(0)
    content = stream.read()
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise UserError('the file is damaged or truncated')
    pixels = np.atleast_3d(pixels)
    alpha = pixels[..., 3] if pixels.shape[2] == 4 else None
    lossy, depth = header.format == 'JPEG' or _is_lossy_webp(content), None
    if header.format == 'PPM' and pixels.dtype == np.uint16 and header.tile[0].codec_name != 'raw':
        depth = header.tile[0].args[-1].bit_length()  # of the declared maximum value
    return Raster(pixels[..., 2::-1], orientation, alpha=alpha, lossy=lossy, depth=depth)


def _is_lossy_webp(content: bytes) -> bool:
    offset = 12 if content[8:12] == b'WEBP' else len(content)
    while (chunk_type := content[offset : offset + 4]) not in (b'VP8 ', b'VP8L', b''):
        chunk_size = int.from_bytes(content[offset + 4 : offset + 8], 'little')
        offset += 8 + chunk_size + chunk_size % 2
    return chunk_type == b'VP8 '


def _decode_tiff(stream: BinaryIO) -> Raster:
    import tifffile  # Slow to import, and most datasets contain no TIFF.

    stream.seek(0)
    with tifffile.TiffFile(stream) as file:
        series, *other_series = file.series
        if any(not (s.keyframe.is_reduced or s.keyframe.is_mask) for s in other_series):
            raise UserError('contains multiple images; save each as its own file')
        page: Any = series.keyframe
        axis_order = _find_hwc_axes(series.axes, series.shape)
        shape = [series.shape[axis] for axis in axis_order]
        check_image_size(*shape)
        check_image_size(1, 1, page.tiledepth * page.tilelength * page.tilewidth or 1)
        if len(series) > 1 and any(other is None or other.parent is not file for other in series):
            raise UserError('some TIFF pages are missing or stored in other files')
        photometric = tifffile.PHOTOMETRIC(page.photometric).name
        codec = tifffile.COMPRESSION(page.compression).name
        is_jpeg = codec in ('JPEG', 'OJPEG', 'ALT_JPEG', 'JPEG_LOSSY')
        is_planar = page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
        if photometric.endswith('LAB'):
            raise UserError(f'has the color space {photometric}; save it as RGB')
        if is_jpeg and is_planar and photometric == 'RGB':
            # Each plane is a grayscale JPEG, which tifffile would try to decode as RGB.
            page.photometric = tifffile.PHOTOMETRIC.MINISBLACK
        try:
            stored = series.asarray(maxworkers=1)
        except NotImplementedError as error:
            raise UserError(f'{error}; save it as an RGB TIFF or PNG') from error
        lossy = None if codec.startswith(_OPTIONALLY_LOSSY_CODECS) else is_jpeg
        if codec.startswith('WEBP'):
            stream.seek(max(page.dataoffsets))
            lossy = _is_lossy_webp(stream.read())
        coefficients = page.tags.valueof('YCbCrCoefficients', (299, 1000, 587, 1000, 114, 1000))
        reference = page.tags.valueof('ReferenceBlackWhite')
        nodata = page.tags.valueof(_GDAL_NODATA_TAG)
        orientation, colormap = page.tags.valueof(ORIENTATION_TAG, 1), page.colormap
    if stored.dtype.kind not in 'biuf':
        raise UserError(f'has dtype {stored.dtype}; expected integers or floats')
    values = np.moveaxis(stored, axis_order, range(len(axis_order))).reshape(*shape[:2], -1)
    alpha, palette = None, None
    if page.extrasamples and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED:
        values, alpha = values[..., :-1], values[..., -1]
    # Image codecs return interleaved YCbCr as RGB.
    is_converted = page.compression in tifffile.TIFF.IMAGE_COMPRESSIONS and not is_planar
    if photometric == 'YCBCR' and values.shape[2] == 3 and not is_converted:
        values, photometric = _convert_ycbcr_to_rgb(values, coefficients, reference), 'RGB'
    if photometric == 'PALETTE' and values.shape[2] == 1:
        palette = (colormap.T >> 8 if colormap.max() > 255 else colormap.T).astype(np.uint8)
    return Raster(
        values,
        orientation,
        palette,
        alpha,
        lossy=lossy,
        photometric=photometric,
        depth=page.bitspersample if isinstance(page.bitspersample, int) else None,
        nodata=None if nodata is None else float(nodata.replace(',', '.')),
    )


def _convert_ycbcr_to_rgb(values: np.ndarray, coefficients: Any, reference: Any) -> np.ndarray:
    """Apply TIFF 6.0, section 21. Both tag values are flat (numerator, denominator) pairs."""
    maximum = np.iinfo(values.dtype).max
    center = maximum // 2 + 1
    red_weight, green_weight, blue_weight = np.divide(coefficients[::2], coefficients[1::2])
    bounds: Any = [0, maximum, center, maximum, center, maximum]
    if reference is not None:
        bounds = np.divide(reference[::2], reference[1::2])
    black, white = np.array(bounds, np.float32).reshape(3, 2).T
    scales = np.array([maximum, center - 1, center - 1], np.float32) / (white - black)
    red, blue = 2 - 2 * red_weight, 2 - 2 * blue_weight
    green = [1, -blue * blue_weight / green_weight, -red * red_weight / green_weight]
    matrix = np.array([[1, 0, red], green, [1, blue, 0]], np.float32)
    return ((values - black) * scales @ matrix.T).round().clip(0, maximum).astype(values.dtype)


def _find_hwc_axes(axes: str, shape: tuple[int, ...]) -> list[int]:
    """Return the indices of the row, column and band axes. Pages are bands, except on Z or T."""
    band_axes = [i for i, axis in enumerate(axes) if axis not in 'YX' and shape[i] > 1]
    if len(band_axes) > 1 or any(axes[i] in 'ZT' for i in band_axes):
        raise UserError(f'is an image stack ({axes} {shape}); save each as its own file')
    # Without options, tifffile writes each row of an [H,W,C] array as a page.
    if axes == 'QYX' and shape[2] < min(shape[:2]):
        return [0, 1, 2]
    return [axes.index('Y'), axes.index('X'), *band_axes]
