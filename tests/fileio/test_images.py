"""Decoding of TIFF and multi-band images, and outlier-robust scaling of their values."""

import struct
import warnings
from dataclasses import asdict
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from spformer_mm.errors import UserError
from spformer_mm.fileio import decoding
from spformer_mm.indexing.bands import Bands
from spformer_mm.indexing.index import index_dataset
from spformer_mm.indexing.masks import MISSING, decode_mask

from ..indexing.files import ROOT, assert_rejected, scene, write, write_dataset

IMAGE, MASK = scene(0)
FIVE_BANDS = np.random.default_rng(0).integers(0, 4096, (24, 32, 5), np.uint16)
RGB = dict(photometric='rgb')


def make_nodata_tag(value):
    return dict(extratags=[(42113, 's', 0, str(value))])


def index_tiff_dataset(transform, **options):
    for path in write_dataset('images/{split}/{n}.tif', 'masks/{split}/{n}.png', count=3):
        tifffile.imwrite(path, transform(scene(int(path.stem))[0]), **options)
    return index_dataset(ROOT)


@pytest.mark.parametrize(
    'axes, options',
    [
        ((0, 1, 2), dict(planarconfig='contig', compression='lzw', predictor=True)),
        ((2, 0, 1), dict(planarconfig='separate', tile=(16, 16), byteorder='>')),
        ((2, 0, 1), dict(metadata=None, bigtiff=True)),
        ((2, 0, 1), dict(imagej=True, metadata={'axes': 'CYX'})),
        ((2, 0, 1), dict(ome=True, metadata={'axes': 'CYX'})),
        ((0, 1, 2), {}),
    ],
    ids=['interleaved', 'planar', 'pages', 'ImageJ', 'OME', 'rows as pages'],
)
def test_decode_tiff_keeps_all_bands(axes, options):
    tifffile.imwrite('a.tif', FIVE_BANDS.transpose(axes), photometric='minisblack', **options)
    np.testing.assert_array_equal(decoding.decode_raster('a.tif').values, FIVE_BANDS)


def test_skips_overviews_and_rejects_multiple_pages():
    for name, kind in (('overview.tif', 1), ('second.tif', 0)):
        with tifffile.TiffWriter(name) as file:
            file.write(IMAGE, metadata=None), file.write(IMAGE[:9], subfiletype=kind, metadata=None)
    np.testing.assert_array_equal(Bands().read('overview.tif')[..., ::-1], IMAGE)
    tifffile.imwrite(
        'stack.tif', FIVE_BANDS.transpose(2, 0, 1), imagej=True, metadata={'axes': 'ZYX'}
    )
    tifffile.imwrite('pages.tif', np.stack([IMAGE] * 2), **RGB)
    Image.fromarray(IMAGE).save(
        'animated.png', save_all=True, append_images=[Image.fromarray(~IMAGE)]
    )
    for name in ('second.tif', 'stack.tif', 'pages.tif', 'animated.png'):
        with pytest.raises(UserError, match=f'{name}.*save each as its own file'):
            Bands().read(name)


@pytest.mark.parametrize(
    'stored, options, expected',
    [
        (MASK, dict(photometric='miniswhite'), MASK),
        (MASK == 1, {}, MASK == 1),
        (MASK == 1, dict(photometric='minisblack'), MASK == 1),
        (MASK, dict(bitspersample=8, **make_nodata_tag(0)), MASK),
        (MASK.astype('>i4'), dict(byteorder='>'), MASK),
        (MASK.astype(np.float32), {}, MASK),
        (np.int16([0, 1, -9999])[MASK], make_nodata_tag(-9999), np.array([0, 1, MISSING])[MASK]),
        (MASK, dict(colormap=np.zeros((3, 256), np.uint16)), MASK),
        (np.stack([MASK] * 3), dict(planarconfig='separate', **RGB), MASK),
    ],
)
def test_decode_mask_keeps_stored_values(stored, options, expected):
    tifffile.imwrite('a.tif', stored, **options)
    np.testing.assert_array_equal(decode_mask('a.tif').values, expected)


def fill_rows(image, value, rows=2):
    image[:rows] = value
    return image


