"""Index a config's data directories, and configure the model for their classes and bands."""

from dataclasses import asdict, replace
from pathlib import Path

from mmengine.config import Config
from mmengine.dist import barrier, is_main_process

from spformer_mm.config.from_data import apply_dataset_meta, set_num_classes
from spformer_mm.config.loading import iter_nested_dicts, list_datasets
from spformer_mm.errors import UserError
from spformer_mm.indexing.annotations import build_unnamed_labels
from spformer_mm.indexing.index import DatasetIndex, index_dataset
from spformer_mm.indexing.labels import Labels
from spformer_mm.indexing.meta import DatasetMeta, SplitRecord
from spformer_mm.indexing.splits import SPLITS

_TASKS = {'FolderDataset': 'segmentation', 'ClassFolderDataset': 'classification'}
# An option that one dataset sets applies to all of them.
INDEX_OPTIONS = ('image_bits', 'mask_orientation', 'reading')
_LEGACY_RECORD = SplitRecord(uses_legacy_lists=True)


def configure_for_dataset(
    config: Config,
    dataset_meta: dict | None = None,
    index: DatasetIndex | None = None,
    initial_meta: dict | None = None,
) -> list[DatasetIndex]:
    """Index each data directory of ``config``, and set the model's classes and bands in place.

    Args:
        dataset_meta: That of a checkpoint, which the data must match.
        index: An existing index, used for the directory that has its path and splits.
        initial_meta: The ``dataset_meta`` of the weights that a fine-tuning run starts from.

    Returns:
        One index per directory, for ``use_indexes``; none for upstream dataset types.
    """
    trained = DatasetMeta.from_dict(dataset_meta) if dataset_meta else None
    # Rank 0 indexes first, so that the other ranks read its scan cache.
    if not is_main_process():
        barrier()
    indexes = _index_directories(config, trained, index, DatasetMeta.from_dict(initial_meta))
    if is_main_process():
        barrier()
    if indexes:
        meta = indexes[-1].meta
        set_num_classes(config, len(meta.classes))
        in_channels = config.model.get('backbone', {}).get('in_channels')
        if meta.bands.count == 3 and in_channels not in (None, 1, 3):
            raise UserError(
                f'{config.filename}: its model takes {in_channels} bands, but the images have 3'
            )
        apply_dataset_meta(config, meta)
    return indexes


def _index_directories(
    config: Config, trained: DatasetMeta | None, existing: DatasetIndex | None, initial: DatasetMeta
) -> list[DatasetIndex]:
    """Also write to each dataset's config the arguments with which it can rebuild its index."""
    datasets = [dataset for dataset in list_datasets(config) if dataset['type'] in _TASKS]
    options = {
        key: next((d[key] for d in datasets if d.get(key)), getattr(trained, key, None))
        for key in INDEX_OPTIONS
    }
    model_parts = iter_nested_dicts(config.model)
    num_classes = next((part['num_classes'] for part in model_parts if part.get('num_classes')), 0)
    roots = dict.fromkeys(dataset['data_root'] for dataset in datasets)
    training_parts = list(iter_nested_dicts(config.get('train_dataloader')))
    record = None
    if datasets and trained:
        # A resumed run rebuilds a missing record from the data that it continues on.
        recovered = trained.split_record if training_parts else recover_split_record(trained)
        record = recovered or _LEGACY_RECORD
    elif datasets:
        record = recover_split_record(initial)
    # A run that continues a model keeps these values, instead of inferring them from the data.
    fixed = DatasetMeta.from_dict(config.fixed_index) if config.get('fixed_index') else None
    indexes, known, exclusions = [], trained, []
    for root in roots:
        group = [dataset for dataset in datasets if dataset['data_root'] == root]
        task, splits = _TASKS[group[0]['type']], tuple(dict.fromkeys(d['split'] for d in group))
        # With one directory for training and another for validation, nothing is held out.
        has_separate_roots = len(roots) > 1 and len(splits) == 1
        held_out = trained.held_out if trained else '' if has_separate_roots else None
        if fixed and fixed.held_out and not trained:
            held_out = fixed.held_out
        bands = known.bands if known else fixed.bands if fixed else None
        labels = known.labels if known else None
        if task == 'classification' and known and known.classes:
            labels = Labels(known.classes)
        training = [d['split'] for d in group if any(d is part for part in training_parts)]
        is_default = not (known or record) and held_out is None and training == ['train']
        if existing and is_default and _is_index_of(existing, root, splits):
            index = existing
        else:
            index = index_dataset(
                root, splits, labels, task=task, bands=bands,
                held_out=held_out, num_classes=num_classes, training_splits=training,
                split_record=record, resume=bool(trained and training), **options,
            )  # fmt: skip
        indexes.append(index)
        known, record = index.meta, index.meta.split_record
        exclusions += record.excluded.split() if record else []
        arguments: dict = {'splits': splits, 'bands': asdict(known.bands), 'held_out': held_out}
        if task == 'classification':
            if known.bands.count != 3 and 'PackSuperpixels' in str(group):
                raise UserError(
                    f'{root}: its images have {known.bands.count} bands, but SPNet takes 3'
                )
            arguments['classes'] = known.classes
        else:
            # A dataset that indexes for itself has no num_classes, and would renumber the ids.
            if not labels and known.classes == build_unnamed_labels(num_classes).classes:
                labels = build_unnamed_labels(num_classes)
            arguments |= options | {'labels': labels and asdict(labels)}
        for dataset in group:
            dataset.update(arguments)
    # The record accumulates over the directories, and the checkpoint stores only the first's.
    record = record and replace(record, excluded=' '.join(sorted(set(exclusions))))
    return [replace(index, meta=replace(index.meta, split_record=record)) for index in indexes]


def recover_split_record(meta: DatasetMeta) -> SplitRecord | None:
    """Return the stored record, or else rebuild it from the training directory, if that exists."""
    if meta.split_record or not meta.data_root:
        return meta.split_record
    try:
        return index_dataset(
            meta.data_root, SPLITS if meta.held_out else ['train'], meta.labels,
            task='segmentation' if meta.labels else 'classification', bands=meta.bands,
            held_out=meta.held_out, reading=meta.reading, mask_orientation=meta.mask_orientation,
            split_record=_LEGACY_RECORD, resume=True,
        ).meta.split_record  # fmt: skip
    except UserError:  # It was moved or changed. The scoring notes report the missing record.
        return None


def _is_index_of(index: DatasetIndex, root: str, splits: tuple[str, ...]) -> bool:
    return index.meta.data_root == str(Path(root).absolute()) and tuple(index.samples) == splits
