"""Keeping the model and the report of ``fit`` equal to the latest checkpoint beside them."""

from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook

from spformer_mm.datasets.token_views import TokenViews
from spformer_mm.engine.hooks.report import METRICS, REPORT, ReportHook
from spformer_mm.errors import UserError
from spformer_mm.export.weights import encode_safetensors
from spformer_mm.fileio.outputs import Outputs, read_manifest
from spformer_mm.indexing.index import DatasetIndex

MODEL = 'model.safetensors'


def create_model_outputs(work_dir: Path, overwrite: bool, inputs: tuple[Path, ...] = ()) -> Outputs:
    paths = [work_dir / name for name in (MODEL, REPORT, METRICS)]
    return Outputs(work_dir, paths, inputs, overwrite)


class ModelFilesHook(Hook):
    """With each checkpoint, writes the model and deletes the report of the previous weights."""

    def __init__(self, outputs: Outputs) -> None:
        self.outputs, self._saved_iter = outputs, -1

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if (iteration := checkpoint['meta']['iter']) != self._saved_iter:
            self._saved_iter = iteration
            for name in (REPORT, METRICS):
                (self.outputs.directory / name).unlink(missing_ok=True)
            self._write_model(runner)

    def after_train(self, runner: Any) -> None:
        if is_main_process():  # The history now has the last validation.
            self._write_model(runner)

    def _write_model(self, runner: Any) -> None:
        meta = {'dataset_meta': runner.train_dataloader.dataset.metainfo, 'history': runner.history}
        content = encode_safetensors(runner.bare_model, runner.cfg, meta)
        self.outputs.write(self.outputs.directory / MODEL, content)


def build_refresh_hooks(runner: Any, index: DatasetIndex, overwrite: bool) -> list[Hook]:
    """Return the hooks with which a resumed run updates the files that ``fit`` wrote, if any."""
    work_dir = Path(runner.work_dir)
    has_model = work_dir / MODEL in read_manifest(work_dir)
    if not has_model or not isinstance(runner.train_dataloader.dataset, TokenViews):
        return []
    try:
        outputs = create_model_outputs(work_dir, overwrite)
    except UserError as error:  # Resuming must not fail for a preempted job.
        runner.logger.warning(f'{MODEL} and the report are not updated. {error}')
        return []
    val_count = len(index.samples.get('val', ()))
    report = ReportHook(index.root.resolve().name, outputs, split_size=val_count)
    return [ModelFilesHook(outputs), report]
