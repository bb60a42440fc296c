"""Every builtin config trains a step, on synthetic data in its dataset's directory layout."""

import copy
import gzip
from pathlib import Path

import mmpretrain
import numpy as np
import pytest
import torch
import yaml
from mmengine.config import ConfigDict
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from mmengine.runner import Runner
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.flop_counter import FlopCounterMode

from spformer_mm.analysis.config_cost import measure_config_complexity
from spformer_mm.analysis.labeled_images import LabeledImages
from spformer_mm.apis.data import configure_for_dataset
from spformer_mm.config.building import build_model
from spformer_mm.config.loading import (
    check_data_paths,
    iter_nested_dicts,
    load_config,
    set_data_root,
)
from spformer_mm.config.validation import validate_config
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.fileio.encoding import write_image
from spformer_mm.models.spnet.ssn import SSN

from .literal import build_reference_model
from .support import CONFIGS, ROOT, build_from_config


@pytest.fixture(scope='session')
def all_layouts(tmp_path_factory):
    root = tmp_path_factory.mktemp('layouts')
    for index in range(11):
        image, mask = draw_scene(np.random.default_rng(index), 64)
        for images, masks in [
            *(
                (f'images/{s}', f'annotations/{s}')
                for s in ('training', 'validation', 'train', 'val')
            ),
            ('JPEGImages', 'SegmentationClassContext'),
        ]:
            write_image(root / images / f'{index}.jpg', image)
            write_image(root / masks / f'{index}.png', mask + 7)
    (lists := root / 'ImageSets/SegmentationContext').mkdir(parents=True)
    for split, prefix in (('train', 'train'), ('val', 't10k')):
        (lists / f'{split}.txt').write_text('0\n1\n')
        for label in range(1000):
            (root / split / f'n{label:08}').mkdir(parents=True)
        for label in range(2):
            write_image(root / split / f'n{label:08}' / 'a.jpg', image)
        for name, array in (
            ('images-idx3', image[:56, :28, 0].reshape(2, 28, 28)),
            ('labels-idx1', mask[0, :2]),
        ):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, '>u4').tobytes()
            (root / f'{prefix}-{name}-ubyte.gz').write_bytes(
                gzip.compress(header + array.tobytes())
            )
    return root