ENCODINGS = {
    '12 bits': (lambda a: np.uint16(a) * 16, {}),
    'thermal': (lambda a: a + np.uint16(29445), {}),
    'signed': (lambda a: a - np.int16(1000), {}),
    'reflectance': (lambda a: a / np.float32(255), {}),
    'declared nodata': (lambda a: fill_rows(np.uint16(a) * 16, 65535), make_nodata_tag(65535)),
    'undeclared fill': (lambda a: fill_rows(a + np.uint16(29445), 0), {}),
    'NaN': (lambda a: fill_rows(a / 255, np.nan), {}),
    'hot pixels': (lambda a: np.uint16(a) * 16 + (a == a.max()) * np.uint16(60000), {}),
}


@pytest.mark.parametrize('kind', ENCODINGS)
def test_rescaling_uses_full_range_without_quantizing(kind):
    index = index_tiff_dataset(ENCODINGS[kind][0], **RGB, **ENCODINGS[kind][1])
    image = index.load(index.samples['train'][0])[0][..., ::-1]
    assert np.isfinite(image).all()
    inliers = IMAGE[2:] < IMAGE.max()
    # The synthetic images' values range from 10 to 229.
    expected = (IMAGE[2:] - 10.0) * 255 / 219
    np.testing.assert_allclose(image[2:][inliers], expected[inliers], atol=3)
    assert len(np.unique(image[2:, :, 0][inliers[..., 0]])) == len(
        np.unique(IMAGE[2:, :, 0][inliers[..., 0]])
    )


def test_band_statistics_use_train_split_only():
    bands = index_tiff_dataset(lambda a: np.uint16(a) * 16, **RGB).meta.bands
    tifffile.imwrite(ROOT / 'images/val/3.tif', np.uint16(IMAGE) * 20, **RGB)
    assert index_dataset(ROOT).meta.bands == bands
    tifffile.imwrite(ROOT / 'images/val/3.tif', IMAGE / 255, **RGB)
    assert_rejected('3.tif: it holds float64 values', 'unlike the uint16')
    tifffile.imwrite(
        ROOT / 'images/val/3.tif', FIVE_BANDS, planarconfig='contig', photometric='minisblack'
    )
    assert_rejected('3.tif: it has 5 bands, but the model takes 3')


