import os
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():
    os.environ['TRITON_INTERPRET'] = '1'
if 'PYTEST_XDIST_WORKER' in os.environ:
    os.environ['OMP_NUM_THREADS'] = '1'
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker('gpu') and not torch.cuda.is_available():
        pytest.skip('needs a CUDA device')


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path_factory.getbasetemp() / 'cache'))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope='session')
def scenes(tmp_path_factory):
    from spformer_mm.datasets.synthetic import write_scenes

    return write_scenes(tmp_path_factory.mktemp('scenes'), train=10, val=3, size=48)


@pytest.fixture(scope='session')
def trained(scenes, tmp_path_factory):
    """A tiny segmentor's config, which leaves the classes open, and its checkpoint."""
    from .support import run, write_tiny_segmentor

    directory = tmp_path_factory.mktemp('trained')
    config = write_tiny_segmentor(
        directory, 'train_cfg = dict(max_iters=100)\noptim_wrapper = dict(optimizer=dict(lr=5e-3))'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('XDG_CACHE_HOME', str(directory / 'cache'))
        assert run('train', config, '--data-root', scenes, '--work-dir', directory / 'run') == 0
    return config, directory / 'run/iter_100.pth'


@pytest.fixture(scope='session')
def trained_classifier(scenes, tmp_path_factory):
    """A tiny SPNet's checkpoint."""
    from .support import run, write_class_directories, write_tiny_spnet

    directory = tmp_path_factory.mktemp('classifier')
    data = write_class_directories(scenes, directory / 'classes')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('XDG_CACHE_HOME', str(directory / 'cache'))
        assert (
            run(
                'train',
                write_tiny_spnet(directory),
                '--data-root',
                data,
                '--work-dir',
                directory / 'run',
            )
            == 0
        )
    return directory / 'run/epoch_2.pth'


@pytest.fixture
def train(scenes):
    from .support import run, write_tiny_segmentor

    def train(*lines, flags=(), work_dir='run', make=write_tiny_segmentor, data=scenes):
        config = make(Path.cwd(), *lines)
        return run('train', config, '--data-root', data, '--work-dir', work_dir, *flags)

    return train
