"""Replanning, on a fake clock that the views, steps and validation images advance."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.optim import PolyLR

import spformer_mm
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.datasets.synthetic import write_scenes
from spformer_mm.engine.lr_decay import ReplannedPolyLR
from spformer_mm.engine.token_cache import TokenCache
from spformer_mm.fitting import recipe, schedule
from spformer_mm.fitting.profiling import StepTimings
from spformer_mm.models.segmentation.segmentor import FastEncoderDecoder

from ..support import has_same_weights, run
from .test_fit import TINY_SEGMENTOR

TIMINGS = StepTimings(view=4, cached_step=4, finetune_step=8, val_view=4)
OPTIONS = TINY_SEGMENTOR | {'train_dataloader.dataset.cached_batch': 2}
MINUTES, START_TIME = 10, 1000


class FakeClock:
    def __init__(self, monkeypatch, get_slowdown):
        self.seconds, self.get_slowdown, self.sigint_seconds = 0, get_slowdown, np.inf
        for module in ('fit', 'recipe', 'pacing', 'continuation'):
            monkeypatch.setattr(
                f'spformer_mm.fitting.{module}.monotonic', lambda: START_TIME + self.seconds
            )
        monkeypatch.setenv('XDG_CACHE_HOME', str(Path('cache').absolute()))
        monkeypatch.setattr('spformer_mm.fitting.mask_statistics._MIN_SIDE', 48)
        monkeypatch.setattr(recipe, 'measure_timings', lambda *_: TIMINGS)
        monkeypatch.setattr(recipe, 'plan_curve', lambda *_: (2, 0))

        def add_duration(owner, name, get_seconds):
            function = getattr(owner, name)

            def call(*arguments):
                self.advance_time(get_seconds(*arguments))
                return function(*arguments)

            monkeypatch.setattr(owner, name, call)

        def get_step_seconds(model, inputs, samples):
            return TIMINGS.cached_step if 'tokens' in samples[0] else TIMINGS.finetune_step

        add_duration(TokenCache, 'get', lambda _, pixels, *rest: TIMINGS.view * (pixels.ndim == 3))
        add_duration(FastEncoderDecoder, 'loss', get_step_seconds)
        # Twice the profiled time, which only timing real validation images can detect.
        add_duration(FastEncoderDecoder, 'val_step', lambda *_: 2 * TIMINGS.val_view)
        monkeypatch.setattr('spformer_mm.fitting.budget._FIXED_VIEWS', 0)

    def advance_time(self, seconds):
        self.seconds += seconds * self.get_slowdown(self.seconds / (60 * MINUTES))
        if self.seconds > self.sigint_seconds:
            self.sigint_seconds = np.inf
            signal.raise_signal(signal.SIGINT)


@pytest.fixture(scope='module')
def data_root(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp('pacing'), train=9, val=8, size=48)


def check_reproducible(result):
    checkpoint_path = Path((result.config.parent / 'last_checkpoint').read_text())
    assert read_checkpoint(checkpoint_path)['meta']['cfg'] == result.config.read_text()
    assert len(Config.fromfile(result.config).param_scheduler[1].plans) > 1
    assert run('train', result.config, '--work-dir', 'again') == 0
    assert has_same_weights(result.model, Path('again', checkpoint_path.name))


@pytest.mark.parametrize(
    'get_slowdown, finetunes',
    [
        (lambda fraction: 2 if fraction > 0.15 else 1, False),
        (lambda fraction: 1.6 if fraction > 0.5 else 0.8, True),
    ],
    ids=['slower views', 'slower finetuning'],
)
def test_replanned_run_fills_budget_and_repeats(get_slowdown, finetunes, data_root, monkeypatch):
    clock = FakeClock(monkeypatch, get_slowdown)
    if finetunes:
        monkeypatch.setattr(
            recipe, 'select_min_finetuning', lambda _: schedule.Schedule(12, 12, 20)
        )
        for name in ('_WARMUP_VIEWS', '_WARMUP_STEPS'):
            monkeypatch.setattr(schedule, name, 12)
        monkeypatch.setattr(schedule, '_THIN_CLASS_MULTIPLIER', 1)
        monkeypatch.setattr(recipe, '_MAX_FINETUNE_EPOCHS', 10**4)
    monkeypatch.setattr(schedule, '_MIN_CACHED_STEPS', 5)
    result = spformer_mm.fit(data_root, MINUTES, options=OPTIONS)
    assert 0.9 <= clock.seconds / (60 * MINUTES) <= 1.05
    actual = schedule.get_schedule(Config.fromfile(result.config))
    assert bool(actual.finetune_steps) == finetunes
    assert f'{actual.view_count} views once, for {actual.cached_steps}' in result.report.read_text()
    assert result.scores['history']['validation mIoU of a sample'][-1][0] == sum(actual[1:])
    check_reproducible(result)


def test_interrupted_run_continues_and_repeats(data_root, monkeypatch, capsys):
    clock = FakeClock(monkeypatch, lambda fraction: 0.7 if fraction > 0.5 else 1)
    for clock.sigint_seconds in (40, 420):  # During the views, then during the steps.
        clock.seconds = 0
        with pytest.raises(KeyboardInterrupt):
            spformer_mm.fit(data_root, MINUTES, options=OPTIONS)
    (work_dir,) = Path('work_dirs').iterdir()
    (checkpoint_path,) = work_dir.glob('*.pth')
    assert has_same_weights(work_dir / 'model.safetensors', checkpoint_path)
    with pytest.raises(spformer_mm.errors.UserError, match='holds another run'):
        spformer_mm.fit(data_root, MINUTES, work_dir, seed=1, options=OPTIONS)
    view_count, used_seconds = (
        Config.fromfile(work_dir / 'fit.py').train_dataloader.dataset.views,
        clock.seconds,
    )
    clock.seconds, clock.get_slowdown = 0, lambda _: 0.7
    result = spformer_mm.fit(data_root, MINUTES, options=OPTIONS)
    assert result.model.parent == work_dir and 'Continuing' in capsys.readouterr().out
    restart_seconds = 0.7 * TIMINGS.view * view_count
    assert 0.9 <= (used_seconds + clock.seconds - restart_seconds) / (60 * MINUTES) <= 1.05
    check_reproducible(result)


def list_learning_rates(scheduler_type, end, **options):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    scheduler, rates = scheduler_type(optimizer, end=end, by_epoch=False, **options), []
    for _ in range(end):
        rates.append(optimizer.param_groups[0]['lr'])
        optimizer.step()
        scheduler.step()
    return rates


def test_replanned_decay_is_piecewise_linear():
    plans = [(0, 11), (6, 26)]
    expected = np.interp(range(26), [0, 5, 25], [1, 0.5, 0])
    assert list_learning_rates(ReplannedPolyLR, 26, plans=plans) == pytest.approx(expected)
    assert list_learning_rates(ReplannedPolyLR, 40, plans=plans) == list_learning_rates(PolyLR, 40)
