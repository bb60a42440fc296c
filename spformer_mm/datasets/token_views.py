"""Augmented views of the training images, whose tokens are computed once and reused."""

import hashlib
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.registry import DATASETS
from mmpretrain.structures import DataSample
from torch import Tensor

from spformer_mm.errors import UserError

from .packing import FastPackSegInputs
from .seeding import VIEW_STREAM, seed_all


class View(NamedTuple):
    image: np.ndarray  # [H,W,C]; H and W are multiples of the cell size
    target: Any  # a [H,W] mask, or a class index
    tokens: Tensor | None = None
    image_index: int | None = None  # in the training set

    @property
    def pixels(self) -> Tensor:
        """The image as ``[C,H,W]``, which is also the key of its cached tokens."""
        return torch.from_numpy(self.image).permute(2, 0, 1)


def pack_view(view: View) -> dict:
    """Return ``view`` as a sample with ``inputs`` and ``data_samples``."""
    if np.ndim(view.target):
        sample = FastPackSegInputs()({'img': view.image, 'gt_seg_map': view.target})
    else:
        sample = {'inputs': view.pixels, 'data_samples': DataSample().set_gt_label(view.target)}
    if view.tokens is not None:
        sample['data_samples'].tokens = view.tokens
    sample['data_samples'].set_metainfo({'image_index': view.image_index})
    return sample


