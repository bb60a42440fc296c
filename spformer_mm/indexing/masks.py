"""Decoding of mask files into their stored values, which ``Labels`` maps to labels."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from spformer_mm.errors import UserError
from spformer_mm.fileio.decoding import Raster, decode_raster

GRAY = 0x010101
LOSSY_MASK_ERROR = 'JPEG and other lossy compression alter labels, so such a mask must be binary'
# The value of pixels that are NaN, -1 or a nodata value outside 0..65535.
MISSING = 65536
_JPEG_NOISE = 16
# Gray levels that differ by more than this cannot be one class with compression noise.
_MAX_LEVEL_SPREAD = 3 * _JPEG_NOISE
# The gray level of a resized line rarely stays constant for this many pixels.
_MIN_LINE_LENGTH = 16


class Mask(NamedTuple):
    """A mask's stored values ``[H,W]``.

    Attributes:
        kind: ``'bit'``, ``'grey'``, ``'palette'``, ``'colour'`` (values are 0xRRGGBB), or
            ``'named'`` (``palette`` contains class names). The scan cache stores these strings.
        is_upright: The mask is already oriented, so its image's EXIF orientation does not apply.
        nodata: The declared nodata value, or -1 if that occurs undeclared.
    """

    values: np.ndarray
    kind: str
    palette: list
    is_upright: bool = False
    lossy: bool = False
    nodata: int | None = None

    def get_soft_gray_levels(self, unique: Collection[int]) -> np.ndarray | None:
        """Return uint8 gray levels ``[H,W]`` if this may be a soft binary mask, otherwise None."""
        values = self.values
        if self.kind == 'palette' and all(color % GRAY == 0 for color in self.palette):
            levels = np.array([color // GRAY for color in self.palette], np.uint8)
            values, unique = levels.take(values, mode='clip'), levels.take([*unique], mode='clip')
        elif self.kind != 'grey' or values.dtype != np.uint8:
            return None
        return values if self.lossy or any(_JPEG_NOISE < n < 255 for n in unique) else None

    def select_foreground(self) -> np.ndarray:
        """Return the bool foreground ``[H,W]`` of a binary mask, or raise UserError."""
        unique = count_values(self.values).keys() - {self.nodata, MISSING}
        gray = self.get_soft_gray_levels(unique)
        if gray is not None and (self.lossy or len(unique) > 2) and is_soft_binary(gray):
            return gray >= 128
        colors = {n: self.palette[n] if n < len(self.palette) else n for n in unique}
        # A palette in which 0 is not black is for display, unless it has black elsewhere.
        background = next((value for value in sorted(unique) if not colors[value]), 0)
        if len(foreground := unique - {background}) > 1:
            raise UserError(f'has {len(foreground)} nonzero values; expected a binary mask')
        return np.isin(self.values, [*foreground])


def pack_colors(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


def unpack_color(color: int) -> list[int]:
    return [color >> 16, color >> 8 & 255, color & 255]


def count_values(values: np.ndarray) -> dict[int, int]:
    """Return the pixel count of each unique value in ``values`` ``[H,W]``."""
    if values.dtype == np.uint8 and values.size < 1 << 24:  # calcHist counts in float32
        counts = cv2.calcHist([values], [0], None, [256], [0, 256]).ravel().astype(np.int64)
        unique = np.flatnonzero(counts)
        counts = counts[unique]
    else:
        # Masks have long runs, so sorting the runs is faster than sorting the pixels.
        flat = values.ravel()
        starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
        unique, runs = np.unique(flat[starts], return_inverse=True)
        counts = np.bincount(runs, np.diff(starts, append=flat.size)).astype(np.int64)
    return dict(zip(unique.tolist(), counts.tolist(), strict=True))


def decode_mask(path: str | Path) -> Mask:
    """Decode the mask at ``path``, and apply its own EXIF orientation."""
    raster = decode_raster(path)
    if raster.lossy is None:
        raster = raster._replace(lossy=_has_ringing(raster.values[..., 0]))
    try:
        values, kind = _extract_values(raster)
    except UserError as error:
        raise UserError(f'{path}: {error}') from None
    palette = [] if raster.palette is None else pack_colors(raster.palette).tolist()
    is_upright = raster.orientation != 1
    nodata = int(raster.nodata) if raster.nodata is not None and raster.nodata % 1 == 0 else None
    if kind == 'colour' and nodata:
        nodata *= GRAY
    elif nodata is None and raster.values.dtype.kind in 'if' and (raster.values == -1).any():
        nodata = -1
    return Mask(np.ascontiguousarray(values), kind, palette, is_upright, bool(raster.lossy), nodata)


def _has_ringing(values: np.ndarray) -> bool:
    """Return whether most runs in ``values`` ``[H,W]`` are too short for a drawn mask."""
    run_lengths = np.diff(np.flatnonzero(np.diff(values.ravel())))
    return bool((run_lengths <= 2).sum() > 0.6 * len(run_lengths))


def _extract_values(raster: Raster) -> tuple[np.ndarray, str]:
    values, band = raster.values, raster.values[..., 0]
    if raster.alpha is not None and np.ptp(raster.alpha) and (values == values[0, 0]).all():
        raise UserError('the mask is only in the alpha channel; save it as grayscale')
    if values.shape[2] not in (1, 3):
        raise UserError(f'has {values.shape[2]} bands or pages; expected 1, or 3 for RGB')
    if values.shape[2] == 3 and not _is_gray(values, _JPEG_NOISE if raster.lossy else 0):
        if values.dtype != np.uint8:
            raise UserError(f'a color mask must be uint8; got {values.dtype}')
        if raster.lossy:
            raise UserError(f'{LOSSY_MASK_ERROR}, and this one is in color')
        return pack_colors(values), 'colour'
    if raster.palette is not None:
        return band.astype(np.promote_types(band.dtype, np.uint8), copy=False), 'palette'
    if band.dtype == bool:
        return band.astype(np.uint8), 'bit'
    if band.dtype in (np.uint8, np.uint16):
        return band, 'grey'
    missing = np.isnan(band) | (band == -1)
    if raster.nodata is not None and not 0 <= raster.nodata <= 65535:
        missing |= band == raster.nodata
    valid = band[~missing]
    if valid.size and (valid.min() < 0 or valid.max() > 65535 or (valid % 1).any()):
        raise UserError(f'labels must be integers in 0..65535; got {np.unique(valid)}')
    labels = np.full(band.shape, MISSING, np.int32)
    labels[~missing] = valid
    return labels, 'grey'


def _is_gray(rgb: np.ndarray, tolerance: int) -> bool:
    red, *others = np.moveaxis(rgb, 2, 0)
    if tolerance:
        return all(np.abs(red.astype(np.int32) - other).max() <= tolerance for other in others)
    return all(np.array_equal(red, other) for other in others)


def is_soft_binary(gray: np.ndarray) -> bool:
    """Return whether uint8 ``gray`` ``[H,W]`` is binary apart from antialiasing and JPEG noise."""
    if gray.max() <= _JPEG_NOISE:
        return gray.min() == gray.max()
    if gray.min() > _JPEG_NOISE:
        return gray.min() >= 255 - _JPEG_NOISE
    kernel = np.ones((5, 5), np.uint8)
    low, high = cv2.erode(gray, kernel), cv2.dilate(gray, kernel)
    if ((low > _JPEG_NOISE) & (high < 255 - _JPEG_NOISE) & (high - low < 24)).any():
        return False  # a uniform gray region
    return bool(((gray >= 64) & (gray < 192)).mean() < 1 / 3)


def count_gray_line_pixels(gray: np.ndarray) -> list[int]:
    """Count the pixels of ``gray`` ``[H,W]`` that distinguish a gray class from resized lines.

    Returns:
        Three counts: the midtones far from white whose level is constant along a line or in an
        area, as in a class; all midtones far from white; and all foreground pixels.
    """
    is_foreground = gray >= 64
    is_isolated = is_foreground & (cv2.dilate(gray, np.ones((15, 15), np.uint8)) < 192)
    kernel = np.ones((3, 3), np.uint8)
    low = cv2.erode(np.where(gray > _MAX_LEVEL_SPREAD, gray, np.uint8(255)), kernel)
    is_constant = is_isolated & (cv2.dilate(gray, kernel) - low <= _MAX_LEVEL_SPREAD)
    _, components, stats, _ = cv2.connectedComponentsWithStats(is_constant.view(np.uint8))
    is_class = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1) >= _MIN_LINE_LENGTH
    is_class[components[cv2.erode(is_constant.view(np.uint8), kernel) > 0]] = True
    constant_count = stats[1:, cv2.CC_STAT_AREA][is_class[1:]].sum()
    return [int(constant_count), int(is_isolated.sum()), int(is_foreground.sum())]


def find_edge_values(values: np.ndarray, counts: dict[int, int]) -> list[int]:
    """Return the values that nearly always lie between a lower and a higher neighbor."""
    levels = values if values.dtype == np.uint8 else values.astype(np.float32)
    kernel = np.ones((3, 3), np.uint8)
    between = values[(cv2.erode(levels, kernel) < levels) & (levels < cv2.dilate(levels, kernel))]
    edge_counts = count_values(between[None]) if between.size else {}
    return [value for value, count in edge_counts.items() if count >= 0.8 * counts[value]]


def is_mask_like(path: Path) -> bool:
    """Return whether the image at ``path`` has the flat regions of a mask, unlike a photograph."""
    try:
        mask = decode_mask(path)
    except UserError:
        return False
    gray = mask.get_soft_gray_levels(count_values(mask.values))
    if gray is not None and ((gray > _JPEG_NOISE) & (gray < 255 - _JPEG_NOISE)).mean() < 0.1:
        return is_soft_binary(gray)
    return bool((mask.values[:, 1:] != mask.values[:, :-1]).sum() < 0.15 * mask.values.size)
