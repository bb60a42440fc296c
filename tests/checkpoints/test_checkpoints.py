import argparse
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.runner import Runner

from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.config.loading import load_config, set_data_root
from spformer_mm.errors import UserError

from ..support import evaluate_metrics, run, write_tiny_segmentor


class Payload:
    def __reduce__(self):
        return os.mkdir, ('ran',)


@pytest.mark.parametrize('zipped', [True, False])
def test_commands_reject_pickled_code(trained, scenes, zipped, capsys):
    config, _ = trained
    torch.save(
        {'state_dict': {}, 'meta': Payload()}, 'bad.pth', _use_new_zipfile_serialization=zipped
    )
    training = ('train', config, '--data-root', scenes)
    pretrained = write_tiny_segmentor(
        Path.cwd(),
        "model = dict(decode_head=dict(init_cfg=dict(type='Pretrained', checkpoint='bad.pth')))",
    )
    for command in (
        ('test', config, 'bad.pth'),
        ('predict', config, 'bad.pth', scenes / 'images/val'),
        (*training, '--resume', 'bad.pth'),
        (*training, '--cfg-options', 'load_from=bad.pth'),
        ('train', pretrained, '--data-root', scenes),
    ):
        assert run(*command) == 1
        assert (
            'bad.pth: not a usable checkpoint: it would run posix.mkdir' in capsys.readouterr().err
        )
    assert not Path('ran').exists()


@pytest.mark.parametrize('key', ['cfg', 'resolved_config'])
def test_resume_does_not_execute_stored_config(key, trained, scenes, monkeypatch):
    config, checkpoint = trained
    content, code = torch.load(checkpoint, weights_only=True), 'open("ran", "w").close()'
    if key == 'cfg':  # It is parsed only if resolved_config is absent.
        del content['meta']['resolved_config']
        content['meta']['cfg'] += f'\nvalue = {code}'
    else:
        Path('payload.py').write_text(code)
        monkeypatch.syspath_prepend(Path.cwd())
        content['meta']['resolved_config']['custom_imports'] = dict(imports=['payload'])
    torch.save(content, 'stored.pth')
    assert run('train', config, '--data-root', scenes, '--resume', 'stored.pth') == 0
    assert not Path('ran').exists()


def write_torchscript_archive(path):
    """PyTorch recognizes TorchScript by the member ``constants.pkl``."""
    torch.save({'weight': torch.ones(1)}, path)
    with zipfile.ZipFile(path, 'a') as archive:
        archive.writestr(f'{path.stem}/constants.pkl', b'')


class AttributeLookup:
    def __reduce__(self):
        return getattr, (torch.ones(1), 'numpy')


@pytest.mark.parametrize('zipped', [True, False])
def test_pickled_getattr_is_not_called(zipped):
    content = {'model': {'weight': torch.ones(1)}, 'method': AttributeLookup()}
    torch.save(content, 'a.pth', _use_new_zipfile_serialization=zipped)
    assert not callable(read_checkpoint('a.pth')['method'])


@pytest.mark.parametrize('zipped', [True, False])
def test_deit_checkpoint_loads_and_keeps_caller_allowlist(zipped):
    weights = {'pos_embed': torch.randn(2, 3)}
    extras = {'args': argparse.Namespace(lr=0.1), 'score': np.float64(0.5), 'ids': np.arange(3)}
    torch.save({'model': weights, **extras}, 'deit.pth', _use_new_zipfile_serialization=zipped)
    with torch.serialization.safe_globals([np.ndarray]):
        allowlist = set(torch.serialization.get_safe_globals())
        content = read_checkpoint('deit.pth')
        assert set(torch.serialization.get_safe_globals()) == allowlist
    assert torch.equal(content['state_dict']['pos_embed'], weights['pos_embed'])
    assert content['score'] == 0.5 and content['ids'].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    'write, cause',
    [
        (lambda path: None, 'no such checkpoint'),
        (lambda path: path.write_bytes(b''), 'not a usable'),
        (lambda path: path.write_text('<html>404</html>'), 'not a usable'),
        (lambda path: torch.save([1, 2], path), 'no weights'),
        (write_torchscript_archive, 'TorchScript'),
        (
            lambda path: torch.save({'state_dict': {}, 'meta': {'spformer_mm_format': 99}}, path),
            'newer',
        ),
    ],
)
def test_unusable_files(write, cause):
    write(Path('bad.pth'))
    with pytest.raises(UserError, match=f'bad.pth: .*{cause}'):
        read_checkpoint('bad.pth')


def test_mismatched_weights_are_listed(trained, capsys):
    config, checkpoint = trained
    content = read_checkpoint(checkpoint)
    weights = content['state_dict']
    weights['backbone.extra'] = weights.pop('backbone.norm.bias')
    weights['decode_head.conv_seg.bias'] = torch.zeros(9)
    torch.save(content, 'other.pth')
    assert run('test', config, 'other.pth') == 1
    message = capsys.readouterr().err
    for part in (
        'other.pth',
        'missing:\n  backbone.norm.bias',
        'backbone.extra',
        'conv_seg.bias: [9] in the file',
    ):
        assert part in message


def test_third_party_backbone_requires_its_weights(scenes, capsys):
    torch.save({'other.weight': torch.zeros(1)}, 'wrong.pth')
    config = write_tiny_segmentor(
        Path.cwd(),
        "model = dict(backbone=dict(_delete_=True, type='ResNet', depth=18, init_cfg=dict("
        "type='Pretrained', checkpoint='wrong.pth')), neck=None)",
        'model = dict(decode_head=dict(in_channels=(64, 512)))',
        'optim_wrapper = dict(paramwise_cfg=dict(layer_decay=1))',
    )
    assert run('train', config, '--data-root', scenes) == 1
    assert 'wrong.pth: has no matching weights for:\n  conv1.weight' in capsys.readouterr().err


def test_finetune_resets_only_classifier(trained, scenes, capsys):
    config, checkpoint = trained
    shutil.copytree(scenes, 'data')
    Path('data/classes.txt').write_text('\n'.join('abcdef'))
    options = (f'load_from={checkpoint}', 'optim_wrapper.optimizer.lr=0.0', 'train_cfg.max_iters=1')
    flags = ('--data-root', 'data', '--work-dir', 'run', '--resume', '--cfg-options', *options)
    assert run('train', config, *flags) == 0
    reset_keys = [
        f'decode_head.conv_{part}' for part in ('seg.weight', 'seg.bias', 'pixels.weight')
    ]
    assert "initialized (6): 'a', 'b', 'c', 'd', 'e', 'f'" in capsys.readouterr().out
    old, new = (read_checkpoint(path)['state_dict'] for path in (checkpoint, 'run/iter_1.pth'))
    weights = [key for key in old if '.running_' not in key and '.num_batches' not in key]
    assert [key for key in weights if not torch.equal(old[key], new[key])] == reset_keys


def test_upstream_runner_checkpoint_loads_and_resumes(scenes):
    config = load_config(
        write_tiny_segmentor(Path.cwd(), 'model = dict(decode_head=dict(num_classes=4))')
    )
    config.work_dir = 'upstream'
    set_data_root(config, str(scenes))
    runner = Runner.from_cfg(config)
    runner.train()
    logged = runner.message_hub.get_scalar('val/mIoU').current()
    assert evaluate_metrics('tiny.py', 'upstream/iter_4.pth')['mIoU'] == pytest.approx(logged)
    assert run('train', 'tiny.py', '--work-dir', 'upstream', '--resume') == 0
