"""Files from earlier releases and from mmseg 1.2.2 open and resume."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer

import spformer_mm
from spformer_mm.checkpoints.migration import upgrade_meta
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.config.building import build_model
from spformer_mm.config.loading import load_config
from spformer_mm.indexing.meta import DatasetMeta

from ..support import ROOT, evaluate_metrics, has_same_weights, read_mask_values, run

CONFIG_ARGUMENTS = {'dumped': ['run/tiny.py'], 'user': ['tiny.py'], 'none': []}
MMSEG_CONFIG = """
_base_ = [
    'mmseg::_base_/models/fcn_r50-d8.py',
    'mmseg::_base_/default_runtime.py',
    'mmseg::_base_/schedules/schedule_20k.py',
]
model = dict(
    pretrained=None,
    data_preprocessor=dict(size=(48, 48)),
    backbone=dict(depth=18, stem_channels=4, base_channels=4),
    decode_head=dict(in_channels=32, channels=4, num_classes=4),
    auxiliary_head=None,
)
pipeline = [dict(type=name) for name in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')]
dataset = dict(
    type='BaseSegDataset',
    data_root='data',
    data_prefix=dict(img_path='images/val', seg_map_path='annotations/val'),
    img_suffix='.png',
    metainfo=dict(classes=('a', 'b', 'c', 'd')),
    pipeline=pipeline,
)
train_dataloader = dict(batch_size=2, sampler=dict(type='InfiniteSampler'), dataset=dataset)
val_dataloader = dict(batch_size=1, sampler=dict(type='DefaultSampler'), dataset=dataset)
test_dataloader = val_dataloader
val_evaluator = test_evaluator = dict(type='IoUMetric')
train_cfg = dict(max_iters=3)
"""


def copy_fixture(version):
    shutil.copytree(ROOT / f'tests/format{version}', '.', dirs_exist_ok=True)
    shutil.copytree(ROOT / 'tests/format1/scenes', 'scenes', dirs_exist_ok=True)


def assert_predicts_masks(arguments, expected_directory):
    assert run('predict', *arguments, 'scenes/images/val') == 0
    for name in ('0000.png', '0001.png'):
        expected = read_mask_values(f'{expected_directory}/{name}')
        assert (read_mask_values(f'predictions/masks/{name}') == expected).all()


def read_flat_weights(path):
    items = sorted(read_checkpoint(path)['state_dict'].items())
    return torch.cat([tensor.flatten() for key, tensor in items if key.endswith('weight')])


@pytest.mark.parametrize('config', CONFIG_ARGUMENTS)
@pytest.mark.parametrize('version', [1, 2])
def test_released_run_opens_and_resumes(version, config):
    copy_fixture(version)
    arguments, overrides = CONFIG_ARGUMENTS[config], ()
    assert_predicts_masks([*arguments, 'run/iter_36.pth'], 'masks_at_36')
    resume = ('train', *arguments, '--resume', '--data-root', 'scenes', '--work-dir')
    if (version, config) == (1, 'user'):  # It inherits recipe changes, which apply unless disabled.
        assert run(*resume, shutil.copytree('run', 'current')) == 0
        lr_key = 'optim_wrapper.paramwise_cfg.custom_keys.stages.lr_mult'
        overrides = ('--cfg-options', 'model.train_cfg.stage_rebuild_weight=0', f'{lr_key}=1.0')
    assert run(*resume, 'run', *overrides) == 0
    assert not overrides or not has_same_weights('current/iter_40.pth', 'run/iter_40.pth')
    initial, actual, expected = map(
        read_flat_weights, ('run/iter_36.pth', 'run/iter_40.pth', 'final.safetensors')
    )
    assert (actual - expected).norm() < 0.02 * (expected - initial).norm()


@pytest.mark.parametrize('version, expected', [(1, 15.95), (2, 25.77)])
def test_released_export_has_recorded_score(version, expected):
    copy_fixture(version)
    metrics = evaluate_metrics('run/tiny.py', 'final.safetensors', '--data-root', 'scenes')
    assert metrics['mIoU'] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize('model', ['final.safetensors', 'final.onnx'])
def test_format_2_export_predicts_stored_masks(model):
    copy_fixture(2)
    assert_predicts_masks([model], 'masks_at_40')


@pytest.mark.parametrize('version', [1, 2])
def test_released_checkpoint_opens_under_builtin_config_name(version):
    copy_fixture(version)
    model = read_checkpoint('run/iter_36.pth')['meta']['resolved_config']['model']
    # Only what tiny.py overrides: everything else must agree with the current builtin config.
    overrides = {
        'model.backbone.arch': dict(model['backbone']['arch'], _delete_=True),
        **{f'model.backbone.{key}': model['backbone'][key] for key in ('pixel_dims', 'img_size')},
        **{f'model.neck.{key}': model['neck'][key] for key in ('in_channels', 'out_channels')},
        'model.decode_head.in_channels': model['decode_head']['in_channels'],
        'model.decode_head.channels': model['decode_head']['channels'],
    }
    predictor = spformer_mm.Predictor('spformer/custom_t16', 'run/iter_36.pth', options=overrides)
    expected = read_mask_values('masks_at_36/0000.png')
    assert (predictor.segment('scenes/images/val/0000.png') == expected).all()


def test_upgrade_meta_fills_format_2_keys():
    dataset_meta = {'image_bits': 12, 'labels': {'classes': ('a', 'b')}}
    meta = upgrade_meta({'cfg': 'model = dict(size=(1, 2))', 'dataset_meta': dataset_meta})
    assert meta['resolved_config'] == {'model': {'size': (1, 2)}}
    parsed = DatasetMeta.from_dict(meta['dataset_meta'])
    assert (parsed.bands.bits, parsed.reading) == (12, 'annotations')
    assert upgrade_meta(meta) == meta and upgrade_meta({}) == {}


def save_with_numpy_1_names(content, path):
    torch.save(content, 'numpy2.pth')
    with zipfile.ZipFile('numpy2.pth') as source, zipfile.ZipFile(path, 'w') as target:
        for name in source.namelist():
            member = source.read(name)
            if name.endswith('data.pkl'):
                assert b'numpy._core.' in member and b'getattr' in member
                member = member.replace(b'numpy._core.', b'numpy.core.')
            target.writestr(name, member)


def test_mmseg_1_2_2_config_and_checkpoint_load(scenes):
    """The checkpoint has the layout of mmengine 0.10's ``Runner.save_checkpoint``."""
    shutil.copytree(scenes, 'data')
    Path('fcn.py').write_text(MMSEG_CONFIG)
    config = load_config('fcn.py')
    text, model = config.pretty_text, build_model(config)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    model(torch.randn(2, 3, 48, 48)).sum().backward()
    optimizer.step()
    content = {
        'meta': {
            'epoch': 0,
            'iter': 2,
            'cfg': text,
            'seed': 1,
            'mmengine_version': '0.10.4',
            'dataset_meta': {'classes': tuple('abcd'), 'palette': [list(np.arange(3))] * 4},
        },
        'state_dict': model.state_dict(),
        'optimizer': optimizer.state_dict(),
        'message_hub': {
            'log_scalars': {'train/loss': HistoryBuffer([1.5, 1.25], [1, 1])},
            'runtime_info': {'iter': 1, 'best_score': np.float64(12.5)},
            'resumed_keys': {'train/loss': True, 'iter': True},
        },
    }
    save_with_numpy_1_names(content, 'iter_2.pth')
    for name in ('fcn.py', None):
        actual = spformer_mm.Predictor(name, 'iter_2.pth').model.state_dict()
        torch.testing.assert_close(actual, model.state_dict(), rtol=0, atol=0)
    assert evaluate_metrics('fcn.py', 'iter_2.pth') == evaluate_metrics('iter_2.pth')
    assert run('train', 'fcn.py', '--resume', 'iter_2.pth', '--work-dir', 'run') == 0
    assert read_checkpoint('run/iter_3.pth')['meta']['iter'] == 3
