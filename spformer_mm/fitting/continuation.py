"""Finding an interrupted ``fit``, and storing in its checkpoints what it needs to continue."""

import hashlib
import itertools
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

from mmengine.hooks import Hook

from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.checkpoints.work_directory import find_latest_checkpoint
from spformer_mm.engine.hooks.report import REPORT, ReportHook
from spformer_mm.engine.hooks.seen_images import SeenImagesHook
from spformer_mm.errors import UserError
from spformer_mm.fileio.atomic import atomic_write
from spformer_mm.fileio.outputs import Outputs

from .pacing import PacingHook
from .recipe import Request, SavedState
from .schedule import get_schedule

_REQUEST_FILE, _STATE_KEY = '.fit-request', 'fit_state'


def _compute_digest(request: Request) -> bytes:
    normalized = request._replace(
        data_root=request.data_root.resolve(),
        minutes=float(request.minutes),
        device=request.device.type,  # type: ignore[arg-type]
        options=dict(sorted(request.options.items())),
        from_model=request.from_model and request.from_model.resolve(),
    )
    return hashlib.sha256(ascii(normalized).encode()).hexdigest().encode()


def _is_interrupted(work_dir: Path, request: Request) -> bool:
    path = work_dir / _REQUEST_FILE
    is_same_request = path.is_file() and path.read_bytes() == _compute_digest(request)
    return is_same_request and not (work_dir / REPORT).exists()


def find_work_dir(request: Request) -> Path:
    """Return the default directory of an interrupted run of ``request``, or else an unused one."""
    stem = Path('work_dirs', f'fit_{request.data_root.resolve().name}')
    for path in sorted(stem.parent.glob('fit_*')):
        if _is_interrupted(path, request):
            return path
    paths = itertools.chain([stem], (Path(f'{stem}_{n}') for n in itertools.count(2)))
    return next(path for path in paths if not path.exists())


def read_saved_state(work_dir: Path, request: Request) -> SavedState | None:
    """Return None without a checkpoint. Raise ``UserError`` for a finished or different run."""
    if not (path := find_latest_checkpoint(work_dir)):
        return None
    if _is_interrupted(work_dir, request) and (
        state := read_checkpoint(path)['meta'].get(_STATE_KEY)
    ):
        return SavedState(**state)
    raise UserError(
        f'{work_dir} holds another run, which is finished or has other arguments. Choose another '
        'directory, with --from MODEL to build on its model, or resume it with '
        'spformer-mm train --resume --work-dir'
    )


class ContinuationHook(Hook):
    """Keeps the config file equal to each checkpoint's, and makes Ctrl-C save a checkpoint."""

    priority = 'VERY_HIGH'

    def __init__(
        self,
        request: Request,
        config_path: Path,
        pacing: PacingHook,
        seen_images: SeenImagesHook,
        report: ReportHook,
    ) -> None:
        self.request, self.config_path, self.pacing = request, config_path, pacing
        self.seen_images, self.report = seen_images, report
        self._loop: Any = None
        self._has_sigint = False

    def before_run(self, runner: Any) -> None:
        with atomic_write(Path(runner.work_dir, _REQUEST_FILE)) as stream:
            stream.write(_compute_digest(self.request))

    def after_run(self, runner: Any) -> None:
        Path(runner.work_dir, _REQUEST_FILE).unlink(missing_ok=True)

    def before_train_epoch(self, runner: Any) -> None:
        self._loop = runner.train_loop

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        config = checkpoint['meta']['resolved_config']
        checkpoint['meta'][_STATE_KEY] = SavedState(
            schedule=list(get_schedule(runner.cfg)),
            plans=config['param_scheduler'][-1].get('plans', []),
            initial_schedule=list(self.pacing.recipe.schedule),
            timings=[float(seconds) for seconds in self.pacing.timings],
            precision=config['precision'],
            remaining_seconds=self.pacing.deadline - monotonic(),
            curve_image_count=len(self.pacing.recipe.curve_hook.val_indices),
            seen_indices=sorted(self.seen_images.seen_indices),
            extra_scores=self.report.extra_scores,
            reused_views=config['train_dataloader']['dataset'].get('reused_views', []),
        )._asdict()
        try:
            Outputs.from_file(self.config_path).write(self.config_path, runner.config_text.encode())
        except UserError:
            runner.logger.warning(f'{self.config_path} was modified during the run, and is kept.')

    @contextmanager
    def handle_sigint(self) -> Iterator[None]:
        """Stop after the current step at the first SIGINT, and immediately at the second."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous_handler = signal.signal(signal.SIGINT, self._request_stop)
        try:
            yield
        except SystemExit:
            if self._has_sigint:
                raise KeyboardInterrupt from None
            raise
        finally:
            signal.signal(signal.SIGINT, previous_handler)

    def _request_stop(self, *_: object) -> None:
        if self._loop is None or self._has_sigint:
            raise KeyboardInterrupt
        self._has_sigint = True
        self._loop.request_stop()
