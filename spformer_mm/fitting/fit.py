"""``spformer_mm.fit``: select a config, train it, and write the model and its report."""

from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from mmengine.hooks import Hook
from tqdm import tqdm

from spformer_mm.apis.model_files import MODEL, ModelFilesHook, create_model_outputs
from spformer_mm.apis.training import train
from spformer_mm.engine.device import select_device
from spformer_mm.engine.hooks.cache_tokens import ValidationTokensHook
from spformer_mm.engine.hooks.report import REPORT, ReportHook
from spformer_mm.engine.hooks.seen_images import SeenImagesHook
from spformer_mm.errors import UserError

from .continuation import ContinuationHook, find_work_dir, read_saved_state
from .earlier_model import InitialScoreHook, ReusedViewsHook, read_earlier_model
from .pacing import PacingHook
from .recipe import Request, build_recipe, describe_recipe, describe_schedule
from .schedule import get_schedule


class FitResult(NamedTuple):
    model: Path
    report: Path
    config: Path
    scores: dict  # the content of metrics.json


class _ProgressHook(Hook):
    """Shows the stage and the used part of the budget, and gives the report the final schedule."""

    def __init__(self, pacing: PacingHook, report: ReportHook, bar: tqdm) -> None:
        self.pacing, self.report, self.bar = pacing, report, bar
        self._notes = list(report.notes)

    def _update_bar(self, stage: str) -> None:
        self.bar.set_description_str(stage, refresh=False)
        used_seconds = self.bar.total - (self.pacing.deadline - monotonic())
        self.bar.update(max(min(used_seconds, 0.99 * self.bar.total) - self.bar.n, 0))

    def after_view(self, runner: Any, **_: Any) -> None:
        self._update_bar('Tokens')

    def after_train_iter(self, runner: Any, *_: Any, **__: Any) -> None:
        is_cached = runner.iter < get_schedule(runner.cfg).cached_steps
        self._update_bar('Training' if is_cached else 'Fine-tuning')

    def before_val(self, runner: Any) -> None:
        self.report.notes = [*self._notes, *describe_schedule(runner.cfg)]

    def after_val_iter(self, runner: Any, *_: Any, **__: Any) -> None:
        self._update_bar('Validation')

    def after_train(self, runner: Any) -> None:
        self.bar.set_description_str('Done', refresh=False)
        self.bar.n = self.bar.total


def fit(
    data: str | Path,
    minutes: float = 3,
    out: str | Path | None = None,
    *,
    fast: bool = False,
    backbone: str | None = None,
    from_model: str | Path | None = None,
    seed: int = 0,
    options: dict | None = None,
    overwrite: bool = False,
    device: str | None = None,
    started: float | None = None,
) -> FitResult:
    """Train the best model that ``minutes`` allow on ``data``, a directory of labeled images.

    Repeating the call of an interrupted run continues that run.

    Args:
        out: The output directory. The default is a new one in ``work_dirs``.
        fast: Use one token per 32x32 pixels, for faster prediction with less detail.
        backbone: ``'small'`` (the default) or ``'base'`` for DINOv2, or a timm ViT's name.
        from_model: A model of ``fit`` to start from. It sets the backbone, scale and bands.
        seed: The seed of the initial weights, the views and the batches.
        options: Overrides of the selected config, as ``--cfg-options`` takes them.
        overwrite: Replace files in ``out`` that this package did not write.
        device: Such as ``'cpu'`` or ``'cuda:1'``. The default is a GPU if there is one.
        started: The ``time.monotonic`` value at which the time budget began. The default is now.

    Returns:
        The paths of the model, report and config, and the validation scores.
    """
    if not 0 < minutes < float('inf'):
        raise UserError(f'minutes must be positive and finite; got {minutes}')
    if not 0 <= seed < 2**32:
        raise UserError(f'seed must be from 0 to {2**32 - 1}; got {seed}')
    if from_model and backbone:
        raise UserError(f'backbone is {backbone!r}, but {from_model} has its own; omit one of them')
    start_time, options = started or monotonic(), dict(options or {})
    selected_device = select_device(options.pop('device', device))
    model_path = Path(from_model) if from_model else None
    request = Request(
        Path(data), minutes, selected_device, options, fast, backbone, seed, model_path
    )
    out = Path(out) if out else find_work_dir(request)
    saved = read_saved_state(out, request)
    outputs = create_model_outputs(out, overwrite, (model_path,) if model_path else ())
    earlier = read_earlier_model(model_path) if model_path else None
    recipe = build_recipe(request, start_time, earlier, saved)
    config, index = recipe.config, recipe.workload.dataset_index
    config.work_dir, config_path = str(out), out / Path(config.filename).name
    notes, planned = describe_recipe(recipe, request), describe_schedule(config)
    if earlier and not (earlier.meta.split_record or index.meta.held_out):
        notes.append(
            f'{earlier.path.name} has no record of its training images, so the validation split '
            'is assumed to contain none of them.'
        )
    if saved:
        print(f'Continuing the interrupted run in {out}.')
    print(*index.notes, *notes, *planned, sep='\n', flush=True)

    report = ReportHook(index.root.resolve().name, outputs, notes, len(index.samples['val']))
    pacing, seen_images = PacingHook(recipe), SeenImagesHook(recipe.train_labels)
    if saved:
        seen_images.seen_indices, report.extra_scores = set(saved.seen_indices), saved.extra_scores
    continuation = ContinuationHook(request, config_path, pacing, seen_images, report)
    hooks: list[Hook] = [pacing, recipe.curve_hook, seen_images, report, continuation]
    hooks += [ValidationTokensHook(), ModelFilesHook(outputs)]
    if earlier:
        max_reused_count = recipe.budget.limits.max_views - recipe.schedule.view_count
        hooks += [InitialScoreHook(earlier, report), ReusedViewsHook(max_reused_count)]
    bar_format = '{desc:<11} {percentage:3.0f}% {bar} {elapsed} elapsed'
    with (
        tqdm(total=60 * minutes, desc='Starting', bar_format=bar_format, mininterval=0.5) as bar,
        continuation.handle_sigint(),
    ):
        hooks.append(_ProgressHook(pacing, report, bar))
        runner = train(config, bool(saved), overwrite, hooks, quiet=True, index=index)
    if (actual := describe_schedule(runner.cfg)) != planned:
        print('Replanned from the measured speed:', *actual)
    return FitResult(out / MODEL, out / REPORT, config_path, report.scores)
