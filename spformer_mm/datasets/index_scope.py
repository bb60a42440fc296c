"""Pass indexes to datasets that a registry builds, without putting them in the config."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from mmengine.logging import print_log

from spformer_mm.indexing.index import DatasetIndex, index_dataset

_INDEXES: ContextVar[Sequence[DatasetIndex]] = ContextVar('indexes', default=())


@contextmanager
def use_indexes(indexes: Sequence[DatasetIndex]) -> Iterator[None]:
    """Make the datasets built in this context use ``indexes`` instead of listing directories."""
    token = _INDEXES.set(indexes)
    try:
        yield
    finally:
        _INDEXES.reset(token)


def build_scoring_metainfo(index: DatasetIndex, split: str, dataset: Any) -> dict:
    """Return the ``scoring`` entry. A training split has none, so checkpoints never store it."""
    if split not in index.scoring:
        return {}
    scoring: dict = index.scoring[split] | {'scored': len(dataset)}
    if (skipped_count := len(index.samples[split]) - len(dataset)) > 0:  # by the indices option
        scoring['excluded'] = scoring['excluded'] | {'not_in_subset': skipped_count}
    return {'scoring': scoring}


def resolve_index(
    data_root: str, split: str, splits: Sequence[str], **options: Any
) -> DatasetIndex:
    """Return the context's index of ``data_root`` and ``splits``, or call ``index_dataset``."""
    root, splits = str(Path(data_root).absolute()), list(dict.fromkeys([*splits, split]))
    matches = [i for i in _INDEXES.get() if i.meta.data_root == root and list(i.samples) == splits]
    index = matches[0] if matches else index_dataset(data_root, splits, **options)
    if split == splits[0]:
        for note in index.notes:
            print_log(note, logger='current')
    return index
