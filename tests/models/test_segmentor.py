"""Predicted boundaries align with the image in every inference mode."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmengine.config import ConfigDict
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope

from spformer_mm.config.building import SkipRandomInit, build_model
from spformer_mm.config.loading import load_config
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.evaluation.label_pooling import pool_labels_by_associations
from spformer_mm.models.segmentation.inspection import extract_associations

from ..support import (
    ARCH,
    build_from_config,
    build_seg_samples,
    randomize_parameters,
    write_tiny_segmentor,
)

SIZES = [(17, 33), (225, 223), (481, 321)]


def build_segmentor(kind='FastEncoderDecoder', mode='whole', **head):
    config = load_config('spformer/ade20k_s16').model
    config.data_preprocessor.update(size=None, size_divisor=16)
    config.update(type=kind, test_cfg=dict(mode=mode, crop_size=(96, 96), stride=(70, 70)))
    config.backbone.update(arch=ARCH, pixel_dims=8, init_cfg=None)
    config.decode_head.update({'in_channels': (8, 24), 'num_classes': 2, **head})
    return build_from_config(config).eval()


def build_edge_detector(**options):
    """Build a segmentor whose logits are the pixel map's mean brightness."""
    model = build_segmentor(**options)
    with torch.no_grad():
        model.backbone.stem.weight.fill_(1 / 48)
        model.backbone.stem.bias.zero_()
    model.decode_head.forward = lambda maps: torch.cat([-maps[0][:, :1], maps[0][:, :1]], 1)
    return model


