"""Reader for the Pascal VOC layout, which CVAT's mask export and LabelMe's converter also use."""

from spformer_mm.indexing.labels import LABELS_VERSION, Labels

from .candidate import Candidate, Sample
from .file_index import File, FileIndex

_MASK_DIRECTORIES = ('SegmentationClass', 'SegmentationClassPNG', 'SegmentationClassAug')
_ANNOTATION_PREFIXES = ('Segmentation', 'Annotations')
_CLASSES = (
    *('background', 'aeroplane', 'bicycle', 'bird', 'boat', 'bottle', 'bus', 'car', 'cat'),
    *('chair', 'cow', 'diningtable', 'dog', 'horse', 'motorbike', 'person', 'pottedplant'),
    *('sheep', 'sofa', 'train', 'tvmonitor'),
)


def read_candidate(file_index: FileIndex) -> Candidate:
    candidate = Candidate('voc', 'Pascal VOC')
    images: dict[tuple, File] = {}
    masks = []
    for file in file_index.images:
        parts = file.directory
        level = next(
            (i for i, name in enumerate(parts) if name.startswith(_ANNOTATION_PREFIXES)), None
        )
        if 'JPEGImages' in parts:
            level = parts.index('JPEGImages')
            key = (parts[:level], parts[level + 1 :], file.stem)
            if images.setdefault(key, file) is not file:
                candidate.errors.append(f'{images[key].path}, {file.path}: duplicate image name')
        elif level is not None and parts[level] in _MASK_DIRECTORIES:
            masks.append(((parts[:level], parts[level + 1 :], file.stem), file))
    if not images:
        return candidate
    for key, mask in masks:
        if image := images.get(key):
            split, origin = file_index.get_split(image.directory), mask.directory[len(key[0])]
            candidate.samples.append(Sample(image.path, mask.path, split, origin))
        else:
            candidate.unmatched_annotations.append(mask.path)
    # Instance masks, previews and arrays repeat the class masks.
    candidate.claimed_files = [
        file.path
        for file in (file_index.files if candidate.samples else ())
        if any(name.startswith('Segmentation') for name in file.directory)
    ]
    labeled = {key for key, _ in masks}
    candidate.unlabeled_images = [image.path for key, image in images.items() if key not in labeled]
    # Custom datasets use this layout too, so only official files get the VOC class names.
    if candidate.samples and all(_is_official_sample(sample) for sample in candidate.samples):
        candidate.labels = Labels(_CLASSES, white='ignore', version=LABELS_VERSION)
    return candidate


def _is_official_sample(sample: Sample) -> bool:
    year, _, number = sample.image.stem.rpartition('_')
    if len(number) != 6 or not number.isdigit():
        return False
    is_voc2007 = sample.image.parts[-4:-2] == ('VOCdevkit', 'VOC2007')
    return is_voc2007 or year in map(str, range(2007, 2013))
