"""Helpers that write small synthetic datasets and index them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from spformer_mm.errors import UserError
from spformer_mm.indexing.index import index_dataset

ROOT = Path('data')
COLORS = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200)])


def scene(seed, classes=3):
    """Return a 24x32 RGB image and its mask, which contains every class."""
    rng = np.random.default_rng(seed)
    blocks = rng.permutation(np.arange(12) % classes).reshape(3, 4)
    mask = np.kron(blocks, np.ones((8, 8), int))
    image = COLORS[mask] + rng.integers(-30, 30, (24, 32, 3))
    return image.astype(np.uint8), mask.astype(np.uint8)


def write(name, content, **options):
    path = ROOT / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding='utf-8')
    else:
        image = Image.fromarray(content) if isinstance(content, np.ndarray) else content
        image.save(path, **options)
    return path


def write_dataset(image_name, mask_name, splits=('train', 'val'), count=2, encode=None, classes=3):
    """Write ``count`` samples per split, and return each image path's mask."""
    masks = {}
    for seed in range(len(splits) * count):
        image, mask = scene(seed, classes)
        fields = dict(split=splits[seed // count], n=seed)
        masks[write(image_name.format(**fields), image)] = mask
        write(mask_name.format(**fields), encode(mask) if encode else mask)
    return masks


def load_masks(index):
    return {p.image: index.load(p)[1] for samples in index.samples.values() for p in samples}


def assert_masks(expected, **options):
    index = index_dataset(ROOT, None, **options)
    np.testing.assert_equal(load_masks(index), expected)
    return index


def get_names_by_split(index):
    return {
        split: [sample.image.stem for sample in samples] for split, samples in index.samples.items()
    }


def assert_rejected(*parts, **options):
    with pytest.raises(UserError) as error:
        index_dataset(ROOT, **options)
    assert all(part in str(error.value) for part in parts), error.value
    return str(error.value)
