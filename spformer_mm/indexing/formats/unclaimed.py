"""Detection of the files that look like annotations, and that no reader claims."""

import re
from collections import defaultdict
from typing import NamedTuple

from spformer_mm.fileio.images import IMAGE_SUFFIXES
from spformer_mm.indexing.masks import is_mask_like

from . import class_directories
from .candidate import Candidate
from .coco import PANOPTIC_ERROR
from .file_index import File, FileIndex, select_probes
from .names import MASK_WORDS, count_mask_words, split_words
from .yolo import POLYGON_LINE


class _Signature(NamedTuple):
    """An annotation format, which ``pattern`` finds in the first bytes of a file."""

    suffixes: tuple[str, ...]
    pattern: bytes
    message: str
    has_boxes_only: bool = False


def _format_unsupported(name: str) -> str:
    return f'{name} is not supported; export COCO JSON or PNG masks instead'


_JSON, _TABLE = ('.json', '.jsonl', '.ndjson'), ('.csv', '.tsv')
_SIGNATURES = (
    _Signature(_JSON, rb'"segments_info"', PANOPTIC_ERROR),
    _Signature(_JSON + _TABLE, rb'shape_attributes', _format_unsupported('the VIA format')),
    _Signature(
        _JSON + _TABLE,
        rb'"(?:polygon|brush)labels"',
        _format_unsupported("Label Studio's task format"),
    ),
    _Signature(_JSON, rb'"classTitle"', _format_unsupported('the Supervisely format')),
    _Signature(_JSON, rb'"instanceURI"|"data_row"', _format_unsupported('the Labelbox format')),
    _Signature(
        _JSON, rb'"label_id"[^}]*"(?:points|rle)"', _format_unsupported('the Datumaro format')
    ),
    _Signature(
        _JSON,
        rb'"shapes"\s*:\s*\[\s*\{[^{}]*"points"',
        'these LabelMe shapes match no image; give each JSON file the name of its image',
    ),
    _Signature(
        _JSON,
        rb'"(?:segmentation|polygons?|poly2d|rle)"\s*:\s*[\[{][\s\[{]*'
        rb'(?:\d|"(?:counts|size|paths?|x|vertices)")',
        _format_unsupported('the format of these shapes'),
    ),
    _Signature(
        ('.xml',),
        rb'(?is)\A.{0,999}?<(?:ASAP_)?annotations?\b.*<(?:polygon|polyline|vertex|coordinate)\b',
        _format_unsupported('the format of these shapes'),
    ),
    _Signature(('.xml',), rb'<PcGts', _format_unsupported('PAGE XML')),
    _Signature(
        _TABLE,
        rb'(?i)\A(?:[^\n]*[,;\t])?"?(?:encoded_?pixels|rle|rle_mask|mask_rle)\b',
        _format_unsupported('a table of run lengths'),
    ),
    _Signature(
        ('.txt',),
        POLYGON_LINE,
        'these YOLO polygons match no image; put images/NAME.jpg beside labels/NAME.txt',
    ),
    _Signature(
        ('.xml',), rb'<bndbox>', _format_unsupported('Pascal VOC XML, with boxes only,'), True
    ),
)
# These hold labels if their path has a mask word. Otherwise they may be images or metadata.
_ARRAY_SUFFIXES = ('.npy', '.npz', '.mat', '.h5', '.hdf5', '.nii', '.nrrd', '.mha', '.mhd', '.exr')
_ANNOTATION_WORDS = {
    'annotation',
    'annotations',
    'ann',
    'segmentation',
    'segmentations',
    'polygons',
}
_GEOMETRY_SUFFIXES = ('.geojson', '.shp', '.gpkg', '.roi')


