"""Which class list applies: conflicts, headings, colors, and YAML files."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import yaml

from spformer_mm.indexing.index import index_dataset
from spformer_mm.indexing.labels import Labels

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
from .test_annotation_formats import write_yolo

pytestmark = pytest.mark.filterwarnings('ignore:__array__:DeprecationWarning')
LAYOUT = 'images/{split}/{n}.png', 'masks/{split}/{n}.png'


def map_masks(masks, labels):
    return {path: np.uint8(labels)[mask] for path, mask in masks.items()}


@pytest.mark.parametrize(
    'first, second, text',
    [
        ('classes.txt', 'class_names.txt', 'b\na\nc'),
        ('classes.txt', 'masks/classes.txt', 'a\nc\nb'),
        ('classes.txt', 'data.yaml', 'names: [c, b, a]'),
        ('class_names.txt', 'label_map.json', '{"a": 0, "b": 1, "x": 2}'),
        ('labels.txt', 'meta.json', '{"classes": ["b", "a", "c"]}'),
        ('labels.txt', 'categories.csv', 'id,name\n0,a\n1,b\n2,c\n3,d'),
    ],
)
def test_conflicting_lists_are_an_error(first, second, text):
    expected = write_dataset(*LAYOUT)
    write(first, 'a\nb\nc'), write(second, text)
    assert_rejected(first, second, 'disagree')
    assert_masks(expected, labels=Labels(('a', 'b', 'c')))


def test_user_list_may_rename_and_merge():
    masks = write_dataset(*LAYOUT)
    write('class_names.txt', 'a\nb\nc'), write('classes.txt', '0 a\n1 object\n2 object')
    assert 'replaces the classes' in ''.join(assert_masks(map_masks(masks, [0, 1, 1])).notes)


def test_list_with_another_name_is_read_or_rejected():
    expected = write_dataset(*LAYOUT)
    write('class_map.csv', 'id,name\n0,a\n1,b\n2,c')
    assert assert_masks(expected).meta.classes == ('a', 'b', 'c')
    write('class_map.csv', 'id,name\n0,a\n0,b')
    assert_rejected('class_map.csv', 'named like a class list')


def test_per_directory_ids_are_not_merged_by_one_list():
    write_dataset('{n}_json/img.png', '{n}_json/label.png')
    for n in range(4):
        write(f'{n}_json/label_names.txt', '_background_\n' + ('cat\ndog', 'dog\ncat')[n % 2])
    assert 'classes.txt' not in assert_rejected("'cat' has id 1 in one and 2", 'no single list')
    write('classes.txt', '_background_\ncat\ndog')
    assert_rejected('1_json/label_names.txt disagree', 'no single list')


def test_yolo_lists_must_agree():
    expected = write_yolo()
    notes = {'categories': [{'id': 1, 'name': 'pipe'}, {'id': 0, 'name': 'wire'}]}
    write('notes.json', json.dumps(notes))
    assert assert_masks(expected).meta.classes == ('background', 'wire', 'pipe')
    write('classes.txt', 'pipe\nwire')
    assert_rejected('classes.txt and data/notes.json disagree')


@pytest.mark.parametrize('word', ['title', 'label', 'name', 'street names'])
def test_list_length_decides_whether_first_line_is_a_heading(word):
    expected = write_dataset(*LAYOUT)
    for text, classes in [
        (f'{word}\nb\nc', (word, 'b', 'c')),
        (f'{word}\na\nb\nc', ('a', 'b', 'c')),
        (f'0 {word}\n1 a\n2 b\n3 c\n4 d', (word, *'abcd')),
    ]:
        write('classes.txt', text)
        labels = assert_masks(expected).meta.labels
        assert labels.classes == assert_masks(expected, labels=labels).meta.classes == classes
    write('classes.txt', f'{word}\na\nb\nc\nd')
    assert_rejected('classes.txt', f'{word!r}, may be a heading')


def test_yolo_first_line_is_a_class():
    expected = write_yolo()
    write('classes.txt', 'title\ntext')
    assert assert_masks(expected).meta.classes == ('background', 'title', 'text')
    write('classes.txt', 'title\ntext\nfigure')
    assert_rejected('may be a heading')
    assert_masks(expected, labels=Labels(('background', 'text', 'figure'), version=2))


@pytest.mark.parametrize('seed', range(8))
def test_gray_colors_decide_over_line_order(seed):
    rng = np.random.default_rng(seed)
    levels = np.uint8([*rng.permutation(3), 255])

    def encode(mask):
        mask[0] = 3 if seed % 2 else mask[0]
        return np.dstack([levels[mask]] * 3)

    masks = write_dataset('JPEGImages/{n}.png', 'SegmentationClass/{n}.png', encode=encode)
    write('labelmap.txt', ''.join(f'c{n}:{v},{v},{v}::\n' for n, v in enumerate(levels[:3])))
    assert_masks(map_masks(masks, [0, 1, 2, 255]))
    stored = Labels(('c0', 'c1', 'c2'), tuple(int(v) * 0x010101 for v in levels[:3]))
    assert_masks(map_masks(masks, levels), labels=stored)


@pytest.mark.parametrize('tool', ['ultralytics', 'lightly', 'lightly colors'])
@pytest.mark.parametrize('seed', range(4))
def test_yaml_label_mapping(tool, seed):
    rng = np.random.default_rng(seed)
    targets = rng.permutation([0, 1, 255 if seed % 2 else 1])
    values = COLORS if 'colors' in tool else rng.choice(20, 3, replace=False)
    masks = write_dataset(
        'images/{split}/{n}.png', 'ids/{split}/{n}.png', 'ba', encode=lambda m: np.uint8(values[m])
    )
    if tool == 'ultralytics':
        mapping = {
            int(v): 'ignore_label' if t == 255 else int(t)
            for v, t in zip(values, targets, strict=True)
        }
        content = dict(train='images/b', val='images/a', masks_dir='ids', names=['no', 'b'])
        content['label_mapping'] = {-1: 'ignore_label', **mapping}
    else:
        content = {
            s: dict(images=f'images/{d}', masks=f'ids/{d}')
            for s, d in (('train', 'b'), ('val', 'a'))
        }
        names = enumerate(['no', 'b'])
        content['classes'] = {
            n: dict(name=name, labels=values[targets == n].tolist()) for n, name in names
        }
    write('data.yaml', yaml.safe_dump(content))
    index = assert_masks(map_masks(masks, targets))
    assert [sample.image.parent.name for sample in index.samples['val']] == ['a', 'a']
    labels = Labels(**json.loads(json.dumps(asdict(index.meta.labels))))
    assert labels.classes == ('no', 'b')
    assert_masks(map_masks(masks, targets), labels=labels)
    for label in range(2):
        stored = [value for value, target in labels.ids or labels.by_id.items() if target == label]
        if 'colors' in tool:
            assert list(labels.colours[label].to_bytes(3)) in values[targets == label].tolist()
        else:
            assert stored[0] in values[targets == label]


def test_yaml_selects_mask_directory_and_stored_model_keeps_its_ids():
    masks = write_dataset(*LAYOUT)
    write('data.yaml', 'names: [a, b]\nlabel_mapping: {0: ignore_label, 1: 1, 2: 0}')
    assert_masks(map_masks(masks, [255, 1, 0]))
    assert_masks(masks, labels=Labels(('class_0', 'class_1', 'class_2')), reading='masks')
    write_dataset(LAYOUT[0], 'gt/{split}/{n}.png', encode=lambda mask: 2 - mask)
    write('data.yaml', 'masks_dir: gt\nnames: [a, b, c]')
    assert_masks(map_masks(masks, [2, 1, 0]))


def test_lightly_ignore_classes():
    masks = write_dataset(*LAYOUT)
    write('data.yaml', 'classes: {0: a, 1: b, 2: c}\nignore_classes: [1]')
    assert assert_masks(map_masks(masks, [0, 255, 1])).meta.classes == ('a', 'c')


def test_long_template_is_saved_to_a_file():
    image, mask = scene(0)
    colors = np.uint8(np.arange(90).reshape(30, 3))[np.arange(mask.size).reshape(24, 32) // 26]
    for split in ('train', 'val'):
        write(f'images/{split}/a.png', image ^ len(split)), write(f'masks/{split}/a.png', colors)
    message = assert_rejected('lists the 30 colors')
    assert message.count('\n') < 4
    with open(message.splitlines()[-1].partition(' lists')[0]) as stream:
        write('classes.txt', stream.read())
    assert len(np.unique(next(iter(load_masks(index_dataset(ROOT)).values())))) == 30
