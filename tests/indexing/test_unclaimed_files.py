"""Whatever looks like labels is read or rejected by name, and ordinary clutter is neither."""

import json
import shutil

import numpy as np
import pytest

from spformer_mm.fileio.outputs import Outputs
from spformer_mm.indexing.index import index_dataset
from spformer_mm.indexing.labels import Labels

from .files import ROOT, assert_masks, assert_rejected, load_masks, scene, write, write_dataset
from .test_annotation_formats import make_cat_annotation, write_coco

pytestmark = pytest.mark.filterwarnings('ignore:__array__:DeprecationWarning')
LAYOUT = 'images/{n}.png', 'masks/{n}.png'
UNSUPPORTED = {
    'all.json': (
        '{"images": [], "annotations": [{"image_id": 1, "segments_info": []}], "categories": []}',
        'COCO panoptic',
    ),
    'panoptic_train.json': ('{"images": []}', 'COCO panoptic'),
    'via.json': ('{"0.png": {"regions": [{"shape_attributes": {}}]}}', 'VIA'),
    'tasks.json': ('[{"result": [{"type": "brushlabels"}]}]', 'Label Studio'),
    'ann/0.png.json': ('{"objects": [{"classTitle": "cat"}]}', 'Supervisely'),
    'shapes.json': ('[{"polygon": [[1, 2], [3, 4]]}]', 'export COCO JSON or PNG masks'),
    'video.xml': ('<annotations><version/><track label="a"/></annotations>', 'CVAT for video'),
    'slide.xml': ('<Annotations><Region><Vertex X="1"/></Region></Annotations>', 'not supported'),
    'objects.csv': ('ImageId,ClassId,EncodedPixels\n0,1,3 4', 'run lengths'),
    'outlines/x.txt': ('0 0.1 0.1 0.5 0.1 0.5 0.5\n', 'YOLO polygons'),
    'gt/0.npy': ('', '2D PNG'),
    'labelsTr/case.nii.gz': ('', '2D PNG'),
    'truncated.json': ('{"images": [{"id": 1', 'not valid JSON'),
    'annotations.xml': ('', 'is empty'),
    'data.yaml': ('names: [a, b', 'not valid YAML'),
}
CLUTTER = {
    'README.md': 'Masks: 0 is background. "segmentation": [[1, 2]]',
    'LICENSE': 'MIT',
    'license.txt': 'MIT',
    'explore.ipynb': '{"cells": [], "segmentation": [[1, 2]]}',
    'metadata.csv': 'file,label,width\n0.png,1,32\n1.png,2,32',
    'labels.csv': 'file,label\n0.png,indoor\n1.png,outdoor',
    'class_counts.csv': 'class,count\nb,5\na,7',
    'metadata.json': '{"images": 4, "annotations": 4, "task": "segmentation", "classes": 3}',
    'bboxes.json': '{"0": {"bbox": [{"label": "a", "xmin": 1}]}}',
    'authors.yaml': 'names: [A, B]\nyear: 2020',
    'deploy.yml': 'a: {{ template }}\n---\n: [',
    'boxes/0.xml': '<annotation><object><bndbox/></object></annotation>',
    'images/0.png.aux.xml': '<PAMDataset/>',
    'images/1.txt': '1 0.5 12.5 3.25 8.0 pose',
    'footprints.geojson': '{"type": "FeatureCollection"}',
    'features/0.npy': '',
    'segmentation_models/best.h5': '',
    'run/vis_data/scalars.json': '{"loss": 1}\n{"loss": 2}',
}


def write_class_directories():
    for n in range(8):
        write(f'{("day", "night")[n % 2]}/{n}.png', scene(n)[0])


@pytest.mark.parametrize('name', UNSUPPORTED)
def test_unsupported_annotations_are_named(name):
    text, cause = UNSUPPORTED[name]
    write_class_directories(), write(name, text)
    assert_rejected(name, cause, task=None)
    assert index_dataset(ROOT, task=None, reading='class_directories').task == 'classification'
    shutil.rmtree(ROOT)
    expected = write_dataset(*LAYOUT)
    write(name, text)
    assert_rejected(name, cause, '--reading masks')
    assert name in ''.join(assert_masks(expected, reading='masks').notes)


def test_clutter_is_accepted():
    expected = write_dataset(*LAYOUT)
    for name, text in CLUTTER.items():
        write(name, text)
    for n in range(4):
        write(f'mask_overlays/preview {n}.png', scene(n)[0]), write(f'depth/{n}.png', scene(n)[0])
    shapes = json.dumps({'shapes': [{'label': 'a', 'points': [[0, 0]]}]}).encode()
    Outputs(ROOT / 'run').write(ROOT / 'run/0.json', shapes)
    (ROOT / 'run/latest').symlink_to('deleted'), (ROOT / 'last.pth').symlink_to('deleted.pth')
    assert assert_masks(expected).meta.classes == ('class_0', 'class_1', 'class_2')