def list_unclaimed(file_index: FileIndex, results: list[Candidate]) -> list[str]:
    """Return an error for each group of annotation files that none of ``results`` reads."""
    readable = [result for result in results if result.samples]
    errors = [error for result in results for error in result.unclaimed]
    for result in results:
        if not result.samples and not (readable and result.has_boxes_only):
            errors += result.errors
    claimed = {path for result in results for path in result.claimed_files}
    image_directories = set()
    for result in readable:
        claimed.update(sample.source for sample in result.samples)
        claimed.update(sample.image for sample in result.samples)
    groups: dict[tuple, list[File]] = defaultdict(list)
    for file in file_index.files:
        suffix = '.nii' if file.path.name.endswith('.nii.gz') else file.suffix
        if file.path not in claimed:
            groups[file.directory, suffix].append(file)
        elif suffix in IMAGE_SUFFIXES:
            image_directories.add(file.directory)
    # The dataset's own name may contain a mask word, which then means nothing.
    directories = image_directories or {file.directory for file in file_index.images}
    image_score = min(map(count_mask_words, directories), default=0)
    # Without any reading, the listing of the directory explains more.
    checks_masks = readable or class_directories.is_plausible(class_directories.read(file_index))
    for (directory, suffix), files in groups.items():
        is_mask_directory = count_mask_words(directory) > image_score
        if suffix in IMAGE_SUFFIXES:
            is_unused = checks_masks and is_mask_directory and directory not in image_directories
            if is_unused and all(is_mask_like(f.path) for f in select_probes(files)):
                errors.append(
                    f'{files[0].path}: looks like a mask, but no file in its directory matches an '
                    'image; give each mask the name of its image'
                )
        elif suffix in _ARRAY_SUFFIXES + _GEOMETRY_SUFFIXES:
            if label_file := _find_label_file(file_index, files, is_mask_directory, bool(readable)):
                errors.append(
                    f'{label_file.path}: annotations in this file type are not supported; save a '
                    '2D PNG or TIFF mask for each image instead'
                )
        else:
            errors += _match_signatures(files, suffix, bool(readable))
            if suffix in ('.json', '.xml', '.yaml', '.yml'):
                errors += _list_unknown_files(files, bool(checks_masks and not readable))
    # A reader's own error is more specific than a signature's for the same file.
    by_file: dict[str, str] = {}
    for error in errors:
        by_file.setdefault(error.partition(': ')[0], error)
    return list(by_file.values())


def _find_label_file(
    file_index: FileIndex, files: list[File], is_mask_directory: bool, has_samples: bool
) -> File | None:
    """Return a file that has a mask word in its path, or is the only annotation of an image."""
    for file in files:
        has_mask_word = is_mask_directory or not MASK_WORDS.isdisjoint(split_words(file.stem))
        is_per_image = not file_index.images_by_stem.keys().isdisjoint(
            (file.stem, *re.split(r'[-_. ](?=[^-_. ]*$)', file.stem))
        )
        if file.suffix in _GEOMETRY_SUFFIXES:
            is_label_file = has_mask_word or (is_per_image and not has_samples)
        else:  # Model weights are stored as HDF5 too.
            is_label_file = (has_mask_word and is_per_image) or (
                is_mask_directory and '.h' not in file.suffix
            )
        if is_label_file:
            return file
    return None


def _list_unknown_files(files: list[File], has_class_directories: bool) -> list[str]:
    """Return errors for the files that only their path identifies as annotations."""
    errors = []
    for file in select_probes(files, 32):
        words = split_words('/'.join((*file.directory[-1:], file.stem)))
        is_annotation = not _ANNOTATION_WORDS.isdisjoint(words)
        if (is_annotation or file.stem in ('data', 'dataset')) and not file.read_head():
            errors.append(f'{file.path}: is empty or unreadable; export it again')
        elif is_annotation and has_class_directories:
            errors.append(f'{file.path}: {_format_unsupported("its annotation format")}')
    return errors


def _match_signatures(files: list[File], suffix: str, has_samples: bool) -> list[str]:
    # Boxes beside a segmentation belong to another task.
    signatures = [
        s for s in _SIGNATURES if suffix in s.suffixes and not (has_samples and s.has_boxes_only)
    ]
    errors = []
    for file in select_probes(files, 32) if signatures else ():
        head = file.read_head()
        if match := next((s for s in signatures if re.search(s.pattern, head)), None):
            errors.append(f'{file.path}: {match.message}')
    return errors
