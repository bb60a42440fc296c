"""A model is scored on exactly the images that it was not trained on."""

import shutil
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from spformer_mm.apis.data import configure_for_dataset
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.config.loading import drop_stages, load_config, set_data_root
from spformer_mm.datasets.directory import FolderDataset
from spformer_mm.errors import UserError
from spformer_mm.indexing.image_content import summarize_content
from spformer_mm.indexing.index import index_dataset

from ..indexing.files import ROOT, get_names_by_split
from ..indexing.test_near_duplicates import draw_image, write_sample
from ..support import run


def write_images(seeds, directory='', suffix='.png'):
    for seed in seeds:
        write_sample(f'{directory}{seed}', draw_image(seed), suffix)


def index_stages(meta, *dropped_stages, val_root=None, **options):
    config = load_config('spformer/custom_t16')
    set_data_root(config, str(ROOT))
    drop_stages(config, *dropped_stages)
    if val_root:
        config.val_dataloader.dataset.data_root = val_root
    return configure_for_dataset(config, meta, **options)[-1]


def index_for_test(meta):
    index = index_stages(meta, 'train', 'val')
    return sorted(map(int, get_names_by_split(index)['val'])), index.scoring['val']


@pytest.fixture
def model():
    """The ``dataset_meta`` of a model of ten unsplit images, and its train and val seeds."""
    write_images(range(10))
    index = index_dataset(ROOT)
    shutil.rmtree(ROOT)
    return index.meta.to_dict(), *([*map(int, n)] for n in get_names_by_split(index).values())


def build_legacy_meta(meta, val_seeds):
    """Formats 1 and 2 have no record, and chose other images to hold out."""
    held_out = ' '.join(summarize_content(draw_image(n))['fingerprint'] for n in val_seeds)
    return {key: value for key, value in meta.items() if key != 'split_record'} | {
        'held_out': held_out
    }


def test_new_directory_with_a_held_out_image_is_scored_in_full(model):
    meta, _, val = model
    write_images([val[0], *range(20, 28)])
    expected = {'scored': 9, 'excluded': {}, 'notes': []}
    assert index_for_test(meta) == ([val[0], *range(20, 28)], expected)


@pytest.mark.parametrize('directory', ['', 'val/', 'test/', 'train/'])
@pytest.mark.parametrize('suffix', ['.png', '.jpg'])
def test_training_images_are_not_scored(model, suffix, directory):
    meta, train, val = model
    write_images(range(11), directory, suffix)
    write_sample(f'{directory}99', np.rot90(draw_image(train[0])), suffix)
    seeds, scoring = index_for_test(meta)
    assert seeds == [*val, 10] and scoring['excluded'] == {'trained_on': 9}


def test_only_training_images_is_an_error(model):
    meta, train, _ = model
    write_images(train)
    with pytest.raises(UserError, match=r'trained on all 8 images.*split=train'):
        index_for_test(meta)


def test_finetuning_inherits_the_record(model):
    meta, train, val = model
    write_images([20, 21], 'train/'), write_images([train[0], 22], 'val/')
    index = index_stages(None, 'test', initial_meta=meta)
    assert get_names_by_split(index) == {'train': ['20', '21'], 'val': ['22']}
    assert index_stages(index.meta.to_dict(), 'test').samples == index.samples
    write_images([20, *range(10)], 'val/')
    assert index_for_test(index.meta.to_dict())[0] == [*val, 22]


def test_separate_val_directory_excludes_training_images():
    write_images([0, 20])
    shutil.move(ROOT, 'other'), write_images(range(3))
    assert get_names_by_split(index_stages(None, 'test', val_root='other')) == {'val': ['20']}


def test_legacy_run_resumes_with_its_split(model):
    meta, train, _ = model
    write_images(range(10)), write_sample(99, np.fliplr(draw_image(train[0])))
    meta = build_legacy_meta(meta, train[:2])
    for _ in range(2):  # The second resume starts from a checkpoint of the first.
        index = index_stages(meta, 'test')
        assert get_names_by_split(index)['val'] == [*map(str, train[:2])]
        assert len(index.samples['train']) == 9
        assert 'trained on 1 of the 2' in index.scoring['val']['notes'][0]
        meta = index.meta.to_dict()


def test_legacy_checkpoint_recovers_its_record_from_its_directory(model):
    write_images(range(10))
    meta = build_legacy_meta(model[0], [0, 1]) | {'data_root': shutil.move(ROOT, 'original')}
    write_images(range(11), suffix='.jpg')
    assert index_for_test(meta)[0] == [0, 1, 10]


@pytest.mark.parametrize('seeds, expected', [(range(10), [0, 1]), ([0, 20, 21], [0, 20, 21])])
def test_legacy_export_recognizes_its_directory_by_held_out_images(model, seeds, expected):
    write_images(seeds)
    actual, scoring = index_for_test(build_legacy_meta(model[0], [0, 1]) | {'data_root': None})
    assert actual == expected and 'no record' in scoring['notes'][-1]


def test_only_scored_datasets_have_scoring():
    write_images(range(10))
    assert 'scoring' not in FolderDataset(str(ROOT), 'train').metainfo
    scoring = FolderDataset(str(ROOT), 'val').metainfo['scoring']
    assert scoring == {'scored': 2, 'excluded': {}, 'notes': []}
    scoring = FolderDataset(str(ROOT), 'val', indices=1).metainfo['scoring']
    assert (scoring['scored'], scoring['excluded']) == (1, {'not_in_subset': 1})


def test_export_keeps_a_compact_record(trained, scenes, capsys):
    assert run('export', trained[1], '--out', 'model.safetensors') == 0
    meta = read_checkpoint('model.safetensors')['meta']['dataset_meta']
    assert len(b64decode(meta['split_record']['trained'])) == 10 * 33
    assert str(scenes) not in str(meta) and 'scoring' not in meta
    shutil.copytree(scenes, 'data')
    Image.open('data/images/train/0000.png').save('data/images/val/copy.jpg')
    shutil.copy('data/annotations/train/0000.png', Path('data/annotations/val/copy.png'))
    assert run('test', 'model.safetensors', '--data-root', 'data') == 0
    expected = 'Scored 3 images.\n1 images are left out of val, because the model was trained on'
    assert expected in capsys.readouterr().out
