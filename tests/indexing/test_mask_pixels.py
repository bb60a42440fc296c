"""Pixels follow each format's own definition, and stored models keep the labels that they had."""

import json

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from spformer_mm.indexing.index import index_dataset
from spformer_mm.indexing.labels import Labels

from .files import ROOT, assert_masks, assert_rejected, load_masks, scene, write, write_dataset
from .test_annotation_formats import CATEGORIES, draw_boxes, write_yolo

pytestmark = pytest.mark.filterwarnings('ignore:__array__:DeprecationWarning')
LAYOUT = 'images/{split}/{n}.png', 'masks/{split}/{n}.png'


def write_masks(masks, suffix='png', **options):
    """Write ``masks`` with random images of their size, and return the images' paths."""
    paths = []
    for n, mask in enumerate(masks):
        image = np.random.default_rng(n).integers(0, 256, (*mask.shape[:2], 3), np.uint8)
        paths.append(write(f'images/{n}.png', image))
        if suffix == 'tif':
            (ROOT / 'masks').mkdir(exist_ok=True)
            tifffile.imwrite(ROOT / f'masks/{n}.tif', mask, **options)
        else:
            write(f'masks/{n}.{suffix}', mask, **options)
    return paths


@pytest.mark.parametrize('seed', range(5))
def test_yolo_fill_matches_ultralytics(seed):
    rng, expected = np.random.default_rng(seed), write_yolo()
    polygons = [rng.random((rng.integers(3, 8), 2)).round(6) for _ in range(4)]
    lines = [' '.join(map(str, [n % 2, *polygon.ravel()])) for n, polygon in enumerate(polygons)]
    write('train/labels/0.txt', '\n'.join(lines)), write('data.yaml', 'names: [a, b]')
    corners = [np.int32(np.float32(polygon) * np.float32([32, 24])) for polygon in polygons]
    layers = [cv2.fillPoly(draw_boxes(), [points], 1) for points in corners]
    expected[ROOT / 'train/images/0.png'] = mask = draw_boxes()
    for n in sorted(range(4), key=lambda n: -int(layers[n].sum())):
        mask[layers[n] > 0] = 1 + n % 2
    assert_masks(expected)


@pytest.mark.parametrize('width, stored_width', [(1, 0), (2, 1), (4, 3)])
def test_yolo_lines_keep_their_width(width, stored_width):
    write_yolo(), write('data.yaml', 'names: [a, b]')
    right = (8 + width - 1) / 32
    write('valid/labels/1.txt', f'0 0.25 0 {right} 0 {right} 1 0.25 1')
    for labels, expected in ((None, width), (Labels(('background', 'a', 'b')), stored_width)):
        mask = load_masks(index_dataset(ROOT, labels=labels))[ROOT / 'valid/images/1.png']
        assert mask[12].sum() == expected


@pytest.mark.parametrize(
    'dtype, nodata, is_declared',
    [
        ('uint16', 9999, True),
        ('uint8', 7, True),
        ('uint8', 200, True),
        ('int16', -9999, True),
        ('float32', 9999, True),
        ('int8', -1, False),
        ('float32', -1, False),
    ],
)
@pytest.mark.parametrize('text', [None, 'a\nb'])
def test_nodata_is_ignored(dtype, nodata, is_declared, text):
    masks = [scene(n)[1] for n in range(4)]
    masks[0][masks[0] == 1] = 0  # Beside background alone, nodata must not become foreground.
    tags = [(42113, 's', 0, str(nodata))] * is_declared
    paths = write_masks([np.array([0, 1, nodata], dtype)[m] for m in masks], 'tif', extratags=tags)
    if text:
        write('classes.txt', text)
    expected = {path: np.uint8([0, 1, 255])[m] for path, m in zip(paths, masks, strict=True)}
    labels = assert_masks(expected).meta.labels
    assert (len(labels.classes), labels.nodata) == (2, nodata)


def test_zero_nodata_is_ignored_unless_binary_or_stored():
    masks, tags = [scene(n)[1] for n in range(4)], [(42113, 's', 0, '0')]
    expected = dict(zip(write_masks(masks, 'tif', extratags=tags), masks, strict=True))
    assert_masks({path: np.uint8([255, 0, 1])[mask] for path, mask in expected.items()})
    assert_masks(expected, labels=Labels(('class_0', 'class_1', 'class_2')))
    write_masks([mask % 2 for mask in masks], 'tif', extratags=tags)
    assert_masks({path: mask % 2 for path, mask in expected.items()})


def write_rotated_coco(orientation, polygon, **content):
    """The stored images are 32 wide and 24 high, and so is the size in the JSON file."""
    exif = Image.Exif()
    exif[274] = orientation
    for n in range(2):
        write(f'{n}.png', scene(n)[0], exif=exif)
    images = [dict(id=n, file_name=f'{n}.png', width=32, height=24) for n in range(2)]
    annotations = [dict(image_id=n, category_id=7, segmentation=[polygon]) for n in range(2)]
    content |= dict(images=images, annotations=annotations, categories=CATEGORIES)
    write('result.json', json.dumps(content))


def expand_mask(mask):
    return {ROOT / f'{n}.png': mask for n in range(2)}


