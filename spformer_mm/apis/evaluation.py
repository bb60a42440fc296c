"""Evaluate a checkpoint on a config's test set."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import mmengine
from mmengine.config import Config
from mmengine.dist import is_main_process

from spformer_mm.checkpoints.serialization import compute_weights_fingerprint, read_checkpoint
from spformer_mm.config.from_checkpoint import resolve_config
from spformer_mm.config.loading import (
    drop_stages,
    get_work_dir,
    is_classification,
    use_recorded_data_root,
)
from spformer_mm.datasets.index_scope import use_indexes
from spformer_mm.engine.distributed import init_distributed
from spformer_mm.engine.hooks.report import REPORT, ReportHook, create_report_outputs
from spformer_mm.engine.hooks.results import ImageWriterHook, MaskWriterHook, PredictionWriterHook
from spformer_mm.engine.runner import InitialCheckpoint, SafeRunner
from spformer_mm.errors import UserError
from spformer_mm.fileio.outputs import Outputs

from .data import configure_for_dataset
from .run_options import RunOptions


class EvaluationOutputs(NamedTuple):
    """What an evaluation writes or shows. Fields match the flags of ``spformer-mm test``."""

    report: Path | None = None
    out: Path | None = None
    out_item: str = 'pred'
    show: bool = False
    show_dir: Path | None = None
    wait_time: float = 2
    interval: int = 1
    overwrite: bool = False


class EvaluationResult(NamedTuple):
    scores: dict  # the content of metrics.json, if it was computed
    notes: list[str]  # messages on the scored images and the written files; only rank 0 has any


def evaluate(
    model: str | Path,
    data: str | Path | None = None,
    report: str | Path | None = None,
    *,
    config: str | Path | None = None,
    options: dict | None = None,
    overwrite: bool = False,
    device: str | None = None,
) -> dict:
    """Evaluate a checkpoint as ``spformer-mm test`` does. Returns the content of metrics.json.

    Args:
        data: The data directory, whose validation split is used. A .pth file stores its own.
        report: A directory for report.html and metrics.json. Without it, nothing is written.
        config: A config to use instead of the checkpoint's.
        options: Overrides, as ``--cfg-options`` takes them.
        overwrite: Replace files in ``report`` that this package did not write.
        device: Such as ``'cpu'`` or ``'cuda:1'``. The default is an accelerator if there is one.
    """
    outputs = EvaluationOutputs(Path(report) if report else None, overwrite=overwrite)
    with tempfile.TemporaryDirectory() as work_dir:
        run_options = RunOptions(str(data or ''), work_dir, device, log_level='WARNING')
        return run_evaluation(str(model), config, options, run_options, outputs, detail=True).scores


def run_evaluation(
    source: str,
    config_name: str | Path | None,
    overrides: dict | None,
    run_options: RunOptions,
    outputs: EvaluationOutputs,
    *,
    tta: bool = False,
    detail: bool = False,
) -> EvaluationResult:
    """Run the test loop on the checkpoint at ``source``, and write ``outputs``.

    Args:
        tta: Use test-time augmentation.
        detail: Compute the per-class and per-image scores even without a report.
    """
    overwrite, checkpoint = outputs.overwrite, read_checkpoint(source)
    config = resolve_config(config_name, checkpoint['meta'], source, overrides)
    run_options.apply_to(config)
    if outputs.show:
        _add_visualization_hook(config, outputs)
    mask_directory, path = _resolve_output_paths(config, outputs)
    file_outputs = Outputs.from_file(path, [Path(source)], overwrite) if path else None
    report_outputs = create_report_outputs(outputs.report, overwrite) if outputs.report else None

    runner = _build_runner(config, InitialCheckpoint(checkpoint, source), tta)
    dataset, report_hook = (
        runner.test_dataloader.dataset,
        ReportHook(Path(source).name, report_outputs),
    )
    if report_outputs or detail:
        runner.register_hook(report_hook)
    for writer, directory, interval in (
        (MaskWriterHook, mask_directory, 1),
        (ImageWriterHook, outputs.show_dir, outputs.interval),
    ):
        if directory:
            fingerprint = compute_weights_fingerprint(checkpoint['state_dict'])
            runner.register_hook(writer(directory, dataset, fingerprint, overwrite, interval))
    if path and file_outputs and outputs.out_item == 'pred':
        runner.register_hook(PredictionWriterHook(path, file_outputs))
    metrics = {key: float(value) for key, value in runner.test().items()}

    if path and file_outputs and outputs.out_item == 'metrics' and is_main_process():
        content = mmengine.dump(metrics, file_format=path.suffix[1:])
        file_outputs.write(path, content.encode() if isinstance(content, str) else content)
    scoring = getattr(dataset, 'metainfo', {}).get('scoring', {})
    notes = [f'Scored {len(dataset)} images.', *scoring.get('notes', ())]
    if outputs.report:
        notes.append(f'Report: {outputs.report / REPORT}')
    return EvaluationResult(report_hook.scores, notes if is_main_process() else [])


def _build_runner(config: Config, start: InitialCheckpoint, tta: bool) -> SafeRunner:
    dataset_meta = start.checkpoint['meta'].get('dataset_meta') or {}
    config.work_dir = str(get_work_dir(config))
    init_distributed(config)
    drop_stages(config, 'train', 'val')
    use_recorded_data_root(config, dataset_meta)
    indexes = configure_for_dataset(config, dataset_meta)
    if tta:
        _enable_tta(config)
    with use_indexes(indexes):
        return SafeRunner.checked(config, 'test', start)


def _resolve_output_paths(
    config: Config, outputs: EvaluationOutputs
) -> tuple[Path | None, Path | None]:
    """Return the mask directory, and the file for metrics or for a classifier's predictions."""
    mask_directory, path, evaluator = None, outputs.out, config.test_evaluator
    if isinstance(evaluator, dict) and evaluator['type'].endswith('IoUMetric'):
        # mmseg's metric would overwrite any file in output_dir, so MaskWriterHook replaces it.
        mask_directory = Path(evaluator.pop('output_dir')) if evaluator.get('output_dir') else None
        if evaluator.get('format_only'):
            config.test_evaluator = []
    if path and outputs.out_item == 'metrics':
        if path.suffix not in ('.json', '.yaml', '.yml', '.pkl'):
            raise UserError(f'{path}: --out must be a .json, .yaml or .pkl file for metrics')
        return mask_directory, path
    if not is_classification(config):
        return path or mask_directory, None
    if path and path.suffix not in ('.pkl', '.pickle'):
        raise UserError(f"{path}: --out must be a .pkl file for a classifier's predictions")
    return None, path