@DATASETS.register_module()
class TokenViews:
    """Samples crops of augmented views. It requires ``CacheTokensHook``.

    The first ``cached_steps`` iterations crop a fixed set of views, with precomputed tokens. Later
    iterations crop new views, which pass through the backbone and fine-tune it.

    Args:
        dataset: The config of a dataset whose pipeline only loads.
        pipeline: The random transforms from a loaded image to a view.
        views: The number of cached views.
        cached_batch: The batch size of cached steps. Later steps use the loader's.
        cached_crop, crop: The crop size in cached and in later steps. Classifiers do not crop.
        rare_share: The fraction of crops placed on a uniformly sampled class.
        seed_by_name: Seed an image's views from its file name instead of its index, so that
            their cached tokens stay valid when images are added.
        reused_views: By image index, a number of views that precede ``views``. ``fit --from``
            lists those that an earlier run left in the token cache.
    """

    view_chunk_size: int | None = None  # the number of views after which view_count may change

    def __init__(
        self,
        dataset: dict,
        pipeline: list,
        views: int,
        cached_steps: int,
        cached_batch: int = 8,
        cached_crop: int = 128,
        crop: int = 256,
        rare_share: float = 0.5,
        cell_size: int = 16,
        seed_by_name: bool = False,
        reused_views: Sequence[int] = (),
    ) -> None:
        self.dataset, self.pipeline = DATASETS.build(dataset), Compose(pipeline)
        self.view_count, self.cached_steps, self.cached_batch = views, cached_steps, cached_batch
        self.cached_crop, self.crop = cached_crop, crop
        self.rare_fraction, self.cell_size = rare_share, cell_size
        self.seed_by_name = seed_by_name
        self.reused_views = list(reused_views) or [0] * len(self)
        if len(self.reused_views) != len(self):
            raise UserError(
                f'reused_views has {len(reused_views)} entries, but there are {len(self)} training '
                'images; set it to [] for other data'
            )
        self.clear_views()

    @property
    def metainfo(self) -> dict:
        return self.dataset.metainfo

    def get_data_info(self, index: int) -> dict:
        return self.dataset.get_data_info(index)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> dict:
        """Return a crop of a new view, without tokens."""
        view = self._create_view(self.dataset[index], index, self.crop)
        if not np.ndim(view.target):
            return pack_view(view)
        class_cells = list(self._find_class_cells(view.target).values()) or [np.zeros((1, 2), int)]
        return pack_view(self._crop_view(view, self._sample_cell(class_cells), self.crop))

    def sample_cached_batch(self) -> list[dict]:
        """Return ``cached_batch`` random crops of the cached views, with their tokens."""
        if not self.views:
            raise UserError("TokenViews needs custom_hooks = [dict(type='CacheTokensHook')]")
        return [pack_view(self._sample_cached_view()) for _ in range(self.cached_batch)]

    def compute_image_order(self, seed: int) -> list[int]:
        """Return the image indices in the order in which they get views, round-robin."""
        seed_all(VIEW_STREAM, seed)
        order = np.random.permutation(len(self))
        if self.seed_by_name:
            order = np.argsort([self._get_key(seed, n) for n in range(len(self))], kind='stable')
        if 'gt_label' in self.get_data_info(0):  # Round-robin over classes, so that each appears.
            counters: dict = defaultdict(itertools.count)
            rounds = [next(counters[self.get_data_info(i)['gt_label']]) for i in order.tolist()]
            order = order[np.argsort(rounds, kind='stable')]
        return sorted(order.tolist(), key=self.reused_views.__getitem__)

    def generate_views(self, seed: int, order: list[int], positions: range) -> Iterator[View]:
        """Yield the views at ``positions`` of the repeated ``order``, decoding each image once."""
        view_indices = defaultdict(list)
        for position in positions:
            round_index, index = position // len(order), order[position % len(order)]
            view_indices[index].append(self.reused_views[index] + round_index)
        for index, indices in view_indices.items():
            yield from self.generate_image_views(seed, index, indices)

    def generate_image_views(
        self, seed: int, index: int, view_indices: Iterable[int]
    ) -> Iterator[View]:
        """Yield the views ``view_indices`` of image ``index``."""
        sample, key = self.dataset[index], self._get_key(seed, index)
        for view_index in view_indices:
            seed_all(VIEW_STREAM, seed, key, view_index + 1)
            yield self._create_view(sample, index, self.cached_crop)

    def _get_key(self, seed: int, index: int) -> int:
        if not self.seed_by_name:
            return index
        name = os.path.basename(self.get_data_info(index)['img_path'])
        return int.from_bytes(hashlib.sha256(os.fsencode(f'{seed}/{name}')).digest()[:7])

    def set_views(self, views: list[View]) -> None:
        """Store the views of the cached steps, and index their cells by class."""
        self.views = views
        if not np.ndim(views[0].target):
            return
        class_cells = defaultdict(list)
        for view_index, view in enumerate(views):
            for label, cells in self._find_class_cells(view.target).items():
                class_cells[label].append(np.insert(cells, 0, view_index, 1))
        if not class_cells:
            raise UserError(f'{self.dataset.data_root}: no training view has a labeled pixel')
        self._class_cells = [np.concatenate(cells) for cells in class_cells.values()]

    def clear_views(self) -> None:
        self.views = []
        self._class_cells = []  # per class, [N,3]: view index, row and column

    def _find_class_cells(self, mask: np.ndarray) -> dict[int, np.ndarray]:
        """Map each class in ``mask`` to the rows and columns ``[N,2]`` of the cells with it."""
        rows, columns = (length // self.cell_size for length in mask.shape)
        class_cells = {}
        for label in np.flatnonzero(np.bincount(mask.ravel())).tolist():
            if label != self.dataset.ignore_index:
                has_label = (mask == label).reshape(rows, self.cell_size, -1).any(1)
                class_cells[label] = np.argwhere(has_label.reshape(rows, columns, -1).any(2))
        return class_cells

    def _create_view(self, sample: dict, index: int, min_size: int) -> View:
        results = self.pipeline(dict(sample))
        image, mask = np.atleast_3d(results['img']), results.get('gt_seg_map')
        if mask is None:
            return View(np.ascontiguousarray(image), results['gt_label'], image_index=index)
        # Partial cells are padded and not dropped, because they also occur in prediction.
        padding = [(0, max(-length % self.cell_size, min_size - length)) for length in mask.shape]
        return View(
            np.pad(image, (*padding, (0, 0)), 'edge'),
            np.pad(mask, padding, constant_values=self.dataset.ignore_index),
            image_index=index,
        )

    def _sample_cell(self, class_cells: list[np.ndarray]) -> np.ndarray:
        counts = np.array([len(cells) for cells in class_cells])
        is_uniform = np.random.random_sample() < self.rare_fraction
        probabilities = None if is_uniform else counts / counts.sum()
        cells = class_cells[np.random.choice(len(class_cells), p=probabilities)]
        return cells[np.random.randint(len(cells))]

    def _sample_cached_view(self) -> View:
        if not self._class_cells:
            return self.views[np.random.randint(len(self.views))]
        view_index, *cell = self._sample_cell(self._class_cells)
        return self._crop_view(self.views[view_index], cell, self.cached_crop)

    def _crop_view(self, view: View, cell: Any, crop_size: int) -> View:
        """Return a crop, aligned to the token grid, that contains ``cell`` at a random offset."""
        size, span = self.cell_size, crop_size // self.cell_size
        top, left = (
            min(max(position - np.random.randint(span), 0), length // size - span)
            for position, length in zip(cell, view.target.shape, strict=True)
        )
        window = np.s_[top * size : (top + span) * size, left * size : (left + span) * size]
        tokens = None if view.tokens is None else view.tokens[top : top + span, left : left + span]
        return View(view.image[window], view.target[window], tokens, view.image_index)
