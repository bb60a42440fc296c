"""Each way of saving a dataset gives the same samples, or an error that names the cause."""

import shutil
import unicodedata
from pathlib import Path

import cv2
import numpy as np
import pytest
from mmengine.registry import DefaultScope
from PIL import Image, ImageOps

from spformer_mm.datasets.directory import FolderDataset
from spformer_mm.errors import UserError
from spformer_mm.fileio import decoding
from spformer_mm.indexing import summaries
from spformer_mm.indexing.index import index_dataset

from ..support import run

ROOT = Path('data')
COLORS = np.zeros((256, 3), np.uint8)
COLORS[[0, 1, 2, 255]] = (128, 128, 128), (0, 0, 0), (10, 200, 30), (224, 224, 192)
COLOR_CLASSES = (
    'sky 128 128 128\nroad, 0, 0, 0\ntraffic light #0ac81e\n__ignore__ (224, 224, 192)\n'
)
IMAGE = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)  # RGB
MASK = np.random.default_rng(1).choice(np.array([0, 1, 2, 255], np.uint8), (12, 20))
BINARY = (MASK == 1).astype(np.uint8)


def save_image(content, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray) and content.dtype == np.uint16 and content.ndim == 3:
        cv2.imwrite(str(path), content[..., ::-1])
    else:
        (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(
            path, **options
        )


def add_sample(
    image=IMAGE,
    mask=MASK,
    name='a.png',
    mask_name=None,
    split='train',
    mask_options=None,
    **options,
):
    save_image(image, ROOT / 'images' / split / name, **options)
    mask_name = mask_name or Path(name).with_suffix('.png')
    save_image(mask, ROOT / 'annotations' / split / mask_name, **(mask_options or {}))


def write_dataset(classes=None, **sample_options):
    for split in ('train', 'val'):
        add_sample(split=split, **sample_options)
    if classes is not None:
        (ROOT / 'classes.txt').write_bytes(
            classes if isinstance(classes, bytes) else classes.encode()
        )


def build_dataset(**options):
    steps = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
    with DefaultScope.overwrite_default_scope('mmseg'):
        return FolderDataset(str(ROOT), 'train', steps, **options)


def assert_loads(image=IMAGE, mask=MASK, count=1, tolerance=0, **options):
    samples = build_dataset(**options)
    assert len(samples) == count
    for index in range(count):
        np.testing.assert_allclose(
            samples[index]['img'][..., ::-1].astype(int), image, atol=tolerance
        )
        np.testing.assert_array_equal(samples[index]['gt_seg_map'], mask)
    return samples.metainfo


def assert_rejected(*parts):
    with pytest.raises(UserError) as error:
        index_dataset(ROOT)
    assert all(part in str(error.value) for part in parts), error.value


def build_palette_image(indices, palette):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.asarray(palette, np.uint8).tobytes())
    return image


def build_exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def apply_orientation(array, orientation):
    image = Image.fromarray(array)
    image.getexif()[0x0112] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def test_file_names_and_stray_files():
    write_dataset()
    for name in ('B.PNG', 'c.v1.2.bmp', 'with space.TIF', 'sub/a.png', 'sub/deep/道路.tiff'):
        add_sample(name=name)
    add_sample(name=unicodedata.normalize('NFD', 'café.png'), mask_name='café.PNG')
    for stray in (
        '.DS_Store',
        '._a.png',
        'Thumbs.db',
        'a.json',
        '__MACOSX/a.png',
        '.ipynb_checkpoints/a.png',
    ):
        for kind in ('images', 'annotations'):
            (path := ROOT / kind / 'train' / stray).parent.mkdir(exist_ok=True)
            path.write_bytes(b'junk')
    assert assert_loads(count=7)['classes'] == ('class_0', 'class_1', 'class_2')


def test_jpeg_suffixes():
    flat = np.full_like(IMAGE, 90)
    write_dataset(image=flat, name='a.jpg')
    add_sample(flat, name='b.JPG'), add_sample(flat, name='c.jpeg')
    assert_loads(flat, count=3, tolerance=1)


