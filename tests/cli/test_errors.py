"""Invalid input gives one line that names the file and the cause."""

import shutil
from pathlib import Path

import pytest
import torch

from spformer_mm.apis.predictor import Predictor
from spformer_mm.errors import UserError
from spformer_mm.models.segmentation.superpixel_head import SuperpixelHead
from spformer_mm.models.spnet.ssn import SSN

from ..support import run, write_tiny_segmentor, write_tiny_spnet


def get_error_line(capsys, *arguments):
    assert run(*arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(
    'arguments, message',
    [
        (['spformer/ade20k_s16'], 'data/ade/ADEChallengeData2016: no such data directory'),
        (['spformer/ade20k_s16', '--data-root', '.'], 'images/training: not found'),
        (['spformer/imagenet_t16', '--data-root', '.'], 'train: not found'),
        (['spformer/custom_t16'], 'pass --data-root'),
        (['spformer/ade20k_s61'], 'did you mean spformer/ade20k_s16?'),
        (['absent.py'], 'absent.py: no such config'),
        (['spformer/custom_t16', '--cfg-options', 'lr'], 'KEY=VALUE'),
        (['spformer/custom_t16', '--cfg-options', 'a=[dict(b=1,c=2)]'], 'cannot parse'),
        (['spformer/custom_t16', '--cfg-options', 'a=[1,(2]'], 'cannot parse'),
    ],
)
def test_cli_rejects_invalid_arguments(arguments, message, capsys):
    assert message in get_error_line(capsys, 'train', *arguments)


@pytest.mark.parametrize(
    'text, message',
    [
        ('a = 1\nmodel = dict(', "line 2: '(' was never closed"),
        ('a = 1\nmodel = dict(a=b)', "line 2: NameError: name 'b' is not defined"),
        ("_base_ = 'absent.py'", 'absent.py'),
        ("custom_imports = dict(imports=['absent'])", 'absent'),
        ('', 'has no model'),
    ],
)
def test_cli_rejects_invalid_config_file(text, message, capsys):
    Path('user.py').write_text(text)
    line = get_error_line(capsys, 'train', 'user.py')
    assert 'user.py: ' in line and message in line


@pytest.mark.parametrize(
    'override, message',
    [
        ('train_cgf.max_iters=1', 'did you mean train_cfg?'),
        ('train_pipeline.3.prob=0', 'set train_dataloader.dataset.pipeline'),
        ('train_cfg.max_iter=1', "'max_iter'"),
        ('train_cfg.max_iters.value=1', 'overridden'),
        ('train_dataloader.batchsize=1', "'batchsize'"),
        ('train_dataloader.batch_size=0', 'batch_size'),
        ('val_dataloader.dataset.pipeline.1.reduce_zero_label=True', 'remove reduce_zero_label'),
        ('model.backbone.dept=2', "model.backbone: SPFormer has no argument 'dept'"),
        (
            'model.backbone.type=SPFomer',
            'SPFomer is not in the model registry; did you mean SPFormer?',
        ),
        ('model.decode_head.in_channels=8,32', 'the backbone gives (8, 24)'),
        ('model.neck.in_channels=3,32', 'the backbone gives (3, 8)'),
        ('optim_wrapper.optimizer.learning_rate=1', "'learning_rate'"),
        ('param_scheduler.0.start=1', "param_scheduler.0: LinearLR has no argument 'start'"),
        ('param_scheduler.9.end=1', 'overridden'),
    ],
)
def test_cli_rejects_invalid_override(override, message, scenes, capsys):
    flags = ('--data-root', scenes, '--cfg-options', override)
    assert message in get_error_line(capsys, 'train', write_tiny_segmentor(Path.cwd()), *flags)


def test_predict_rejects_invalid_model(trained, scenes, capsys):
    arguments = ('predict', *trained, scenes / 'images/val', '--cfg-options', 'model.neck.type=No')
    assert run(*arguments) == 1 and 'model.neck.type' in capsys.readouterr().err
    arguments = (*arguments[:-1], 'model.decode_head.loss_decode.type=No')
    assert 'loss_decode.type: No is not in' in get_error_line(capsys, *arguments)
    assert 'ops_backend' in get_error_line(capsys, *arguments[:-1], 'ops_backend=cuda')
    with pytest.raises(UserError):
        run(*arguments, '--traceback')
    with pytest.raises(UserError, match='call segment'):
        Predictor(*trained).classify('a.png')


def test_train_rejects_invalid_superpixel_options(scenes, capsys):
    override = 'train_dataloader.dataset.pipeline.3.count=9'
    for split in ('train', 'val'):
        shutil.copytree(scenes / 'images', Path('classes', split))
    flags = ('--data-root', 'classes', '--cfg-options', override)
    assert "'count'" in get_error_line(capsys, 'train', write_tiny_spnet(Path.cwd()), *flags)


def test_internal_error_keeps_its_traceback(train, monkeypatch):
    def raise_error(*_, **__):
        raise ZeroDivisionError

    monkeypatch.setattr(SuperpixelHead, 'init_weights', raise_error)
    with pytest.raises(ZeroDivisionError):
        train()


def test_flops_rejects_unsupported_shape(capsys):
    assert 'cannot run at 8x8' in get_error_line(
        capsys, 'flops', 'spnet/mnist_7_lenet', '--shape', 8
    )


def write_upernet_config(*lines):
    head = """model = dict(
    backbone=dict(out_image=False),
    neck=dict(_delete_=True, type='SuperpixelPyramid', in_channels=(8, 24), out_channels=8),
    decode_head=dict(_delete_=True, type='UPerHead', in_channels=[8] * 4, in_index=[0, 1, 2, 3],
                     channels=8, num_classes=None, norm_cfg=dict(type='SyncBN'),
                     loss_decode=dict(type='MeanCrossEntropyLoss')),
)"""
    return write_tiny_segmentor(Path.cwd(), head, *lines)


def test_upernet_rejects_batch_size_one(scenes, capsys):
    config = write_upernet_config('train_dataloader = dict(batch_size=1)')
    assert 'batch_size to 2' in get_error_line(capsys, 'train', config, '--data-root', scenes)


def test_class_weights_with_upstream_decoder(scenes, capsys):
    flags = ('train', write_upernet_config(), '--data-root', scenes, '--cfg-options')
    key = 'model.decode_head.loss_decode.class_weight'
    assert '2 class weights for 4 classes' in get_error_line(capsys, *flags, f'{key}=1,2')
    assert run(*flags, f'{key}=1,2,3,4') == 0


def test_predict_rejects_ssn(scenes, capsys):
    torch.save(SSN().state_dict(), 'ssn.pth')
    assert run('predict', 'spnet/ssn', 'ssn.pth', scenes / 'images/val') == 1
    assert 'SSN makes superpixels' in capsys.readouterr().err
