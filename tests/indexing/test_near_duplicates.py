"""Copies and near-duplicates never cross a split, and distinct images are not merged."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from spformer_mm.indexing import holdout
from spformer_mm.indexing.duplicates import ImageSet
from spformer_mm.indexing.image_content import summarize_content
from spformer_mm.indexing.index import index_dataset

from .files import ROOT, get_names_by_split, write


def draw_image(seed, width=64):
    """Return a smooth random RGB image that is 48 pixels high."""
    cells = np.random.default_rng(seed).integers(20, 236, (5, width // 10, 3), np.uint8)
    return cv2.resize(cells, (width, 48), interpolation=cv2.INTER_CUBIC)


def add_noise(image, seed=0):
    noise = np.random.default_rng(seed).integers(-3, 4, image.shape)
    return (image + noise).clip(0, 255).astype(np.uint8)


def compress_jpeg(image):
    return cv2.imdecode(cv2.imencode('.jpg', image, [cv2.IMWRITE_JPEG_QUALITY, 75])[1], 1)


COPIES = {
    'exact': np.array,
    'mirrored': np.fliplr,
    'flipped': np.flipud,
    'rotated': np.rot90,
    'transposed': lambda image: image.swapaxes(0, 1),
    'jpeg': lambda image: compress_jpeg(image[..., ::-1])[..., ::-1],
    'resized': lambda image: cv2.resize(image, None, fx=1.5, fy=1.5),
    'noisy': add_noise,
}


def write_sample(name, image, suffix='.png'):
    write(f'images/{name}{suffix}', np.ascontiguousarray(image))
    write(f'masks/{name}.png', np.eye(*image.shape[:2], dtype=np.uint8))


def build_image_set(images):
    paths = [Path(f'{name}.png') for name in images]
    return ImageSet(paths, [summarize_content(image) for image in images.values()])


def select_val_names(images):
    classes = dict.fromkeys(range(len(images)), (0,))
    selection = holdout.select_holdout(Path(), build_image_set(images), classes)
    return {[*images][index] for index in selection.val}


def draw_name(rng):
    return ''.join(rng.choice(list('abcdefgh'), 12))


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize('seed', range(3))
def test_copies_with_unrelated_names_stay_together(seed, dtype):
    rng = np.random.default_rng(seed)
    families = [
        {draw_name(rng): copy(draw_image([seed, n])).astype(dtype) for copy in COPIES.values()}
        for n in range(30)
    ]
    val = select_val_names({name: image for family in families for name, image in family.items()})
    counts = [len(val & family.keys()) for family in families]
    assert set(counts) == {0, len(COPIES)} and counts.count(0) >= 15


@pytest.mark.parametrize('has_frame_names', [True, False])
@pytest.mark.parametrize('seed', range(3))
def test_panning_clips_stay_together_transitively(seed, has_frame_names):
    """The first and the last frame of a clip have no pixel in common."""
    rng, clips, step = np.random.default_rng(seed), [], 2 if has_frame_names else 1
    for clip in range(6):
        panorama = draw_image([seed, clip], 130)
        names = (f'clip{clip}_{n}' if has_frame_names else draw_name(rng) for n in range(66))
        clips.append({next(names): panorama[:, x : x + 64] for x in range(0, 66, step)})
    val = select_val_names({name: frame for clip in clips for name, frame in clip.items()})
    assert {len(val & clip.keys()) / len(clip) for clip in clips} == {0, 1}


@pytest.mark.parametrize('seed', range(4))
def test_adding_images_moves_no_existing_image(seed):
    rng = np.random.default_rng(seed)
    images = {f'a/img_{n}': draw_image([seed, n]) for n in range(12)}
    val = select_val_names(images)
    for step in range(12, 42):
        source = rng.choice([*images])
        new_names = [f'a/img_{step}', f'a/{draw_name(rng)}', f'b/img_{step}', str(step)]
        added = {rng.choice(new_names): draw_image([seed, step])}
        added[f'{step} copy of {Path(source).name}'] = COPIES[rng.choice([*COPIES])](images[source])
        new_val = select_val_names(images | added)
        assert new_val & images.keys() == val
        images, val = images | added, new_val


def test_bridged_groups_take_the_side_of_the_shortest_name():
    images = {f'{n}': draw_image(n) for n in range(20)}
    val = select_val_names(images)
    first, second = min(images.keys() - val, key=int), max(val, key=int)
    for n, weight in enumerate(np.linspace(0, 1, 12)[1:-1]):
        images[f'blend{n}'] = cv2.addWeighted(images[first], weight, images[second], 1 - weight, 0)
    assert select_val_names(images) == val - {second}


def test_distinct_images_form_no_groups():
    images = {f'smooth{n}': draw_image(n) for n in range(300)}
    images |= {f'uniform{n}': np.full((48, 64, 3), n, np.uint8) for n in range(20)}
    for n in range(20):  # A shared border or nodata area has most of the contrast.
        images[f'framed{n}'] = np.pad(draw_image(400 + n) // 4 + 150, ((6, 6), (6, 6), (0, 0)))
        images[f'nodata{n}'] = draw_image(500 + n).astype(np.float32)
        images[f'nodata{n}'][:12] = -9999
    indices, image_set = list(range(len(images))), build_image_set(images)
    frame_pairs = [(n, n + step) for n in indices[:-2] for step in (1, 2)]
    assert len(image_set.group_near_duplicates(indices, [], frame_pairs)) == len(images)
    assert not image_set.match_rows(indices[1::2], image_set.encode_rows(indices[::2]), '')


def test_images_beyond_the_validation_limit_are_not_trained_on(monkeypatch):
    for n in range(20):
        write_sample(n, draw_image(n))
    expected = get_names_by_split(index_dataset(ROOT))['train']
    monkeypatch.setattr(holdout, 'MAX_HELD_OUT', 3)
    index = index_dataset(ROOT)
    assert get_names_by_split(index)['train'] == expected
    assert index.scoring['val']['scored'] == 3
    assert index.scoring['val']['excluded'] == {'validation_limit': 1}


def test_single_clip_holds_out_its_end_and_warns():
    for n in range(10):
        write_sample(f'frame{n}', add_noise(draw_image(0), n))
    index = index_dataset(ROOT)
    assert get_names_by_split(index)['val'] == ['frame8', 'frame9']
    assert 'inflated' in index.scoring['val']['notes'][0]


@pytest.mark.parametrize('split', ['val', 'test'])
def test_copies_in_declared_splits_are_not_trained_on(split):
    for n, (name, copy) in enumerate(COPIES.items()):
        (
            write_sample(f'train/{name}', copy(draw_image(n))),
            write_sample(f'{split}/{n}', draw_image(n)),
        )
    (
        write_sample('train/a_jpg.rf.01', draw_image(20)),
        write_sample(f'{split}/a_jpg.rf.02', draw_image(21)),
    )
    write_sample('train/distinct', draw_image(22)), write_sample('val/distinct', draw_image(23))
    for splits in (['train'], ['train', 'val'], None):
        index = index_dataset(ROOT, splits)
        assert get_names_by_split(index)['train'] == ['distinct']
        assert f'9 images are in both train and {split}' in ''.join(index.notes)
    assert len(index.samples[split]) == 9 + (split == 'val')


def test_small_defects_under_a_fixed_camera_are_not_copies():
    for n in range(8):
        image = cv2.resize(draw_image(0) // 2, (256, 256))
        image[20 + 24 * n : 24 + 24 * n, 40:44] += 100
        write_sample(f'{"train" if n < 5 else "val"}/{n}', image)
    index = index_dataset(ROOT)
    assert len(index.samples['train']) == 5
    assert index.scoring['val'] == {'scored': 3, 'excluded': {}, 'notes': []}


def test_val_that_repeats_train_gives_the_automatic_split():
    for n in range(10):
        write_sample(f'train/{n}', draw_image(n))
    expected = get_names_by_split(index_dataset(ROOT))
    for directory in ('images', 'masks'):
        shutil.copytree(ROOT / directory / 'train', ROOT / directory / 'val')
    write_sample('val/other', draw_image(10))
    index = index_dataset(ROOT)
    assert get_names_by_split(index) == expected | {'val': [*expected['val'], 'other']}
    assert 'also in val or test, so 2 of the 10 images are held out' in ''.join(index.notes)
    stored = dict(held_out=index.meta.held_out, split_record=index.meta.split_record)
    assert index_dataset(ROOT, resume=True, **stored).samples == index.samples
