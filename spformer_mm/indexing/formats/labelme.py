"""Reader for LabelMe: one JSON file of shapes per image."""

import base64

import numpy as np

from spformer_mm.errors import UserError
from spformer_mm.indexing.class_files import read_json
from spformer_mm.indexing.labels import BACKGROUND, is_background
from spformer_mm.indexing.rasterization import Geometry, VectorAnnotation

from .candidate import Candidate, Sample, build_shape_labels, parse_size
from .file_index import File, FileIndex, find_common_prefix, select_best
from .names import count_mask_words, get_stem, is_other_directory, normalize_class_name, split_path


def read_candidate(file_index: FileIndex) -> Candidate:
    candidate = Candidate('labelme', 'LabelMe JSON')
    groups = file_index.group_by_directory('.json')
    json_names = {name for files in groups for name in files[0].directory}
    json_keys = {(file.directory, file.stem) for files in groups for file in files}
    for files in groups:
        # Other tools also write one JSON file per image, so detect the format from a few.
        probed_files = [file for file in files if file.stem in file_index.images_by_stem][:3]
        if any(map(_is_labelme, probed_files)):
            for file in files:
                try:
                    _add_sample(candidate, file_index, file, json_names, json_keys)
                except UserError as error:
                    candidate.errors.append(str(error))
    if candidate.samples:
        masks = [s.mask for s in candidate.samples if isinstance(s.mask, VectorAnnotation)]
        names = {shape.name for mask in masks for shape in mask.shapes}
        candidate.labels = build_shape_labels([BACKGROUND, *sorted(names)])
        candidate.collect_unlabeled(file_index.images)
    elif candidate.unmatched_annotations:
        candidate.unclaimed.append(f'{candidate.unmatched_annotations[0]}: matches no image')
    return candidate


def _is_labelme(file: File) -> bool:
    head = file.read_head()
    return b'"shapes"' in head or b'"imageData"' in head


def _add_sample(
    candidate: Candidate, file_index: FileIndex, file: File, json_names: set[str], json_keys: set
) -> None:
    content = read_json(file.path)
    if not isinstance(content, dict) or 'shapes' not in content:
        if file.stem in file_index.images_by_stem:
            raise UserError(f'{file.path}: lacks the key "shapes" of a LabelMe file')
        return
    candidate.claimed_files.append(file.path)
    try:
        shapes = [_parse_shape(shape) for shape in content['shapes']]
        size = parse_size(content, 'imageHeight', 'imageWidth')
        path_parts = split_path(content.get('imagePath') or '') or ('',)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f'{file.path}: invalid LabelMe JSON: {error!r}') from error
    # Renaming the files leaves imagePath stale, so the JSON file's stem takes precedence.
    by_stem = file_index.images_by_stem
    images = by_stem.get(file.stem) or by_stem.get(get_stem(path_parts[-1]), [])
    names = file_index.image_directory_names
    # An image with a JSON file of its own may have a second annotator, in any directory.
    images = [
        image
        for image in images
        if not is_other_directory(
            image.directory,
            file.directory,
            names,
            set() if (image.directory, image.stem) in json_keys else json_names,
        )
    ]
    split = file_index.get_split(file.directory)
    if split is not None:
        images = [i for i in images if file_index.get_split(i.directory) in (None, split)]
    scores = [
        (
            image.directory == file.directory,
            len(find_common_prefix([image.directory, file.directory])),
            len(set(image.directory) & {*file.directory, *path_parts}),
            -count_mask_words(image.directory),
            image.suffix == '.' + path_parts[-1].rpartition('.')[2].lower(),
        )
        for image in images
    ]
    if not (images := select_best(images, scores)):
        candidate.unmatched_annotations.append(file.path)
        return
    if len(images) > 1:
        raise UserError(f'{file.path}: matches both {images[0].path} and {images[1].path}')
    mask = VectorAnnotation(file.path, shapes, size, sort_by_area=False)
    split = file_index.get_split(images[0].directory) or split
    origin = '/'.join(name for name in file.directory if name not in images[0].directory)
    candidate.samples.append(Sample(images[0].path, mask, split, origin or 'labelme'))


def _parse_shape(shape: dict) -> Geometry:
    name, kind = normalize_class_name(shape['label']), shape.get('shape_type') or 'polygon'
    patch_bytes = base64.b64decode(shape['mask']) if kind == 'mask' else None
    points = np.array(shape['points'], np.float64)
    return Geometry(BACKGROUND if is_background(name) else name, kind, (points, patch_bytes))
