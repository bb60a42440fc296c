"""COCO, YOLO and LabelMe readers, compared with pycocotools and with known rasterizations."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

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

pytestmark = [
    pytest.mark.filterwarnings('ignore:__array__:DeprecationWarning'),
]
CATEGORIES = [{'id': 90, 'name': 'dog'}, {'id': 7, 'name': 'cat'}]
SQUARE = [4, 2, 12, 2, 12, 10, 4, 10]


def draw_boxes(*boxes):
    mask = np.zeros((24, 32), np.uint8)
    for label, left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = label
    return mask


def write_coco(name, images, annotations, categories=CATEGORIES):
    content = {
        'images': [dict(id=n, file_name=f, height=24, width=32) for n, f in enumerate(images)],
        'annotations': [{'id': n, 'image_id': 0, **a} for n, a in enumerate(annotations)],
        'categories': categories,
    }
    return write(name, json.dumps(content))


def make_cat_annotation(segmentation=(SQUARE,), **fields):
    return {'category_id': 7, 'segmentation': segmentation, **fields}


def sample_segmentation(rng, kind):
    if kind == 'polygons':
        return [rng.uniform(-2, 34, 2 * rng.integers(3, 8)).tolist() for _ in range(2)]
    pixels = np.kron(rng.random((6, 8)) < rng.random(), np.ones((4, 4))).astype(np.uint8)
    if kind == 'compressed':
        rle = coco_masks.encode(np.asfortranarray(pixels))
        return {'size': rle['size'], 'counts': rle['counts'].decode()}
    edges = np.flatnonzero(np.diff(np.r_[0, pixels.T.ravel()]))
    return {'size': [24, 32], 'counts': np.diff(np.r_[0, edges, pixels.size]).tolist()}


@pytest.mark.parametrize('seed', range(3))
def test_coco_matches_pycocotools(seed):
    rng, kinds = np.random.default_rng(seed), ('polygons', 'compressed', 'plain')
    annotations = [
        dict(image_id=n // 3, category_id=int(rng.choice([7, 90])), iscrowd=n % 2)
        | dict(segmentation=sample_segmentation(rng, rng.choice(kinds)))
        for n in range(24)
    ]
    paths = [write(f'images/{n}.png', scene(n)[0]) for n in range(9)]
    reference = COCO(write_coco('result.json', [path.name for path in paths], annotations))
    expected = {}
    for n, path in enumerate(paths):
        layers = [(reference.annToMask(a), a['category_id']) for a in reference.imgToAnns[n]]
        expected[path] = draw_boxes()
        for pixels, category in sorted(layers, key=lambda layer: -int(layer[0].sum())):
            expected[path][pixels > 0] = {7: 1, 90: 2}[category]
    assert assert_masks(expected).meta.classes == ('background', 'cat', 'dog')


@pytest.mark.parametrize(
    'directory, file, file_name',
    [
        ('{}2017', 'annotations/instances_{}2017.json', 'a.png'),
        ('{}', '{}/_annotations.coco.json', 'a.png'),
        ('images/{}', '{}.json', 'C:\\work\\set\\a.png'),
        ('x/{}/data', 'x/{}/labels.json', '../../a.jpg'),
    ],
)
def test_coco_file_locations(directory, file, file_name):
    expected = {}
    for n, split in enumerate(['train', 'valid', 'test']):
        segmentation = [[value + n for value in SQUARE]]
        write_coco(file.format(split), [file_name], [make_cat_annotation(segmentation)])
        path = write(f'{directory.format(split)}/a.png', scene(n)[0])
        expected[path] = draw_boxes((1, 4 + n, 2 + n, 12 + n, 10 + n))
    write_coco('annotations/person_keypoints_train2017.json', [file_name], [make_cat_annotation()])
    write('settings.json', '{not JSON')
    index = assert_masks(expected)
    assert [samples[0].image for samples in index.samples.values()] == list(expected)


@pytest.mark.parametrize(
    'file_names',
    [
        ['a b.png', 'sub/a b.png'],
        ['/data/local-files/?d=a%20b.png', '/data/local-files/?d=sub/a%20b.png'],
    ],
)
def test_coco_distinguishes_equal_names_at_different_depths(file_names):
    write_coco('annotations/instances_default.json', file_names, [make_cat_annotation()])
    assert_masks(
        {
            write('images/default/a b.png', scene(0)[0]): draw_boxes((1, 4, 2, 12, 10)),
            write('images/default/sub/a b.png', scene(1)[0]): draw_boxes(),
        }
    )


def test_coco_matches_classes_by_name_and_ignores_boxes():
    project = {'id': 0, 'name': 'pets', 'supercategory': 'none'}
    categories = [project, *({**category, 'supercategory': 'pets'} for category in CATEGORIES)]
    write_coco(
        'train/a.json',
        ['a.png'],
        [make_cat_annotation(), make_cat_annotation([], bbox=[0, 0, 6, 6])],
        categories,
    )
    write_coco('val/a.json', ['b.png'], [make_cat_annotation()], [{'id': 7, 'name': 'dog'}])
    expected = {
        write('train/a.png', scene(0)[0]): draw_boxes((255, 0, 0, 6, 6), (1, 4, 2, 12, 10)),
        write('val/b.png', scene(1)[0]): draw_boxes((2, 4, 2, 12, 10)),
    }
    assert assert_masks(expected).meta.classes == ('background', 'cat', 'dog')
    trained = Labels(('dog', 'background'))
    (mask,) = load_masks(index_dataset(ROOT, ['val'], trained)).values()
    np.testing.assert_array_equal(mask, 1 - draw_boxes((1, 4, 2, 12, 10)))
    assert_rejected("'cat' is not one of the classes", labels=trained)


@pytest.mark.parametrize(
    'annotation, cause',
    [
        (make_cat_annotation([], bbox=[0, 0, 5, 5]), 'boxes only'),
        (make_cat_annotation(category_id=8), 'category 8'),
        ({'segmentation': [SQUARE]}, "lacks the key 'category_id'"),
        (make_cat_annotation([[0, 0, 1e12, 0, 5, 5]]), 'far outside'),
        (make_cat_annotation([['a', 'b']]), 'non-numeric polygon'),
        (make_cat_annotation({'size': [24, 32], 'counts': [5, 100000]}), 'does not cover'),
        (make_cat_annotation({'size': [24, 32], 'counts': '5oooo0'}), 'does not cover'),
        (make_cat_annotation({'size': [32, 24], 'counts': [768]}), 'size [32, 24]'),
    ],
)
def test_coco_rejects_invalid_annotations(annotation, cause):
    write('a.png', scene(0)[0]), write('b.png', scene(1)[0])
    write_coco('all.json', ['a.png', 'b.png'], [annotation])
    assert_rejected('all.json', cause)


def test_coco_skips_external_image_and_rejects_truncated_file():
    write('../outside.png', scene(0)[0]), write('a.png', scene(1)[0]), write('b.png', scene(2)[0])
    path = write_coco('all.json', ['a.png', 'b.png', '../outside.png'], [make_cat_annotation()])
    assert sorted(load_masks(index_dataset(ROOT))) == [ROOT / 'a.png', ROOT / 'b.png']
    path.write_text(path.read_text()[:-9])
    assert_rejected('all.json: not valid JSON')


def test_masks_with_coco_require_reading_option():
    expected = write_dataset('images/{n}.png', 'masks/{n}.png')
    write_coco('all.json', ['0.png', '1.png'], [make_cat_annotation()])
    assert_rejected('2 ways', 'masks: images with mask files', 'coco: COCO JSON')
    assert_masks(expected, reading='masks')
    assert len(load_masks(index_dataset(ROOT, None, reading='coco'))) == 2


YOLO_POLYGONS = '1 0.25 0.25 0.5 0.25 0.5 0.5 0.25 0.5\n0 0 0 1 0 1 0.75 0 0.75\n'
YOLO_MASK = draw_boxes((1, 0, 0, 32, 19), (2, 8, 6, 17, 13))


def write_yolo(directory='{split}/{kind}', splits=('train', 'valid')):
    expected = {}
    for n, split in enumerate(splits):
        images, labels = (directory.format(split=split, kind=kind) for kind in ('images', 'labels'))
        expected[write(f'{images}/{n}.png', scene(n)[0])] = YOLO_MASK
        write(f'{labels}/{n}.txt', YOLO_POLYGONS)
    return expected


@pytest.mark.parametrize(
    'directory, splits, text',
    [
        ('{split}/{kind}', ('train', 'valid'), 'train: ../train/images\nval: ../valid/images'),
        ('{split}/{kind}', ('train', 'valid'), 'train: /gone/x\nval: D:\\gone\\y\ntest:'),
        ('{split}/{kind}', ('train', 'valid'), 'train: train/images\nval: train/images'),
        ('{kind}/{split}', 'ba', 'path: /old\ntrain: [images/b]\nval: /old/images/a/'),
        ('{kind}/all', 'xx', 'train: first.txt\nval: lists/second.txt'),
    ],
)
def test_yolo_split_paths(directory, splits, text):
    expected = write_yolo(directory, splits)
    write('first.txt', './images/all/0.png\n'), write('lists/second.txt', 'data/images/all/1.png')
    write('data.yaml', text + '\nnames: [no, 007]\ndownload: !!python/object/apply:os.mkdir [ran]')
    index = assert_masks(expected)
    assert get_names_by_split(index) == {'train': ['0'], 'val': ['1']}
    assert index.meta.classes == ('background', 'no', '007')
    assert not (ROOT.parent / 'ran').exists()


def test_yolo_background_images_and_unlabeled_test_split():
    expected = write_yolo()
    write('classes.txt', 'a\nb'), write('test/images/t.png', scene(5)[0])
    expected[write('train/images/bare.png', scene(6)[0])] = draw_boxes()
    assert 'test/images/t.png' in ''.join(assert_masks(expected).notes)


@pytest.mark.parametrize(
    'line, cause',
    [
        ('2 0 0 1 0 1 1', 'line 1 has class 2'),
        ('0 0 0 30 0 30 20', 'from 0 to 1'),
        ('0 0,1 0,2', 'not a list of numbers'),
    ],
)
def test_yolo_rejects_invalid_lines(line, cause):
    write_yolo(), write('data.yaml', 'names: {0: a, 1: b}'), write('valid/labels/1.txt', line)
    assert_rejected('1.txt', cause)


def test_yolo_rejects_boxes_only():
    write_yolo(), write('data.yaml', 'nc: 2')
    write('train/labels/0.txt', '0 .5 .5 .2 .2'), write('valid/labels/1.txt', '')
    assert_rejected('boxes only')


def build_labelme_shapes():
    patch = io.BytesIO()
    Image.fromarray(np.eye(3, dtype=np.uint8)).save(patch, 'PNG')
    y, x = np.indices((24, 32))
    return {
        'polygon': ([[4, 2], [12, 2], [12, 10], [4, 10]], draw_boxes((1, 4, 2, 13, 11)), 0),
        'rectangle': ([[12, 10], [4, 2]], draw_boxes((1, 4, 2, 13, 11)), 0),
        'circle': ([[16, 12], [16, 20]], np.hypot(x - 16, y - 12) <= 8.4, 8),
        'point': ([[16, 12]], np.hypot(x - 16, y - 12) <= 5.4, 8),
        'line': ([[4, 12], [20, 12]], draw_boxes((1, 4, 8, 21, 18)), 0),
        'mask': ([[5, 6], [7, 8]], (x - 5 == y - 6) & (x >= 5) & (x <= 7), 0),
    }, base64.b64encode(patch.getvalue()).decode()


@pytest.mark.parametrize('kind', build_labelme_shapes()[0])
@pytest.mark.parametrize('directories', [('', ''), ('images/', 'json/')])
def test_labelme_shape_types(kind, directories):
    kinds, patch = build_labelme_shapes()
    points, expected, tolerance = kinds[kind]
    shapes = [
        dict(label='under', shape_type='rectangle', points=[[0, 0], [31, 23]]),
        dict(label='over', shape_type=kind, points=points, mask=patch),
        dict(label='__ignore__', points=[[30, 0], [31, 0], [31, 23], [30, 23]]),
    ]
    for n in range(2):
        write(f'{directories[0]}{n}.png', scene(n)[0])
        content = dict(shapes=shapes, imagePath='..\\old.png', imageHeight=24, imageWidth=32)
        write(f'{directories[1]}{n}.json', json.dumps(content))
    write(f'{directories[0]}bare.png', scene(2)[0])
    index = index_dataset(ROOT)
    assert index.meta.classes == ('background', 'over', 'under')
    first, _ = load_masks(index).values()
    assert (first != np.where(draw_boxes((1, 30, 0, 32, 24)), 255, 2 - expected)).sum() <= tolerance
    write(f'{directories[1]}1.json', json.dumps(content | dict(imageWidth=64)))
    assert_rejected('1.json: its size is 64x24')
