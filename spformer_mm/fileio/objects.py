"""Measuring a mask's connected components, and encoding them as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

# A spreadsheet reads such a cell as a formula, a number, a date or a boolean.
_NON_TEXT_PATTERN = re.compile(r"[=+\-@'\s]|([\d\s.,:/%()+\-e$]*\d[\s.%)]*|true|false)\Z", re.I)


class SegmentedObject(NamedTuple):
    """An 8-connected component. Coordinates are pixel indices, from the top left."""

    class_name: str
    class_index: int
    area: int
    left: int
    top: int
    width: int
    height: int
    centroid_x: float
    centroid_y: float
    mean_confidence: float


def measure_objects(
    mask: np.ndarray, confidence: np.ndarray, classes: dict[int, str]
) -> list[SegmentedObject]:
    """Return the components of ``classes`` (names by label). Both arrays are ``[H,W]``."""
    objects = []
    for label, name in classes.items():
        region = (mask == label).view(np.uint8)
        x, y, crop_width, crop_height = cv2.boundingRect(region)
        if not crop_width:
            continue
        crop = np.s_[y : y + crop_height, x : x + crop_width]
        count, ids, statistics, centroids = cv2.connectedComponentsWithStats(region[crop])
        totals = np.zeros(count)
        for start in range(0, crop_height, 256):  # bincount converts its arguments to 64 bits.
            rows = slice(start, start + 256)
            totals += np.bincount(ids[rows].ravel(), confidence[crop][rows].ravel(), count)
        del ids
        for index in range(1, count):
            left, top, width, height, area = statistics[index].tolist()
            centroid = (centroids[index] + (x, y)).round(2).tolist()
            box, mean = (left + x, top + y, width, height), round(float(totals[index]) / area, 4)
            objects.append(SegmentedObject._make([name, label, area, *box, *centroid, mean]))
    return objects


def iter_csv_chunks(rows: Iterable[Sequence]) -> Iterator[bytes]:
    """Yield ``objects.csv`` for rows of an image, a frame index and a ``SegmentedObject``."""
    yield '\ufeff'.encode()  # Without a byte order mark, Excel does not assume UTF-8.
    for row in chain([('image', 'frame', *SegmentedObject._fields)], rows):
        line = io.StringIO()
        csv.writer(line).writerow(map(_escape_text, row))
        yield line.getvalue().encode(errors='backslashreplace')


def _escape_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _NON_TEXT_PATTERN.match(cell) else cell
