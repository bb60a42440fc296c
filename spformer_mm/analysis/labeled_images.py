"""A config's test images with their labels, and IoU accumulation."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import DATASETS, DefaultScope
from tqdm import tqdm

from spformer_mm.apis.data import configure_for_dataset
from spformer_mm.apis.predictor import ScaledImage
from spformer_mm.config.loading import drop_stages, set_data_root, use_recorded_data_root
from spformer_mm.datasets.index_scope import use_indexes
from spformer_mm.errors import UserError
from spformer_mm.evaluation.iou import count_class_areas
from spformer_mm.indexing.meta import DatasetMeta
from spformer_mm.indexing.sampling import select_evenly_spaced

from .perturbations import NO_LABEL


class Sample(NamedTuple):
    image: np.ndarray
    ground_truth: Any  # a label, or a mask whose ignored pixels are NO_LABEL
    source: str


class LabeledImages:
    """Up to ``limit`` evenly spaced images of a config's test set, without any resizing."""

    def __init__(
        self, config: Config, dataset_meta: dict, root: str | None, limit: int | None
    ) -> None:
        config = deepcopy(config)
        drop_stages(config, 'train', 'val')
        if root:
            set_data_root(config, root)
        use_recorded_data_root(config, dataset_meta)
        config.model = {}  # The data need not have the model's classes.
        indexes = configure_for_dataset(config, dataset_meta)
        dataset = config.test_dataloader.dataset
        dataset.pipeline = [step for step in dataset.pipeline if step['type'].startswith('Load')]
        scope = config.get('default_scope', 'mmseg')
        with DefaultScope.overwrite_default_scope(scope), use_indexes(indexes):
            self.dataset = DATASETS.build(dataset)
        if not len(self.dataset):
            raise UserError(f'{dataset.get("data_root")}: no images found')
        meta = DatasetMeta.from_dict(self.dataset.metainfo)
        self.classes, self.is_scaled = len(meta.classes), bool(dataset_meta and meta.bands.low)
        self.indices = select_evenly_spaced(len(self.dataset), limit)

    def __iter__(self) -> Iterator[Sample]:
        return iter(tqdm(self.iter_samples(), 'Evaluating', len(self.indices), unit='image'))

    def iter_samples(self) -> Iterator[Sample]:
        for index in self.indices:
            loaded = self.dataset[index]
            image, ground_truth = np.atleast_3d(loaded['img']), loaded.get('gt_seg_map')
            if ground_truth is not None:
                ignored = ground_truth == self.dataset.ignore_index
                ground_truth = np.where(ignored, NO_LABEL, ground_truth.astype(np.int32))
            image = image.repeat(3, 2) if image.shape[2] == 1 else image
            yield Sample(
                image.view(ScaledImage) if self.is_scaled else image,
                loaded['gt_label'] if ground_truth is None else ground_truth,
                loaded.get('seg_map_path', ''),
            )


class IoUAccumulator:
    """Accumulates the per-class IoU areas of several named segmentations."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.totals: dict[Any, Any] = defaultdict(int)

    def add(self, name: Any, predicted: np.ndarray, ground_truth: np.ndarray, source: str) -> None:
        tensors = (
            torch.from_numpy(labels.astype(np.int64)) for labels in (predicted, ground_truth)
        )
        prediction, target = tensors
        areas = count_class_areas(prediction, target, self.classes, NO_LABEL, source)
        self.totals[name] += torch.stack(areas)

    def compute_miou_and_macc(self, name: Any) -> list[float]:
        intersection, union, _, target = self.totals[name].double()
        return [100 * (intersection / area).nanmean().item() for area in (union, target)]
