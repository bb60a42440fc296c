import json
import re
import shutil
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import spformer_mm
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.datasets.directory import FolderDataset
from spformer_mm.datasets.synthetic import write_scenes
from spformer_mm.engine import token_cache
from spformer_mm.errors import UserError
from spformer_mm.fitting import pacing, recipe
from spformer_mm.fitting.profiling import StepTimings, select_precision
from spformer_mm.fitting.schedule import Schedule

from ..cli.test_tools import run_tool
from ..support import ARCH, has_same_weights, run

TINY = {
    'model.backbone.arch': {**ARCH, '_delete_': True},
    'model.backbone.init_cfg': None,
    'precision': 'fp32',
    'train_dataloader.batch_size': 2,
    'train_dataloader.dataset.crop': 64,
}
TINY_SEGMENTOR = {
    **TINY,
    'model.backbone.out_indices': (1, 2),
    'model.neck.0.in_channels': (24, 24),
    'model.neck.0.out_channels': 16,
    'model.decode_head.in_channels': (32, 16),
    'train_dataloader.dataset.cached_crop': 32,
}


@pytest.fixture
def set_schedule(monkeypatch):
    """Return a function that fixes the schedule, so that no test depends on the machine's speed."""

    def patch_schedule(*schedule):
        monkeypatch.setattr(recipe, 'measure_timings', lambda *_: StepTimings(*[1e-3] * 4))
        monkeypatch.setattr(recipe, 'plan_schedule', lambda *_: Schedule(*schedule))
        monkeypatch.setattr(pacing, 'replan_schedule', lambda current, *_: current)

    monkeypatch.setattr('spformer_mm.fitting.mask_statistics._MIN_SIDE', 64)
    return patch_schedule


def test_fit_writes_model_report_and_reproducible_config(set_schedule):
    set_schedule(12, 60, 0)
    data = write_scenes(Path('data'), train=5, val=0, size=48)
    result = spformer_mm.fit(data, options=TINY_SEGMENTOR)
    assert result.model == Path('work_dirs/fit_data/model.safetensors')
    assert result.scores['summary']['mIoU'] > 30
    assert json.loads(result.report.with_name('metrics.json').read_text()) == result.scores
    evaluated = spformer_mm.evaluate(result.model, data)
    assert evaluated['scoring']['excluded'] == {'trained_on': 4}  # It is given all five images.
    assert evaluated | {'scoring': {'scored': 1, 'excluded': {}, 'notes': []}} == result.scores
    assert spformer_mm.Predictor(result.model).segment(data / 'images/train/0000.png').shape == (
        48,
        48,
    )
    for split in ('training', 'validation'):
        curve = result.scores['history'][f'{split} mIoU of a sample']
        assert [step for step, _ in curve] == [8, 15, 30, 45, 60] and curve[0][1] < curve[-1][1]
    # These runs have no learning curve, so equal weights show that it does not affect training.
    for cache in ('warm', 'deleted'):
        assert run('train', result.config, '--work-dir', cache) == 0
        assert has_same_weights(result.model, f'{cache}/iter_60.pth')
        shutil.rmtree(token_cache.TokenCache('').directory)


def test_finetuning_resumes_and_runs_distributed(set_schedule, scenes):
    set_schedule(6, 4, 4)
    checkpoint_options = {
        'default_hooks.checkpoint.interval': 3,
        'default_hooks.checkpoint.max_keep_ckpts': 9,
    }
    result = spformer_mm.fit(scenes, out='out', options=TINY_SEGMENTOR | checkpoint_options)
    assert len(result.scores['history']['validation mIoU of a sample']) == 5
    assert result.scores['training']['seen'] > 6  # Fine-tuning adds images to those of the views.
    key = 'backbone.blocks.2.mlp.fc1.weight'
    cached, finetuned = (read_checkpoint(f'out/iter_{n}.pth') for n in (3, 6))
    assert not torch.equal(cached['state_dict'][key], finetuned['state_dict'][key])
    trained_modules = {
        cached['optimizer_parameters'][n].split('.')[0] for n in cached['optimizer']['state']
    }
    assert trained_modules == {'neck', 'decode_head'}
    for step in (3, 6):
        assert (
            run('train', result.config, '--work-dir', step, '--resume', f'out/iter_{step}.pth') == 0
        )
        assert has_same_weights(result.model, f'{step}/iter_8.pth')
    run_tool('dist_train.sh', result.config, 2, '--work-dir', 'ranks')
    assert Path('ranks/iter_8.pth').exists()


