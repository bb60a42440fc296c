"""The facts about one image or mask that indexing needs."""

from pathlib import Path
from typing import Any

import numpy as np

from spformer_mm.errors import UserError
from spformer_mm.fileio.decoding import decode_raster

from .bands import BandImage, infer_bit_depth
from .image_content import summarize_content
from .masks import (
    count_gray_line_pixels,
    count_values,
    decode_mask,
    find_edge_values,
    is_soft_binary,
)
from .rasterization import VectorAnnotation

# Part of the cache's file name. Increment it when the content of a summary changes.
SUMMARY_VERSION = 3
# The maximum label count. More values indicate a photograph, which would bloat the cache.
_MAX_VALUES = 65536

Summary = dict[str, Any]


def summarize_image(path: Path) -> Summary:
    raster = decode_raster(path)
    image = BandImage.from_raster(raster)
    values, alpha = image.values, image.alpha
    summary = {
        'size': list(values.shape[:2]),
        'orientation': raster.orientation,
        'bands': values.shape[2],
        'dtype': values.dtype.name,
        **summarize_content(values),
    }
    if alpha is not None:
        # TIFF writers call any fourth band alpha. Real transparency is binary.
        is_band = raster.photometric and ((alpha != 0) & (alpha != alpha.max())).any()
        summary['alpha'] = 'band' if is_band else 'used' if image.has_transparency() else 'even'
    if values.dtype != np.uint8:
        summary['ranges'] = image.compute_ranges()
    if values.dtype == np.uint16 and values.any():
        summary['bits'] = [image.estimate_bit_depth(), infer_bit_depth(values.max())]
        summary['depth'] = image.depth
    return summary


def summarize_mask(source: Path | VectorAnnotation) -> Summary:
    mask = source.draw() if isinstance(source, VectorAnnotation) else decode_mask(source)
    counts = count_values(mask.values)
    if len(counts) > _MAX_VALUES:
        raise UserError(f'{source}: {len(counts):,} colors; a mask has at most {_MAX_VALUES:,}')
    summary = {
        'size': list(mask.values.shape),
        'is_upright': mask.is_upright,
        'kind': mask.kind,
        'palette': mask.palette,
        'values': list(counts),
        'counts': list(counts.values()),
    }
    if mask.lossy:
        summary['lossy'] = True
    if mask.nodata is not None:
        summary['nodata'] = mask.nodata
    gray = mask.get_soft_gray_levels(counts)
    if gray is not None:
        summary['soft'] = bool(is_soft_binary(gray))
        if summary['soft']:
            summary['gray_lines'] = count_gray_line_pixels(gray)
    if mask.kind in ('grey', 'colour') and len(counts) > 2:
        summary['edge_values'] = find_edge_values(mask.values, counts)
    return summary
