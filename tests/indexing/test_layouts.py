"""Directory layouts with mask files: sample matching, splits and label encodings."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from spformer_mm.fileio.outputs import Outputs
from spformer_mm.indexing.index import index_dataset

from ..support import run
from .files import (
    COLORS,
    ROOT,
    assert_masks,
    assert_rejected,
    load_masks,
    scene,
    write,
    write_dataset,
)

SPLIT_LAYOUT = 'images/{split}/{n}.png', 'annotations/{split}/{n}.png'
UNSPLIT_LAYOUT = 'images/{n}.png', 'masks/{n}.png'


@pytest.mark.parametrize(
    'image, mask',
    [
        ('{split}/images/{n}.png', '{split}/masks/{n}.png'),
        ('{split}/image/{n}.png', '{split}/label/{n}.tif'),
        ('img_dir/{split}/{n}.png', 'ann_dir/{split}/{n}.png'),
        ('{split}_images/{n}.png', '{split}_masks/{n}_mask.gif'),
        ('{split}/{n}.png', '{split}annot/{n}.png'),
        ('{split}/{n}.png', '{split}_labels/{n}_L.png'),
        ('{split}/{n}_sat.png', '{split}/{n}_mask.png'),
        ('{split}/{n}.png', '{split}/{n}.png.mask.png'),
        ('{split}/Images/img_{n}.png', '{split}/Ground Truth/mask_{n}.png'),
        ('{split}/Tile {n}/images/a.png', '{split}/Tile {n}/masks/a.png'),
        ('{split}/{n}/image.png', '{split}/{n}/mask.png'),
        ('{split}/CXR/{n}.png', '{split}/lung_masks/{n}.png'),
        ('images/{split}/{n}.png', 'masks/{n}.png'),
        ('Task1_{split}_Input/{n}.png', 'Task1_{split}_GroundTruth/{n}_segmentation.png'),
        (
            'test export/Polyp-SEG/{split}/images/{n}.png',
            'test export/Polyp-SEG/{split}/gt/{n}.png',
        ),
        ('images/{split}_{n}.png', 'masks/{split}_{n}.png'),
    ],
)
@pytest.mark.parametrize(
    'splits', [('train', 'val', 'test'), ('Training', 'Validation', 'Testing')]
)
def test_mask_directory_layouts(image, mask, splits):
    expected = write_dataset(image, mask, splits)
    before = sorted(ROOT.rglob('*'))
    index = assert_masks(expected)
    assert list(index.samples) == ['train', 'val', 'test']
    assert [sample.image for samples in index.samples.values() for sample in samples] == list(
        expected
    )
    assert sorted(ROOT.rglob('*')) == before
    assert index_dataset(ROOT, None, task=None).task == 'segmentation'


def test_jpeg_matches_png_with_same_stem():
    assert_masks(write_dataset('{split}/{n}.jpg', '{split}/{n}.png'))


def test_reports_unmatched_and_duplicate_files(capsys):
    write_dataset(*SPLIT_LAYOUT)
    write('images/train/bare.png', scene(9)[0]), write('annotations/val/lone.png', scene(9)[1])
    write('images/val/again.bmp', scene(0)[0]), write('annotations/val/again.png', scene(0)[1])
    assert run('check-data', ROOT) == 0
    output = capsys.readouterr().out
    assert '1 images have no annotation, and are left out:\n  data/images/train/bare.png' in output
    assert (
        '1 annotations have no image, and are left out:\n  data/annotations/val/lone.png' in output
    )
    assert (
        'both train and val' in output and 'train/0.png = data/images/val/again.bmp\nOK' in output
    )


def test_excludes_prediction_outputs():
    expected = write_dataset(*UNSPLIT_LAYOUT)
    target = ROOT / 'results/masks/0.png'
    Outputs(ROOT / 'results').write(target, (ROOT / 'masks/1.png').read_bytes())
    assert_masks(expected)


def test_sheet_uses_class_colors():
    write_dataset(*SPLIT_LAYOUT, encode=colorize)
    write('classes.txt', 'a #c82828\nb #28c828\n道路 #2828c8')
    assert run('check-data', ROOT, '--sheet', 'sheet.png') == 0
    second_tile = cv2.imread('sheet.png')[22:262, 326:646, ::-1][5::10, 5::10]
    assert np.abs(second_tile - COLORS[scene(0)[1]]).max() <= 16


def test_no_samples_error_lists_contents():
    write('images/a.png', scene(0)[0]), write('masks/b.png', scene(0)[1]), write('c.xml', '')
    assert_rejected(
        'found no images with masks', 'masks: 1 .png, such as b.png', '.: 1 .xml', task=None
    )


@pytest.mark.parametrize('second_directory', ['labels', 'masks_v2'])
def test_two_mask_sets_require_reading_option(second_directory):
    expected = write_dataset(*UNSPLIT_LAYOUT)
    write_dataset(UNSPLIT_LAYOUT[0], second_directory + '/{n}.png', encode=lambda mask: 2 - mask)
    assert_rejected('2 ways', 'masks/0.png', f'{second_directory}/0.png')
    assert_masks(expected, reading='masks')


def test_cvat_export():
    expected = write_dataset('JPEGImages/{n}.jpg', 'SegmentationClass/{n}.png', encode=colorize)
    lines = [f'{n}:{r},{g},{b}:head,hand:' for n, (r, g, b) in zip('abc', COLORS, strict=True)]
    write('labelmap.txt', '\n'.join(['# label:color_rgb:parts:actions', *lines]))
    write('ImageSets/Segmentation/default.txt', '0\n1\n2\n3\n')
    assert assert_masks(expected).meta.classes == ('a', 'b', 'c')


def test_roboflow_export():
    expected = write_dataset(
        '{split}/{n}_jpg.rf.a.jpg', '{split}/{n}_jpg.rf.a_mask.png', ('train', 'valid')
    )
    for split in ('train', 'valid'):
        write(f'{split}/_classes.csv', 'Pixel Value, Class\n0, background\n1, b\n2, c')
    assert assert_masks(expected).meta.classes == ('background', 'b', 'c')
    write('valid/_classes.csv', 'Pixel Value, Class\n0, background\n1, c\n2, b')
    assert_rejected('train/_classes.csv', 'valid/_classes.csv', 'disagree')


def test_cityscapes_maps_ids_to_19_classes():
    names = 'leftImg8bit/{split}/bonn/{n}_leftImg8bit.png', 'gtFine/{split}/bonn/{n}_gtFine_%s.png'
    write_dataset(names[0], names[1] % 'color', encode=colorize)
    masks = write_dataset(names[0], names[1] % 'labelIds', encode=np.uint8([7, 33, 9]).take)
    index = assert_masks({path: np.uint8([0, 18, 255])[mask] for path, mask in masks.items()})
    assert index.meta.classes[::9] == ('road', 'terrain', 'bicycle')


def colorize(mask):
    return COLORS[mask].astype(np.uint8)


@pytest.mark.parametrize('ids', [np.uint8([0, 10, 20]), np.uint16([100, 550, 10000])])
def test_sparse_ids(ids):
    expected = write_dataset(*SPLIT_LAYOUT, encode=ids.take)
    assert assert_masks(expected).meta.classes == tuple(f'class_{n}' for n in ids)
    write('classes.txt', f'{ids[2]} c\n{ids[0]} a\n{ids[1]} b')
    assert assert_masks(expected).meta.classes == ('a', 'b', 'c')


@pytest.mark.parametrize('encode', [colorize, np.uint8([0, 128, 255]).take])
def test_proposed_class_list_is_valid(encode):
    expected = write_dataset(*SPLIT_LAYOUT, encode=encode)
    lines = assert_rejected('classes.txt', '# 33.33%').split('\n\n')[1].splitlines()
    write('classes.txt', '\n'.join(lines))
    actual = load_masks(index_dataset(ROOT))
    samples = {
        (a, b) for p in expected for a, b in zip(expected[p].flat, actual[p].flat, strict=True)
    }
    assert len(samples) == len({label for _, label in samples} - {255}) == 3


@pytest.mark.parametrize(
    'encode, text, labels',
    [
        (colorize, 'a #c82828\nb #28c828\na #2828c8', [0, 1, 0]),
        (colorize, '__ignore__ 1 1 1\n__ignore__ #c82828\na #28c828\nb #2828c8', [255, 0, 1]),
        (None, '0 a\n1 b\n2 a', [0, 1, 0]),
        (None, '0 __ignore__\n1 a\n2 b', [255, 0, 1]),
    ],
)
def test_merges_values_with_same_name(encode, text, labels):
    masks = write_dataset(*SPLIT_LAYOUT, encode=encode)
    write('classes.txt', text)
    assert_masks({path: np.uint8(labels)[mask] for path, mask in masks.items()})


@pytest.mark.parametrize(
    'suffix, encode',
    [
        ('jpg', lambda mask: mask * 255),
        ('jpg', lambda mask: np.dstack([mask * 255] * 3)),
        ('png', lambda mask: cv2.GaussianBlur(mask * 255, (3, 3), 0.6)),
    ],
)
def test_thresholds_soft_binary_masks(suffix, encode):
    masks = write_dataset(SPLIT_LAYOUT[0], 'masks/{split}/{n}.' + suffix, encode=encode, classes=2)
    masks[write('images/val/empty.png', scene(9)[0])] = empty = np.zeros((24, 32), np.uint8)
    write(f'masks/val/empty.{suffix}', empty)
    assert_masks(masks)


@pytest.mark.parametrize('levels', [(0, 128, 255), (0, 30, 255), (0, 1, 2)])
def test_rejects_multiclass_jpeg_masks(levels):
    write_dataset(SPLIT_LAYOUT[0], 'masks/{split}/{n}.jpg', encode=np.uint8(levels).take)
    assert_rejected('.jpg: JPEG', 'as PNG')


def test_trimap_is_not_thresholded():
    def make_trimap(mask):
        return np.where(cv2.erode(mask, None) < mask, 128, mask * 255).astype(np.uint8)

    write_dataset(*SPLIT_LAYOUT, encode=make_trimap, classes=2)
    assert_rejected('128 class_128')


@pytest.mark.parametrize(
    'name', ['{split}/{c}/{n}.png', 'pets/{split}/images/{c}/{n}.png', 'x/{c}/{n}.png']
)
def test_class_directories(name, capsys):
    expected = {}
    for n in range(15):
        fields = dict(split='valid' if n < 3 else 'training', c=('bus', 'car', 'train')[n % 3], n=n)
        expected[write(name.format(**fields), scene(n)[0])] = n % 3
    index = index_dataset(ROOT, task='classification')
    assert index.meta.classes == ('bus', 'car', 'train')
    assert dict(index.samples['train'] + index.samples['val']) == expected
    assert run('check-data', ROOT, '--sheet', 'sheet.jpg') == 0
    assert 'OK: 12 train and 3 val images, 3 classes.' in capsys.readouterr().out
    assert_rejected('classification dataset')


def test_class_directories_skip_unlabeled_test_images():
    for n in range(10):
        write(f'train/{"ab"[n % 2]}/{n}.png', scene(n)[0])
    write('test/x.png', scene(10)[0])
    index = index_dataset(ROOT, task='classification')
    assert Path('data/test/x.png') not in dict(index.samples['train'] + index.samples['val'])
    assert 'data/test/x.png' in index.notes[1]