def test_keeps_fourth_band_unless_binary_alpha():
    index = index_tiff_dataset(lambda a: np.dstack([a, a[..., 0] // 4]), **RGB)
    image, _ = index.load(index.samples['train'][0])
    np.testing.assert_array_equal(image, np.dstack([IMAGE, IMAGE[..., 0] // 4]))
    index = index_tiff_dataset(lambda a: np.dstack([a, np.uint8(255) * (MASK > 0)]), **RGB)
    np.testing.assert_array_equal(index.load(index.samples['train'][0])[0], IMAGE[..., ::-1])
    assert 'alpha channel of 6 images is dropped' in ''.join(index.notes)


@pytest.mark.parametrize('kind', ['12 bits', 'reflectance', 'declared nodata', 'NaN'])
def test_converts_higher_bit_depth_to_uint8(kind):
    tifffile.imwrite('a.tif', ENCODINGS[kind][0](IMAGE), **RGB, **ENCODINGS[kind][1])
    np.testing.assert_array_equal(Bands().read('a.tif')[2:, :, ::-1], IMAGE[2:])


@pytest.mark.parametrize('kind', ['thermal', 'signed'])
def test_rejects_values_outside_uint8_scale(kind):
    tifffile.imwrite('a.tif', ENCODINGS[kind][0](IMAGE), **RGB)
    with pytest.raises(UserError, match='a.tif: it holds .* unlike the uint8'):
        Bands().read('a.tif')


def test_fixed_bit_depth_shifts_values():
    tifffile.imwrite('a.tif', stored := IMAGE + np.uint16(29445), **RGB)
    np.testing.assert_array_equal(Bands(bits=16).read('a.tif')[..., ::-1], stored >> 8)


def test_new_model_uses_declared_depth_and_stored_model_keeps_its_scaling():
    write_dataset('images/{split}/{n}.png', 'masks/{split}/{n}.png')
    bands = Bands(**asdict(index_dataset(ROOT).meta.bands))
    stored = Bands(count=3, low=(), high=(), dtype='uint8', bits=None)
    tifffile.imwrite('dark.tif', np.uint16(IMAGE) << 6, **RGB)
    np.testing.assert_array_equal(bands.read('dark.tif')[..., ::-1], IMAGE >> 2)
    np.testing.assert_array_equal(stored.read('dark.tif')[..., ::-1], IMAGE)
    tifffile.imwrite('black.tif', np.uint16(IMAGE) << 4, **RGB)
    with pytest.raises(UserError, match='black.tif: it uses 12 of 16 bits.*image_bits=12'):
        bands.read('black.tif')
    dark = np.uint16(IMAGE[..., 0]) << 2
    tifffile.imwrite('12.tif', dark, bitspersample=12)
    Path('12.pgm').write_bytes(b'P5 32 24 4095\n' + dark.astype('>u2').tobytes())
    for name in ('12.tif', '12.pgm'):
        np.testing.assert_array_equal(bands.read(name)[..., 0], IMAGE[..., 0] >> 2)


def test_single_dark_image_does_not_set_the_dataset_depth():
    write_dataset('images/{split}/{n}.tif', 'masks/{split}/{n}.png')
    tifffile.imwrite(ROOT / 'images/train/0.tif', np.uint16(IMAGE) << 6, **RGB)
    index = index_dataset(ROOT)
    np.testing.assert_array_equal(index.load(index.samples['train'][0])[0][..., ::-1], IMAGE >> 2)
    tifffile.imwrite(ROOT / 'images/train/0.tif', np.uint16(IMAGE) << 4, **RGB)
    assert_rejected('0.tif: it uses 12 of 16 bits', 'image_bits')


@pytest.mark.parametrize('compression', [None, 'lzw'])
@pytest.mark.parametrize('planar', ['contig', 'separate'])
def test_ycbcr_tiff_matches_pillow(planar, compression):
    stored = Image.fromarray(IMAGE).convert('YCbCr')
    values = np.asarray(stored).transpose((0, 1, 2) if planar == 'contig' else (2, 0, 1))
    options = dict(photometric='ycbcr', subsampling=(1, 1), planarconfig=planar)
    tifffile.imwrite('a.tif', values, compression=compression, **options)
    expected = np.asarray(stored.convert('RGB'), int)
    np.testing.assert_allclose(decoding.decode_raster('a.tif').values, expected, atol=1)


def test_jpeg_tiff_is_decoded_as_rgb():
    image = cv2.GaussianBlur(IMAGE, (0, 0), 4)
    tifffile.imwrite('ycbcr.tif', image, compression='jpeg', **RGB)
    # GDAL writes each band as a grayscale JPEG without the JFIF segment.
    streams = [bytes(imagecodecs.jpeg8_encode(image[..., n].copy(), 95)) for n in range(3)]
    planes = (stream[:2] + stream[20:] for stream in streams)
    options = dict(shape=(3, 24, 32), dtype='uint8', planarconfig='separate', rowsperstrip=24)
    tifffile.imwrite('bands.tif', planes, compression='jpeg', **RGB, **options)
    for name in ('ycbcr.tif', 'bands.tif'):
        assert np.abs(decoding.decode_raster(name).values - image.astype(int)).mean() < 3


def test_rejects_oversized_images():
    tifffile.imwrite('wide.tif', np.zeros((1, 1_100_000), np.uint8), compression='zlib')
    Image.fromarray(IMAGE).save('huge.bmp')
    with open('huge.bmp', 'r+b') as stream:
        stream.seek(18), stream.write(struct.pack('<ii', 50_000, 50_000))
    for name in ('wide.tif', 'huge.bmp'):
        with pytest.raises(UserError, match=f'{name}: more than .* the limit'):
            Bands().read(name)


def test_ignores_pillow_pixel_limit(monkeypatch):
    monkeypatch.setattr(Image, 'MAX_IMAGE_PIXELS', 10)
    with warnings.catch_warnings():
        warnings.simplefilter('error')
        assert Bands().read(write('a.png', IMAGE)).shape == IMAGE.shape


@pytest.mark.parametrize('name', ['a.png', 'a.jpg', 'a.gif', 'a.bmp', 'a.webp', 'a.ppm', 'a.tif'])
@pytest.mark.filterwarnings('ignore')
def test_corrupt_file_decodes_or_raises_user_error(name):
    path = write(name, IMAGE, **dict(compression='tiff_lzw') if name == 'a.tif' else {})
    content, rng, error_count = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    for trial in range(100):
        corrupted = content[: rng.integers(len(content)) + 1 if trial % 4 == 0 else None].copy()
        corrupted[rng.integers(-150, 150, 3) % len(corrupted)] = rng.integers(0, 256, 3)
        corrupted.tofile(path)
        try:
            assert Bands().read(path).shape[2] == 3
        except UserError as error:
            assert name in str(error)
            error_count += 1
    assert error_count > 10
