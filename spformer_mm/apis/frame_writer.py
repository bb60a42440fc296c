"""Encoding and writing predicted frames on threads, while the model runs."""

import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from spformer_mm.errors import UserError
from spformer_mm.fileio.journal import Journal
from spformer_mm.fileio.outputs import Outputs
from spformer_mm.fileio.video import VideoWriter

from .frames import Frame
from .inputs import format_failure
from .prediction_formats import ClassificationEncoder, EncodedFrame, SegmentationEncoder
from .streaming import MAX_QUEUED_PIXELS

_MAX_THREADS, _MAX_PENDING_FRAMES = 8, 128


class FrameWriter:
    """Writes each frame's files, and commits each finished input to ``journal`` under its key.

    An input that cannot be predicted or encoded goes to ``failures``. A failed write is raised.
    """

    def __init__(
        self,
        encoder: SegmentationEncoder | ClassificationEncoder,
        outputs: Outputs,
        journal: Journal,
        keys: dict[Path, str],
    ) -> None:
        self.encoder, self.outputs, self.journal, self.keys = encoder, outputs, journal, keys
        self.failures: dict[Path, str] = {}
        self._video: VideoWriter | None = None

    def write_frames(self, frames: Iterable[Frame]) -> None:
        pending: deque[tuple[Future, int]] = deque()
        thread_count = min(os.cpu_count() or 1, _MAX_THREADS)
        # The journal and the overlay video need the frames in order, so they have one thread.
        with ThreadPoolExecutor(thread_count) as pool, ThreadPoolExecutor(1) as ordered_pool:
            for frame in frames:
                written = pool.submit(self._write_files, frame)
                recorded = ordered_pool.submit(self._record_frame, frame, written)
                pending.append((recorded, frame.count_pixels()))
                while len(pending) > 1 and (
                    pending[0][0].done()
                    or len(pending) > _MAX_PENDING_FRAMES
                    or sum(pixel_count for _, pixel_count in pending) > MAX_QUEUED_PIXELS
                ):
                    pending.popleft()[0].result()
            for recorded, _ in pending:
                recorded.result()

    def _write_files(self, frame: Frame) -> tuple[EncodedFrame, dict[str, str]] | str:
        """Return the encoded frame and its files' digests, or else an error message."""
        try:
            encoded = frame.failure or self.encoder.encode_frame(frame)
        except Exception as error:
            return format_failure(frame.source, error)
        if isinstance(encoded, str):
            return encoded
        directory, files = self.outputs.directory, encoded.files.items()
        return encoded, {name: self.outputs.write(directory / name, data) for name, data in files}

    def _record_frame(self, frame: Frame, written: Future) -> None:
        source, index = frame.source, frame.frame_index
        if source in self.failures:
            return
        self.failures[source] = 'a write failed'  # It stays if this method raises.
        if isinstance(result := written.result(), str):
            self.failures[source] = result
            return
        encoded, digests = result
        if encoded.video_overlay is not None:
            if not index or not self._video:
                self._video = VideoWriter(self.journal.path.with_suffix('.mp4'), frame.frame_rate)
            try:
                self._video.write_frame(encoded.video_overlay)
            except UserError as error:
                self.failures[source] = format_failure(source, error)
                return
            if frame.is_last:
                name = self.encoder.list_files(source)['overlay']
                digests[name] = self.outputs.write(
                    self.outputs.directory / name, self._video.finish_file()
                )
        record = {'source': str(source), 'frame': index, 'files': digests, **encoded.record}
        self.journal.append(record, is_first=not index)
        if frame.is_last:
            self.journal.commit_input(self.keys[source])
        del self.failures[source]
