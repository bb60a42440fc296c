"""Converting the images that ``Predictor`` takes to the model's bands and scale."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from torch import Tensor

from spformer_mm.errors import UserError
from spformer_mm.fileio.decoding import decode_raster, from_pillow
from spformer_mm.indexing.bands import BandImage, Bands

Image = str | Path | np.ndarray | Tensor | PIL.Image.Image
Images = Image | Iterable[Image]


class ScaledImage(np.ndarray):
    """An image that ``Bands.apply`` has already scaled; ``read_image`` returns it unchanged."""

    is_nodata: np.ndarray | None = None  # [H,W]; None if every pixel has data


def is_single_image(images: Any) -> bool:
    """Return False for a 4D array or tensor, and for any other iterable of images."""
    if isinstance(images, np.ndarray | Tensor):
        return images.ndim != 4
    return isinstance(images, str | bytes | Mapping) or not isinstance(images, Iterable)


def read_image(image: Image, bands: Bands, channel_order: str = 'bgr') -> ScaledImage:
    """Decode and scale ``image`` to ``[H,W,C]``. ``channel_order`` is an array's or tensor's."""
    if channel_order not in ('bgr', 'rgb'):
        raise UserError(f"channel_order must be 'bgr' or 'rgb'; got {channel_order!r}")
    if isinstance(image, ScaledImage):
        return image
    if isinstance(image, np.ndarray | Tensor):
        array = _convert_tensor(image, bands) if isinstance(image, Tensor) else image
        decoded = _wrap_array(array, bands, channel_order)
        values = bands.apply(decoded)
        # A caller may reuse its buffer for the next frame while this one waits for its batch.
        values = values.copy() if np.may_share_memory(values, array) else values
    elif isinstance(image, PIL.Image.Image | str | Path):
        is_path = not isinstance(image, PIL.Image.Image)
        source: Any = image if is_path else 'the PIL image'
        raster = from_pillow(image) if isinstance(image, PIL.Image.Image) else decode_raster(image)
        values = bands.read(source, decoded := BandImage.from_raster(raster))
        if decoded.has_transparency() and values.shape[2] != decoded.values.shape[2] + 1:
            warnings.warn(f'{source}: its alpha channel is dropped', stacklevel=2)
    else:
        kind = type(image).__name__
        raise UserError(f'image must be a path, PIL image, array or tensor; got {kind}')
    scaled = values.view(ScaledImage)
    scaled.is_nodata = _find_nodata(decoded)
    return scaled


def _convert_tensor(tensor: Tensor, bands: Bands) -> np.ndarray:
    """Convert ``[C,H,W]``, ``[H,W,C]`` or ``[H,W]`` to an array with the channels last."""
    tensor = tensor.detach().cpu()
    if tensor.ndim == 3 and (len(tensor) == bands.count or len(tensor) == 1 != tensor.shape[2]):
        tensor = tensor.permute(1, 2, 0)
    if not tensor.is_floating_point():
        return tensor.numpy()
    array = tensor.float().numpy()
    if bands.low or not array.size:
        return array
    if not -1e-3 <= array.min() <= array.max() <= 1 + 1e-3:
        raise UserError(
            f'a float tensor must have values from 0 to 1, without normalization; '
            f'got {array.min():g} to {array.max():g}'
        )
    return (array * 255).round().astype(np.uint8)


def _wrap_array(array: np.ndarray, bands: Bands, channel_order: str) -> BandImage:
    values = array[..., None] if array.ndim == 2 else array
    is_valid_dtype = array.dtype.kind in 'iuf' if bands.low else array.dtype == np.uint8
    valid_shapes = [(bands.count,), (1,)] if bands.count == 3 else [(bands.count,)]
    if not is_valid_dtype or values.shape[2:] not in valid_shapes or not array.size:
        raise UserError(
            f'image must be {bands.dtype} [H,W,{bands.count}]; '
            f'got {array.dtype} {list(array.shape)}'
        )
    is_bgr = bands.count == 3 and channel_order == 'bgr'
    return BandImage(values[..., ::-1] if is_bgr else values)


def _find_nodata(image: BandImage) -> np.ndarray | None:
    """Return the pixels ``[H,W]`` whose bands are all nodata or NaN, or None if there are none."""
    if image.nodata is None and image.values.dtype.kind != 'f':
        return None
    is_nodata = np.ones(image.values.shape[:2], bool)
    for band in np.moveaxis(image.values, 2, 0):
        is_nodata &= image.is_missing(band)
        if not is_nodata.any():
            return None
    return is_nodata
