"""Reader for CVAT's XML export, "CVAT for images 1.1"."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from spformer_mm.errors import UserError
from spformer_mm.indexing.labels import IGNORE_NAME
from spformer_mm.indexing.rasterization import Geometry, VectorAnnotation

from .candidate import Candidate, build_shape_labels, parse_size
from .file_index import FileIndex, select_probes
from .image_references import Reference, add_referenced_samples
from .names import infer_split, normalize_class_name, split_path, strip_split_words

_AREA_TAGS = ('polygon', 'mask', 'ellipse', 'box')
_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 128, endpoint=False)
_ROOT_ELEMENT = re.compile(
    rb'<annotations\b[^>]*>\s*(?:<!--.*?-->\s*)*<(?:version|meta|image)\b', re.DOTALL
)


def read_candidate(file_index: FileIndex) -> Candidate:
    candidate = Candidate('cvat', 'CVAT XML')
    names: list[str] = []
    for files in file_index.group_by_directory('.xml'):
        if not any(_ROOT_ELEMENT.search(file.read_head()) for file in select_probes(files, 32)):
            continue
        for file in (file for file in files if _ROOT_ELEMENT.search(file.read_head())):
            try:
                file_names, by_split = _read_file(file.path, candidate.notes)
            except UserError as error:
                candidate.errors.append(str(error))
                continue
            candidate.claimed_files.append(file.path)
            if any(mask.shapes for references in by_split.values() for _, mask in references):
                names += file_names
                origin = strip_split_words([file.stem]) or 'cvat'
                for split, references in by_split.items():
                    add_referenced_samples(candidate, file_index, file, references, origin, split)
    if candidate.samples:
        candidate.labels = build_shape_labels(names)
        candidate.collect_unlabeled(file_index.images)
        candidate.check_boxes()
    return candidate


def _read_file(path: Path, notes: list[str]) -> tuple[list[str], dict[str | None, list[Reference]]]:
    """Return the class names and the references per split. Append skipped shapes to ``notes``."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, OSError, LookupError, ValueError) as error:
        raise UserError(f'{path}: not valid XML ({error})') from error
    if root.find('track') is not None:
        raise UserError(f'{path}: CVAT for video is not supported; export CVAT for images instead')
    by_split = defaultdict(list)
    try:
        names = [
            normalize_class_name(label.findtext('name', ''))
            for label in root.iterfind('meta/*/labels/label')
            if label.findtext('type', 'any').strip() in ('any', 'rectangle', *_AREA_TAGS)
        ]
        for image in root.iterfind('image'):
            # The sort is stable, so the later of two shapes in one layer is drawn last.
            elements = sorted(image, key=lambda element: int(element.get('z_order', 0)))
            shapes = [_parse_shape(element) for element in elements if element.tag in _AREA_TAGS]
            names += [shape.name for shape in shapes]
            size = parse_size(image.attrib, 'height', 'width')
            mask = VectorAnnotation(path, shapes, size, is_upright=not size, sort_by_area=False)
            parts = split_path(image.attrib['name']) or ('',)
            by_split[infer_split(image.get('subset', ''))].append((parts, mask))
    except KeyError as error:
        raise UserError(f'{path}: an element lacks the attribute {error}') from error
    except (ValueError, OverflowError) as error:
        raise UserError(f'{path}: invalid CVAT XML: {error}') from error
    if skipped := [e.tag for e in root.iterfind('image/*') if e.tag not in (*_AREA_TAGS, 'tag')]:
        message = f'{path}: {len(skipped)} shapes, such as a {skipped[0]}, have no area'
        if len(skipped) == sum(element.tag != 'tag' for element in root.iterfind('image/*')):
            raise UserError(f'{message}; expected polygons, masks or ellipses')
        notes.append(f'{message}, and are not drawn.')
    return names, by_split


def _parse_shape(element: ElementTree.Element) -> Geometry:
    def parse_floats(*keys: str) -> np.ndarray:
        return np.array([float(element.attrib[key]) for key in keys])

    name = normalize_class_name(element.attrib['label'])
    if element.tag == 'polygon':
        points = [point.split(',') for point in element.attrib['points'].split(';')]
        return Geometry(
            name, 'polygons', [np.array([(float(x), float(y)) for x, y in points]).ravel()]
        )
    if element.tag == 'mask':
        counts = np.array([int(count) for count in element.attrib['rle'].split(',')], np.int32)
        box = [int(value) for value in parse_floats('left', 'top', 'width', 'height')]
        return Geometry(name, 'box rle', (counts, box))
    if element.tag == 'ellipse':
        center = parse_floats('cx', 'cy')
        offsets = np.c_[np.cos(_ELLIPSE_ANGLES), np.sin(_ELLIPSE_ANGLES)] * parse_floats('rx', 'ry')
    else:
        top_left = parse_floats('xtl', 'ytl')
        center = (top_left + parse_floats('xbr', 'ybr')) / 2
        offsets = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (center - top_left)
    angle = np.radians(float(element.get('rotation', 0)))  # clockwise on the screen
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    polygon, is_box = (center + offsets @ rotation).ravel(), element.tag == 'box'
    return Geometry(IGNORE_NAME if is_box else name, 'polygons', [polygon], is_box)
