"""The assignment of images to splits."""

import shutil

import pytest

from spformer_mm.indexing.index import index_dataset

from .files import (
    ROOT,
    assert_masks,
    assert_rejected,
    get_names_by_split,
    scene,
    write,
    write_dataset,
)

SPLIT_LAYOUT = 'images/{split}/{n}.png', 'annotations/{split}/{n}.png'
UNSPLIT_LAYOUT = 'images/{n}.png', 'masks/{n}.png'


def test_custom_splits_are_opt_in():
    write_dataset(*SPLIT_LAYOUT, ('train', 'val', 'train_old', 'night'), count=1)
    index = index_dataset(ROOT)
    assert get_names_by_split(index) == {'train': ['0'], 'val': ['1']}
    assert '2 images are in no usual split' in ''.join(index.notes)
    assert get_names_by_split(index_dataset(ROOT, ['night'])) == {'night': ['3']}


def test_holdout_is_path_independent_and_excludes_test():
    write_dataset('{split}/images/{n}.png', '{split}/masks/{n}.png', ('train', 'test'), count=10)
    index = index_dataset(ROOT)
    names = get_names_by_split(index)
    assert len(names['val']) == 2 and '2 of the 10 images are held out' in ''.join(index.notes)
    assert sorted(names['train'] + names['val']) == list('0123456789')
    shutil.copytree(ROOT, 'moved/wrapper')
    assert get_names_by_split(index_dataset('moved')) == names
    assert get_names_by_split(index_dataset('moved', ['train'])) == {'train': names['train']}
    write_dataset(
        '../moved/wrapper/train/images/x{n}.bmp', '../moved/wrapper/train/masks/x{n}.png', classes=2
    )
    assert (
        get_names_by_split(index_dataset('moved', ['val'], held_out=index.meta.held_out))['val']
        == names['val']
    )


def test_unseen_dataset_is_evaluated_in_full():
    write_dataset(*UNSPLIT_LAYOUT, count=5)
    assert len(index_dataset(ROOT, ['val'], held_out='others').samples['val']) == 10


def test_test_only_dataset_has_no_train_split():
    write_dataset('{split}/images/{n}.png', '{split}/masks/{n}.png', ['test'], count=5)
    assert_rejected('has no train split', 'only test')
    assert len(index_dataset(ROOT, ['val'], held_out='').samples['val']) == 5


@pytest.mark.parametrize('seed', range(5))
def test_holdout_groups_copies_and_keeps_rare_classes(seed):
    for n in range(18):
        name = f'{seed}-{n // 3}_jpg.rf.{n:x}'
        image, mask = scene(n, classes=3 if n == seed * 3 else 2)
        write(f'{name}.png', image), write(f'{name}_mask.png', mask)
    index = index_dataset(ROOT)
    train, val = (
        {name.split('.')[0] for name in names} for names in get_names_by_split(index).values()
    )
    assert val and not train & val and index.label_counts['train'][2]


def test_voc_split_lists_and_void_label():
    expected = {}
    for n in range(5):
        image, mask = scene(n)
        mask[0] = 255
        name = f'VOCdevkit/VOC2012/{{}}/2008_{n:06}'
        expected[write(name.format('JPEGImages') + '.jpg', image)] = mask
        write(name.format('SegmentationClass') + '.png', mask)
        write(name.format('SegmentationObject') + '.png', 0 * mask)
    for name, numbers in {
        'Segmentation/train': '01',
        'Segmentation/val': '2',
        'Segmentation/trainval': '0123',
        'Segmentation/test': '4',
        'Main/val': '01',
    }.items():
        lines = ''.join(f'2008_00000{n}\r\n' for n in numbers)
        write(f'VOCdevkit/VOC2012/ImageSets/{name}.txt', lines)
    index = assert_masks(expected)
    splits = {s: ''.join(name[-1] for name in ns) for s, ns in get_names_by_split(index).items()}
    assert splits == {'train': '013', 'val': '2', 'test': '4'}
    assert len(index.meta.classes) == 21 and index.meta.classes[15] == 'person'
