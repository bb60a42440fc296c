"""Copying a GeoTIFF's georeferencing tags to its predicted mask."""

from pathlib import Path
from typing import Any, NamedTuple

import tifffile

from .orientation import ORIENTATION_TAG

# Pixel scale, tie points, transformation and rational polynomials; then the coordinate system.
_LOCATION_TAGS = (33550, 33922, 34264, 50844)
_GEO_TAGS = (*_LOCATION_TAGS, 34735, 34736, 34737)


class Georeference(NamedTuple):
    tags: list[tuple]
    orientation: int


def read_georeference(path: Path) -> Georeference | None:
    """Return a GeoTIFF's tags, or None for any other file. Decoding reports read errors."""
    try:
        with tifffile.TiffFile(path) as file:
            tags = file.pages.first.tags
            geo_tags = [tags[code] for code in _GEO_TAGS if code in tags]
            copied = [(t.code, t.dtype, t.count, _read_tag(file, t), True) for t in geo_tags]
            orientation = tags.valueof(ORIENTATION_TAG, 1)
    except Exception:
        return None
    if not any(tag.code in _LOCATION_TAGS for tag in geo_tags):
        return None
    return Georeference(copied, int(orientation) if orientation in range(1, 9) else 1)


def _read_tag(file: tifffile.TiffFile, tag: tifffile.TiffTag) -> Any:
    if tag.dtype != tifffile.DATATYPE.ASCII:
        return tag.value
    # tifffile strips decoded strings, which would invalidate the GeoKeys' offsets into them.
    file.filehandle.seek(tag.valueoffset)
    return file.filehandle.read(tag.count)