@pytest.mark.parametrize(
    'saved, name, expected',
    [
        (IMAGE[..., 0], 'a.png', IMAGE[..., :1].repeat(3, 2)),
        (np.dstack([IMAGE, MASK]), 'a.png', IMAGE),
        (Image.fromarray(IMAGE).convert('CMYK'), 'a.tif', IMAGE),
        (IMAGE.astype(np.uint16) * 257, 'a.png', IMAGE),
        (IMAGE.astype(np.uint16) << 4, 'a.png', IMAGE),
        (IMAGE.astype(np.uint16), 'a.tif', IMAGE),
        (IMAGE[..., 0].astype(np.uint16) << 2, 'a.tif', IMAGE[..., :1].repeat(3, 2)),
    ],
    ids=['gray', 'RGBA', 'CMYK', '16 bits', '12 bits', '8 bits in 16', '10-bit gray'],
)
def test_image_modes(saved, name, expected):
    write_dataset(image=saved, name=name)
    assert_loads(expected, image_bits=8)


def test_cmyk_jpeg():
    write_dataset(image=Image.fromarray(IMAGE).convert('CMYK'), name='a.jpg', quality=100)
    assert_loads(tolerance=3)


def test_dark_16_bit_image_stays_dark():
    add_sample(), add_sample(np.roll(~IMAGE, 5, 1), split='val')
    add_sample(IMAGE.astype(np.uint16) << 4, name='a2.png')
    add_sample(IMAGE.astype(np.uint16) << 2, name='b.png')
    np.testing.assert_array_equal(build_dataset()[2]['img'][..., ::-1], IMAGE >> 2)
    add_sample(IMAGE.astype(np.uint16) << 8, name='c.png')
    assert_rejected('a2.png: it uses 12 of 16 bits', 'image_bits', 'and 1 more')
    np.testing.assert_array_equal(build_dataset(image_bits=16)[3]['img'][..., ::-1], IMAGE)


@pytest.mark.parametrize('suffix', ['.png', '.tif'])
@pytest.mark.parametrize('orientation', range(2, 9))
@pytest.mark.parametrize('convention', ['upright', 'stored', 'tagged'])
def test_exif_orientation(convention, orientation, suffix):
    expected = apply_orientation(IMAGE, orientation), apply_orientation(MASK, orientation)
    write_dataset(
        name=f'a{suffix}',
        mask_name=f'a{suffix}',
        mask=expected[1] if convention == 'upright' else MASK,
        exif=build_exif(orientation),
        mask_options=dict(exif=build_exif(orientation)) if convention == 'tagged' else None,
    )
    if orientation < 5 and convention != 'tagged':
        assert_rejected(f'a{suffix}', 'mask_orientation')
        assert_loads(*expected, mask_orientation=convention)
    else:
        assert_loads(*expected)


def test_quarter_rotation_resolves_mask_orientation():
    write_dataset(exif=build_exif(3))
    add_sample(name='b.png', exif=build_exif(6))
    np.testing.assert_array_equal(build_dataset()[0]['gt_seg_map'], MASK[::-1, ::-1])


REORDERED = np.searchsorted([0, 1, 2, 255], MASK) ^ 3


@pytest.mark.parametrize(
    'saved, classes',
    [
        (build_palette_image(MASK, COLORS), None),
        (build_palette_image(MASK, np.arange(768) % 251), COLOR_CLASSES),
        (build_palette_image(REORDERED, np.repeat([255, 2, 1, 0], 3)), None),
        (build_palette_image(REORDERED, COLORS[[255, 2, 1, 0]]), COLOR_CLASSES),
        (np.dstack([MASK] * 3), None),
        (np.dstack([MASK] * 3 + [0 * MASK + 255]), COLOR_CLASSES),
        (MASK.astype(np.uint16), None),
        (np.where(MASK == 255, 65535, MASK.astype(np.uint16)), 'a\nb\nc'),
        (COLORS[MASK], COLOR_CLASSES),
        (
            np.array([0, 90, 180] + [255] * 253, np.uint8)[MASK],
            'a 0 0 0\nb 90 90 90\nc 180 180 180\n__ignore__ #ffffff',
        ),
    ],
    ids=[
        'palette',
        'display palette',
        'optimized gray',
        'optimized color',
        'gray as RGB',
        'gray as RGBA',
        '16 bits',
        '65535 ignored',
        'color',
        'gray levels',
    ],
)
def test_mask_encodings(saved, classes):
    write_dataset(classes, mask=saved)
    assert len(assert_loads()['classes']) == 3