def make_corner_image(size):
    """Draw an edge near the bottom right corner, where a scale error is largest."""
    target = np.zeros(size, np.int64)
    top, left = ((side - 5) // 4 * 4 for side in size)
    target[top:] = target[:, left:] = 1
    return np.where(target, 214, 14).astype(np.uint8)[..., None].repeat(3, 2), target, (top, left)


def predict(model, image, steps):
    with DefaultScope.overwrite_default_scope('mmseg'), torch.no_grad():
        data = Compose(steps)(dict(img=image, ori_shape=image.shape[:2], img_shape=image.shape[:2]))
        return model.test_step(pseudo_collate([data]))[0].pred_sem_seg.data[0].numpy()


def assert_aligned(labels, target, edge, tolerance=0):
    assert labels.shape == target.shape
    assert (
        abs(labels[:, 0].argmax() - edge[0]) <= tolerance
        and abs(labels[0].argmax() - edge[1]) <= tolerance
    )
    assert labels[-1].all() and labels[:, -1].all()


@pytest.mark.parametrize('size', SIZES)
@pytest.mark.parametrize('mode', ['whole', 'slide'])
@pytest.mark.parametrize('kind', ['FastEncoderDecoder', 'EncoderDecoder'])
def test_boundaries_stay_aligned(kind, mode, size):
    image, target, edge = make_corner_image(size)
    labels = predict(build_edge_detector(kind=kind, mode=mode), image, [dict(type='PackSegInputs')])
    # Upstream windows start off the stride-4 grid, where the edge falls inside a pixel feature.
    assert_aligned(labels, target, edge, tolerance=int((kind, mode) == ('EncoderDecoder', 'slide')))


@pytest.mark.parametrize('size', SIZES)
@pytest.mark.parametrize('mode', ['whole', 'slide'])
@pytest.mark.parametrize('tta_type', ['MeanProbabilityTTA', 'SegTTAModel'])
@pytest.mark.filterwarnings('ignore:The shape of value')
def test_boundaries_stay_aligned_under_tta(tta_type, mode, size):
    image, target, edge = make_corner_image(size)
    views = [
        [dict(type='Resize', scale_factor=r, keep_ratio=True) for r in (1.0, 2.0)],
        [dict(type='RandomFlip', prob=p) for p in (0.0, 1.0)],
        [
            dict(
                type='PackSegInputs',
                meta_keys=('ori_shape', 'img_shape', 'flip', 'flip_direction', 'img_path'),
            )
        ],
    ]
    model = build_from_config(dict(type=tta_type, module=build_edge_detector(mode=mode)))
    steps = [
        lambda results: {**results, 'img_path': ''},
        dict(type='TestTimeAug', transforms=views),
    ]
    assert_aligned(predict(model, image, steps), target, edge)


@pytest.mark.parametrize(
    'head', [{}, dict(out_channels=1, threshold=0.4)], ids=['softmax', 'binary']
)
@pytest.mark.parametrize('mode', ['whole', 'slide'])
@torch.no_grad()
def test_predictions_match_upstream(mode, head):
    fast, upstream = (
        build_segmentor(kind, mode, **head) for kind in ('FastEncoderDecoder', 'EncoderDecoder')
    )
    upstream.load_state_dict(randomize_parameters(fast).state_dict())
    for model in (fast, upstream):
        model.test_cfg = ConfigDict(mode=mode, crop_size=(64, 64), stride=(32, 32))
    images = torch.randn(2, 3, 48, 96)
    actual, expected = (
        m.predict(images, build_seg_samples(torch.zeros(2, 48, 96)))[1] for m in (fast, upstream)
    )
    # Upstream upsamples each window separately, which differs within two pixels of its border.
    inside = [x for x in range(96) if mode == 'whole' or 2 <= x % 32 < 30]
    torch.testing.assert_close(
        actual.seg_logits.data[..., inside], expected.seg_logits.data[..., inside]
    )
    assert (actual.pred_sem_seg.data == expected.pred_sem_seg.data)[..., inside].all()


@torch.no_grad()
def test_binary_tta_applies_sigmoid_once():
    model = build_segmentor(out_channels=1, threshold=0.3)
    model.decode_head.conv_seg.weight.zero_()
    model.decode_head.conv_seg.bias.fill_(-2)
    views = model.predict(torch.randn(2, 3, 16, 16), build_seg_samples(torch.zeros(2, 16, 16)))
    (merged,) = build_from_config(dict(type='MeanProbabilityTTA', module=model)).merge_preds(
        [views]
    )
    assert not merged.pred_sem_seg.data.any()


def test_preprocessor_matches_upstream():
    options = dict(mean=[1, 2, 3], std=[4, 5, 6], bgr_to_rgb=True, size_divisor=16)
    image = torch.randint(256, (3, 9, 20), dtype=torch.uint8)
    actual, upstream = (
        build_from_config(dict(type=kind, **options))(
            dict(inputs=[image], data_samples=build_seg_samples(image[:1].long())), True
        )
        for kind in ('AsyncSegDataPreProcessor', 'SegDataPreProcessor')
    )
    assert torch.equal(actual['inputs'], upstream['inputs'])
    assert torch.equal(
        actual['data_samples'][0].gt_sem_seg.data, F.pad(image[:1].long(), (0, 12, 0, 7), value=255)
    )


def test_mixed_size_batch_matches_single_images():
    model = randomize_parameters(
        build_model(
            load_config(write_tiny_segmentor('.', 'model = dict(decode_head=dict(num_classes=4))'))
        )
    ).eval()
    images = [torch.randint(256, (3, *size), dtype=torch.uint8) for size in ((20, 33), (40, 17))]
    with torch.no_grad():
        batched = model.val_step({'inputs': images})
        separate = [model.val_step({'inputs': [image]})[0] for image in images]
    for one, other in zip(batched, separate, strict=True):
        assert torch.equal(one.pred_sem_seg.data, other.pred_sem_seg.data)


def test_stage_loss_trains_every_stage():
    config = load_config(write_tiny_segmentor(Path.cwd()), {'model.decode_head.num_classes': 4})
    model, (image, mask) = build_model(config), draw_scene(np.random.default_rng(0), 64)
    inputs = torch.from_numpy(image).permute(2, 0, 1)[None] / 64 - 2
    samples = build_seg_samples(torch.from_numpy(mask)[None])

    def compute_errors():
        with torch.no_grad():
            actual = extract_associations(model, inputs, mask.shape)
        heads = [[actual[f'stage{stage}/head{head}'] for head in (0, 1)] for stage in (0, 1)]
        return np.array(
            [(pool_labels_by_associations(stage, mask, 4) != mask).mean() for stage in heads]
        )

    before, optimizer = compute_errors(), torch.optim.Adam(model.backbone.stages.parameters(), 0.03)
    for _ in range(30):
        optimizer.zero_grad()
        model.loss(inputs, samples)['loss_stages'].backward()
        optimizer.step()
    assert (compute_errors() < 0.5 * before).all()


@pytest.mark.parametrize('size', [(96, 160), (150, 90), (130, 171)])
@torch.no_grad()
def test_associations_average_over_windows(size):
    model, inputs = randomize_parameters(build_segmentor(mode='slide')), torch.randn(1, 3, *size)
    padded = F.pad(inputs, (0, -size[1] % 16, 0, -size[0] % 16))
    starts = [sorted({*range(0, side - 96, 64), side - 96}) for side in padded.shape[2:]]
    for name, actual in extract_associations(model, inputs, size).items():
        total = torch.zeros(1, 9, *(side // 4 for side in padded.shape[2:]))
        for top, left in itertools.product(*starts):
            window = padded[..., top : top + 96, left : left + 96]
            part = extract_associations(model, window, (96, 96))[name].weights
            total[..., top // 4 : top // 4 + 24, left // 4 : left // 4 + 24] += part
        torch.testing.assert_close(actual.weights, total / total.sum(1, keepdim=True))
        assert actual.compute_label_map().shape == size


def test_skip_random_init_keeps_random_buffers():
    state = torch.get_rng_state()
    with SkipRandomInit():
        torch.nn.Linear(8, 8)
        assert torch.equal(torch.get_rng_state(), state)
        assert torch.nn.init.uniform_(torch.zeros(8), 1, 2).min() >= 1
