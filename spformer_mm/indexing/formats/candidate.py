"""The format-independent result of a reader."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spformer_mm.fileio.orientation import apply_exif_orientation
from spformer_mm.indexing.labels import (
    BACKGROUND,
    IGNORE_NAME,
    LABELS_VERSION,
    Labels,
    is_background,
)
from spformer_mm.indexing.masks import Mask, decode_mask
from spformer_mm.indexing.rasterization import VectorAnnotation

from .file_index import File
from .names import split_words


class Sample(NamedTuple):
    """An image with its mask file or vector annotation.

    Attributes:
        origin: The name of the annotation set that ``mask`` belongs to.
        mask_orientation: The EXIF orientation that aligns the mask with the oriented image.
    """

    image: Path
    mask: Path | VectorAnnotation
    split: str | None = None
    origin: str = ''
    mask_orientation: int = 1

    @property
    def source(self) -> Path:
        return self.mask.source if isinstance(self.mask, VectorAnnotation) else self.mask

    def read_mask(self) -> Mask:
        mask = self.mask
        return mask.draw() if isinstance(mask, VectorAnnotation) else decode_mask(mask)

    def read_labels(self, labels: Labels) -> np.ndarray:
        """Return the label map ``[H,W]``, aligned with the EXIF-oriented image."""
        try:
            return apply_exif_orientation(labels.apply(self.read_mask()), self.mask_orientation)
        except ValueError as error:
            raise type(error)(f'{self.source} changed since it was indexed: {error}') from None


@dataclass
class Candidate:
    """One interpretation of a data directory. If it has no samples, its errors give the cause.

    Attributes:
        name: The value of the ``reading`` option that selects it.
        labels: The classes that the format defines. A ``classes.txt`` takes precedence.
        unlabeled_images: Images that are excluded because they have no annotation.
        unmatched_annotations: Annotations whose image is missing.
        claimed_files: Files that the format explains, apart from those of ``samples``.
        unclaimed: Errors for annotation files that the reader recognizes but cannot use.
        version_2_errors: Errors, unless the model's ``Labels.version`` is 1 and so predates them.
        reading_error: The error for a ``reading`` option that names no candidate.
        alternatives: Other interpretations of the same files.
        requires_name: Only the ``reading`` option selects this candidate.
        is_inferred_from_pixels: No name shows that the files are masks, only their content.
        first_line_labels: The classes of ``class_file`` if its first line is not a heading.
        yolo_names: The names by id, if the samples are YOLO labels.
        yolo_class_files: The files that name the classes of YOLO labels.
    """

    name: str
    title: str
    samples: list[Sample] = field(default_factory=list)
    labels: Labels | None = None
    labels_by_origin: dict[str, Labels] = field(default_factory=dict)
    class_file: Path | None = None
    unlabeled_images: list[Path] = field(default_factory=list)
    unmatched_annotations: list[Path | str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    claimed_files: list[Path] = field(default_factory=list)
    unclaimed: list[str] = field(default_factory=list)
    version_2_errors: list[str] = field(default_factory=list)
    reading_error: str | None = None
    alternatives: list['Candidate'] = field(default_factory=list)
    requires_name: bool = False
    is_inferred_from_pixels: bool = False
    has_boxes_only: bool = False
    first_line_labels: Labels | None = None
    yolo_names: dict[int, str] = field(default_factory=dict)
    yolo_class_files: list[Path] = field(default_factory=list)

    @property
    def is_vector(self) -> bool:
        return isinstance(self.samples[0].mask, VectorAnnotation)

    def collect_unlabeled(self, images: list[File]) -> None:
        labeled = {sample.image for sample in self.samples}
        self.unlabeled_images = [file.path for file in images if file.path not in labeled]

    def split_by_origin(self) -> list['Candidate']:
        """Return a candidate per annotation set, if an image has two annotations in one split."""
        sources = {sample.origin: sample.source for sample in reversed(self.samples)}
        if len(sources) == 1 or len({(s.image, s.split) for s in self.samples}) == len(
            self.samples
        ):
            return [self]
        return [
            replace(
                self,
                name=next(
                    (p for p in source.parts if split_words(p) == split_words(origin)), origin
                ),
                samples=[sample for sample in self.samples if sample.origin == origin],
                labels=self.labels_by_origin.get(origin, self.labels),
            )
            for origin, source in sorted(sources.items())
        ]

    def check_boxes(self) -> None:
        """Note objects that have only a bounding box, and reject the candidate if all do."""
        annotations = [s.mask for s in self.samples if isinstance(s.mask, VectorAnnotation)]
        boxes = [shape.is_box for annotation in annotations for shape in annotation.shapes]
        if annotations and all(boxes):
            self.errors.append(
                f'{annotations[0].source}: {self.title} with boxes only, no polygons'
            )
            self.claimed_files += {annotation.source for annotation in annotations}
            self.samples, self.has_boxes_only = [], True
        elif any(boxes):
            self.notes.append(f'{sum(boxes)} objects have a box but no polygon, and are ignored.')


def parse_size(record: dict, height_key: str, width_key: str) -> tuple[int, int] | None:
    size = int(record.get(height_key) or 0), int(record.get(width_key) or 0)
    return size if all(size) else None


def build_shape_labels(names: list[str]) -> Labels:
    """Return ``Labels`` for a vector format, adding a background class if ``names`` has none."""
    names = [name for name in dict.fromkeys(names) if name != IGNORE_NAME]
    names = names if any(map(is_background, names)) else [BACKGROUND, *names]
    return Labels(tuple(names), version=LABELS_VERSION)