def test_fit_counts_images_and_validates_on_every_class(set_schedule, monkeypatch):
    set_schedule(3, 30, 0)
    monkeypatch.setattr('spformer_mm.fitting.mask_statistics._MIN_SIDE', 56)
    monkeypatch.setattr(recipe, 'MAX_VAL_IMAGES', 2)
    data = write_scenes(Path('data'), train=7, val=5, size=56)
    for path in data.glob('annotations/*/*.png'):  # Class 3 is in one image of each split.
        mask = cv2.imread(str(path), 0).clip(max=2)
        mask[:8] = 3 if path.stem == '0001' else 0
        cv2.imwrite(str(path), mask)
    train_masks = [cv2.imread(str(path), 0) for path in sorted(data.glob('annotations/train/*'))]
    loaded, get_item = set(), FolderDataset.__getitem__

    def record_item(dataset, index):
        loaded.update([index] * (len(dataset) == 7))
        return get_item(dataset, index)

    monkeypatch.setattr(FolderDataset, '__getitem__', record_item)
    result = spformer_mm.fit(data, options=TINY_SEGMENTOR)
    scores, page = result.scores, result.report.read_text()
    assert (scores['image_count'], scores['subset_of']) == (2, 5)
    assert all(row['image_count'] for row in scores['classes'])
    # Both images are in the sample at full size, so cached tokens must reproduce the score.
    sample_score = scores['history']['validation mIoU of a sample'][-1][1]
    assert sample_score == pytest.approx(scores['summary']['mIoU'], abs=0.1)
    assert scores['training']['classes'] == [
        {
            'labeled': sum(label in mask for mask in train_masks),
            'seen': sum(label in train_masks[index] for index in loaded),
        }
        for label in range(4)
    ]
    assert 'left 4 of the 7 training images unseen' in page and 'Only 2 of the 5' in page
    assert run('train', result.config, '--resume', '--steps', 32) == 0
    extended = spformer_mm.evaluate(result.model.with_name('iter_32.pth'))
    assert extended['training'] is None and 'training sample' not in str(extended['advice'])


def test_fast_model_has_stride_32(set_schedule, scenes):
    set_schedule(12, 60, 2)
    result = spformer_mm.fit(scenes, fast=True, options=TINY_SEGMENTOR)
    backbone = spformer_mm.Predictor(result.model).model.backbone
    assert backbone(torch.zeros(1, 3, 64, 96))[-1].shape[2:] == (2, 3)
    assert result.scores['summary']['mIoU'] > 30


def test_fit_on_scribbles(set_schedule, scenes):
    set_schedule(12, 60, 0)
    for path in (shutil.copytree(scenes, 'data') and Path('data/annotations/train')).iterdir():
        mask = cv2.imread(str(path), 0)
        mask[np.arange(48) % 12 != 5] = 255
        cv2.imwrite(str(path), mask)
    assert spformer_mm.fit('data', options=TINY_SEGMENTOR).scores['summary']['mIoU'] > 30


def test_fit_classifier(set_schedule):
    set_schedule(16, 40, 2)
    for index in range(12):
        (directory := Path('data', ('<b>dark', 'light')[index % 2])).mkdir(
            parents=True, exist_ok=True
        )
        image = np.random.default_rng(index).integers(0, 60, (40, 40, 3), np.uint8)
        cv2.imwrite(str(directory / f'{index}.png'), image + np.uint8(180 * (index % 2)))
    options = {
        **TINY,
        'model.head.in_channels': 24,
        'model.backbone.layer_scale': 1.0,
        'optim_wrapper.optimizer.lr': 0.02,
    }
    with pytest.raises(UserError, match='only segmentors have a fast tier'):
        spformer_mm.fit('data', fast=True)
    result = spformer_mm.fit('data', options=options)
    assert result.scores['summary'] == {'accuracy/top1': 100}
    assert spformer_mm.Predictor(result.model).classify('data/light/1.png').argmax() == 1
    for split in ('training', 'validation'):  # The last point follows fine-tuning.
        assert result.scores['history'][f'{split} accuracy of a sample'][-1] == [42, 100]
    assert '<b>dark' not in result.report.read_text()
    set_schedule(4, 2, 0)
    continued = spformer_mm.fit('data', from_model=result.model)
    assert continued.scores['before'] == result.scores['summary']


