import errno
import re
import shutil
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from torch.utils._python_dispatch import TorchDispatchMode

from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.datasets.directory import LoadAnyImage

from ..kill_and_resume import kill_and_resume
from ..support import (
    evaluate_metrics,
    format_fault_hook,
    has_same_weights,
    list_checkpoints,
    write_class_directories,
    write_tiny_spnet,
)

SAVE_EVERY_TWO = 'default_hooks = dict(checkpoint=dict(interval=2, max_keep_ckpts=1))'


@pytest.mark.parametrize('workers', [0, 2])
def test_sigterm_saves_and_moved_run_resumes_exactly(train, workers, monkeypatch):
    setup = f'train_cfg = dict(max_iters=9)\ntrain_dataloader = dict(num_workers={workers})'
    assert train(setup, format_fault_hook(6), 'randomness = dict(seed=None)') == 143
    assert list_checkpoints() == ['iter_6.pth']
    seed = read_checkpoint('run/iter_6.pth')['meta']['seed']
    assert (
        train(
            'train_cfg = dict(max_iters=9)', f'randomness = dict(seed={seed})', work_dir='reference'
        )
        == 0
    )

    shutil.move('run', 'moved')
    loaded, load = [], LoadAnyImage.transform
    monkeypatch.setattr(LoadAnyImage, 'transform', lambda *a: loaded.append(1) or load(*a))
    unseeded = 'randomness = dict(seed=None)'
    assert train(setup, unseeded, flags=['--resume', '--no-validate'], work_dir='moved') == 0
    assert has_same_weights('reference/iter_9.pth', 'moved/iter_9.pth')
    assert workers or len(loaded) == 3 * 2


@pytest.mark.parametrize('at', [3, 5], ids=['within an epoch', 'at its end'])
def test_epoch_based_run_resumes_exactly(train, scenes, at):
    write_class_directories(scenes, 'classes')
    setup = (
        'model = dict(backbone=dict(downsample="random"))\nparam_scheduler = dict(milestones=[1])'
    )
    options = dict(make=write_tiny_spnet, data='classes')
    assert train(setup, work_dir='reference', **options) == 0
    assert train(setup, format_fault_hook(at), **options) == 143
    assert train(setup, flags=['--resume'], **options) == 0
    assert has_same_weights('reference/epoch_2.pth', 'run/epoch_2.pth')
    assert list_checkpoints() == ['epoch_1.pth', 'epoch_2.pth']


def test_sigterm_waits_for_accumulated_gradients(train):
    setup = 'optim_wrapper = dict(accumulative_counts=2)'
    assert train(setup, format_fault_hook(1)) == 143
    assert list_checkpoints() == ['iter_2.pth']


def test_resume_after_random_sigkill(tmp_path):
    kill_and_resume(tmp_path, kill_count=2)


def test_full_disk_keeps_last_checkpoint(train, monkeypatch, capsys):
    save = torch.save

    def save_until_disk_full(checkpoint, stream):
        if checkpoint['meta']['iter'] == 2:
            return save(checkpoint, stream)
        stream.write(b'half')
        raise OSError(errno.ENOSPC, 'No space left on device')

    monkeypatch.setattr(torch, 'save', save_until_disk_full)
    assert train(SAVE_EVERY_TWO) == 1
    assert 'iter_4.pth: cannot be written' in capsys.readouterr().err
    assert list_checkpoints() == ['iter_2.pth']
    monkeypatch.setattr(torch, 'save', save)
    assert train(SAVE_EVERY_TWO, flags=['--resume']) == 0
    assert list_checkpoints() == ['iter_4.pth']


def test_best_checkpoint_matches_logged_score(train, capsys):
    assert (
        train(SAVE_EVERY_TWO, "train_cfg = dict(max_iters=12, val_interval=2)\nlog_level = 'INFO'")
        == 0
    )
    scores = [float(score) for score in re.findall(r' mIoU: ([\d.]+)', capsys.readouterr().out)]
    (best_name,) = list_checkpoints(best=True)
    assert best_name == f'best_mIoU_iter_{2 * scores.index(max(scores)) + 2}.pth'
    assert evaluate_metrics('run/tiny.py', f'run/{best_name}')['mIoU'] == pytest.approx(max(scores))
    assert list_checkpoints() == ['iter_12.pth']


def test_non_finite_loss_stops_before_saving(train, capsys):
    assert train(SAVE_EVERY_TWO, format_fault_hook(3, 'nan')) == 1
    assert 'loss is nan at iteration 3' in capsys.readouterr().err
    assert list_checkpoints() == ['iter_2.pth']


def test_new_run_does_not_overwrite_existing_run(train, capsys):
    assert train(flags=['--resume']) == 0
    assert 'no checkpoint to resume' in capsys.readouterr().out
    before = {path: path.read_bytes() for path in Path('run').iterdir() if path.is_file()}
    assert train('optim_wrapper = dict(optimizer=dict(lr=1.0))') == 1
    assert 'Pass --resume' in capsys.readouterr().err
    assert all(path.read_bytes() == content for path, content in before.items())


def test_config_in_work_dir_is_not_overwritten(train):
    assert train(work_dir='.') == 0
    assert Path('tiny.py').read_text().startswith('_base_')


class SyncOpRecorder(TorchDispatchMode):
    """Records the ops that would synchronize the host with a GPU."""

    def __init__(self):
        super().__init__()
        self.op_names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if any(
            word in str(function)
            for word in ('_local_scalar', 'nonzero', 'masked_select', 'unique', 'equal')
        ):
            self.op_names.append(str(function))
        return function(*args, **(kwargs or {}))


@HOOKS.register_module()
class SyncRecorderHook(Hook):
    priority = 'HIGHEST'
    recorder = SyncOpRecorder()

    def before_train_iter(self, runner, **_):
        if runner.iter == 1:
            self.recorder.__enter__()
        if runner.iter == 3:
            self.recorder.__exit__(None, None, None)


def test_no_host_sync_between_log_intervals(train):
    assert train('custom_hooks = [dict(type="SyncRecorderHook")]') == 0
    assert SyncRecorderHook.recorder.op_names == []


@pytest.mark.parametrize(
    'line, flags, tolerance',
    [('', ['--amp'], 0.3), ('compile = dict(backend="aot_eager")', [], 0.01)],
    ids=['bf16', 'compiled'],
)
def test_fast_settings_train_the_same_model(train, line, flags, tolerance):
    no_drop_path = 'model = dict(backbone=dict(drop_path_rate=0.0))'
    assert (
        train(no_drop_path, work_dir='plain') == 0 and train(no_drop_path, line, flags=flags) == 0
    )
    assert (
        train(no_drop_path, 'optim_wrapper = dict(optimizer=dict(lr=0.0))', work_dir='start') == 0
    )
    plain, fast = (read_checkpoint(f'{name}/iter_4.pth')['state_dict'] for name in ('plain', 'run'))
    start = read_checkpoint('start/iter_4.pth')['state_dict']
    learned = [key for key in plain if key.endswith(('weight', 'gamma', 'pos_embed'))]
    plain, fast, start = (
        torch.cat([w[k].flatten() for k in learned]) for w in (plain, fast, start)
    )
    assert (fast - plain).norm() < tolerance * (plain - start).norm()
    assert not flags or not torch.equal(fast, plain)
