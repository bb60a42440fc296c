"""Training batches as a function of seed and iteration, so that resuming needs no loader state."""

import itertools
from collections.abc import Generator, Iterator
from typing import Any

import torch
from mmengine.dataset import InfiniteSampler
from mmengine.dist import get_rank
from torch.utils.data import DataLoader, Dataset

from spformer_mm.datasets.seeding import BATCH_STREAM, MODEL_STREAM, seed_all
from spformer_mm.errors import UserError

from .workers import WorkerContext


def seed_step(seed: int, iteration: int) -> None:
    """Seed the model's random draws in one iteration: stochastic depth, dropout and mixup."""
    step_seed = seed_all(MODEL_STREAM, seed, get_rank(), iteration)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(step_seed)


class _SeededBatchDataset(Dataset):
    """Maps ``(iteration, indices)`` to the same batch in any worker."""

    def __init__(self, loader: DataLoader, seed: int) -> None:
        self.dataset: Any = loader.dataset
        self.collate_fn, self.seed_key = loader.collate_fn, (BATCH_STREAM, seed, get_rank())

    def is_cached(self, iteration: int) -> bool:
        """See ``TokenViews``, whose ``cached_steps`` may change during the run."""
        return iteration < getattr(self.dataset, 'cached_steps', 0)

    def __getitem__(self, task: tuple[int, list[int]]) -> Any:
        iteration, indices = task
        seed_all(*self.seed_key, iteration)
        try:
            if self.is_cached(iteration):
                return self.collate_fn(self.dataset.sample_cached_batch())
            return self.collate_fn([self.dataset[index] for index in indices])
        except UserError as error:
            return error  # If a worker raised it, PyTorch would put a traceback in its message.


def _generate_indices(loader: Any, start: int) -> Iterator[list[int]]:
    sampler = getattr(loader.batch_sampler, 'sampler', loader.sampler)
    first_epoch, skip_count = divmod(start, len(loader))
    if isinstance(sampler, InfiniteSampler):
        first_epoch, skip_count = 0, start
    for epoch in itertools.count(first_epoch):
        if hasattr(sampler, 'set_epoch'):
            sampler.set_epoch(epoch)
        yield from itertools.islice(loader.batch_sampler, skip_count, None)
        skip_count = 0


def _collate_identity(batch: Any) -> Any:
    return batch


def generate_training_batches(loader: DataLoader, seed: int, start: int, stop: int) -> Generator:
    """Yield the batches of iterations ``range(start, stop)``, without loading earlier ones.

    Closing the generator stops its workers.
    """
    dataset = _SeededBatchDataset(loader, seed)
    tasks = zip(range(start, stop), _generate_indices(loader, start), strict=False)
    batch_loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=tasks,
        collate_fn=_collate_identity,
        num_workers=loader.num_workers,
        pin_memory=loader.pin_memory,
        prefetch_factor=loader.prefetch_factor,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=WorkerContext() if loader.num_workers else None,
    )
    # Cached crops are views of large tensors, possibly on a GPU: they must be neither copied to
    # shared memory nor pinned. Workers start after the last of them, when the cache is released.
    cached_tasks = (next(tasks) for _ in itertools.takewhile(dataset.is_cached, range(start, stop)))
    for batch in itertools.chain(map(dataset.__getitem__, cached_tasks), batch_loader):
        if isinstance(batch, UserError):
            raise batch
        yield batch