def test_cli_profiles_and_prints_recipe(scenes, capsys, monkeypatch):
    monkeypatch.setattr('spformer_mm.fitting.mask_statistics._MIN_SIDE', 64)
    monkeypatch.setattr('spformer_mm.cli.options.parse_overrides', lambda _: TINY_SEGMENTOR)
    Path('out').mkdir()
    Path('out/report.html').write_text('user file')
    arguments = ('fit', scenes, '--minutes', 0.001, '--out', 'out', '--device', 'cpu')
    assert run(*arguments) == 1 and [path.name for path in Path('out').iterdir()] == ['report.html']
    assert run(*arguments, '--overwrite') == 0
    output = capsys.readouterr()
    assert (
        'at 1.3 times their size' in output.out
        and 'encodes 4 views once, for 30 steps' in output.out
    )
    assert '100%' in output.err and 'mmengine - INFO' not in output.out.partition('steps of')[2]
    assert 'on the CPU in fp32' in output.out and 'exceeds its time budget' in output.out
    assert re.search(r'Validation mIoU: [\d.]+ on 3 images \(95% interval [\d.]+ to', output.out)
    assert 'left 6 of the 10 training images unseen' in output.out
    assert run(*arguments) == 1 and 'holds another run' in capsys.readouterr().err


def test_cli_rejects_unusable_device(scenes, capsys):
    assert run('fit', scenes, '--device', 'cuda:99', '--out', 'out') == 1
    assert "device='cuda:99' cannot be used" in capsys.readouterr().err
    assert not Path('out').exists()


@pytest.mark.parametrize('seconds', [60, 180, 900])
def test_recipe_budgets_validation_and_learning_curve(seconds, scenes, monkeypatch):
    timings = StepTimings(view=0.5, cached_step=0.2, finetune_step=1, val_view=0.6)
    monkeypatch.setattr(recipe, 'measure_timings', lambda *_: timings)
    monkeypatch.setattr(recipe, '_MAX_FINETUNE_EPOCHS', 10**6)
    result = recipe.build_recipe(
        recipe.Request(scenes, seconds / 60, torch.device('cpu'), {}), time.monotonic()
    )
    assert 'indices' not in result.config.val_dataloader.dataset
    assert 0 < result.curve_seconds <= 0.07 * seconds
    total = result.schedule.estimate_seconds(result.timings) + result.curve_seconds
    total += result.budget.estimate_reserve_seconds(result.timings.val_view)
    assert 0.8 * seconds < total <= seconds


def test_slow_validation_leaves_half_of_budget_to_training(scenes, monkeypatch):
    timings = StepTimings(view=0.2, cached_step=0.1, finetune_step=1, val_view=2)
    monkeypatch.setattr(recipe, 'measure_timings', lambda *_: timings)
    monkeypatch.setattr('spformer_mm.fitting.budget._FIXED_VIEWS', 0)
    monkeypatch.setattr('spformer_mm.fitting.budget._VAL_OVERHEAD', 5)
    monkeypatch.setattr(recipe, 'monotonic', lambda: 10)  # The start-up takes 10 of 60 seconds.
    request = recipe.Request(scenes, 1, torch.device('cpu'), {})
    result = recipe.build_recipe(request, start_time=0)
    assert 30 < result.schedule.estimate_seconds(result.timings) < 40
    assert 'exceeds its time budget' in recipe.describe_recipe(result, request)[-1]


def test_gpu_recipe_keeps_auto_precision(set_schedule, scenes, monkeypatch):
    set_schedule(6, 4, 4)
    monkeypatch.setattr(torch.cuda, 'get_device_name', lambda device: f'GPU {device.index}')
    monkeypatch.setattr(torch.cuda, 'get_device_capability', lambda _: (9, 0))
    request = recipe.Request(scenes, 1, torch.device('cuda:1'), {})
    result = recipe.build_recipe(request, time.monotonic())
    assert (result.config.precision, result.config.device) == ('auto', 'cuda:1')
    assert 'on GPU 1 in bf16' in ' '.join(recipe.describe_recipe(result, request))
    assert select_precision(torch.device('mps')) == 'auto'
