"""What a model must know about the dataset that it was trained on."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from .bands import Bands
from .labels import Labels


@dataclass(frozen=True)
class SplitRecord:
    """The images that a model was trained on. It has no pixels, names or paths.

    Attributes:
        trained: One row per training image, from ``ImageSet.encode_rows``. Empty if unknown.
        unseen: The rows of the val and test images, which are known to be other images.
        excluded: ``SPLIT:FINGERPRINT`` of each image that the run left out, space-separated.
        uses_legacy_lists: The run began with checkpoint format 1 or 2, and their split list rules.
    """

    trained: str = field(default='', repr=False)
    unseen: str = field(default='', repr=False)
    excluded: str = field(default='', repr=False)
    uses_legacy_lists: bool = False


@dataclass(frozen=True)
class DatasetMeta:
    """The typed form of OpenMMLab's ``dataset_meta`` dict. Field names are the stored keys.

    Attributes:
        classes: The class names, by label.
        palette: The RGB color of each class.
        labels: How mask values map to labels, or None for an upstream dataset or a classifier.
        bands: How image values map to the model's input.
        held_out: The fingerprints of the images that the automatic split assigned to validation.
        data_root: The absolute path of the data directory.
        image_folder: The directory that output names are relative to.
        reading: The name of the format reader.
        mask_orientation: ``'upright'`` or ``'stored'``, if the user specified it.
        has_unrotated_masks: The masks of EXIF-rotated images align with their stored pixels.
        split_record: Identifies the training images. Checkpoint formats 1 and 2 have none.
    """

    classes: tuple[str, ...] = ()
    palette: tuple[tuple[int, ...], ...] = ()
    labels: Labels | None = None
    bands: Bands = field(default_factory=Bands)
    held_out: str = ''
    data_root: str | None = None
    image_folder: str | None = None
    reading: str | None = None
    mask_orientation: str | None = None
    has_unrotated_masks: bool = False
    split_record: SplitRecord | None = None

    @classmethod
    def from_dict(cls, stored: dict | None) -> 'DatasetMeta':
        """Parse a checkpoint's ``dataset_meta`` or a dataset's ``metainfo``."""
        stored = stored or {}
        values = {item.name: stored[item.name] for item in fields(cls) if stored.get(item.name)}
        parsers: dict[str, Any] = {
            'classes': tuple,
            'palette': lambda colors: tuple(map(tuple, colors)),
            'labels': lambda options: Labels(**options),
            'bands': lambda options: Bands(**options),
            'has_unrotated_masks': bool,
            'split_record': lambda options: SplitRecord(**options),
        }
        return cls(**{key: parsers.get(key, str)(value) for key, value in values.items()})

    def to_dict(self) -> dict:
        """Return the plain form that ``from_dict`` reads, without the unset fields."""
        plain = asdict(self) | {'palette': [list(color) for color in self.palette]}
        return {key: value for key, value in plain.items() if value}
