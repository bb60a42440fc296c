"""The quality of a model's superpixels on labeled images, compared with patches and SLIC."""

from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from tqdm import tqdm

from spformer_mm.apis.predictor import Predictor
from spformer_mm.config.loading import load_config
from spformer_mm.errors import UserError
from spformer_mm.evaluation.label_pooling import (
    pool_labels_by_associations,
    pool_labels_by_label_map,
)
from spformer_mm.evaluation.superpixel_quality import (
    compute_achievable_accuracy,
    compute_boundary_recall,
)
from spformer_mm.fileio.images import is_image, list_files
from spformer_mm.indexing.bands import to_display_bgr
from spformer_mm.indexing.sampling import select_evenly_spaced
from spformer_mm.models.segmentation.inspection import Association
from spformer_mm.ops.association import compute_cell_indices
from spformer_mm.superpixels import slic

from .evaluation_data import load_test_set
from .labeled_images import IoUAccumulator, LabeledImages


def _compute_baselines(image: np.ndarray, association: Association) -> dict[str, np.ndarray]:
    """Return the label maps of ``association``'s cell grid, and of SLIC with as many labels."""
    _, cell_size, *axes = association
    y, x = (compute_cell_indices(axis, cell_size).numpy() for axis in axes)
    grid = y[:, None] * (x[-1] + 1) + x
    rgb, count = np.ascontiguousarray(to_display_bgr(image)[..., ::-1]), grid.max() + 1
    # SLIC returns fewer clusters than requested, so request more and select the nearest count.
    maps = [slic(rgb, round(count * factor)) for factor in (1.0, 1.04, 1.08, 1.12)]
    return {'patches': grid, 'SLIC': min(maps, key=lambda labels: abs(labels.max() + 1 - count))}


def evaluate_label_pooling(
    predictor: Predictor,
    tokens: int | None = None,
    limit: int | None = None,
    dataset_config: str | None = None,
    data_root: str | None = None,
) -> tuple[list[str], list[list]]:
    """Return Table 3's header and rows, on the test set of ``dataset_config`` or of the model."""
    if dataset_config:
        config = load_config(dataset_config, needs='test_dataloader')
        data = LabeledImages(config, {}, data_root, limit)
    else:
        data = load_test_set(predictor, data_root, limit)
    areas, counts = IoUAccumulator(data.classes), defaultdict(list)
    for image, mask, source in data:
        if np.ndim(mask) != 2:
            raise UserError('the test set has no masks; pass a segmentation config as --dataset')
        stages = defaultdict(list)
        for name, association in predictor.associations(image, tokens).items():
            stages[name.split('/')[0]].append(association)
        baselines = _compute_baselines(image, association)
        for name, labels in baselines.items():
            areas.add(name, pool_labels_by_label_map(labels, mask, data.classes), mask, source)
            counts[name].append(labels.max() + 1)
        for name, heads in stages.items():
            areas.add(name, pool_labels_by_associations(heads, mask, data.classes), mask, source)
            counts[name].append(baselines['patches'].max() + 1)
    rows = [
        [name, round(np.mean(counts[name])), *areas.compute_miou_and_macc(name)] for name in counts
    ]
    return ['', 'count', 'mIoU', 'mAcc'], rows


def load_bsds_images(root: Path, limit: int | None = None) -> list[tuple[Path, list[np.ndarray]]]:
    """Return up to ``limit`` BSDS500 validation images, each with its ground-truth label maps."""
    paths = [path for path in list_files(root / 'images' / 'val') if is_image(path)]
    if not paths:
        raise UserError(f'{root / "images" / "val"}: no images found')
    samples = []
    for path in (paths[index] for index in select_evenly_spaced(len(paths), limit)):
        mat_path = root / 'groundTruth' / 'val' / f'{path.stem}.mat'
        try:
            entries = loadmat(mat_path)['groundTruth'][0]
            samples.append((path, [entry['Segmentation'][0, 0] for entry in entries]))
        except Exception as error:  # loadmat raises many exception types for a damaged file.
            raise UserError(f'{mat_path}: not a readable BSDS500 ground truth ({error})') from error
    return samples


def evaluate_boundaries(
    predictor: Predictor, tokens: int | None, limit: int | None, bsds_root: Path
) -> tuple[list[str], list[list]]:
    """Return the header and rows of achievable accuracy (ASA) and boundary recall on BSDS500."""
    metrics = (compute_achievable_accuracy, compute_boundary_recall)
    scores: dict[str, list] = defaultdict(list)
    for path, targets in tqdm(load_bsds_images(bsds_root, limit), 'Evaluating', unit='image'):
        image = predictor.read(path)
        associations = predictor.associations(image, tokens)
        maps = _compute_baselines(image, next(iter(associations.values())))
        maps |= {
            name: association.compute_label_map() for name, association in associations.items()
        }
        for (name, labels), target in product(maps.items(), targets):
            count = np.count_nonzero(np.bincount(labels.ravel()))
            scores[name].append((count, *(100 * metric(labels, target) for metric in metrics)))
    means = {name: np.mean(values, 0).tolist() for name, values in scores.items()}
    rows = [[name, round(count), *values] for name, (count, *values) in means.items()]
    return ['', 'count', 'ASA', 'boundary recall'], rows
