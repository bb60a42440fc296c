"""Reader for COCO JSON: polygons and both RLE encodings, in one file per split."""

import functools
import re
from array import array
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from spformer_mm.errors import UserError
from spformer_mm.indexing.class_files import read_json
from spformer_mm.indexing.labels import IGNORE_NAME
from spformer_mm.indexing.rasterization import Geometry, VectorAnnotation
from spformer_mm.indexing.scan import get_file_version

from .candidate import Candidate, build_shape_labels, parse_size
from .file_index import FileIndex
from .image_references import Reference, add_referenced_samples
from .names import infer_split, normalize_class_name, split_path, strip_split_words

# The official COCO download has these files beside the instance annotations.
_OTHER_TASKS = ('captions_', 'person_keypoints_', 'image_info_', 'panoptic_')
PANOPTIC_ERROR = (
    'COCO panoptic is not supported; export COCO instances or PNG masks of class ids instead'
)
_RECORD_LIST = re.compile(rb'"(?:images|annotations|categories)"\s*:\s*\[')
# A directory with more JSON files than this is assumed to have one per image.
_MAX_JSON_FILES = 32
# Label Studio exports a file in its local storage as this prefix and a percent-encoded path.
_LABEL_STUDIO_URL = '/data/local-files/?d='


class _CocoFile(NamedTuple):
    names: list[str]
    entries: list[Reference]
    unknown_image_ids: list[str]


def read_candidate(file_index: FileIndex) -> Candidate:
    candidate = Candidate('coco', 'COCO JSON')
    files = file_index.filter_by_suffix('.json')
    file_counts = Counter(file.directory for file in files)
    names: dict[str, list[str]] = defaultdict(list)
    other_tasks = []
    for file in files:
        if file.stem.startswith(_OTHER_TASKS):
            other_tasks.append(file)
            continue
        if file_counts[file.directory] > _MAX_JSON_FILES:
            continue
        try:
            coco = _load_coco(file.path, str(get_file_version(file.path)))
        except UserError as error:
            head = file.read_head()
            if _RECORD_LIST.search(head) or (not head and infer_split(file.stem)):
                candidate.errors.append(str(error))
            continue
        if not coco:
            continue
        candidate.claimed_files.append(file.path)
        if unknown_ids := coco.unknown_image_ids:
            candidate.version_2_errors.append(
                f'{file.path}: {len(unknown_ids)} image_id values of its annotations, such as '
                f'{", ".join(unknown_ids[:3])}, are not in images; correct or delete them'
            )
        if any(annotation.shapes for _, annotation in coco.entries):
            origin = strip_split_words([file.stem]) or 'coco'
            add_referenced_samples(candidate, file_index, file, coco.entries, origin)
            names[origin] += coco.names
    for file in other_tasks:
        candidate.claimed_files.append(file.path)
        if file.stem.startswith('panoptic_') and not candidate.samples:
            candidate.unclaimed.append(f'{file.path}: {PANOPTIC_ERROR}')
    if not candidate.samples:
        candidate.errors += candidate.version_2_errors
    if candidate.samples:
        candidate.labels = build_shape_labels(list(chain(*names.values())))
        candidate.labels_by_origin = {key: build_shape_labels(names[key]) for key in names}
        candidate.collect_unlabeled(file_index.images)
        candidate.check_boxes()
    return candidate


# Several indexes can read one file. cache_key invalidates the entry when the file changes.
@functools.lru_cache(16)
def _load_coco(path: Path, cache_key: str) -> _CocoFile | None:
    content = read_json(path, object_hook=_convert_polygons_to_arrays)
    if not isinstance(content, dict) or not content.keys() >= {'images', 'annotations'}:
        return None
    if not isinstance(content['images'], list) or not isinstance(content['annotations'], list):
        return None  # Metadata, such as {"images": 500, "annotations": 1200}.
    if any(isinstance(a, dict) and 'segments_info' in a for a in content['annotations'][:1]):
        raise UserError(f'{path}: {PANOPTIC_ERROR}')
    try:
        return _parse_coco(path, content)
    except KeyError as error:
        raise UserError(f'{path}: an entry lacks the key {error}') from error
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise UserError(f'{path}: invalid COCO JSON: {error}') from error


def _convert_polygons_to_arrays(record: dict) -> dict:
    """Runs during parsing, because lists of floats take four times the memory of arrays."""
    segmentation = record.get('segmentation')
    if isinstance(segmentation, list) and segmentation:
        try:
            polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
            record['segmentation'] = tuple(array('d', polygon) for polygon in polygons)
        except (TypeError, OverflowError):
            return record
        record.pop('bbox', None)
    return record


def _parse_coco(path: Path, content: dict) -> _CocoFile:
    categories = sorted(content['categories'], key=lambda category: _get_sort_key(category['id']))
    id_to_name = {str(c['id']): normalize_class_name(str(c['name'])) for c in categories}
    if len(id_to_name) < len(categories):
        raise ValueError('two categories have the same id')
    shapes, used = defaultdict(list), set()
    for annotation in content['annotations']:
        if (category := str(annotation['category_id'])) not in id_to_name:
            raise ValueError(f'an annotation has category {category}, which is not listed')
        used.add(category)
        shapes[str(annotation['image_id'])].append(_parse_shape(id_to_name[category], annotation))
    if len({str(image['id']) for image in content['images']}) < len(content['images']):
        raise ValueError('two images have the same id')
    entries, is_relative = [], 'Label Studio' in str(content.get('info'))
    for image in content['images']:
        objects, size = (
            tuple(shapes.pop(str(image['id']), ())),
            parse_size(image, 'height', 'width'),
        )
        mask = VectorAnnotation(path, objects, size, is_upright=not size, is_relative=is_relative)
        entries.append((_parse_image_path(image.get('file_name') or image['coco_url']), mask))
    # Roboflow lists the project name as a supercategory of the real classes.
    parents = {c.get('supercategory') for c in categories if c.get('supercategory') != c['name']}
    names = [name for key, name in id_to_name.items() if key in used or name not in parents]
    return _CocoFile(names, entries, list(shapes))


def _parse_image_path(text: str) -> tuple[str, ...]:
    _, is_url, encoded_path = text.partition(_LABEL_STUDIO_URL)
    return split_path(unquote(encoded_path) if is_url else text) or ('',)


def _get_sort_key(category_id: Any) -> tuple[int, str]:
    return len(str(category_id)), str(category_id)


def _parse_shape(name: str, annotation: dict) -> Geometry:
    segmentation = annotation.get('segmentation')
    if isinstance(segmentation, dict):
        counts = segmentation['counts']
        counts = counts if isinstance(counts, str) else np.array(counts, np.int64)
        return Geometry(name, 'rle', {'size': segmentation['size'], 'counts': counts})
    if isinstance(segmentation, tuple) and any(segmentation):
        return Geometry(name, 'polygons', segmentation)
    if segmentation and not isinstance(segmentation, tuple):
        raise ValueError(f'annotation {annotation.get("id")} has a non-numeric polygon')
    x, y, width, height = map(float, annotation.get('bbox') or (0, 0, 0, 0))
    corners = [x, y, x + width, y, x + width, y + height, x, y + height]
    return Geometry(IGNORE_NAME, 'polygons', [corners], is_box=True)
