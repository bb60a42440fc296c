"""The readers for nnU-Net, CVAT XML and one mask directory per class."""

import json

import numpy as np
import pytest

from spformer_mm.indexing.index import index_dataset
from spformer_mm.indexing.labels import Labels

from .files import (
    ROOT,
    assert_masks,
    assert_rejected,
    get_names_by_split,
    load_masks,
    scene,
    write,
    write_dataset,
)
from .test_annotation_formats import draw_boxes

pytestmark = pytest.mark.filterwarnings('ignore:__array__:DeprecationWarning')


@pytest.mark.parametrize(
    'labels', [{'background': 0, 'b': 2, 'a': 1}, {'0': 'background', '1': 'a', '2': 'b'}]
)
def test_nnunet(labels):
    names = 'Dataset1/images{split}/case_{n}_0000.png', 'Dataset1/labels{split}/case_{n}.png'
    expected = write_dataset(*names, splits=('Tr', 'Ts'), count=5)
    write('Dataset1/dataset.json', json.dumps({'labels': labels}))
    index = assert_masks(expected, task=None)
    assert index.meta.classes == ('background', 'a', 'b')
    assert get_names_by_split(index)['test'] == [f'case_{n}_0000' for n in range(5, 10)]
    write('Dataset1/imagesTr/case_0_0001.png', scene(20)[0])
    assert_rejected('case_0_0001.png: is another channel')


def test_nnunet_ignore_label_and_regions():
    masks = write_dataset('imagesTr/{n}_0000.png', 'labelsTr/{n}.png')
    write('dataset.json', '{"labels": {"background": 0, "a": 1, "ignore": 2}}')
    assert_masks({path: np.uint8([0, 1, 255])[mask] for path, mask in masks.items()})
    write('dataset.json', '{"labels": {"background": 0, "whole": [1, 2], "core": 2}}')
    assert_rejected('dataset.json', 'regions are not supported')


def write_cvat(shapes):
    images = ''
    for n, subset in enumerate(['Train', 'Validation']):
        write(f'images/{n}.png', scene(n)[0])
        images += f'<image name="{n}.png" subset="{subset}" width="32" height="24">{shapes}</image>'
    labels = '<label><name>b</name></label><label><name>a</name></label>'
    labels += '<label><name>night</name><type>tag</type></label>'
    meta = f'<version>1.1</version><meta><job><labels>{labels}</labels></job></meta>'
    write('annotations.xml', f'<?xml version="1.0"?>\n<annotations>{meta}{images}</annotations>')


def test_cvat_layers_and_boxes():
    write_cvat(
        '<polygon label="a" z_order="1" points="0,0;20,0;20,10;0,10"/><tag label="night"/>'
        '<polygon label="b" z_order="0" points="16,8;24,8;24,12;16,12"/>'
        '<box label="b" xtl="0" ytl="0" xbr="4" ybr="20"/><points label="a" points="1,1"/>'
    )
    mask = draw_boxes((255, 0, 0, 4, 20), (1, 16, 8, 24, 12), (2, 0, 0, 20, 10))
    index = assert_masks({ROOT / f'images/{n}.png': mask for n in range(2)}, task=None)
    assert index.meta.classes == ('background', 'b', 'a')
    assert get_names_by_split(index) == {'train': ['0'], 'val': ['1']}
    assert '2 shapes, such as a points, have no area' in ''.join(index.notes)


@pytest.mark.parametrize('seed', range(5))
def test_cvat_mask_round_trip(seed):
    rng = np.random.default_rng(seed)
    left, top, width, height = rng.integers(3, 12, 4)
    patch, mask = rng.random((height, width)) < 0.5, draw_boxes()
    mask[top : top + height, left : left + width] = patch
    counts = np.diff(np.r_[0, np.flatnonzero(np.diff(np.r_[0, patch.ravel()])), patch.size])
    box = f'left="{left}" top="{top}" width="{width}" height="{height}"'
    write_cvat(f'<mask label="b" rle="{", ".join(map(str, counts))}" {box}/>')
    assert_masks({ROOT / f'images/{n}.png': mask for n in range(2)})


