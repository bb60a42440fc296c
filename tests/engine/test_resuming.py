"""Each difference from the saved run takes effect, or is rejected by key."""

import shutil
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from spformer_mm.checkpoints import work_directory
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.datasets.synthetic import write_scenes

from ..support import (
    format_fault_hook,
    has_same_weights,
    list_checkpoints,
    run,
    write_class_directories,
    write_tiny_spnet,
)

LINEAR = "param_scheduler = [dict(type='PolyLR', power=1.0, by_epoch=False)]"


def read_base_lr(path):
    return read_checkpoint(path)['optimizer']['base_param_settings']['lr']


def read_run_files():
    return {path: path.read_bytes() for path in Path('run').iterdir() if path.is_file()}


def test_resume_extends_schedule(train):
    assert train(LINEAR) == 0 and read_base_lr('run/iter_4.pth') == 0
    longer = 'train_cfg = dict(max_iters=11)\ndefault_hooks = dict(checkpoint=dict(interval=6))'
    assert train(LINEAR, longer, flags=['--resume']) == 0
    assert read_base_lr('run/iter_6.pth') == pytest.approx(2e-3 * (1 - 6 / 10))
    assert 'max_iters=11' in Path('run/tiny.py').read_text()


def test_resume_applies_new_lr_and_frozen_layers(train, capsys):
    assert train(LINEAR, format_fault_hook(1), 'train_cfg = dict(max_iters=11)') == 143
    changes = (
        'optim_wrapper = dict(optimizer=dict(lr=0.01))',
        'model = dict(backbone=dict(frozen_stages=0))',
        'train_cfg = dict(max_iters=11)',
    )
    assert train(LINEAR, *changes, format_fault_hook(5), flags=['--resume']) == 143
    assert 'optim_wrapper.optimizer.lr: 0.002 in the checkpoint, 0.01' in capsys.readouterr().out
    assert read_base_lr('run/iter_5.pth') == pytest.approx(0.005)
    old, new = (read_checkpoint(f'run/iter_{n}.pth') for n in (1, 5))
    assert torch.equal(*(c['state_dict']['backbone.stem.weight'] for c in (old, new)))
    assert {int(state['step']) for state in new['optimizer']['state'].values()} == {5}


@pytest.mark.parametrize(
    'override, message',
    [
        ('model.data_preprocessor.mean=1,2,3', 'model.data_preprocessor.mean'),
        ('model.backbone.img_size=64', 'model.backbone.img_size'),
        ('optim_wrapper.optimizer.type=Adam', 'optim_wrapper.optimizer.type'),
        ('randomness.seed=4', 'randomness.seed: 3 in the checkpoint, 4'),
        ('load_from=other.pth', 'load_from'),
        ('train_cfg.max_iters=50', 'train_cfg.max_iters: the run has already made 100'),
        ('optim_wrapper.optimizer.lr=1.0', 'no step is left'),
        ('train_dataloader.dataset.indices=5', 'train_dataloader.dataset: these are other images'),
    ],
)
def test_resume_rejects_ineffective_changes(override, message, trained, capsys):
    shutil.copytree(trained[1].parent, 'run')
    before = read_run_files()
    assert run('train', trained[0], '--work-dir', 'run', '--resume', '--cfg-options', override) == 1
    assert message in capsys.readouterr().err and read_run_files() == before


def test_resume_rejects_other_data_but_accepts_moved_data(train, scenes, capsys):
    assert train(format_fault_hook(2)) == 143
    before = read_run_files()
    other = write_scenes(Path('other'), train=10, val=3, size=32)
    assert train(flags=['--resume'], data=other) == 1
    assert 'train_dataloader.dataset' in capsys.readouterr().err and read_run_files() == before
    assert train(flags=['--resume'], data=shutil.copytree(scenes, 'moved')) == 0


def test_resume_rejects_extension_past_schedule_end(train, capsys):
    fixed = "param_scheduler = [dict(type='PolyLR', end=4, by_epoch=False)]"
    assert train(fixed) == 0
    assert train(fixed, 'train_cfg = dict(max_iters=8)', flags=['--resume']) == 1
    assert 'param_scheduler: the decay has end=4' in capsys.readouterr().err


def test_resume_extends_epochs_with_fixed_batch_size(train, scenes, capsys):
    options = dict(
        make=write_tiny_spnet, data=write_class_directories(scenes, 'classes'), flags=['--resume']
    )
    longer = 'train_cfg = dict(max_epochs=3)'
    assert train(**options) == 0 and train(longer, work_dir='straight', **options) == 0
    assert train(longer, 'train_dataloader = dict(batch_size=5)', **options) == 1
    assert 'train_dataloader.batch_size' in capsys.readouterr().err
    assert train(longer, **options) == 0 and has_same_weights(
        'run/epoch_3.pth', 'straight/epoch_3.pth'
    )
    assert len(list_checkpoints(best=True)) == 1


def test_resume_repeats_interrupted_validation(train):
    setup = 'train_cfg = dict(val_interval=2)\ndefault_hooks = dict(checkpoint=dict(interval=2))'
    assert train(setup, format_fault_hook(2, 'in validation')) == 130 and not list_checkpoints(
        best=True
    )
    assert train(setup, format_fault_hook(3), flags=['--resume']) == 143
    assert list_checkpoints(best=True) == ['best_mIoU_iter_2.pth']


def test_resume_keeps_best_checkpoint(train):
    assert train() == 0
    best = read_checkpoint('run/best_mIoU_iter_4.pth')
    best['message_hub']['runtime_info']['best_score'] = 100.0
    torch.save(best, 'run/best_mIoU_iter_4.pth')
    assert train('train_cfg = dict(max_iters=6)', flags=['--resume']) == 0
    assert list_checkpoints(best=True) == ['best_mIoU_iter_4.pth']


def test_resume_needs_no_config(train):
    assert train(work_dir='reference') == 0
    assert train('default_hooks = dict(checkpoint=dict(interval=2))') == 0
    Path('run/iter_4.pth').unlink()
    assert run('train', '--resume', '--work-dir', 'run') == 0
    assert has_same_weights('reference/iter_4.pth', 'run/iter_4.pth')


def test_locked_work_dir_is_rejected(train, monkeypatch, capsys):
    monkeypatch.setattr(work_directory, 'LOCK_TIMEOUT_SECONDS', 0)
    Path('run').mkdir()
    with FileLock('run/.lock'):
        assert train() == 1 and train(flags=['--resume']) == 1
    assert 'another run is using it' in capsys.readouterr().err and not list_checkpoints()
    assert train() == 0


def test_resume_rejects_mismatched_unnamed_optimizer_state(train, capsys):
    assert train(format_fault_hook(2)) == 143
    content = read_checkpoint('run/iter_2.pth')
    del content['optimizer_parameters']
    torch.save(content, 'run/iter_2.pth')
    assert train('model = dict(backbone=dict(frozen_stages=0))', flags=['--resume']) == 1
    assert 'its optimizer state does not match' in capsys.readouterr().err


def test_finetune_resumes_with_or_without_load_from(train, trained):
    start = f'load_from = {str(trained[1])!r}'
    assert train(start, format_fault_hook(1), flags=['--resume']) == 143
    assert train(format_fault_hook(2), flags=['--resume']) == 143
    assert train(start, flags=['--resume']) == 0 and train(start, work_dir='reference') == 0
    assert has_same_weights('run/iter_4.pth', 'reference/iter_4.pth')
