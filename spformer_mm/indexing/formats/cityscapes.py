"""Reader for Cityscapes, with the 19 classes of its benchmark."""

from dataclasses import replace

from spformer_mm.indexing.class_files import ClassEntry, build_labels
from spformer_mm.indexing.labels import IGNORE_NAME

from .candidate import Candidate, Sample
from .file_index import FileIndex

_CLASSES = {
    7: ('road', 0x804080),
    8: ('sidewalk', 0xF423E8),
    11: ('building', 0x464646),
    12: ('wall', 0x66669C),
    13: ('fence', 0xBE9999),
    17: ('pole', 0x999999),
    19: ('traffic light', 0xFAAA1E),
    20: ('traffic sign', 0xDCDC00),
    21: ('vegetation', 0x6B8E23),
    22: ('terrain', 0x98FB98),
    23: ('sky', 0x4682B4),
    24: ('person', 0xDC143C),
    25: ('rider', 0xFF0000),
    26: ('car', 0x00008E),
    27: ('truck', 0x000046),
    28: ('bus', 0x003C64),
    31: ('train', 0x005064),
    32: ('motorcycle', 0x0000E6),
    33: ('bicycle', 0x770B20),
}
_NUM_IDS = 34
# Mask name suffixes, in order of priority.
_SUFFIXES = (
    'gtFine_labelIds',
    'gtFine_labelTrainIds',
    'gtCoarse_labelIds',
    'gtCoarse_labelTrainIds',
)


def read_candidate(file_index: FileIndex) -> Candidate:
    candidate = Candidate('cityscapes', 'Cityscapes')
    files = file_index.images
    images = [file for file in files if file.stem.endswith('_leftImg8bit')]
    suffixes = (s for s in _SUFFIXES if any(file.stem.endswith(s) for file in files))
    if not images or not (suffix := next(suffixes, None)):
        return candidate
    mask_files = [file for file in files if file.stem.endswith(suffix)]
    masks = {(file_index.get_split(f.directory), f.stem): f.path for f in mask_files}
    for image in images:
        split = file_index.get_split(image.directory)
        if mask := masks.pop((split, image.stem.removesuffix('leftImg8bit') + suffix), None):
            candidate.samples.append(Sample(image.path, mask, split, suffix))
        else:
            candidate.unlabeled_images.append(image.path)
    candidate.unmatched_annotations = list(masks.values())
    # Instance masks, previews and polygons repeat the class masks.
    candidate.claimed_files = [
        file.path
        for file in file_index.files
        if '_gtFine_' in file.stem or '_gtCoarse_' in file.stem
    ]
    entries = [ClassEntry(name, class_id, color) for class_id, (name, color) in _CLASSES.items()]
    entries += [ClassEntry(IGNORE_NAME, n) for n in (*range(_NUM_IDS), 255) if n not in _CLASSES]
    labels = build_labels(entries)
    candidate.labels = replace(labels, ids=()) if 'TrainIds' in suffix else labels
    candidate.title = f'Cityscapes ({suffix})'
    return candidate
