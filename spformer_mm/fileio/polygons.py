"""Tracing a mask's connected components as simplified polygons.

Annotation formats have no holes, so a cut of zero width joins each hole to the outline.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

# A polygon stays within _MAX_TOLERANCE pixels of the traced boundary. Simplifying changes up to
# about 0.3 pixels per boundary edge and pixel of tolerance, so a fragmented mask gets less.
_MAX_TOLERANCE, _ERRORS_PER_EDGE, _MAX_ERROR_FRACTION = 0.75, 0.3, 0.006


class Polygon(NamedTuple):
    label: int
    points: np.ndarray  # x and y [N,2]; the center of the first pixel is (0.5, 0.5)


def trace_polygons(mask: np.ndarray, labels: Iterable[int], fills_outline: bool) -> list[Polygon]:
    """Return a polygon for each 8-connected component of ``labels`` in ``mask`` ``[H,W]``.

    Args:
        fills_outline: The reader fills every pixel that the outline touches, as LabelMe and
            Ultralytics do. Otherwise it fills the pixels whose centers are inside, as COCO does.
    """
    is_near_thin, polygons = _find_thin_structures(mask), []
    edge_count = sum(np.count_nonzero(m[1:] != m[:-1]) for m in (mask, mask.T)) or 1
    tolerance = min(
        _MAX_ERROR_FRACTION * mask.size / (_ERRORS_PER_EDGE * edge_count), _MAX_TOLERANCE
    )
    scale = 1 if fills_outline else 2  # At twice the size, a contour passes every pixel's edge.
    for label in labels:
        region = (mask == label).view(np.uint8)
        left, top, width, height = cv2.boundingRect(region)
        if not width:
            continue
        region = region[top : top + height, left : left + width]
        region = cv2.resize(region, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
        for rings in _iter_components(region):
            order, is_pinned = _join_rings(rings, region)
            x, y = (np.concatenate(rings)[order] // scale + (left, top)).T
            is_pinned |= is_near_thin[y, x]
            outlines = [ring + 0.5 if fills_outline else _move_to_edges(ring) for ring in rings]
            path = np.concatenate(outlines, dtype=np.float32)[order]
            points = _simplify_path(path, is_pinned, tolerance)
            polygons.append(Polygon(label, points.astype(float) + np.array([left, top])))
    return polygons


def _find_thin_structures(mask: np.ndarray) -> np.ndarray:
    """Return the pixels ``[H,W]`` at or beside one that lies in no uniform 2x2 block."""
    is_uniform, corner = np.zeros(mask.shape, bool), mask[:-1, :-1]
    is_uniform[:-1, :-1] = (corner == mask[1:, :-1]) & (corner == mask[:-1, 1:])
    is_uniform[:-1, :-1] &= corner == mask[1:, 1:]
    is_thick = cv2.dilate(is_uniform.view(np.uint8), np.ones((2, 2), np.uint8), anchor=(1, 1))
    return cv2.erode(is_thick, np.ones((3, 3), np.uint8)) == 0


def _iter_components(region: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Yield each component's contours ``[N,2]``: its outline, then its holes from the top down."""
    contours, hierarchy = cv2.findContours(region, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    holes = defaultdict(list)
    parents = hierarchy.reshape(-1, 4)[:, 3].tolist()
    rings = [contour.reshape(-1, 2) for contour in contours]
    for ring, parent in zip(rings, parents, strict=True):
        if parent >= 0:
            holes[parent].append(np.roll(ring, -ring[:, 1].argmin(), 0))
    for index, parent in enumerate(parents):
        if parent < 0:
            yield [rings[index], *sorted(holes[index], key=lambda ring: ring[0, 1])]


def _join_rings(rings: list[np.ndarray], region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a closed path as indices into the concatenated ``rings``, and where its cuts end.

    Each cut runs from a hole's top straight up to an earlier ring, so it stays in the component.
    """
    offsets, width = np.cumsum([0, *map(len, rings)]), region.shape[1]
    cuts = defaultdict(list)  # (point index, hole index) by the index of the ring that it leaves
    if len(rings) > 1:
        targets = []
        for x, y in (hole[0].tolist() for hole in rings[1:]):
            outside = np.flatnonzero(region[:y, x] == 0)
            targets.append((outside[-1] + 1 if len(outside) else 0) * width + x)
        keys, first_indices = np.unique(np.concatenate(rings) @ (1, width), return_index=True)
        for hole, index in enumerate(first_indices[keys.searchsorted(targets)].tolist(), 1):
            cuts[int(offsets.searchsorted(index, 'right')) - 1].append((index, hole))
    pieces: list[np.ndarray] = []
    stack: list[int | np.ndarray] = [0]  # Holes can nest deeper than the recursion limit.
    while stack:
        if not isinstance(item := stack.pop(), int):
            pieces.append(item)
            continue
        parts: list[int | np.ndarray] = []
        start = offsets[item]
        for index, hole in sorted(cuts[item]):
            parts += [np.arange(start, index + 1), hole]
            start = index
        stack += reversed([*parts, np.append(np.arange(start, offsets[item + 1]), offsets[item])])
    order, ends = np.concatenate(pieces), np.cumsum([len(piece) for piece in pieces])
    is_cut_end = np.zeros(len(order), bool)
    is_cut_end[ends - 1] = is_cut_end[ends % len(order)] = True
    return order, is_cut_end


def _move_to_edges(ring: np.ndarray) -> np.ndarray:
    """Map each point of a contour at twice the size to the midpoint of the next pixel edge."""
    corners = (ring + 1) // 2
    following = np.roll(corners, -1, 0)
    edges = np.flatnonzero((corners != following).any(1))
    edges = edges.take(edges.searchsorted(np.arange(len(ring))), mode='wrap')
    return (corners[edges] + following[edges]) / 2


def _simplify_path(path: np.ndarray, is_pinned: np.ndarray, tolerance: float) -> np.ndarray:
    """Apply Douglas-Peucker between the pinned points of the closed ``path`` ``[N,2]``."""
    pins, pieces, cursor = np.flatnonzero(is_pinned), [], 0
    for gap in np.flatnonzero(np.diff(pins) > 1).tolist():
        bounds = pins[gap : gap + 2].tolist()
        chain = path[bounds[0] : bounds[1] + 1]
        if (chain[0] == chain[-1]).all():  # OpenCV would move a closed chain's start.
            bounds.insert(1, bounds[0] + int(np.abs(chain - chain[0]).sum(1).argmax()))
        pieces.append(path[cursor : bounds[0]])
        for start, cursor in pairwise(bounds):
            simplified = cv2.approxPolyDP(path[start : cursor + 1], tolerance, False)
            pieces.append(simplified.reshape(-1, 2)[:-1])
    points = np.concatenate([*pieces, path[cursor:]])
    steps = np.diff(points, axis=0)
    has_length = steps.any(1)
    points, after = points[:-1][has_length], steps[has_length]
    before = np.roll(after, 1, 0)
    is_turn = before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]
    points = points[is_turn | ((before * after).sum(1) < 0)]
    if len(points) > 2:
        return points
    # A pixel or a straight line gets an area, within the same pixels.
    ends = (points if len(points) else path)[[0, -1, -1, 0]]
    return ends + np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 4