@pytest.mark.parametrize('orientation', [3, 6, 8])
def test_label_studio_polygons_on_rotated_images(orientation):
    polygon = [0, 0, 16, 0, 16, 6, 0, 6]  # the left half of the top quarter
    expected = np.zeros((24, 32) if orientation == 3 else (32, 24), np.uint8)
    expected[: len(expected) // 4, : expected.shape[1] // 2] = 1
    write_rotated_coco(orientation, polygon, info={'contributor': 'Label Studio'})
    assert_masks(expand_mask(expected))
    write_rotated_coco(orientation, polygon)
    assert_rejected('.png', 'mask_orientation')
    assert_masks(expand_mask(expected), mask_orientation='upright')
    stored = Image.fromarray(draw_boxes((1, 0, 0, 16, 6)))
    stored.getexif()[274] = orientation
    rotated = expand_mask(np.asarray(ImageOps.exif_transpose(stored)))
    assert_masks(rotated, mask_orientation='stored')
    if orientation != 3:
        assert_masks(rotated, labels=Labels(('background', 'cat', 'dog')))


def test_polygons_beyond_the_declared_size_are_not_rescaled():
    write_rotated_coco(6, [0, 0, 8, 0, 8, 30, 0, 30])
    assert_masks(expand_mask(draw_boxes((1, 0, 0, 30, 8)).T), mask_orientation='upright')


def draw_lines(seed, size, levels=(255,), width=2):
    rng, mask = np.random.default_rng(seed), np.zeros((size, size), np.uint8)
    for n in range(4):
        start, end = (0, int(rng.integers(size))), (size, int(rng.integers(size)))
        cv2.line(mask, start, end, levels[n % len(levels)], width)
    return mask


@pytest.mark.parametrize('interpolation', [cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC])
@pytest.mark.parametrize('width, size', [(1, 200), (1, 128), (2, 77)])
@pytest.mark.parametrize('suffix', ['png', 'jpg'])
def test_resized_thin_structures_are_thresholded(interpolation, width, size, suffix):
    lines = [draw_lines(n, 256, width=width) for n in range(4)]
    masks = [cv2.resize(mask, (size, size), interpolation=interpolation) for mask in lines]
    paths = write_masks(masks, suffix, quality=95)
    stored = [np.asarray(Image.open(ROOT / f'masks/{n}.{suffix}')) for n in range(4)]
    assert_masks({path: np.uint8(gray >= 128) for path, gray in zip(paths, stored, strict=True)})


@pytest.mark.parametrize('suffix, cause', [('png', 'classes.txt'), ('jpg', 'other gray levels')])
def test_thin_gray_classes_are_not_thresholded(suffix, cause):
    write_masks([draw_lines(n, 256, (70, 128, 170, 255)) for n in range(4)], suffix, quality=95)
    assert_rejected(cause)


@pytest.mark.parametrize(
    'suffix, options',
    [
        ('webp', dict(quality=80)),
        ('tif', dict(compression='webp', compressionargs=dict(level=80, lossless=False))),
        ('tif', dict(compression='jpeg2000', compressionargs=dict(level=40))),
        ('tif', dict(compression='jpegxl', compressionargs=dict(level=90))),
    ],
)
def test_lossy_encodings_are_treated_as_jpeg(suffix, options):
    masks = [draw_lines(n, 64, (1, 2), 9) for n in range(4)]
    paths = write_masks([np.dstack([np.uint8(m > 0) * 255] * 3) for m in masks], suffix, **options)
    assert_masks({path: np.uint8(mask > 0) for path, mask in zip(paths, masks, strict=True)})
    write_masks([np.dstack([mask * 100] * 3) for mask in masks], suffix, **options)
    assert_rejected('lossy compression')


@pytest.mark.parametrize(
    'suffix, options',
    [
        ('webp', dict(lossless=True)),
        ('tif', dict(compression='webp')),
        ('tif', dict(compression='jpeg2000')),
    ],
)
def test_lossless_modes_keep_their_classes(suffix, options):
    masks = [draw_lines(n, 64, (1, 2), 9) for n in range(4)]
    paths = write_masks([np.dstack([mask] * 3) for mask in masks], suffix, **options)
    assert_masks(dict(zip(paths, masks, strict=True)))


@pytest.mark.parametrize('ids', [(0, 100, 200), (0, 5, 10), (0, 38, 75)])
@pytest.mark.parametrize('size', [50, 150])
def test_interpolated_values_are_not_classes(ids, size):
    masks = [draw_lines(n, 128, ids[1:], 24) for n in range(4)]
    write_masks([cv2.resize(mask, (size, size)) for mask in masks])
    assert assert_rejected('only on the edges', 'nearest-neighbor').count('\n') < 30


@pytest.mark.parametrize('first_ids', [[1] * 5, [1, 10, 20, 30, 40]], ids=['per mask', 'unique'])
def test_instance_ids_are_not_classes(first_ids):
    masks = [
        draw_boxes(*((first + k, 5 * k, 0, 5 * k + 4, 9) for k in range(n + 1)))
        for n, first in enumerate(first_ids)
    ]
    paths = write_masks(masks)
    write('classes.txt', assert_rejected('4.png', 'instances').split('\n\n')[1])
    assert_masks({path: np.uint8(mask > 0) for path, mask in zip(paths, masks, strict=True)})


def test_nested_classes_are_not_instance_ids():
    expected = write_dataset(*LAYOUT) | write_dataset(
        'images/train/x{n}.png', 'masks/train/x{n}.png', classes=2
    )
    assert_masks(expected)