def _add_visualization_hook(config: Config, outputs: EvaluationOutputs) -> None:
    hook = {'type': 'SegVisualizationHook', 'draw': True}
    if is_classification(config):
        hook = {'type': 'VisualizationHook', 'enable': True}
    timing = {'wait_time': outputs.wait_time, 'interval': outputs.interval}
    config.default_hooks.visualization = {**hook, **timing, 'show': True}


def _enable_tta(config: Config) -> None:
    dataset = config.test_dataloader.dataset
    if is_classification(config) and 'tta_pipeline' not in config:
        loading = [step for step in dataset.pipeline[:1] if step['type'].startswith('Load')]
        # Flip first, because later steps derive superpixels from the pixels.
        transforms = [[{'type': 'RandomFlip', 'prob': prob} for prob in (0.0, 1.0)]]
        transforms += [[step] for step in dataset.pipeline[len(loading) :]]
        config.tta_pipeline = [*loading, {'type': 'TestTimeAug', 'transforms': transforms}]
        config.tta_model = {'type': 'AverageClsScoreTTA'}
    if 'tta_pipeline' not in config or 'tta_model' not in config:
        raise UserError(f'{config.filename}: --tta needs tta_pipeline and tta_model')
    dataset.pipeline = config.tta_pipeline
    config.model.setdefault('data_preprocessor', config.pop('data_preprocessor', None))
    config.model = {**config.tta_model, 'module': config.model}
