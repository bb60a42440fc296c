"""A data directory is indexed once, and the index is passed down but never stored."""

import dataclasses
import os
import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

import spformer_mm
from spformer_mm.apis.data import configure_for_dataset
from spformer_mm.apis.training import train
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.config.loading import load_config, set_data_root
from spformer_mm.datasets.synthetic import write_scenes
from spformer_mm.errors import UserError
from spformer_mm.indexing import summaries
from spformer_mm.indexing.index import index_dataset

from ..fitting.test_fit import TINY_SEGMENTOR
from ..support import run, write_class_directories, write_tiny_segmentor, write_tiny_spnet


@pytest.fixture
def data_root():
    return write_scenes(Path('data'), train=6, val=2, size=48)


@pytest.fixture
def listings(monkeypatch):
    """Count the listings of each directory."""
    counts, scandir = Counter(), os.scandir

    def count_scandir(path='.'):
        counts[os.path.abspath(str(path))] += 1
        return scandir(path)

    monkeypatch.setattr(os, 'scandir', count_scandir)
    return counts


def load_tiny_config(data_root, write_config=write_tiny_segmentor, *lines):
    config = load_config(write_config(Path.cwd(), *lines))
    set_data_root(config, str(data_root))
    config.work_dir = 'run'
    return config


def test_fit_lists_and_scans_once_without_a_writable_cache(data_root, listings, monkeypatch):
    Path('cache').touch()  # A file, because permissions do not apply to root.
    monkeypatch.setenv('XDG_CACHE_HOME', os.path.abspath('cache'))
    decoded, decode = [], summaries.decode_raster
    monkeypatch.setattr(
        summaries, 'decode_raster', lambda path: decoded.append(path) or decode(path)
    )
    spformer_mm.fit(data_root, 0.01, options=TINY_SEGMENTOR | {'train_cfg.max_iters': 2})
    assert listings[os.path.abspath('data/images/train')] == 1
    assert sorted(decoded) == sorted(data_root.glob('images/*/*.png'))


@pytest.mark.parametrize('write_config', [write_tiny_segmentor, write_tiny_spnet])
def test_train_and_test_list_once_and_store_no_index(write_config, data_root, listings):
    if write_config is write_tiny_spnet:
        data_root = write_class_directories(data_root, Path('classes'))
        shutil.rmtree('classes/val')  # It repeats the training images.
        shutil.copytree('data/images/val', 'classes/val/a')
    train(load_tiny_config(data_root, write_config))
    assert listings[os.path.abspath(data_root)] == 1
    checkpoint_path = Path('run', Path('run/last_checkpoint').read_text().strip())
    assert run('test', checkpoint_path) == 0
    assert listings[os.path.abspath(data_root)] == 2
    assert '0001.png' not in str(read_checkpoint(checkpoint_path)['meta'])

    dumped = Config.fromfile('run/tiny.py')
    assert 'DatasetIndex' not in dumped.text
    with DefaultScope.overwrite_default_scope(dumped.default_scope):
        loader = Runner.build_dataloader(dumped.train_dataloader, seed=0)
    assert len(loader.dataset) == 6 and len(next(iter(loader))['inputs']) == 2
    assert listings[os.path.abspath(data_root)] == 3


def test_index_of_another_directory_is_not_used(data_root):
    other = index_dataset(write_scenes(Path('other'), train=3, val=1, size=48))
    (index,) = configure_for_dataset(load_tiny_config(data_root), index=other)
    assert len(index.samples['train']) == 6


@pytest.mark.parametrize('num_classes, expected_labels', [(None, [0, 1]), (10, [0, 9])])
def test_unnamed_ids_follow_num_classes(num_classes, expected_labels, data_root):
    (data_root / 'classes.txt').unlink()
    for path in data_root.glob('annotations/*/*.png'):
        cv2.imwrite(str(path), np.eye(48, dtype=np.uint8) * 9)
    line = f'model = dict(decode_head=dict(num_classes={num_classes}))'
    config = load_tiny_config(data_root, write_tiny_segmentor, line)
    (index,) = configure_for_dataset(config)
    assert np.unique(index.load(index.samples['val'][0])[1]).tolist() == expected_labels
    with DefaultScope.overwrite_default_scope('mmseg'):
        dataset = Runner.build_dataloader(config.val_dataloader, seed=0).dataset
    assert dataset[0]['data_samples'].gt_sem_seg.data.unique().tolist() == expected_labels


def test_index_is_immutable(data_root):
    index = index_dataset(data_root)
    with pytest.raises(dataclasses.FrozenInstanceError):
        index.meta.classes = ()
    for container in (index.samples, index.samples['train'], index.label_counts['train']):
        with pytest.raises(TypeError):
            container[0] = None


def test_device_reaches_the_runner(data_root, trained, capsys):
    with pytest.raises(UserError, match='no_such'):
        spformer_mm.evaluate(trained[1], device='no_such')
    with pytest.raises(UserError, match='no_such'):
        train(load_tiny_config(data_root), device='no_such')
    for command in (['train', 'tiny.py', '--data-root', data_root], ['test', trained[1]], ['demo']):
        assert run(*command, '--device', 'no_such') == 1
        assert 'no_such' in capsys.readouterr().err