@pytest.mark.parametrize(
    'classes', [None, 'ground\nthing', 'ground 0 0 0\nthing 255 255 255', 'a 9 9 9\nb 200 0 0']
)
@pytest.mark.parametrize(
    'saved',
    [
        BINARY,
        BINARY * 255,
        BINARY > 0,
        np.dstack([BINARY * 255] * 3),
        BINARY * np.uint16(65535),
        build_palette_image(1 - BINARY, [255] * 3 + [0] * 3),
    ],
    ids=['0/1', '0/255', '1 bit', 'RGB', '0/65535', 'palette'],
)
def test_binary_masks(saved, classes):
    write_dataset(classes, mask=saved)
    add_sample(mask=BINARY > 0, name='b.png')
    assert len(assert_loads(mask=BINARY, count=2)['classes']) == 2


def test_gray_mask_among_color_masks_is_read_by_color():
    write_dataset(COLOR_CLASSES, mask=COLORS[MASK])
    add_sample(mask=COLORS[0 * MASK + 1], name='b.png')
    assert (build_dataset()[1]['gt_seg_map'] == 1).all()


def test_label_255_is_ignored_when_declared():
    mask = np.where(MASK == 2, 0, MASK)
    write_dataset(mask=mask)
    assert_loads(mask=mask)
    write_dataset(mask=BINARY), add_sample(mask=BINARY * 255, name='b.png')
    assert_rejected('b.png', 'foreground or ignored')
    (ROOT / 'classes.txt').write_text('a\nb\n__ignore__')
    assert set(np.unique(build_dataset()[1]['gt_seg_map'])) == {0, 255}


@pytest.mark.parametrize('listed', [True, False])
def test_more_than_255_classes(listed):
    mask = np.arange(60, 300, dtype=np.uint16).reshape(12, 20)
    mask[0, 0] = 65535
    write_dataset('\n'.join(f'c{n}' for n in range(300)) if listed else None, mask=mask)
    assert len(assert_loads(mask=mask)['classes']) == 300


@pytest.mark.parametrize(
    'text',
    [
        b'\xef\xbb\xbfsky\r\n\r\nroad \r\n  \r\ntraffic light\r\n\r\n',
        '0 sky\n1 road\n2 traffic light',
        '1 2 3\tsky\n4 5 6 road\n7 8 9 traffic light',
        '0,sky,1,2,3\n1,road,4,5,6\n2,traffic light,7,8,9',
    ],
)
def test_class_lists(text):
    write_dataset(text)
    assert assert_loads()['classes'] == ('sky', 'road', 'traffic light')


@pytest.mark.parametrize(
    'text, cause',
    [
        ('', 'at least two'),
        ('a\nb\na', "'a' is listed twice"),
        ('a 1 2 3\nb\nc', 'every class a color'),
        ('a 1 2 3\nb 1 2 3\nc 0 0 0', 'same color'),
        ('a 1 2 300\nb 1 2 3\nc 0 0 0', '0 to 255'),
        ('1 a\n2 b\n3 c', 'id 0 has no class'),
        ('0,a\nb\n2,c', 'every class an id'),
        ('0,a\n1,b\n1,c', 'same id'),
        ('a\nb\nc'.encode('utf-16'), 'UTF-8'),
    ],
)
def test_invalid_class_lists(text, cause):
    write_dataset(text)
    assert_rejected('classes.txt', cause)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-100])