@pytest.fixture
def process_group():
    torch.distributed.init_process_group(
        'gloo', store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield torch.distributed.group.WORLD
    torch.distributed.destroy_process_group()


def shrink_config(config):
    """Reduce the depth and remove downloads. Keep widths, strides and the training recipe."""
    for part in iter_nested_dicts(config.model):
        part.pop('init_cfg', None)
    backbone = config.model.get('backbone', ConfigDict(type=None))
    if backbone.type == 'SPNet' and 'depths' not in backbone:
        backbone.depths = (1, 1, 1)
    elif backbone.type in ('SPFormer', 'PlainViT'):
        backbone.out_indices = (0, 1, 1, 2) if 'out_indices' in backbone else 2
        backbone.frozen_stages = -1
    for step in iter_nested_dicts(config.train_dataloader):
        if step.get('type') == 'RandomScaleCrop':
            step['crop_size'] = (64, 64)
    for step in iter_nested_dicts([config.train_dataloader, config.val_dataloader]):
        if step.get('method') == 'ssn':
            torch.save(SSN().state_dict(), 'ssn.pth')
            step['checkpoint'] = 'ssn.pth'
    if 'size' in config.model.get('data_preprocessor', {}):
        config.model.data_preprocessor.size = (64, 64)
    config.model.setdefault('data_preprocessor', config.get('data_preprocessor'))
    for loader in (config.train_dataloader, config.val_dataloader):
        loader.update(batch_size=2, num_workers=0, pin_memory=False)


def check_decay(config, model, optimizer):
    """In the transformers' recipes, weight decay is for weight matrices and for nothing else."""
    if 'paramwise_cfg' not in config.optim_wrapper:
        return
    decayed = {
        p for group in optimizer.param_groups if group['weight_decay'] for p in group['params']
    }
    for name, parameter in model.named_parameters():
        assert (parameter in decayed) == (parameter.ndim > 1 and name.endswith('weight')), name


@pytest.mark.filterwarnings('ignore::UserWarning')
@pytest.mark.parametrize('name', CONFIGS)
def test_training_step_updates_every_parameter(name, all_layouts, process_group):
    config = load_config(name)
    set_data_root(config, str(all_layouts))
    check_data_paths(config)
    configure_for_dataset(config)
    validate_config(config)
    shrink_config(config)
    with DefaultScope.overwrite_default_scope(config.default_scope):
        model = revert_sync_batchnorm(build_from_config(config.model, config.default_scope))
        model.init_weights()
        optimizer = build_optim_wrapper(model, config.optim_wrapper)
        batch = next(iter(Runner.build_dataloader(config.train_dataloader, seed=0)))
        assert Runner.build_dataloader(config.val_dataloader, seed=0).dataset[0]['inputs'].ndim == 3
    # DDP raises in the second step if a parameter got no gradient in the first.
    wrapped = MMDistributedDataParallel(model, process_group=process_group)
    for _ in range(2 if 'decoders' in name else 1):
        assert 0 < wrapped.train_step(copy.deepcopy(batch), optimizer)['loss'] < 20
    assert len(optimizer.optimizer.state) == len(list(model.parameters()))
    check_decay(config, model, optimizer.optimizer)
    decays = config.optim_wrapper.get('paramwise_cfg', {}).get('layer_decay', 1) < 1
    assert len(optimizer.optimizer.param_groups) < (16 if decays else 8)
    if 'decode_head' in config.model:
        with torch.no_grad():
            image = torch.randint(256, (3, 17, 33), dtype=torch.uint8)
            (result,) = model.eval().test_step({'inputs': [image]})
        assert result.pred_sem_seg.shape == (17, 33)


@pytest.mark.parametrize(
    'name, size, millions, gmacs',
    [
        ('spformer/imagenet_t16', 224, 5, 1.3),
        ('spformer/imagenet_t16_conv', 224, 5, 1.3),
        ('spformer/imagenet_s32', 224, 22, 1.2),
        ('spformer/imagenet_s32_conv', 224, 22, 1.3),
        ('spformer/imagenet_s56', 224, 22, 0.5),
        ('spformer/imagenet_s16', 224, 22, 5.2),
        ('spformer/imagenet_s16_conv', 224, 22, 5.3),
        ('spformer/imagenet_s32_448', 448, 22, 5.2),
        ('spformer/imagenet_b16', 224, 87, 19.2),
        ('spformer/imagenet_b16_conv', 224, 87, 19.2),
        ('spformer/ade20k_s16_paper', 512, 23, 35),
        ('spformer/pascal_context_s16_paper', 480, 23, 30),
        ('spformer/ablations/imagenet_s32_svit', 224, 22, 1.1),
        ('spformer/ablations/imagenet_hierarchical_svit', 224, 25, 3.3),
        ('spformer/ablations/imagenet_hierarchical_svit_x2', 224, 29, 3.5),
        ('spformer/ablations/imagenet_hierarchical', 224, 26, 3.5),
        ('spformer/ablations/imagenet_hierarchical_x2', 224, 29, 3.7),
        ('baselines/imagenet_deit_t16', 224, 5, 1.3),
        ('baselines/imagenet_deit_s32', 224, 22, 1.1),
        ('baselines/imagenet_deit_s32_448', 448, 23, 4.6),
        ('baselines/imagenet_deit_s16', 224, 22, 4.6),
        ('baselines/imagenet_deit_b16', 224, 87, 17.5),
        ('baselines/ade20k_deit_s16', 512, 22, 32),
    ],
)
def test_model_size_matches_paper(name, size, millions, gmacs):
    config = load_config(name)
    with torch.device('meta'):
        model = build_reference_model(build_from_config(config.model, config.default_scope))
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model(torch.zeros(1, 3, size, size))
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, abs=1)
    assert counter.get_total_flops() / 2e9 == pytest.approx(gmacs, rel=0.1)


