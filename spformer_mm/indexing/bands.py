"""Conversion of decoded images to model inputs: band selection and scaling."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spformer_mm.errors import UserError
from spformer_mm.fileio.decoding import Raster, decode_raster

# The training range maps to 0..255. Scaled values are clipped at this margin outside it.
HEADROOM = 255
_SAMPLED_PIXELS = 1 << 16
# Two ranges that differ by this factor come from different sensors or units.
_MAX_RATIO = 16
# An image that leaves this many of its high bits unused is nearly black.
MAX_UNUSED_BITS = 4


class BandImage(NamedTuple):
    """An image's bands ``[H,W,C]``, with palettes and CMYK converted to RGB. See ``Raster``."""

    values: np.ndarray
    alpha: np.ndarray | None = None
    nodata: float | None = None
    depth: int | None = None

    @classmethod
    def from_raster(cls, raster: Raster) -> 'BandImage':
        values, dtype = raster.values, raster.values.dtype
        if raster.palette is not None:
            return cls(raster.palette.take(values[..., 0].astype(np.intp), 0, mode='clip'))
        if dtype.kind == 'b' or (raster.depth or 8) < 8:
            values = values.astype(np.uint8) * np.uint8(255 // (2 ** (raster.depth or 1) - 1))
        if raster.photometric in ('MINISWHITE', 'SEPARATED') and values.dtype.kind == 'u':
            values = ~values
            if raster.photometric == 'SEPARATED' and values.shape[2] == 4:
                white = np.iinfo(dtype).max
                values = (values[..., :3] * (values[..., 3:] / white)).round().astype(dtype)
        return cls(values, raster.alpha, raster.nodata, raster.depth)

    def stack_alpha(self) -> np.ndarray:
        return self.values if self.alpha is None else np.dstack([self.values, self.alpha])

    def has_transparency(self) -> bool:
        return self.alpha is not None and self.alpha.min() != self.alpha.max()

    def compute_ranges(self) -> list[list[float] | None]:
        """Return each band's 0.5th and 99.5th percentile, or None for a band without data."""
        step = max(int((self.values[..., 0].size / _SAMPLED_PIXELS) ** 0.5), 1)
        sample = self.stack_alpha()[::step, ::step]
        ranges: list[list[float] | None] = []
        for band in sample.reshape(-1, sample.shape[2]).T:
            band = band[~self.is_missing(band)].astype(np.float64)
            if not band.size:
                ranges.append(None)
                continue
            # Exclude the minimum and maximum: either may be an undeclared nodata value.
            inner = band[(band > band.min()) & (band < band.max())]
            is_varied = inner.size and inner.min() < inner.max()
            ranges.append(np.percentile(inner if is_varied else band, [0.5, 99.5]).tolist())
        return ranges

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        missing = ~np.isfinite(values)
        with np.errstate(over='ignore'):
            return missing if self.nodata is None else missing | (values == self.nodata)

    def estimate_bit_depth(self) -> int:
        """Return the bit depth (8, 10, ... 16) of the values, ignoring rare large outliers."""
        valid_values = self.values[~self.is_missing(self.values)]
        if not valid_values.size:
            return 8
        sample = valid_values[:: valid_values.size // _SAMPLED_PIXELS + 1]
        robust, maximum = map(infer_bit_depth, (np.percentile(sample, 99.9), valid_values.max()))
        return robust if maximum - robust >= MAX_UNUSED_BITS else maximum


def infer_bit_depth(value: Any) -> int:
    """Return the smallest even bit depth, at least 8, that can represent ``value``."""
    bits = int(value).bit_length()
    return max(bits + bits % 2, 8)


@dataclass(frozen=True)
class Bands:
    """The parameters for reading a dataset's images. Checkpoints store the field names.

    Attributes:
        count: The number of input channels: 3 for both gray and color images.
        low: Per band, the value that maps to 0. Empty for a model of 8-bit images.
        high: Per band, the value that maps to 255.
        dtype: The dtype that ``low`` and ``high`` were measured on.
        bits: Without ``low``, the minimum bit depth that 16-bit images are shifted down from.
        uses_declared_depth: A 16-bit image is shifted down from its declared depth or ``bits``,
            and rejected if it is then nearly black. Otherwise its own values set the depth.
    """

    count: int = 3
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    dtype: str = 'uint8'
    bits: int | None = None
    uses_declared_depth: bool = False

    def __post_init__(self) -> None:
        for name in ('low', 'high'):  # JSON and configs deserialize tuples as lists.
            object.__setattr__(self, name, tuple(getattr(self, name)))

    def read(self, path: str | Path, decoded: BandImage | None = None) -> np.ndarray:
        """Decode ``path``, unless ``decoded`` is given, and return the result of ``apply``."""
        image = decoded or BandImage.from_raster(decode_raster(path))
        try:
            return self.apply(image)
        except UserError as error:
            raise UserError(f'{path}: {error}') from None

    def apply(self, image: BandImage) -> np.ndarray:
        """Return ``[H,W,count]``, BGR if ``count`` is 3: uint8, or float32 scaled to 0..255."""
        if self.uses_alpha(image.values.shape[2], image.alpha is not None):
            image = image._replace(values=image.stack_alpha())
        image = image._replace(alpha=None)
        values = self._rescale(image) if self.low else self._convert_to_uint8(image)
        if values.shape[2] < self.count:
            return values.repeat(3, 2)
        return np.ascontiguousarray(values[..., ::-1] if self.count == 3 else values)

    def uses_alpha(self, num_bands: int, has_alpha: bool) -> bool:
        """Return whether alpha is an input channel. Raise UserError on a band count mismatch."""
        if num_bands == self.count or (num_bands, self.count) == (1, 3):
            return False
        if has_alpha and num_bands + 1 == self.count:
            return True
        raise UserError(f'it has {num_bands + has_alpha} bands, but the model takes {self.count}')

    def is_out_of_range(self, ranges: list) -> bool:
        """Return whether an image's per-band ``ranges`` are far from the training range."""
        bounds = [r for r in ranges if r and r[0] < r[1]]
        if not bounds:
            return False
        low, high = min(r[0] for r in bounds), max(r[1] for r in bounds)
        span = max(self.high) - min(self.low)
        gap = max(min(self.low) - high, low - max(self.high))
        return gap > span or not 1.25 / _MAX_RATIO < (high - low) / span < _MAX_RATIO / 1.25

    def check_dtype(self, dtype: str, ranges: list) -> None:
        """Raise UserError if an image with this ``dtype`` and ``ranges`` cannot be scaled."""
        bounds = [bound for band in ranges if band for bound in band] or [0]
        low, high = min(bounds), max(bounds)
        if self.low:
            is_invalid = dtype != self.dtype and self.is_out_of_range(ranges)
        elif dtype == 'uint16':
            is_invalid = (
                not self.bits and _MAX_RATIO < high - low < 2 ** infer_bit_depth(high) / 256
            )
        else:
            is_invalid = dtype != 'uint8' and (low < -0.1 or high > 255)
        if is_invalid:
            expected_range = f' from {min(self.low):g} to {max(self.high):g}' if self.low else ''
            raise UserError(
                f'it holds {dtype} values from {low:g} to {high:g}, unlike the {self.dtype} '
                f'values{expected_range} of the training images; convert it to match them'
            )

    def select_bit_depth(self, used_bits: int, declared_bits: int | None) -> int:
        """Return the depth to shift a 16-bit image from. Raise UserError if it is nearly black."""
        depth = declared_bits or 16
        if depth == 16 and self.bits and used_bits <= self.bits:
            depth = self.bits
        if depth - used_bits >= MAX_UNUSED_BITS:
            raise UserError(
                f'it uses {used_bits} of {depth} bits, so it is nearly black as an 8-bit image; '
                f'set image_bits={used_bits} if that is its depth, or image_bits={depth} if it is '
                'underexposed, or save it with 8 bits'
            )
        return depth

    def _rescale(self, image: BandImage) -> np.ndarray:
        if image.values.dtype != self.dtype:
            self.check_dtype(image.values.dtype.name, image.compute_ranges())
        precision = np.result_type(image.values.dtype, np.float32)
        low, high = np.array(self.low, precision), np.array(self.high, precision)
        with np.errstate(over='ignore', invalid='ignore'):
            scaled = image.values - low
            scaled *= 255 / (high - low)
        np.copyto(scaled, 0, where=image.is_missing(image.values))
        return scaled.clip(-HEADROOM, 255 + HEADROOM, out=scaled).astype(np.float32, copy=False)

    def _convert_to_uint8(self, image: BandImage) -> np.ndarray:
        values = image.values
        if values.dtype == np.uint8:
            return values
        if values.dtype == np.uint16 and self.uses_declared_depth:
            values = np.where(image.is_missing(values), np.uint16(0), values)
            if values.any():
                values >>= max(
                    self.select_bit_depth(image.estimate_bit_depth(), image.depth) - 8, 0
                )
            return values.clip(0, 255).astype(np.uint8)
        if values.dtype == np.uint16 and self.bits:
            return (values >> max(infer_bit_depth(values.max()), self.bits) - 8).astype(np.uint8)
        ranges = image.compute_ranges()
        self.check_dtype(values.dtype.name, ranges)
        values = np.where(image.is_missing(values), values.dtype.type(0), values)
        if values.dtype == np.uint16:
            values = values >> image.estimate_bit_depth() - 8
        elif values.dtype.kind == 'f':
            is_unit_range = all(band[1] <= 1.5 for band in ranges if band)
            values = (values.clip(0, 255) * (255 if is_unit_range else 1)).round()
        return values.clip(0, 255).astype(np.uint8)


def apply_by_band_group(operation: Callable, array: np.ndarray, *args: Any, **kwargs: Any) -> Any:
    """Apply an OpenCV ``operation`` to ``array`` ``[H,W,C]``, four channels at a time."""
    if array.ndim == 2 or array.shape[2] <= 4:
        return operation(array, *args, **kwargs)
    groups = (array[..., start : start + 4] for start in range(0, array.shape[2], 4))
    return np.dstack([operation(part, *args, **kwargs) for part in groups])


def to_display_bgr(image: np.ndarray) -> np.ndarray:
    """Convert a ``Bands.apply`` result to BGR uint8. Of 4 or more bands, the first 3 are RGB."""
    if image.shape[2] != 3:
        image = image[..., [2, 1, 0] if image.shape[2] > 3 else [0, 0, 0]]
    return np.ascontiguousarray(to_uint8_image(image))


def to_uint8_image(image: np.ndarray) -> np.ndarray:
    return image if image.dtype == np.uint8 else image.clip(0, 255).round().astype(np.uint8)
