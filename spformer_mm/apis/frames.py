"""Running a ``Predictor`` over a stream of images and video frames."""

import math
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from spformer_mm.fileio.video import VideoReader, is_video

from .inputs import format_failure
from .predictor import Predictor
from .streaming import iter_batches, prefetch_items

# A container's frame count is an estimate, so only a large shortfall indicates damage.
_MIN_DECODED_FRACTION = 0.9


class Frame(NamedTuple):
    """An image, or one frame of a video. ``failure`` is a message if it has no ``result``."""

    source: Path
    image: Any = None
    frame_index: int | None = None  # None for an image
    is_last: bool = True
    frame_rate: float = 0
    result: Any = None
    failure: str = ''

    @property
    def size(self) -> tuple[int, ...]:
        return (1, 1) if self.image is None else self.image.shape[:2]

    def count_pixels(self) -> int:
        return math.prod(self.size)


def predict_frames(
    predictor: Predictor, paths: Iterable[Path], predict: Callable[[Any], Any]
) -> Generator[Frame]:
    """Yield the frames of ``paths`` in order, decoded ahead and predicted in batches.

    Args:
        predict: A method of ``predictor``, which takes an image or an iterator of images.
    """
    with closing(prefetch_items(_iter_frames(predictor, paths), Frame.count_pixels)) as frames:
        for batch in iter_batches(frames, lambda frame: frame.size, predictor.batch_pixels):
            yield from _predict_batch(batch, predict)


def _iter_frames(predictor: Predictor, paths: Iterable[Path]) -> Iterator[Frame]:
    for path in paths:
        try:
            if not is_video(path):
                yield Frame(path, predictor.read(path))
                continue
            video = VideoReader(path)
            for index, (pixels, is_last) in enumerate(video.iter_frames()):
                if is_last and index + 1 < _MIN_DECODED_FRACTION * video.frame_count:
                    counts = f'{index + 1} of its {video.frame_count} frames'
                    warnings.warn(f'{path}: only {counts} can be decoded', stacklevel=1)
                yield Frame(path, predictor.read(pixels), index, is_last, video.frame_rate)
        except Exception as error:  # Decoders and allocators share no exception type.
            yield Frame(path, failure=format_failure(path, error))


def _predict_batch(batch: list[Frame], predict: Callable[[Any], Any]) -> list[Frame]:
    """Return ``batch`` with its results. If it fails, each frame is tried alone."""
    try:
        results = predict(frame.image for frame in batch if not frame.failure)
        return [f if f.failure else f._replace(result=next(results)) for f in batch]
    except Exception as error:
        if len(batch) == 1:
            return [batch[0]._replace(failure=format_failure(batch[0].source, error))]
    return [result for frame in batch for result in _predict_batch([frame], predict)]