@pytest.mark.parametrize(
    'name', ['imagenet_t16_conv', 'camvid_t16', 'ablations/imagenet_hierarchical']
)
def test_flops_match_flop_counter(name):
    _, counts = measure_config_complexity(load_config(f'spformer/{name}'), (64, 96))
    model = build_model(load_config(f'spformer/{name}'))
    for version, expected in (
        (build_reference_model(model), counts.as_written),
        (model, counts.as_executed),
    ):
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            version(torch.zeros(1, 3, 64, 96))
        assert counter.get_total_flops() / 2 == expected


@pytest.mark.parametrize('name', ['ssn', 'mnist_7_lenet', 'mnist_7_grid_mean'])
def test_flops_without_attention(name):
    _, counts = measure_config_complexity(load_config(f'spnet/{name}'))
    assert counts.as_written == counts.as_executed > counts.parameters


def test_builtin_config_loads_from_any_directory():
    assert not Path('configs').exists()
    assert load_config('configs/spformer/ade20k_s16.py').train_cfg.max_iters == 160000


@pytest.mark.parametrize('name', ['ade20k_s16', 'custom_t16', 'decoders/ade20k_s16_upernet'])
def test_heads_and_necks_use_sync_batchnorm(name):
    config = load_config(f'spformer/{name}', {'model.decode_head.num_classes': 3})
    with torch.device('meta'):
        model = build_from_config(config.model)
    norms = {type(m).__name__ for m in model.modules() if isinstance(m, _BatchNorm)}
    assert norms == {'SyncBatchNorm'} and config.sync_bn == 'torch'


def test_deit_recipe_clips_gradients():
    assert load_config('spformer/imagenet_s16').optim_wrapper.clip_grad == {'max_norm': 5.0}


def test_pascal_parts_reads_all_58_labels():
    (lists := Path('ImageSets/SegmentationPart')).mkdir(parents=True)
    (lists / 'val.txt').write_text('a\n')
    labels = np.arange(58, dtype=np.uint8).reshape(2, 29)
    write_image(Path('JPEGImages/a.jpg'), np.zeros((2, 29, 3), np.uint8))
    write_image(Path('SegmentationPart58/a.png'), labels)
    config = load_config('datasets/pascal_parts_58', needs='test_dataloader')
    data = LabeledImages(config, {}, '.', None)
    assert data.classes == 58 and (next(iter(data)).ground_truth == labels).all()


def test_model_index_lists_classifiers_with_their_sizes():
    metafiles = yaml.safe_load((ROOT / 'model-index.yml').read_text())['Import']
    entries = [e for path in metafiles for e in yaml.safe_load((ROOT / path).read_text())['Models']]
    assert all((ROOT / entry['Config']).is_file() for entry in entries)
    expected = {name.replace('/', '_') for name in CONFIGS if 'imagenet' in name or 'mnist' in name}
    sizes = {entry['Name']: entry['Metadata'] for entry in entries}
    assert expected < sizes.keys()
    listed = [mmpretrain.list_models(prefix) for prefix in ('*spformer', 'spnet_', 'baselines_')]
    assert {name for names in listed for name in names} == expected
    with torch.device('meta'):
        model = mmpretrain.get_model('spformer_imagenet_t16')
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            assert model(torch.zeros(1, 3, 224, 224)).shape == (1, 1000)
    assert sizes['spformer_imagenet_t16'] == {
        'Parameters': sum(parameter.numel() for parameter in model.parameters()),
        'FLOPs': counter.get_total_flops() // 2,
        'Input Size': [224, 224],
    }
