import numpy as np
import pytest
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope

from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.errors import UserError

IMAGE, MASK = (array[:90] for array in draw_scene(np.random.default_rng(0)))


def build_pipeline(*steps, scope='mmseg'):
    with DefaultScope.overwrite_default_scope(scope):
        composed = Compose(steps)

    def apply(seed, image=IMAGE, **extra):
        np.random.seed(seed)
        return composed(
            {'img': image.copy(), 'gt_seg_map': MASK, 'seg_fields': ['gt_seg_map'], **extra}
        )

    return apply


def test_photometric_distortion_matches_mmseg():
    fast, upstream = (
        build_pipeline(dict(type=f'{prefix}PhotoMetricDistortion')) for prefix in ('Fast', '')
    )
    for seed in range(40):
        np.testing.assert_array_equal(fast(seed)['img'], upstream(seed)['img'])


@pytest.mark.parametrize('direction', ['horizontal', 'vertical'])
def test_flip_and_pack_match_mmseg(direction):
    fast, upstream = (
        build_pipeline(
            dict(type=f'{p}RandomFlip', prob=0.5, direction=direction),
            dict(type=f'{p}PackSegInputs'),
        )
        for p in ('Fast', '')
    )
    for actual, expected in ((fast(seed), upstream(seed)) for seed in range(6)):
        assert actual['inputs'].equal(expected['inputs'])
        assert actual['data_samples'].gt_sem_seg.data.equal(
            expected['data_samples'].gt_sem_seg.data
        )
        assert actual['data_samples'].flip == expected['data_samples'].flip


@pytest.mark.parametrize('cat_max_ratio', [1.0, 0.6])
def test_scale_crop_matches_mmseg(cat_max_ratio):
    scale, crop = (
        dict(scale=(256, 64), ratio_range=(0.5, 2.0)),
        dict(crop_size=(48, 56), cat_max_ratio=cat_max_ratio),
    )
    fast = build_pipeline(dict(type='RandomScaleCrop', **scale, **crop))
    upstream = build_pipeline(
        dict(type='RandomResize', keep_ratio=True, **scale), dict(type='RandomCrop', **crop)
    )
    match_count = 0
    for seed in range(100):
        actual, expected = fast(seed), upstream(seed)
        assert actual['img_shape'] == expected['img_shape']
        match_count += np.abs(actual['img'].astype(int) - expected['img']).max() <= 4
    # A class fraction within rounding error of cat_max_ratio can change a retry.
    assert match_count >= (100 if cat_max_ratio == 1 else 90)


def test_mask_stays_aligned():
    crop = build_pipeline(dict(type='RandomScaleCrop', crop_size=(64, 64), ratio_range=(0.5, 2.0)))
    for seed in range(20):
        result = crop(seed, image=np.dstack([(MASK == 1).astype(np.uint8) * 255] * 3))
        coverage = result['img'][..., 0]
        assert (coverage[result['gt_seg_map'] == 1] >= 60).all() and (
            coverage[result['gt_seg_map'] != 1] <= 195
        ).all()


GEOMETRY = [dict(type='RandomResizedCrop', scale=40), dict(type='RandomFlip', prob=0.5)]


def test_supplied_label_maps_follow_geometry():
    labels = (np.indices(MASK.shape) // 16 * [[[8]], [[1]]]).sum(0)
    np.save('a.npy', labels * 10**6)
    pack = build_pipeline(
        dict(type='PackSuperpixels', method='supplied', geometry=GEOMETRY), scope='mmpretrain'
    )
    for seed in range(10):
        packed = pack(seed, image=np.dstack([labels.astype(np.uint8) * 5] * 3), img_path='a.jpg')
        ids, pixels = packed['data_samples'].superpixels, packed['inputs'][0]
        pure = sum((pixels[ids == n] == pixels[ids == n].mode().values).sum() for n in ids.unique())
        assert ids.max() > 3 and pure > 0.8 * ids.numel()


def test_supplied_label_maps_reject_misalignment():
    step = dict(type='PackSuperpixels', method='supplied')
    with pytest.raises(UserError, match='a.npy: no readable label map'):
        build_pipeline(step, scope='mmpretrain')(0, img_path='a.jpg')
    with pytest.raises(UserError, match='geometry'):
        build_pipeline(GEOMETRY[1], step, scope='mmpretrain')(0, superpixels=MASK)
