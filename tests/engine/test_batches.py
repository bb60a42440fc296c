import multiprocessing
import os

import numpy as np
import pytest
from mmengine.dataset import InfiniteSampler
from torch.utils.data import DataLoader

from spformer_mm.engine.batches import generate_training_batches
from spformer_mm.engine.workers import configure_env


class NoiseDataset:
    def __len__(self):
        return 1

    def __getitem__(self, _):
        return np.random.random_sample()


class CachedDataset(NoiseDataset):
    """Each sample tells which process loaded it, and whether that process held the cache."""

    cached_steps, has_cache = 3, True

    def __getitem__(self, _):
        return os.getpid(), self.has_cache

    def sample_cached_batch(self):
        return [self[0]]


def build_loader(dataset, **options):
    configure_env({}, distributed=False)
    return DataLoader(dataset, sampler=InfiniteSampler(dataset, seed=0), collate_fn=list, **options)


def test_batches_depend_only_on_seed_and_iteration():
    def load_values(seed, start, **options):
        loader = build_loader(NoiseDataset(), **options)
        return [value for (value,) in generate_training_batches(loader, seed, start, 6)]

    assert len({*load_values(0, 0), *load_values(1, 0)}) == 12
    assert load_values(0, 4) == load_values(0, 4, num_workers=1) == load_values(0, 0)[4:]


@pytest.mark.parametrize('start', [0, 2, 4])
def test_workers_start_after_cached_steps(start):
    dataset = CachedDataset()
    batches = generate_training_batches(build_loader(dataset, num_workers=1), 0, start, 6)
    for _ in range(start, 3):
        assert next(batches) == [(os.getpid(), True)]
    dataset.has_cache = False
    samples = [sample for (sample,) in batches]
    assert len(samples) == 6 - max(start, 3)
    assert all(pid != os.getpid() and not has_cache for pid, has_cache in samples)


def test_close_stops_workers():
    batches = generate_training_batches(build_loader(CachedDataset(), num_workers=1), 0, 3, 99)
    ((pid, _),) = next(batches)
    assert pid in [child.pid for child in multiprocessing.active_children()]
    batches.close()
    assert pid not in [child.pid for child in multiprocessing.active_children()]
