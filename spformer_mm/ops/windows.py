"""Sliding windows: their positions, and averaging their logits a tile at a time.

This imports no array library, since PyTorch and the ONNX runner's NumPy both go through it.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

# Past this many pixels, attention over a whole image costs too much, so it gets windows too.
MAX_WHOLE_PIXELS = 2048 * 1024
_LARGE_IMAGE_SETTINGS = {'crop_size': (896, 896), 'stride': (768, 768), 'even': True}


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _compute_spans(size: int, patch: int, crop: int, step: int, even: bool) -> list[slice]:
    crop = min(_round_up(crop, patch), size)
    step = min(max(step // patch, 1) * patch, crop)
    if even and crop < size:  # As many windows, but no larger than needed.
        overlap = crop - step
        count = _round_up(size - overlap, step) // step
        step = _round_up(size - overlap, count * patch) // count
        crop = step + overlap
    return [slice(start, start + crop) for start in (*range(0, size - crop, step), size - crop)]


def _slice_axis(logits: Any, axis: int, start: int, stop: int | None) -> Any:
    return logits[..., start:stop, :] if axis == -2 else logits[..., start:stop]


class _OverlapAverager:
    """Averages parts that cover ``spans`` of ``axis``, and holds only their pending overlaps."""

    def __init__(self, spans: list[slice], axis: int, join: Callable) -> None:
        ends = [*(span.start for span in spans[1:]), spans[-1].stop]
        self._spans, self._axis, self._join = zip(spans, ends, strict=True), axis, join
        self._pending: list[tuple[slice, Any]] = []

    def add_part(self, part: Any) -> Any:
        """Return the mean from the start of ``part``'s span to the start of the next span."""
        (span, end), axis = next(self._spans), self._axis
        stride = (span.stop - span.start) // part.shape[axis]
        parts, pieces = [*self._pending, (span, part)], []
        for start, stop in pairwise(sorted({span.start, *(min(s.stop, end) for s, _ in parts)})):
            first, *others = (
                _slice_axis(logits, axis, (start - s.start) // stride, (stop - s.start) // stride)
                for s, logits in parts
                if s.stop >= stop
            )
            pieces.append(sum(others, first) / (len(others) + 1) if others else first)
        # Multiplying copies the overlap, so that the rest of the part is freed.
        self._pending = [
            (slice(end, s.stop), _slice_axis(logits, axis, (end - s.start) // stride, None) * 1)
            for s, logits in parts
            if s.stop > end
        ]
        return _concat(pieces, self._join, axis)


def _concat(pieces: Iterable, join: Callable, axis: int) -> Any:
    first, *others = pieces
    return join([first, *others], axis) if others else first


class Placement(NamedTuple):
    """Along one axis, the i-th of these pixels lies at ``(i + 0.5) * step + offset`` logits."""

    pixels: slice
    step: float
    offset: float


class Windows:
    """The windows of an image that is padded to whole patches. Each starts on a patch.

    Args:
        size: The image's height and width.
        patch: The backbone's patch size.
        settings: A segmentor's ``test_cfg``.
    """

    def __init__(self, size: tuple[int, int], patch: int, settings: dict) -> None:
        self.size, padded = size, [_round_up(side, patch) for side in size]
        if settings.get('mode') != 'slide':
            whole = {'crop_size': padded, 'stride': padded}
            settings = whole if padded[0] * padded[1] <= MAX_WHOLE_PIXELS else _LARGE_IMAGE_SETTINGS
        self.spans = [
            _compute_spans(side, patch, crop, step, bool(settings.get('even')))
            for side, crop, step in zip(
                padded, settings['crop_size'], settings['stride'], strict=True
            )
        ]
        self.shape = (self.spans[0][0].stop, self.spans[1][0].stop)
        # The windows run across the shorter side first, which bounds the pending overlaps.
        self.across, self.along = (-2, -1) if size[0] < size[1] else (-1, -2)
        pairs = [
            (one, other) for one in self.spans[self.along] for other in self.spans[self.across]
        ]
        self.crops = pairs if self.along == -2 else [(y, x) for x, y in pairs]

    def _iter_tiles(self, logits: Iterable, join: Callable) -> Iterator[tuple[dict[int, int], Any]]:
        """Yield each window's index by axis, and the mean logits up to the next windows."""
        along, across, parts = self.along, self.across, iter(logits)
        lanes = [_OverlapAverager(self.spans[along], along, join) for _ in self.spans[across]]
        for strip_index in range(len(self.spans[along])):
            strip = _OverlapAverager(self.spans[across], across, join)
            for lane_index, lane in enumerate(lanes):
                tile = lane.add_part(strip.add_part(next(parts)))
                yield {along: strip_index, across: lane_index}, tile

    def merge_logits(self, logits: Iterable, join: Callable) -> Any:
        """Merge the logits ``[...,h,w]`` of ``crops`` into one map. ``join`` concatenates."""
        strips: list[list] = [[] for _ in self.spans[self.along]]
        for indices, tile in self._iter_tiles(logits, join):
            strips[indices[self.along]].append(tile)
        return _concat([_concat(strip, join, self.across) for strip in strips], join, self.along)

    def iter_output_tiles(
        self, logits: Iterable, join: Callable, output: tuple[int, int], max_pixels: int
    ) -> Iterator[tuple[Any, Placement, Placement]]:
        """Yield merged logits, each with the rows and columns that it covers at size ``output``."""
        edges: dict[tuple[int, int], Any] = {}
        for indices, tile in self._iter_tiles(logits, join):
            spans, index = self.spans[self.along], indices[self.along]
            end = spans[index + 1].start if index + 1 < len(spans) else spans[-1].stop
            stride = (end - spans[index].start) // tile.shape[self.along]
            # Interpolation reads the last logits of the previous tile on each axis.
            for axis, key in ((self.along, indices[self.across]), (self.across, 0)):
                tile = join([edges[axis, key], tile], axis) if indices[axis] else tile
                edges[axis, key] = _slice_axis(tile, axis, -1, None) * 1
            rows, columns = (
                self._compute_placement(indices[a], a, stride, output[a]) for a in (-2, -1)
            )
            if not (width := columns.pixels.stop - columns.pixels.start):
                continue
            first, last, height = rows.pixels.start, rows.pixels.stop, max(max_pixels // width, 1)
            for start in range(first, last, height):
                pixels = slice(start, min(start + height, last))
                offset = rows.offset + (start - first) * rows.step
                yield tile, Placement(pixels, rows.step, offset), columns

    def _compute_placement(self, index: int, axis: int, stride: int, length: int) -> Placement:
        """Return the pixels, out of ``length``, whose interpolation tile ``index`` completes."""
        spans, step = self.spans[axis], self.size[axis] / length / stride

        def count_pixels_before(tile_index: int) -> int:
            if tile_index == len(spans):
                return length
            count = int((spans[tile_index].start // stride - 0.5) / step + 0.5)
            return min(max(count, 0), length)

        pixels = slice(count_pixels_before(index), count_pixels_before(index + 1))
        return Placement(
            pixels, step, pixels.start * step - max(spans[index].start // stride - 1, 0)
        )