def test_cvat_rotated_ellipse():
    write_cvat('<ellipse label="b" cx="16" cy="12" rx="12" ry="4" rotation="45"/>')
    y, x = np.indices((24, 32)) + 0.5 - np.array([12, 16])[:, None, None]
    expected = ((x + y) / 12) ** 2 + ((y - x) / 4) ** 2 <= 2
    assert (load_masks(index_dataset(ROOT))[ROOT / 'images/0.png'] != expected).sum() <= 12


@pytest.mark.parametrize(
    'shapes, cause',
    [
        ('<box label="a" xtl="0" ytl="0" xbr="4" ybr="4"/>', 'boxes only'),
        ('<polyline label="a" points="0,0;4,4"/>', 'have no area'),
        ('<polygon label="a"/>', "lacks the attribute 'points'"),
        ('<polygon label="a" points="0,0,1;x"/>', 'invalid CVAT XML'),
        ('<mask label="a" rle="1, 99" left="0" top="0" width="2" height="2"/>', 'does not cover'),
        ('<polygon', 'not valid XML'),
    ],
)
def test_cvat_rejects_invalid_shapes(shapes, cause):
    write_cvat(shapes)
    assert_rejected('annotations.xml', cause)


@pytest.mark.parametrize('foreground', [1, 255])
@pytest.mark.parametrize('name', ['masks/{c}/{n}.png', '{c}/masks/{n}_mask.png'])
def test_class_masks(name, foreground):
    expected = {}
    for n in range(6):
        image, mask = scene(n)
        mask[mask == n] = 0  # Two images lack a class, and so its file.
        expected[write(f'images/{n}.png', image)] = mask
        for label in np.unique(mask)[1:]:
            path = name.format(c=('moss', 'rock')[label - 1], n=n)
            write(path, np.uint8(mask == label) * np.uint8(foreground))
    labels = assert_masks(expected).meta.labels
    assert labels.classes == ('background', 'moss', 'rock')
    assert (labels.mask_directories, labels.foreground_value) == (('', 'moss', 'rock'), foreground)
    write(name.format(c='rock', n=4), np.zeros((24, 32), np.uint8))
    expected[ROOT / 'images/4.png'] %= 2
    counts = assert_masks(expected).label_counts.values()
    assert sum(c[2] for c in counts) == sum((mask == 2).sum() for mask in expected.values())


def test_smaller_class_mask_wins():
    for n in range(2):
        write(f'images/{n}.png', scene(n)[0])
        write(f'masks/cup/{n}.png', draw_boxes((255, 4, 4, 8, 8)))
        write(f'masks/disc/{n}.png', draw_boxes((255, 0, 0, 16, 16)))
    mask = draw_boxes((2, 0, 0, 16, 16), (1, 4, 4, 8, 8))
    assert_masks({ROOT / f'images/{n}.png': mask for n in range(2)})


@pytest.mark.parametrize('names', [('batch1', 'batch2'), ('frame', 'glass'), ('moss', 'rock')])
def test_disjoint_mask_directories_can_be_merged(names):
    masks = write_dataset('images/{n}.png', 'masks/{split}/{n}.png', names, classes=2)
    if 'moss' not in names:
        assert_rejected('2 ways', 'class_masks: ', 'masks: ')
    assert_masks(masks, labels=Labels(('class_0', 'class_1')), reading='masks')
    assert index_dataset(ROOT, reading='class_masks').meta.classes == ('background', *names)


def test_annotators_and_parts_are_not_classes():
    names = 'Task1_{split}_Input/{n}.png', 'Task1_{split}_GroundTruth/{n}.png'
    assert assert_masks(write_dataset(*names, classes=2)).meta.reading == 'masks'
    for name in ('first', 'second'):
        write_dataset('../other/images/{n}.png', f'../other/masks/{name}/{{n}}.png', classes=2)
    with pytest.raises(ValueError, match='3 ways'):
        index_dataset('other')