TRAIN, MASKS = ROOT / 'images/train', ROOT / 'annotations/train'
ERROR_CASES = {
    'junk mask': (lambda: (MASKS / 'a.png').write_bytes(b'junk'), 'a.png: not an image'),
    'short mask': (lambda: truncate_file(MASKS / 'a.png'), 'a.png: the file is damaged'),
    'short JPEG': (
        lambda: (add_sample(name='b.jpg'), truncate_file(TRAIN / 'b.jpg')),
        'b.jpg: the file is damaged',
    ),
    'sizes': (lambda: add_sample(mask=MASK[1:], name='b.png'), 'b.png: its size is 20x11'),
    'beyond': (
        lambda: add_sample(mask=MASK // 255 * 3, name='b.png'),
        'b.png: label 3 is out of range for 3',
    ),
    'beyond in 16 bits': (
        lambda: add_sample(mask=MASK.astype(np.uint16) * 0 + 259, name='b.png'),
        'b.png: label 259',
    ),
    'color': (lambda: add_sample(mask=COLORS[MASK], name='b.png'), 'b.png: colors with no class'),
    'JPEG mask': (lambda: add_sample(name='b.png', mask_name='b.jpg'), 'b.jpg: JPEG'),
    'JPEG in disguise': (
        lambda: add_sample(name='b.png', mask_options=dict(format='JPEG')),
        'b.png: JPEG',
    ),
    'alpha': (
        lambda: add_sample(mask=np.dstack([0 * IMAGE, MASK]), name='b.png'),
        'b.png: the mask is only in the alpha',
    ),
    'float': (
        lambda: add_sample(IMAGE[..., 0] * np.float32(9), name='b.tif'),
        'b.tif: it holds float32 values from',
    ),
    'empty': (lambda: (ROOT / 'images/val/a.png').unlink(), 'has no validation split, and too few'),
    'no split': (lambda: shutil.rmtree(ROOT / 'annotations/val'), 'has no validation split'),
    'namesakes': (lambda: add_sample(name='a.bmp'), 'a.bmp'),
    'unsupported': (lambda: (TRAIN / 'a.png').rename(TRAIN / 'a.heic'), 'a.heic: has a mask'),
    'one class': (lambda: add_sample(mask=0 * MASK), 'fewer than 2 classes'),
}


@pytest.mark.parametrize('case', ERROR_CASES)
def test_errors_name_file_and_cause(case, capsys):
    write_dataset('a\nb\nc')
    assert run('check-data', ROOT) == 0
    corrupt, message = ERROR_CASES[case]
    corrupt()
    assert run('check-data', ROOT) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize('levels', [(0, 128, 255), range(16, 256)], ids=['gray levels', 'smoothed'])
def test_unlisted_gray_levels_are_ambiguous(levels):
    write_dataset(mask=np.resize(np.array(levels, np.uint8), MASK.shape))
    assert_rejected('a.png', 'classes.txt')


def test_conflicting_palettes_are_ambiguous():
    write_dataset(mask=build_palette_image(BINARY, COLORS[[1, 2]]))
    add_sample(mask=build_palette_image(1 - BINARY, COLORS[[2, 1]]), name='b.png')
    assert_rejected('b.png', 'has index 0 here and 1 in')


def test_oversized_image_is_rejected_before_decoding(monkeypatch):
    write_dataset()
    monkeypatch.setattr(decoding, 'MAX_PIXELS', 239)
    monkeypatch.delattr(cv2, 'imdecode')
    assert_rejected('a.png: more than 239 pixels')


def test_rescan_decodes_only_modified_files(monkeypatch, capsys):
    write_dataset('a\nb\nc')
    index_dataset(ROOT)
    decoded = []
    for name in ('decode_raster', 'decode_mask'):
        decode = getattr(summaries, name)
        monkeypatch.setattr(
            summaries, name, lambda path, decode=decode: decoded.append(path) or decode(path)
        )
    save_image(np.repeat(np.array([0, 0, 0, 2], np.uint8), 60).reshape(12, 20), MASKS / 'a.png')
    assert run('check-data', ROOT) == 0
    assert decoded == [MASKS / 'a.png']
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()[1:4]] == [
        '75.00%',
        '0.00%',
        '25.00%',
    ]
