"""A written mask, copied into its dataset, reads back as the same classes."""

import io

import numpy as np
import pytest
import tifffile
from mmseg.datasets.transforms import LoadAnnotations
from PIL import Image

from spformer_mm.evaluation.mask_encoding import select_mask_encoding
from spformer_mm.fileio.georeference import Georeference
from spformer_mm.fileio.orientation import ORIENTATION_TAG, apply_exif_orientation
from spformer_mm.indexing.index import index_dataset

from ..indexing.files import ROOT, load_masks, scene, write

GEOREFERENCE = Georeference([(33550, 'd', 3, (0.5, 0.5, 0), True)], 1)
RGB = [(60, 16, 152), (0, 0, 0), (254, 221, 58), (155, 155, 155)]
COLOR_LIST = 'a #3c1098\nb #000000\nc #fedd3a\n'
# The stored values, of which any past the classes is ignored; classes.txt; the file's palette.
ENCODINGS = {
    'indices': ([0, 1, 2, 255], 'a\nb\nc', None),
    'unnamed': ([0, 1, 2], '', None),
    'ids from 1': ([1, 2, 3, 0], '0 __ignore__\n1 a\n2 b\n3 c', None),
    'ids with colors': ([3, 7, 9, 255], '3 a #ff0000\n7 b #000000\n9 c #0000ff', None),
    'merged ids': ([4, 8], '4 a\n8 b\n6 a', None),
    'sparse unnamed ids': ([0, 10, 20], '', None),
    '255 as a class': ([0, 128, 255], '0 a\n128 b\n255 c', None),
    '16-bit ids': ([0, 1000, 40000, 65535], '0 a\n1000 b\n40000 c', None),
    '300 classes': ([*range(300), 65535], '\n'.join(f'c{n}' for n in range(300)), None),
    'binary': ([0, 255], '', None),
    'named binary': ([0, 255], 'background\nroad', None),
    'binary JPEG': ([0, 255], '', None),
    'inverted binary JPEG': ([255, 0], 'paper #ffffff\nink #000000', None),
    'gray colors': ([200, 0, 90], 'a #c8c8c8\nb #000000\nc #5a5a5a', None),
    'colors': (RGB[:3], COLOR_LIST, None),
    'colors with ignored': (RGB, f'{COLOR_LIST}__ignore__ #9b9b9b', None),
    'palette': ([0, 1, 2, 255], 'a\nb\nc', [RGB[1], RGB[0], RGB[2], *[RGB[3]] * 253]),
    'palette with default colors at other indices': (
        [0, 1, 2],
        'a\nb\nc',
        [RGB[0], (0, 0, 0), (255, 0, 0)],
    ),
    'palette that ignores black': ([1, 2, 0], '0 __ignore__\n1 a\n2 b', [RGB[1], RGB[0], RGB[2]]),
    'palette of colors': ([2, 0, 1], COLOR_LIST, [RGB[1], RGB[2], RGB[0]]),
}


def write_encoded_dataset(name):
    values, class_list, palette = ENCODINGS[name]
    table = np.array(values, np.min_scalar_type(np.max(values)))
    for seed in range(3):
        random = np.random.default_rng(seed)
        blocks = random.permutation(np.arange(320) % len(table)).reshape(16, 20)
        mask = Image.fromarray(table[blocks.repeat(8, 0).repeat(8, 1)])
        if palette:
            mask.putpalette(np.array(palette, np.uint8).tobytes())
        write(f'images/train/{seed}.bmp', random.integers(256, size=(128, 160, 3), dtype=np.uint8))
        write(f'annotations/train/{seed}.{"jpg" if "JPEG" in name else "png"}', mask)
    if class_list:
        write('classes.txt', class_list)
    return index_dataset(ROOT, None).meta


@pytest.mark.parametrize('name', ENCODINGS)
def test_written_masks_read_back_as_same_classes(name):
    meta, random = write_encoded_dataset(name), np.random.default_rng(len(name))
    labels, expected = meta.labels, {}
    has_ignored_value = len(ENCODINGS[name][0]) > len(meta.classes)
    choices = [*range(len(meta.classes)), *[labels.ignore_index] * has_ignored_value]
    for index in range(12):
        subset = choices if index < 3 else random.choice(choices, random.integers(1, 3))
        mask = random.choice(subset, (3, 4)).repeat(8, 0).repeat(8, 1)
        mask = mask.astype(np.min_scalar_type(labels.ignore_index))
        encoding = select_mask_encoding(meta.to_dict(), palette=meta.palette if index % 3 else ())
        path = ROOT / f'annotations/train/new{index}.{"tif" if index % 3 == 2 else "png"}'
        is_tiff = path.suffix == '.tif'
        content = encoding.encode_tiff(mask, GEOREFERENCE) if is_tiff else encoding.encode_png(mask)
        path.write_bytes(content)
        write(
            f'images/train/new{index}.bmp', random.integers(256, size=(24, 32, 3), dtype=np.uint8)
        )
        expected[path.stem] = mask
        if not is_tiff and name != 'palette of colors':  # Other programs see the same values too.
            table = np.array(ENCODINGS[name][0])
            np.testing.assert_array_equal(Image.open(path), table[mask.clip(max=len(table) - 1)])
    for index in (index_dataset(ROOT, None), index_dataset(ROOT, None, labels)):
        assert index.meta.classes == meta.classes
        actual = {path.stem: mask for path, mask in load_masks(index).items()}
        np.testing.assert_equal({stem: actual[stem] for stem in expected}, expected)


def test_geotiff_of_binary_masks_declares_unused_nodata_value():
    encoding = select_mask_encoding(write_encoded_dataset('binary').to_dict())
    content = encoding.encode_tiff(np.array([[0, 1, 255]], np.uint8), GEOREFERENCE)
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        assert file.asarray().tolist() == [[0, 255, 254]] and file.pages.first.nodata == 254


@pytest.mark.parametrize('reduce_zero_label', [False, True])
@pytest.mark.parametrize('label_map', [None, {0: 255, 1: 2, 2: 0, 3: 255, 4: 1}])
def test_upstream_loader_reads_written_mask(reduce_zero_label, label_map, tmp_path):
    meta, mask = dict(classes='abc', label_map=label_map), np.array([[0, 1], [2, 255]], np.uint8)
    encoding = select_mask_encoding(meta, reduce_zero_label, RGB)
    (path := tmp_path / 'a.png').write_bytes(encoding.encode_png(mask))
    sample = dict(meta, seg_map_path=path, reduce_zero_label=reduce_zero_label, seg_fields=[])
    np.testing.assert_array_equal(LoadAnnotations()(sample)['gt_seg_map'], mask)


@pytest.mark.parametrize('orientation', range(2, 9))
@pytest.mark.parametrize('convention', ['upright', 'stored'])
def test_mask_of_rotated_image_reads_back(convention, orientation):
    for seed, image_orientation in enumerate([6, 6, orientation]):
        image, mask = scene(seed)
        exif = Image.Exif()
        exif[ORIENTATION_TAG] = image_orientation
        write(f'images/train/{seed}.png', image, exif=exif)
        expected = apply_exif_orientation(mask, image_orientation)
        write(f'annotations/train/{seed}.png', expected if convention == 'upright' else mask)
    path = ROOT / 'annotations/train/2.png'
    original = np.array(Image.open(path))
    encoding = select_mask_encoding(index_dataset(ROOT, None).meta.to_dict())
    path.write_bytes(encoding.encode_png(expected, ROOT / 'images/train/2.png'))
    np.testing.assert_array_equal(Image.open(path), original)
