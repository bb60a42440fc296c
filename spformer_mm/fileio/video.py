"""Reading and writing videos frame by frame, through OpenCV."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from spformer_mm.errors import UserError

from .decoding import check_image_size

VIDEO_SUFFIXES = ('.mp4', '.m4v', '.mov', '.avi', '.mkv', '.webm', '.mpg', '.mpeg', '.wmv')
_DEFAULT_FRAME_RATE = 25


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


class VideoReader:
    """A video file's frames as BGR ``[H,W,3]``. ``frame_count`` is the container's estimate."""

    def __init__(self, path: Path) -> None:
        # FFmpeg would read the start of a relative path such as "a:b.mp4" as a protocol.
        self.path, self._capture = path, cv2.VideoCapture(os.path.abspath(path), cv2.CAP_FFMPEG)
        frame_rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.frame_rate = frame_rate if 0 < frame_rate <= 1000 else _DEFAULT_FRAME_RATE
        self.frame_count = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def iter_frames(self) -> Iterator[tuple[np.ndarray, bool]]:
        """Yield each frame, and whether it is the last."""
        try:
            has_frame, frame = self._capture.read()
            if not has_frame:
                raise UserError(f'{self.path}: not a video, or damaged')
            check_image_size(*frame.shape)
            while has_frame:
                has_frame, next_frame = self._capture.read()
                yield frame, not has_frame
                frame = next_frame
        finally:
            self._capture.release()


class VideoWriter:
    """Writes BGR frames of one size to an MPEG-4 file, the codec that every OpenCV wheel has."""

    def __init__(self, path: Path, frame_rate: float) -> None:
        self.path, self.frame_rate = path, frame_rate
        self._writer, self._frame_count = cv2.VideoWriter(), 0

    def write_frame(self, frame: np.ndarray) -> None:
        # The codec needs even sides, and OpenCV would crop to them.
        height, width = frame.shape[:2]
        frame = cv2.copyMakeBorder(frame, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        if not self._frame_count:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            codec, size = cv2.VideoWriter.fourcc(*'mp4v'), (frame.shape[1], frame.shape[0])
            path = os.path.abspath(self.path)
            if not self._writer.open(path, cv2.CAP_FFMPEG, codec, self.frame_rate, size):
                raise UserError(f'OpenCV cannot write a video of {width}x{height} pixels')
        self._writer.write(frame)
        self._frame_count += 1

    def finish_file(self) -> Iterator[bytes]:
        """Close the file, and yield its content in chunks."""
        self._writer.release()
        # OpenCV reports no write error, such as a full disk.
        if VideoReader(self.path).frame_count != self._frame_count:
            raise OSError(f'the encoder wrote fewer than {self._frame_count} frames')
        with open(self.path, 'rb') as stream:
            yield from iter(lambda: stream.read(1 << 20), b'')
