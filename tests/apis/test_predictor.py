import threading

import cv2
import numpy as np
import pytest
import torch

from spformer_mm.apis import streaming
from spformer_mm.apis.predictor import Predictor
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.errors import UserError
from spformer_mm.export import resizing
from spformer_mm.indexing.bands import apply_by_band_group

SCENE = draw_scene(np.random.default_rng(5))[0]
CROPS = np.stack([SCENE[top : top + 40, top : top + 56] for top in range(0, 70, 10)])


@pytest.fixture(scope='module')
def predictor(trained):
    return Predictor(trained[1])


def test_arrays_and_tensors_give_same_masks(predictor):
    expected, rgb = [predictor.segment(crop) for crop in CROPS], CROPS[..., ::-1].copy()
    assert not np.array_equal(predictor.segment(rgb), expected)
    np.testing.assert_array_equal(predictor.segment(CROPS), expected)
    tensor = torch.from_numpy(rgb).permute(0, 3, 1, 2)
    for images in (rgb, tensor, tensor / 255, list(tensor), torch.from_numpy(rgb)):
        np.testing.assert_array_equal(predictor.segment(images, channel_order='rgb'), expected)
    gray = CROPS[3, ..., 1]
    for image in (gray, gray[..., None], torch.tensor(gray), torch.tensor(gray)[None]):
        np.testing.assert_array_equal(predictor.read(image), np.dstack([gray] * 3))


@pytest.mark.parametrize(
    'image, order, message',
    [
        (CROPS[0], 'RGB', "must be 'bgr' or 'rgb'; got 'RGB'"),
        (CROPS[0] / 255, 'bgr', r'must be uint8 \[H,W,3\]; got float64'),
        (CROPS[..., 0], 'bgr', r'got uint8 \[7, 40, 56\]'),
        (torch.full((3, 8, 8), -2.0), 'rgb', 'from 0 to 1, without normalization; got -2'),
        ([CROPS[0], None], 'bgr', 'got NoneType'),
    ],
)
def test_invalid_image_raises(predictor, image, order, message):
    with pytest.raises(UserError, match=message):
        predictor.segment(image, channel_order=order)


def test_equal_sizes_are_batched(predictor):
    images, batch_sizes = [*CROPS, SCENE[:20, :20], CROPS[0]], []
    expected = [predictor.probabilities(image) for image in images]
    with predictor.model.backbone.register_forward_pre_hook(
        lambda _, inputs: batch_sizes.append(len(inputs[0]))
    ):
        actual = predictor.probabilities(images)
    assert batch_sizes == [4, 2, 1, 1, 1]
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)


def test_iterator_is_lazy_and_may_reuse_its_buffer(predictor):
    def iter_frames():
        buffer = np.empty_like(CROPS[0])
        while True:
            for crop in CROPS:
                buffer[:] = crop
                yield buffer

    masks = predictor.segment(iter_frames())
    np.testing.assert_array_equal([next(masks) for _ in CROPS], predictor.segment(CROPS))


def test_classifier_batches_and_averages_mirror_image(trained_classifier):
    predictor, crops = Predictor(trained_classifier), CROPS[:2, :32, :32]
    expected = np.array([[predictor.classify(x) for x in (c, c[:, ::-1])] for c in crops])
    np.testing.assert_allclose(predictor.classify(crops), expected[:, 0], atol=1e-5)
    actual = Predictor(trained_classifier, tta=True).classify(crops)
    np.testing.assert_allclose(actual, expected.mean(1), atol=1e-5)


@pytest.mark.parametrize('seed', range(20))
def test_lazy_resize_matches_opencv(seed):
    random = np.random.default_rng(seed)
    image = random.random((*random.integers(1, 40, 2), random.integers(1, 7)), np.float32)
    image = (image * 255).astype(np.uint8) if seed % 2 else image
    width, height = random.integers(1, 120, 2).tolist()
    expected = np.atleast_3d(apply_by_band_group(cv2.resize, image, (width, height)))
    top, left = random.integers((height, width)).tolist()
    crop = np.s_[top : top + 32, left : left + 32]
    actual = resizing.LazyResizedImage(image, width, height)[crop]
    np.testing.assert_allclose(actual, expected[crop], atol=1e-4)


def test_large_image_is_enlarged_by_window(trained, monkeypatch):
    options = {
        'model.test_cfg': dict(mode='slide', crop_size=(64, 64), stride=(48, 48)),
        'test_dataloader.dataset.pipeline': [
            dict(type='Rescale', factor=1.7),
            dict(type='PackSegInputs'),
        ],
    }
    predictor = Predictor(*trained, options=options)
    expected = predictor.segment(SCENE)
    monkeypatch.setattr(resizing, 'MAX_RESIZED_VALUES', 1000)
    monkeypatch.delattr(cv2, 'resize')
    np.testing.assert_array_equal(predictor.segment(SCENE), expected)


def test_prefetching_is_bounded_and_stops_with_consumer():
    produced, thread_count = [], threading.active_count()
    items = (produced.append(index) or index for index in range(1000))
    queue = streaming.prefetch_items(items, lambda _: streaming.MAX_QUEUED_PIXELS // 2)
    assert [next(queue) for _ in range(5)] == list(range(5))
    queue.close()
    assert len(produced) <= 7 and threading.active_count() <= thread_count


def test_tta_rejects_image_past_limit(trained, monkeypatch):
    predictor = Predictor(*trained, tta=True)
    limit = len(predictor.classes) * 32 * 32
    monkeypatch.setattr('spformer_mm.apis.predictor._MAX_TTA_PROBABILITIES', limit)
    assert predictor.segment(np.zeros((32, 32, 3), np.uint8)).shape == (32, 32)
    with pytest.raises(UserError, match=f'tta is limited to {limit:,}'):
        predictor.segment(np.zeros((32, 33, 3), np.uint8))
