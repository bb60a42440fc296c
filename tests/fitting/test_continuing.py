import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import timm
import torch
from mmengine.config import Config

import spformer_mm
from spformer_mm.checkpoints.serialization import encode_weights, read_checkpoint
from spformer_mm.config.building import build_model
from spformer_mm.config.loading import load_config
from spformer_mm.datasets.synthetic import write_scenes
from spformer_mm.errors import UserError
from spformer_mm.fitting.backbones import configure_backbone, get_backbone_name
from spformer_mm.models.vit.backbone import PlainViT
from spformer_mm.models.vit.from_timm import convert_timm_weights

from ..support import ROOT, has_same_weights, run
from .test_fit import TINY_SEGMENTOR, set_schedule  # noqa: F401

DATA_OPTIONS = {key: value for key, value in TINY_SEGMENTOR.items() if 'model.' not in key}


def read_lr(result):
    return Config.fromfile(result.config).optim_wrapper.optimizer.lr


def list_token_files():
    return set(Path('cache').rglob('tokens/*'))


def test_from_model_adds_images_and_classes(set_schedule, monkeypatch):  # noqa: F811
    monkeypatch.setenv('XDG_CACHE_HOME', str(Path('cache').absolute()))
    data = write_scenes(Path('data'), train=8, val=3, size=48)
    names = (data / 'classes.txt').read_text().split()[::2]  # Each line has a name and a color.
    shutil.copytree(data, 'half')
    for path in Path('half').glob('*/train/000[0-3].png'):
        path.unlink()
    set_schedule(4, 30, 0)
    first = spformer_mm.fit('half', seed=3, options=TINY_SEGMENTOR)
    assert Config.fromfile(first.config).randomness.seed == 3
    token_files = list_token_files()

    # The classes change their order, one is added, and the data now asks for another scale.
    (data / 'classes.txt').write_text('\n'.join(['new', *names[::-1]]))
    for path in data.glob('annotations/*/*.png'):
        cv2.imwrite(str(path), len(names) - cv2.imread(str(path), 0))
    for directory in ('images', 'annotations'):
        (data / directory / 'train/0007.png').rename(data / directory / 'val/trained.png')
    monkeypatch.setattr('spformer_mm.fitting.mask_statistics._MIN_SIDE', 96)
    set_schedule(4, 8, 0)
    second = spformer_mm.fit(data, from_model=first.model, seed=3, options=DATA_OPTIONS)
    assert second.scores['scoring']['excluded'] == {'trained_on': 1}
    assert read_lr(second) == read_lr(first)  # A new class needs the full rate.
    assert second.scores['before']['mIoU'] == first.scores['summary']['mIoU']
    assert 'Before this run, the model scored' in second.report.read_text()
    assert [row['name'] for row in second.scores['classes']] == ['new', *names[::-1]]
    assert len(list_token_files() - token_files) == 4  # Only the new images are encoded.
    reused_views = Config.fromfile(second.config).train_dataloader.dataset.reused_views
    assert reused_views == [0, 0, 0, 0, 1, 1, 1] and second.scores['training']['seen'] == 7
    assert spformer_mm.evaluate(second.model, data)['summary'] == second.scores['summary']
    assert run('train', second.config, '--work-dir', 'again') == 0
    assert has_same_weights(second.model, 'again/iter_8.pth')

    assert run('train', second.config, '--resume', '--steps', 12) == 0
    checkpoint_path = second.model.with_name('iter_12.pth')
    assert has_same_weights(second.model, checkpoint_path)
    metrics = json.loads(second.model.with_name('metrics.json').read_text())
    assert metrics['images'] == spformer_mm.evaluate(checkpoint_path)['images']
    assert metrics['history']['validation mIoU'] == [[12, metrics['summary']['mIoU']]]
    assert 'Before this run' not in second.report.read_text()


def test_from_model_without_record_keeps_bands_and_holdout(set_schedule):  # noqa: F811
    def write_images(gain):
        data = write_scenes(Path(f'data{gain}'), train=10, val=0, size=48)
        for path in data.glob('images/*/*.png'):
            image = cv2.imread(str(path), 0).astype(np.uint16)
            cv2.imwrite(str(path), image * (4 if path.stem < '0005' else gain))
        return data

    set_schedule(4, 2, 0)
    first = spformer_mm.fit(write_images(4), options=TINY_SEGMENTOR)
    checkpoint = read_checkpoint(first.model)
    stored, data = checkpoint['meta']['dataset_meta'], write_images(40)
    del stored['split_record']
    Path('old.safetensors').write_bytes(
        encode_weights(checkpoint['state_dict'], checkpoint['meta'])
    )
    second = spformer_mm.fit(data, from_model='old.safetensors', options=DATA_OPTIONS)
    actual = read_checkpoint(second.model)['meta']['dataset_meta']
    assert actual['bands'] == stored['bands']
    assert read_lr(second) == read_lr(first) / 4
    assert len(actual['held_out'].split()) == second.scores['image_count'] == 1
    assert actual['held_out'] in stored['held_out']


def test_invalid_arguments_write_nothing(scenes):
    other_model = ROOT / 'tests/format2/run/iter_36.pth'
    for arguments, message in [
        ({'from_model': other_model}, 'takes a .safetensors or .pth model that fit trained'),
        ({'from_model': other_model, 'backbone': 'base'}, 'has its own'),
        ({'backbone': 'resnet18'}, 'not a plain ViT'),
        ({'backbone': 'large'}, "backbone is 'large'; expected 'small'"),
        ({'seed': -1}, 'seed must be'),
    ]:
        with pytest.raises(UserError, match=message):
            spformer_mm.fit(scenes, **arguments)
    assert not Path('work_dirs').exists()


@pytest.mark.parametrize(
    'name, expected',
    [
        ('base', (768, 12, 1, 1.0, 'DINOv2-B')),
        ('deit_tiny_patch16_224', (192, 3, 1, None, 'deit_tiny_patch16_224')),
        ('vit_small_patch14_reg4_dinov2', (384, 6, 5, 1.0, 'vit_small_patch14_reg4_dinov2')),
    ],
)
def test_backbone_follows_timm_model(name, expected):
    config = load_config('spformer/fit', {'model.decode_head.num_classes': 2})
    configure_backbone(config, name)
    backbone = config.model.backbone
    actual = backbone.arch.embed_dims, backbone.arch.num_heads, backbone.prefix_tokens
    assert (*actual, backbone.block_layer_scale, get_backbone_name(config)) == expected
    assert backbone.out_indices == (7, 11)
    if name.startswith('deit'):
        model = build_model(config).backbone
        assert isinstance(model, PlainViT) and not any(p.requires_grad for p in model.parameters())
        model.load_state_dict(convert_timm_weights(timm.create_model(name), model))
        assert model(torch.zeros(1, 3, 32, 32))[-1].shape == (1, 192, 2, 2)
