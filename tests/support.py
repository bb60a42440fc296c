"""Small models, configs and commands that many tests use."""

import json
import os
import signal
import socket
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, MODELS, DefaultScope
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample

from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.cli import main

ROOT = Path(__file__).parents[1]
CONFIGS = sorted(
    str(path.relative_to(ROOT / 'configs').with_suffix(''))
    for path in (ROOT / 'configs').rglob('*.py')
    if not {'_base_', 'datasets'} & set(path.parts)
)
ARCH = dict(embed_dims=24, num_heads=2, pixel_dims=8, cross_heads=2, depth=3)
ARCH_OVERRIDE = {**ARCH, '_delete_': True}


def run(*arguments):
    return main([str(argument) for argument in arguments])


def build_from_config(config, scope='mmseg'):
    with DefaultScope.overwrite_default_scope(scope):
        return MODELS.build(config)


def randomize_parameters(module, scale=0.3):
    """Away from the start, where LayerScale and zero biases would hide mistakes."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.normal_(std=scale)
    return module


def build_seg_samples(labels):
    samples = []
    for label in labels:
        sample = SegDataSample(
            metainfo=dict(ori_shape=tuple(label.shape), img_shape=tuple(label.shape))
        )
        sample.gt_sem_seg = PixelData(data=label[None])
        samples.append(sample)
    return samples


def write_child_config(directory, base, *lines, name='tiny.py'):
    """A config file that inherits a shipped one, with each line merged over the last."""
    parent = ROOT / 'configs' / base
    for index, line in enumerate(lines):
        path = Path(directory) / (name if index == len(lines) - 1 else f'_{index}_{name}')
        path.write_text(f'_base_ = {str(parent)!r}\n{line}\n')
        parent = path
    return parent


def write_tiny_segmentor(directory, *lines):
    overrides = f"""
model = dict(
    backbone=dict(arch={ARCH_OVERRIDE}, pixel_dims=8,
                  drop_path_rate=0.2, layer_scale=0.1, init_cfg=None),
    neck=dict(in_channels=(3, 8), out_channels=8),
    decode_head=dict(in_channels=(8, 24), channels=8),
)
pipeline = _base_.train_pipeline
pipeline[2].crop_size = (32, 32)
train_dataloader = dict(batch_size=2, num_workers=0, dataset=dict(pipeline=pipeline))
val_dataloader = dict(num_workers=0)
test_dataloader = dict(num_workers=0)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
train_cfg = dict(max_iters=4)
randomness = dict(seed=3)
log_level = 'WARNING'
"""
    return write_child_config(directory, 'spformer/custom_t16.py', overrides, *lines)


def write_tiny_spnet(directory, *lines):
    overrides = """
model = dict(
    backbone=dict(stem_channels=(4,), widths=(8, 8), depths=(1, 1), grids=(6, 3), out_channels=8),
    head=dict(in_channels=8),
)
pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=32),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackSuperpixels', method='watershed', n=36),
]
train_dataloader = dict(batch_size=2, num_workers=0, dataset=dict(pipeline=pipeline))
val_dataloader = dict(num_workers=0, dataset=dict(pipeline=pipeline[:2] + pipeline[3:]))
test_dataloader = val_dataloader
train_cfg = dict(max_epochs=2)
randomness = dict(seed=3)
log_level = 'WARNING'
"""
    return write_child_config(directory, 'spnet/custom.py', overrides, *lines)


def read_mask_values(path):
    return np.asarray(PIL.Image.open(path))


def has_same_weights(one, other):
    one, other = (read_checkpoint(path)['state_dict'] for path in (one, other))
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def evaluate_metrics(*words):
    assert run('test', *words, '--out', 'm.json', '--out-item', 'metrics') == 0
    return json.loads(Path('m.json').read_text())


def find_free_port():
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        return str(probe.getsockname()[1])


def write_class_directories(scenes, root):
    for index, image in enumerate(sorted((scenes / 'images/train').iterdir())):
        for split in ('train', 'val'):
            (directory := Path(root, split, 'ab'[index % 2])).mkdir(parents=True, exist_ok=True)
            pixels = np.roll(PIL.Image.open(image), 16 * (split == 'val'), (0, 1))
            PIL.Image.fromarray(pixels).save(directory / f'{index // 2:04}.png')
    return root


@HOOKS.register_module()
class FaultInjectionHook(Hook):
    """Something goes wrong just before iteration ``at``, or in the validation after it."""

    def __init__(self, at, kind='sigterm'):
        self.at, self.kind = at, kind

    def before_train_iter(self, runner, **_):
        if runner.iter + 1 == self.at and self.kind == 'sigterm':
            os.kill(os.getpid(), signal.SIGTERM)
        elif runner.iter + 1 == self.at and self.kind == 'nan':
            runner.model.backbone.pos_embed.data.fill_(torch.nan)

    def before_val_iter(self, runner, **_):
        if runner.iter == self.at and self.kind == 'in validation':
            raise KeyboardInterrupt


def format_fault_hook(at, kind='sigterm'):
    return f'custom_hooks = [dict(type="FaultInjectionHook", at={at}, kind={kind!r})]'


def list_checkpoints(directory='run', best=False):
    names = (path.name for path in Path(directory).iterdir() if '.pth' in path.name)
    return sorted(name for name in names if name.startswith('best_') == best)
