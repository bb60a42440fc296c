"""Reader for nnU-Net's raw layout in 2D: ``imagesTr``, ``labelsTr`` and ``dataset.json``."""

import re
from pathlib import Path

from spformer_mm.errors import UserError
from spformer_mm.indexing.class_files import ClassEntry, build_labels, read_json
from spformer_mm.indexing.labels import IGNORE_NAME, Labels

from .candidate import Candidate, Sample
from .file_index import File, FileIndex

_DIRECTORY = re.compile(r'(images|labels)(Tr|Ts)')
_CHANNEL_SUFFIX = re.compile(r'_\d{4}$')


def read_candidate(file_index: FileIndex) -> Candidate:
    candidate = Candidate('nnunet', 'nnU-Net raw data')
    files = [
        (file, match[1], (file.directory[:-1], 'train' if match[2] == 'Tr' else 'test'))
        for file in file_index.images
        if file.directory and (match := _DIRECTORY.fullmatch(file.directory[-1]))
    ]
    masks = {(*key, file.stem): file.path for file, role, key in files if role == 'labels'}
    images: dict[tuple, File] = {}
    for file, role, key in files if masks else ():
        case = file.stem if (*key, file.stem) in masks else _CHANNEL_SUFFIX.sub('', file.stem)
        if role == 'images' and (first := images.setdefault((*key, case), file)) is not file:
            candidate.errors.append(
                f'{file.path}: is another channel of {first.path}, and one file per channel is '
                'not supported; save all channels of a case in one TIFF'
            )
    for case_key, image in images.items():
        if mask := masks.pop(case_key, None):
            candidate.samples.append(Sample(image.path, mask, case_key[1], 'nnunet'))
        else:
            candidate.unlabeled_images.append(image.path)
    candidate.unmatched_annotations = list(masks.values())
    directories = {sample.image.parents[1] for sample in candidate.samples}
    for path in sorted(directory / 'dataset.json' for directory in directories):
        if path.is_file():
            labels = _read_labels(path)
            if candidate.labels not in (None, labels):
                raise UserError(f'{candidate.class_file} and {path} disagree; use one dataset')
            candidate.labels, candidate.class_file = labels, path
    return candidate


def _read_labels(path: Path) -> Labels:
    content = read_json(path)
    labels = content.get('labels') if isinstance(content, dict) else None
    if not isinstance(labels, dict):
        raise UserError(f'{path}: labels must map each class name to its id; got {labels!r:.40}')
    # Version 1 maps ids to names, and version 2 names to ids.
    is_version_1 = all(key.isdecimal() and isinstance(name, str) for key, name in labels.items())
    entries = []
    for key, value in labels.items():
        name, class_id = (value, key) if is_version_1 else (key, value)
        class_id = class_id[0] if isinstance(class_id, list) and len(class_id) == 1 else class_id
        if not re.fullmatch(r'\d+(?:\.0)?', str(class_id)):
            regions = ', and regions are not supported' * isinstance(class_id, list)
            raise UserError(
                f'{path}: the id of {name!r} is {class_id}{regions}; expected an integer'
            )
        entries.append(ClassEntry(IGNORE_NAME if name == 'ignore' else name, int(float(class_id))))
    try:
        return build_labels(entries)
    except ValueError as error:
        raise UserError(f'{path}: {error}') from error