@pytest.mark.parametrize('vessels', ['1st_manual/{n}_manual1.gif', 'vessels/{n}_training.png'])
def test_second_mask_directory_requires_reading(vessels):
    image = 'images/{n}_training.png'
    options = dict(classes=2, encode=lambda mask: 255 - mask * 255)
    masks = write_dataset(image, 'mask/{n}_training_mask.gif', **options)
    write_dataset(image, vessels, classes=2, encode=lambda mask: mask * 255)
    name = vessels.partition('/')[0]
    assert_rejected('2 ways', f'{name}: ', 'mask: ')
    labels = assert_masks(masks, reading=name).meta.labels
    assert_rejected('several sets of masks', labels=labels, reading='masks')
    stored = Labels(('class_0', 'class_1'), white='foreground')
    assert_masks({path: 1 - mask for path, mask in masks.items()}, labels=stored, reading='masks')


def test_unknown_reading_is_an_error_unless_stored():
    expected = write_dataset(*LAYOUT)
    assert_rejected("reading is 'coco'; expected one of: masks", reading='coco')
    assert_masks(expected, labels=Labels(('class_0', 'class_1', 'class_2')), reading='coco')
    shutil.rmtree(ROOT), write_class_directories()
    assert_rejected('reading=coco', reading='coco', task=None)


def test_masks_are_not_class_directories():
    expected = write_dataset('scans/{n}.png', 'vessels/{n}.png')
    assert_rejected('2 ways', 'masks: ', 'class_directories: ', task=None)
    assert_masks(expected, task=None, reading='masks')
    shutil.rmtree(ROOT), write_dataset('scans/a{n}.png', 'ground truth/b{n}.png')
    assert_rejected('ground truth/b0.png: looks like a mask', task=None)
    shutil.rmtree(ROOT), write_dataset('imagesTr/{n}_0000.png', 'labelsTr/{n}.png')
    assert_rejected('imagesTr, labelsTr are the directories of a', task='classification')


def test_unknown_annotation_format_prevents_class_directories():
    write_class_directories(), write('annotations.json', '{"0.png": [[1, 2, 3, 4]]}')
    assert_rejected('annotations.json: its annotation format is not supported', task=None)


def test_second_masks_are_not_ignored():
    options = dict(classes=2, encode=lambda mask: mask * 255)
    write_dataset(*LAYOUT, **options), write_dataset(LAYOUT[0], 'masks/{n}_vessels.png', **options)
    assert_rejected('0_vessels.png: looks like a second mask')
    write_dataset(LAYOUT[0], 'lesions/{n}.jpg', **options)
    assert_rejected('lesions: ', 'masks: ')


def test_unmatched_mask_directory_is_an_error():
    write_dataset('train/images/{n}.png', 'train/masks/{n}.png')
    write_dataset('val/images/a{n}.png', 'val/masks/b{n}.png')
    assert_rejected('val/masks/b0.png: looks like a mask')


def test_broken_directory_symlink_is_an_error():
    write_dataset(*LAYOUT)
    (ROOT / 'val').symlink_to('/unmounted/val')
    assert_rejected('data/val: is a broken symlink to /unmounted/val')


def test_unknown_coco_image_id_is_an_error_for_new_models():
    write('a.png', scene(0)[0]), write('b.png', scene(1)[0])
    annotations = [make_cat_annotation(image_id=image_id) for image_id in (0, 1, 41)]
    write_coco('all.json', ['a.png', 'b.png'], annotations)
    assert_rejected('all.json: 1 image_id values', '41')
    assert len(load_masks(index_dataset(ROOT, labels=Labels(('background', 'cat'))))) == 2


@pytest.mark.parametrize('kind', ['coco', 'labelme', 'masks'])
@pytest.mark.parametrize('has_other_images', [True, False])
def test_missing_image_does_not_take_its_namesake(kind, has_other_images):
    names = ['cam1/2', 'cam1/3', 'cam1/4', *['cam2/5'] * has_other_images]
    expected = {write(f'images/{name}.png', scene(int(name[-1]))[0]) for name in names}
    write('images/cam1/1.png', scene(1)[0])
    names.append('cam2/1')
    if kind == 'coco':
        annotations = [make_cat_annotation(image_id=n) for n in range(len(names))]
        write_coco('all.json', [f'{name}.png' for name in names], annotations)
    shape = dict(label='cat', points=[[0, 0], [9, 0], [9, 9]])
    for name in names if kind == 'labelme' else ():
        write(f'images/{name}.json', json.dumps(dict(shapes=[shape])))
    for name in names if kind == 'masks' else ():
        write(f'masks/{name}.png', scene(0)[1])
    index = index_dataset(ROOT, reading=kind)
    assert set(load_masks(index)) == expected
    assert '1 annotations have no image' in ''.join(index.notes)


def test_errors_show_one_example_per_kind():
    write_dataset('images/my {n}.png', 'masks/my {n}.png', count=20)
    for n in range(30):
        write(f'masks/my {n}.png', np.eye(5 + n, dtype=np.uint8))
    assert assert_rejected('its size is', '(and 29 more of this kind)').count('\n') == 1
