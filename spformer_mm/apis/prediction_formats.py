"""The files that ``predict`` writes for a segmentor: their names and their contents."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from spformer_mm.evaluation.mask_encoding import MaskEncoding
from spformer_mm.fileio import annotation_formats
from spformer_mm.fileio.encoding import encode_image
from spformer_mm.fileio.georeference import read_georeference
from spformer_mm.fileio.objects import iter_csv_chunks, measure_objects
from spformer_mm.fileio.polygons import trace_polygons
from spformer_mm.fileio.video import is_video
from spformer_mm.indexing.bands import to_display_bgr
from spformer_mm.ops.grid import ceil_div
from spformer_mm.visualization.drawing import draw_overlay
from spformer_mm.visualization.legend import add_legend

from .frames import Frame
from .predictor import Predictor

FORMATS = ('masks', 'coco', 'labelme', 'yolo', 'objects')
# CVAT finds a COCO dataset only under these names, where 'default' is the subset.
_IMAGE_DIRECTORIES = {'coco': 'coco/images/default', 'labelme': 'labelme', 'yolo': 'yolo/images'}
_DATASET_FILES = {
    'coco': 'coco/annotations/instances_default.json',
    'yolo': 'yolo/data.yaml',
    'objects': 'objects.csv',
}
_MAX_OVERLAY_SIDE = 50_000  # JPEG's limit is 65,500, including the legend.
_MAX_OVERLAY_PIXELS = 64_000_000  # Adding the legend copies the overlay.
_MAX_VIDEO_LEGEND_CLASSES = 40
_ROWS_PER_CHUNK = 256


class EncodedFrame(NamedTuple):
    files: dict[str, bytes]  # by their path in the output directory
    record: dict  # the frame's part of the files that cover all frames
    video_overlay: np.ndarray | None = None


class SegmentationEncoder:
    """Encodes a segmentor's results. Its methods may run on several threads at once.

    Args:
        names: Each input's output name, without a suffix.
        formats: Some of ``FORMATS``. None selects masks for images, and nothing for videos.
        confidence: Also encode each pixel's probability.
    """

    def __init__(
        self,
        predictor: Predictor,
        names: dict[Path, Path],
        formats: Collection[str] | None,
        confidence: bool,
    ) -> None:
        self.predictor, self.names, self.confidence = predictor, names, confidence
        self.formats, self.video_formats = ['masks'] if formats is None else formats, formats or ()
        self.needs_scores = confidence or 'objects' in self.formats
        self.classes = predictor.foreground_classes
        self.georeferences = {
            path: tags
            for path in names
            if 'masks' in self.formats and (tags := read_georeference(path))
        }
        self.dataset_files = {k: name for k, name in _DATASET_FILES.items() if k in self.formats}
        padding = [[0, 0, 0]] * (predictor.ignore_index + 1 - len(predictor.palette))
        self.palette: Any = np.array(predictor.palette + padding, np.uint8)  # Nodata is black.

    @cached_property
    def mask_encoding(self) -> MaskEncoding:
        return self.predictor.get_mask_encoding(self.predictor.palette)

    def predict(self, images: Iterable) -> Iterator[tuple]:
        """Yield each image's mask, and its confidence if a format needs it."""
        results = self.predictor.segment(images, self.needs_scores)
        return results if self.needs_scores else ((mask, None) for mask in results)

    def list_files(self, source: Path, frame_index: int | None = None) -> dict[str, str]:
        """Return the output paths, by role, of an image, a whole video or one of its frames."""
        name, suffix, formats = self.names[source].as_posix(), source.suffix, self.formats
        if frame_index is not None:
            name, suffix = f'{name}/{self.names[source].name}_{frame_index:06}', '.jpg'
            formats = self.video_formats
        elif is_video(source):
            return {'overlay': f'overlays/{name}.mp4'}
        is_georeferenced = source in self.georeferences
        files = {
            'masks': 'masks' in formats and f'masks/{name}.png',
            'geotiff': is_georeferenced and f'masks/{name}.tif',
            'confidence': self.confidence and f'confidence/{name}.png',
            'labelme': 'labelme' in formats and f'labelme/{name}.json',
            'yolo': 'yolo' in formats and f'yolo/labels/{name}.txt',
            **{
                f'{k} image': k in formats and f'{v}/{name}{suffix}'
                for k, v in _IMAGE_DIRECTORIES.items()
            },
            'overlay': frame_index is None and f'overlays/{name}.jpg',
        }
        return {role: path for role, path in files.items() if path}

    def encode_frame(self, frame: Frame) -> EncodedFrame:
        """Encode the files of ``frame``. Its image is overwritten with the overlay."""
        (mask, scores), classes, size = frame.result, self.classes, frame.size
        paths = self.list_files(frame.source, frame.frame_index)
        record: dict = {}
        is_image = frame.frame_index is None

        @cache
        def trace_outlines() -> list:
            return trace_polygons(mask, classes, fills_outline=True)

        @cache
        def copy_image() -> bytes:
            if is_image:
                return frame.source.read_bytes()
            return encode_image(Path('frame.jpg'), to_display_bgr(frame.image))

        encoders: dict[str, Callable[[], bytes]] = {
            'masks': lambda: self.mask_encoding.encode_png(
                mask, frame.source if is_image else None
            ),
            'geotiff': lambda: self.mask_encoding.encode_tiff(
                mask, self.georeferences[frame.source]
            ),
            'confidence': lambda: encode_image(
                Path('a.png'), cv2.convertScaleAbs(scores, alpha=255)
            ),
            'labelme': lambda: annotation_formats.encode_labelme(
                trace_outlines(), classes, Path(paths['labelme image']).name, size
            ),
            'yolo': lambda: annotation_formats.encode_yolo(trace_outlines(), classes, size),
            'overlay': lambda: encode_image(Path('a.jpg'), self._draw_overlay(frame)),
        }
        files = {path: encoders.get(role, copy_image)() for role, path in paths.items()}
        if 'coco image' in paths:
            filename = paths['coco image'].removeprefix(f'{_IMAGE_DIRECTORIES["coco"]}/')
            polygons = trace_polygons(mask, classes, fills_outline=False)
            record['coco'] = annotation_formats.build_coco_entry(polygons, classes, filename, size)
        if 'objects' in self.formats:
            record['objects'] = measure_objects(mask, scores, classes)
        if self.confidence:  # An image without data needs no label, so it ranks last.
            valid_count = np.count_nonzero(mask != self.predictor.ignore_index)
            record['confidence'] = float(
                scores.sum(dtype=float) / valid_count if valid_count else 1
            )
        return EncodedFrame(files, record, None if is_image else self._draw_overlay(frame))

    def encode_dataset_files(
        self, iter_records: Callable[[], Iterator[dict]]
    ) -> dict[str, Iterable[bytes]]:
        """Return the chunks of each file that covers all frames, by its path."""
        rows = ((r['source'], r['frame'], *row) for r in iter_records() for row in r['objects'])
        contents: dict[str, Iterable[bytes]] = {
            'coco': annotation_formats.iter_coco_chunks(
                lambda: (record['coco'] for record in iter_records()), self.classes
            ),
            'yolo': [annotation_formats.encode_yolo_config(self.classes)],
            'objects': iter_csv_chunks(rows),
        }
        return {path: contents[name] for name, path in self.dataset_files.items()}

    def _draw_overlay(self, frame: Frame) -> np.ndarray:
        min_step, classes = 1 + (frame.count_pixels() > _MAX_OVERLAY_PIXELS), self.predictor.classes
        step = max(ceil_div(max(frame.size), _MAX_OVERLAY_SIDE), min_step)
        image, mask = to_display_bgr(frame.image[::step, ::step]), frame.result[0][::step, ::step]
        is_present = np.zeros(len(self.palette), bool)
        for top in range(
            0, len(mask), _ROWS_PER_CHUNK
        ):  # In place, which saves a copy of the image.
            rows = slice(top, top + _ROWS_PER_CHUNK)
            image[rows] = draw_overlay(image[rows], mask[rows], self.palette)
            is_present[mask[rows]] = True
        if frame.frame_index is not None:  # All frames of a video must have the same size.
            if len(classes) > _MAX_VIDEO_LEGEND_CLASSES:
                return image
            is_present[:] = True
        labels = np.flatnonzero(is_present[: len(classes)])
        return add_legend(image, [(classes[k], self.predictor.palette[k]) for k in labels], True)


class ClassificationEncoder:
    """``SegmentationEncoder``'s interface for a classifier, which has no files per frame."""

    def __init__(self, predictor: Predictor, top_k: int) -> None:
        self.predict, self.classes, self.top_k = predictor.classify, predictor.classes, top_k

    def list_files(self, source: Path) -> dict[str, str]:
        return {}

    def encode_frame(self, frame: Frame) -> EncodedFrame:
        top_classes = [
            {'label': label, 'class': self.classes[label], 'score': float(frame.result[label])}
            for label in np.argsort(-frame.result)[: self.top_k].tolist()
        ]
        return EncodedFrame({}, {'top_classes': top_classes, 'confidence': top_classes[0]['score']})
