"""Inference of ``Bands`` from image summaries, and validation of each image against them."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from spformer_mm.errors import UserError, format_truncated_list

from .bands import MAX_UNUSED_BITS, Bands
from .summaries import Summary

Summaries = dict[Path, Summary]


def infer_bands(
    train: Summaries, images: Summaries, trained: Bands | None, bits: int | None, errors: list[str]
) -> Bands:
    """Use ``trained``, or else measure ``train``. Append each mismatch to ``errors``."""
    bands = trained or _measure_bands(train, bits)
    checks_depth = not bits and (bands.uses_declared_depth or not bands.bits)
    if bits and not bands.low:
        bands = replace(bands, bits=bits, uses_declared_depth=False)
    elif not (bands.low or bands.bits or (trained and trained.uses_declared_depth)):
        bands = replace(bands, bits=_infer_shared_bit_depth(images, bands.uses_declared_depth))
    for path, image in images.items():
        try:
            bands.uses_alpha(image['bands'], 'alpha' in image)
            if checks_depth and (bands.uses_declared_depth or bands.bits) and 'bits' in image:
                bands.select_bit_depth(image['bits'][0], image['depth'])
            elif image['dtype'] != bands.dtype:
                bands.check_dtype(image['dtype'], image.get('ranges', [[0, 255]]))
        except UserError as error:
            errors.append(f'{path}: {error}')
    return bands


def _measure_bands(images: Summaries, bits: int | None) -> Bands:
    summaries = list(images.values())
    alphas = {image.get('alpha') for image in summaries}
    with_alpha = None not in alphas and 'band' in alphas
    counts = Counter(image['bands'] + with_alpha for image in summaries)
    num_bands = counts.most_common(1)[0][0]
    num_bands = 3 if num_bands == 1 else num_bands  # Gray images are expanded to three channels.
    dtypes = Counter(image['dtype'] for image in summaries)
    # In an 8-bit dataset, a deeper image is assumed to differ only in its encoding.
    if bits or 'uint8' in dtypes:
        return Bands(num_bands, uses_declared_depth=True)
    dtype = dtypes.most_common(1)[0][0]
    same_dtype = [image for image in summaries if image['dtype'] == dtype]
    low, high = [], []
    for band in range(num_bands):
        ranges = [_get_band_range(image, band, num_bands) for image in same_dtype]
        lows, highs = np.array([bounds for bounds in ranges if bounds] or [[0, 1]]).T
        # Percentiles over the images keep outliers from setting the scale.
        lower = np.percentile(lows, 5, method='lower')
        upper = np.percentile(highs, 95, method='higher')
        if upper <= lower:
            upper = max(highs.max(), lower + max(abs(lower), 1))
        low.append(float(lower))
        high.append(float(upper))
    return Bands(num_bands, tuple(low), tuple(high), dtype)


def _get_band_range(image: Summary, band: int, num_bands: int) -> list[float] | None:
    index = 0 if (image['bands'], num_bands) == (1, 3) else band
    return image['ranges'][index] if index < len(image['ranges']) else None


def _infer_shared_bit_depth(images: Summaries, uses_declared_depth: bool) -> int | None:
    """Return one bit depth for all 16-bit images, which preserves their relative brightness."""
    bit_depths = [image['bits'] for image in images.values() if 'bits' in image]
    depth = max((robust for robust, _ in bit_depths), default=None)
    if uses_declared_depth:
        # Only several images that would all be nearly black are evidence of a shallower sensor.
        return depth if depth and len(bit_depths) > 1 and depth <= 16 - MAX_UNUSED_BITS else None
    # Outliers would set the shared depth, so with them it is inferred per image.
    return depth if all(robust == maximum for robust, maximum in bit_depths) else None


def describe_bands(bands: Bands, images: Summaries) -> list[str]:
    """Return notes for the user on how ``bands`` converts ``images``."""
    notes = []
    if bands.count != 3:
        notes.append(f'The images have {bands.count} bands, and the model uses all of them.')
    if bands.low:
        ranges = dict.fromkeys(zip(bands.low, bands.high, strict=True))
        spans = [f'{low:g} to {high:g}' for low, high in ranges]
        notes.append(
            f"{bands.dtype} values are scaled by the training set's range in each band: "
            f'{", ".join(spans[:16])}{", ..." * (len(spans) > 16)}.'
        )
        if paths := [p for p, s in images.items() if bands.is_out_of_range(s.get('ranges', []))]:
            listing = format_truncated_list(paths, 1)
            notes.append(f'{len(paths)} images are far out of range:{listing}')
    elif any(image['dtype'] != 'uint8' for image in images.values()):
        source = 'declared depth' if bands.uses_declared_depth else 'range'
        depth = f'{bands.bits} bits' if bands.bits else f'the {source} of each image'
        notes.append(f'Images of more than 8 bits are scaled from {depth}.')
    with_alpha = [path for path, image in images.items() if image.get('alpha', 'even') != 'even']
    if dropped := [p for p in with_alpha if not bands.uses_alpha(images[p]['bands'], True)]:
        listing = format_truncated_list(dropped, 1)
        notes.append(f'The alpha channel of {len(dropped)} images is dropped:{listing}')
    return notes
