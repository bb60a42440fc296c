"""Train a config in a work directory."""

from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path

from mmengine.config import Config
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import Hook

from spformer_mm.checkpoints.plain_data import get_stored_config
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.checkpoints.work_directory import find_latest_checkpoint, lock_work_dir
from spformer_mm.config.allowlist import TRAINING_KEYS
from spformer_mm.config.from_checkpoint import build_config_from_checkpoint
from spformer_mm.config.loading import (
    apply_overrides,
    drop_stages,
    get_work_dir,
    load_config,
    use_recorded_data_root,
)
from spformer_mm.datasets.index_scope import use_indexes
from spformer_mm.engine.distributed import init_distributed
from spformer_mm.engine.resuming import check_resumable, check_same_model
from spformer_mm.engine.runner import InitialCheckpoint, QuietRunner, SafeRunner
from spformer_mm.errors import UserError
from spformer_mm.fileio.outputs import Outputs
from spformer_mm.indexing.index import DatasetIndex
from spformer_mm.indexing.labels import Labels

from .data import configure_for_dataset
from .model_files import ModelFilesHook, build_refresh_hooks


def train(
    config: Config,
    resume: bool | str = False,
    overwrite: bool = False,
    hooks: Sequence[Hook] = (),
    quiet: bool = False,
    *,
    device: str | None = None,
    index: DatasetIndex | None = None,
) -> SafeRunner:
    """Train as ``spformer-mm train`` does, and return the runner. ``config`` is not modified.

    Args:
        resume: A checkpoint to continue from, or True for the work directory's latest, if any.
        overwrite: Replace the user's files with the run's config and class list.
        hooks: Additional hooks for this process, which are not stored in the config.
        quiet: Print only warnings. The log file is complete.
        device: Such as ``'cpu'`` or ``'cuda:1'``. The default is an accelerator if there is one.
        index: The data directory's index, if the caller has built it with the config's options.
    """
    config, work_dir = deepcopy(config), get_work_dir(config)
    if config.get('resume'):  # In mmengine, this makes load_from the checkpoint to resume.
        resume = resume or config.get('load_from') or True
        config.load_from = None
    config.work_dir, config.resume = str(work_dir), False
    if device:
        config.device = str(device)
    init_distributed(config)
    if not resume and is_main_process():
        _check_no_checkpoints(work_dir)
        Outputs(work_dir, _list_run_files(config), overwrite=overwrite)
    with lock_work_dir(work_dir) if is_main_process() else nullcontext():
        barrier()
        start = _read_initial_checkpoint(config, resume)
        resumed = start if start and start.resumes else None
        indexes = _resolve_training_config(config, start, index)
        with use_indexes(indexes):
            runner = (QuietRunner if quiet else SafeRunner).checked(config, 'train', start)
            if resumed:
                check_resumable(runner, resumed.checkpoint, resumed.source)
            elif resume:
                runner.logger.warning(
                    f'{work_dir} has no checkpoint to resume: starting a new run.'
                )
            if is_main_process():
                _write_run_files(runner, config, indexes, overwrite)
            if resumed and indexes and not any(isinstance(hook, ModelFilesHook) for hook in hooks):
                hooks = [*hooks, *build_refresh_hooks(runner, indexes[-1], overwrite)]
            for hook in hooks:
                runner.register_hook(hook)
            del start, resumed  # The runner frees the checkpoint after loading it.
            runner.train()
    return runner


def load_training_config(
    name: str | None, overrides: dict, resume: bool | str, work_dir: str | None
) -> Config:
    """Load the config ``name``, or else the config of the checkpoint that ``resume`` selects."""
    if name:
        return load_config(name, overrides)
    source = (work_dir and find_latest_checkpoint(Path(work_dir))) if resume is True else resume
    if not source:
        raise UserError('give a config, or --resume with a checkpoint or with its --work-dir')
    config = build_config_from_checkpoint(read_checkpoint(source)['meta'], source, TRAINING_KEYS)
    config.work_dir = str(Path(source).parent)
    return apply_overrides(config, overrides)


def _check_no_checkpoints(work_dir: Path) -> None:
    if path := find_latest_checkpoint(work_dir) or next(work_dir.glob('best_*.pth'), None):
        raise UserError(
            f'{work_dir} contains the checkpoints of another run ({path.name}). '
            'Pass --resume to continue it, or another --work-dir to start a new run'
        )


def _read_initial_checkpoint(config: Config, resume: bool | str) -> InitialCheckpoint | None:
    work_dir = Path(config.work_dir)
    source = find_latest_checkpoint(work_dir) if resume is True else resume
    if not source or (resume is not True and Path(source).resolve().parent != work_dir.resolve()):
        _check_no_checkpoints(work_dir)
    if source:
        return InitialCheckpoint(read_checkpoint(source), str(source), resumes=True)
    weights = config.get('load_from')
    return InitialCheckpoint(read_checkpoint(weights), weights) if weights else None


def _resolve_training_config(
    config: Config, start: InitialCheckpoint | None, index: DatasetIndex | None
) -> list[DatasetIndex]:
    """Complete ``config`` in place from the initial checkpoint and the data; return the indexes."""
    resumed = start if start and start.resumes else None
    meta = resumed.checkpoint['meta'] if resumed else {}
    dataset_meta, stored = meta.get('dataset_meta') or {}, get_stored_config(meta) or {}
    if 'seed' in meta and config.get('randomness', {}).get('seed') is None:
        config.randomness = {**config.get('randomness', {}), 'seed': meta['seed']}
    if not stored.get('resume'):  # Keep the record of the initial weights.
        config.load_from = config.get('load_from') or stored.get('load_from')
    # The test data need not exist, but inference reads the test pipeline of the stored config.
    test_stage = {key: config.get(key) for key in ('test_dataloader', 'test_cfg', 'test_evaluator')}
    test_stage = deepcopy(test_stage)
    drop_stages(config, 'test')
    use_recorded_data_root(config, dataset_meta)
    initial_meta = start.checkpoint['meta'].get('dataset_meta') if start else None
    indexes = configure_for_dataset(config, dataset_meta, index, initial_meta)
    for key, value in test_stage.items():
        config[key] = value
    if resumed:
        check_same_model(config, meta, resumed.source)
    return indexes


def _list_run_files(config: Config) -> list[Path]:
    """Return the paths of the class list and, unless it is the original, the config's copy."""
    work_dir, source = Path(config.work_dir), Path(config.filename or 'config.py')
    is_original = config.filename and source.resolve().parent == work_dir.resolve()
    copies = [] if is_original else [work_dir / f'{source.stem}.py']
    return [work_dir / 'trained_classes.txt', *copies]


def _write_run_files(
    runner: SafeRunner, config: Config, indexes: list[DatasetIndex], overwrite: bool
) -> None:
    meta = indexes[-1].meta if indexes else None
    class_list = (meta.labels or Labels(meta.classes)).to_text() if meta else ''
    # A file with the config text that the checkpoint stores can be replaced without loss.
    stored_text = str(runner.start.checkpoint['meta'].get('cfg', '')) if runner.start else ''
    for path, text in zip(_list_run_files(config), (class_list, runner.config_text), strict=False):
        is_known = path.is_file() and path.read_bytes() in (stored_text.encode(), text.encode())
        try:
            if text:
                Outputs.from_file(path, overwrite=overwrite or is_known).write(path, text.encode())
        except UserError:  # Raised only on resume, which must not fail for a preempted job.
            runner.logger.warning(f'{path} was modified after this run wrote it, and is kept.')
