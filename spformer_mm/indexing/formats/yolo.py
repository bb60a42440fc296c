"""Reader for YOLO segmentation: a polygon file per image, and a YAML file of names and splits."""

import re
from array import array
from pathlib import Path

from spformer_mm.errors import UserError
from spformer_mm.indexing.class_files import read_entries, read_text
from spformer_mm.indexing.labels import IGNORE_NAME
from spformer_mm.indexing.rasterization import Geometry, VectorAnnotation

from .candidate import Candidate, Sample, build_shape_labels
from .dataset_yaml import list_dataset_configs, parse_names, read_splits
from .file_index import File, FileIndex, select_probes
from .names import SPLIT_WORDS

POLYGON_LINE = rb'(?m)^(?=.*\.)\d+(?: +[01](?:\.\d+)? +[01](?:\.\d+)?){3,}\s*$'
# Label Studio writes notes.json beside classes.txt.
_NAME_FILES = ('classes.txt', 'obj.names', 'notes.json')


def read_candidate(file_index: FileIndex) -> Candidate:
    candidate = Candidate('yolo', 'YOLO segmentation')
    texts = {(f.directory, f.stem): f.path for f in file_index.filter_by_suffix('.txt')}
    label_paths = {
        image: path
        for image in (file_index.images if texts else ())
        if (path := texts.get(_get_label_key(image)) or texts.get((image.directory, image.stem)))
    }
    if not label_paths:
        return candidate
    lists = [
        file
        for name in _NAME_FILES
        for file in file_index.filter_by_suffix('.txt', '.names', '.json')
        if file.path.name == name
        and (file.suffix != '.json' or b'"categories"' in file.read_head())
    ]
    try:
        if config := _find_config(file_index, list(label_paths.values()), lists):
            candidate.yolo_class_files = [file.path for file in (config[0], *lists)]
            _add_samples(candidate, file_index, label_paths, *config)
    except UserError as error:
        candidate.errors.append(str(error))
        candidate.samples = []
        heads = (path.read_bytes() for path in select_probes([*label_paths.values()], 32))
        candidate.has_boxes_only = not any(re.search(POLYGON_LINE, head) for head in heads)
    return candidate


def _get_label_key(image: File) -> tuple[tuple[str, ...], str]:
    """Return the label file's directory and stem: the last ``images`` becomes ``labels``."""
    directory = list(image.directory)
    if levels := [n for n, name in enumerate(directory) if name.lower() == 'images']:
        directory[levels[-1]] = 'Labels' if directory[levels[-1]] == 'Images' else 'labels'
    return tuple(directory), image.stem


def _find_config(
    file_index: FileIndex, label_paths: list[Path], lists: list[File]
) -> tuple[File, dict] | None:
    """Return the file that names the classes, and its content with ``names`` keyed by id."""
    errors: list[str] = []
    configs = [c for c in list_dataset_configs(file_index, errors) if {'names', 'nc'} & c[1].keys()]
    if errors and not configs:
        raise UserError(errors[0])
    # A model config also has the key nc.
    configs = [item for item in configs if 'names' in item[1]] or configs
    for file, content in configs:
        content['names'] = parse_names(file.path, content)
        if 'kpt_shape' in content:
            raise UserError(f'{file.path}: has kpt_shape (keypoints); expected polygons')
        if any(content.get(k) != configs[0][1].get(k) for k in ('names', *SPLIT_WORDS)):
            raise UserError(f'{configs[0][0].path} and {file.path} disagree; keep one of them')
    if configs:
        return configs[0]
    # Text files next to images are not always labels; they may be captions.
    fields = next(filter(None, (path.read_bytes().split() for path in label_paths)), [b''])
    if not fields[0].isdigit() or len(fields) < 5 or b'.' not in b''.join(fields[1:5]):
        return None
    if not lists:
        raise UserError(f'{label_paths[0]}: YOLO labels need a YAML file or classes.txt for names')
    entries = enumerate(read_entries(lists[0].path, keeps_first_line=True))
    return lists[0], {
        'names': dict(sorted((n if e.id is None else e.id, e.name) for n, e in entries))
    }


def _add_samples(
    candidate: Candidate, file_index: FileIndex, labels: dict[File, Path], file: File, content: dict
) -> None:
    listed = read_splits(file_index, file, content)
    listed_splits = set(listed.values())
    labeled_directories = {image.directory for image in labels}
    for image in file_index.images:
        # A missing label file means no objects, unless the whole directory has none.
        if image not in labels and image.directory not in labeled_directories:
            candidate.unlabeled_images.append(image.path)
            continue
        split, by_name = listed.get(image), file_index.get_split(image.directory)
        if split is None and by_name not in listed_splits:
            split = by_name
        elif split == 'train' and by_name == 'test':
            split = 'test'
        label_path = labels.get(image)
        shapes = _read_shapes(label_path, content['names']) if label_path else []
        annotation = VectorAnnotation(label_path or file.path, shapes)
        candidate.samples.append(Sample(image.path, annotation, split, 'yolo'))
    if num_empty := len(candidate.samples) - len(labels):
        candidate.notes.append(f'{num_empty} images have no label file, so they are background.')
    candidate.labels = build_shape_labels(list(content['names'].values()))
    candidate.class_file, candidate.yolo_names = file.path, content['names']
    candidate.check_boxes()


def _read_shapes(path: Path, names: dict[int, str]) -> list[Geometry]:
    shapes = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            values = array('d', map(float, line.split()))
        except ValueError:
            raise UserError(f'{path}: line {number} is not a list of numbers') from None
        if not values:
            continue
        if values[0] not in names:
            raise UserError(f'{path}: line {number} has class {values[0]:g}, which has no name')
        points = values[1:]
        if len(points) < 4 or len(points) % 2 or not -0.5 <= min(points) <= max(points) <= 1.5:
            raise UserError(f'{path}: line {number} must be a class id and x y pairs from 0 to 1')
        if len(points) == 4:
            x, y, width, height = points
            left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            corners = [left, top, right, top, right, bottom, left, bottom]
            shapes.append(Geometry(IGNORE_NAME, 'unit polygons', [corners], is_box=True))
        else:
            shapes.append(Geometry(names[int(values[0])], 'unit polygons', [points]))
    return shapes
