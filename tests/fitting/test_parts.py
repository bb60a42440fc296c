from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from spformer_mm.config.building import build_model, use_default_scope
from spformer_mm.config.loading import load_config, set_data_root
from spformer_mm.datasets.token_views import TokenViews, View, pack_view
from spformer_mm.engine import token_cache
from spformer_mm.engine.hooks.cache_tokens import build_token_extractor
from spformer_mm.fitting.mask_statistics import (
    choose_scale,
    has_vertical_prior,
    measure_thicknesses,
)
from spformer_mm.fitting.profiling import StepTimings
from spformer_mm.fitting.schedule import Limits, Schedule, plan_schedule, select_min_finetuning
from spformer_mm.fitting.workload import build_workload, unfreeze_backbone
from spformer_mm.models.segmentation.block_loss import BlockLoss
from spformer_mm.models.segmentation.reconstruction import compute_soft_labels

from ..indexing.files import ROOT, write
from ..support import randomize_parameters
from .test_fit import TINY_SEGMENTOR


def load_tiny_config():
    return load_config('spformer/fit', {**TINY_SEGMENTOR, 'model.decode_head.num_classes': 4})


def test_cached_loss_matches_full_model():
    model = randomize_parameters(build_model(load_tiny_config())).eval()
    image = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
    view = View(image, image[..., 0] // 64)
    tokens = build_token_extractor(model, False)(pack_view(view)['inputs'])
    full_model, cached, shifted = (
        model(
            **model.data_preprocessor(
                {k: [v] for k, v in pack_view(view._replace(tokens=t)).items()}, True
            ),
            mode='loss',
        )
        for t in (None, tokens, tokens.roll(1, 1))
    )
    torch.testing.assert_close(cached, full_model)
    assert shifted != full_model


def test_crops_are_aligned_and_oversample_rare_classes(scenes):
    config = load_tiny_config()
    set_data_root(config, str(scenes))
    with use_default_scope(config):
        data = TokenViews(
            **{k: v for k, v in config.train_dataloader.dataset.items() if k != 'type'}
        )
    cells = np.arange(144, dtype=np.uint8).reshape(12, 12)
    image = np.kron(cells, np.ones((16, 16), np.uint8))
    data.set_views(
        [View(image[..., None], (image == 77).astype(np.uint8), torch.from_numpy(cells[..., None]))]
    )
    np.random.seed(0)
    samples = [sample for _ in range(25) for sample in data.sample_cached_batch()]
    for sample in samples:
        pixels, data_sample = sample['inputs'][0], sample['data_samples']
        assert torch.equal(pixels[::16, ::16], data_sample.tokens[..., 0])
        assert torch.equal(pixels == 77, data_sample.gt_sem_seg.data[0] == 1)
    # The expected fraction is 25%; uniform sampling would give 3%.
    assert 0.18 < np.mean([(sample['inputs'] == 77).any() for sample in samples]) < 0.36


def test_block_loss_matches_cross_entropy_plus_dice():
    logits, labels = torch.randn(2, 4, 3, 5), torch.randint(3, (2, 6, 10))
    labels[0, :3] = 255
    full, is_valid = logits.repeat_interleave(2, 2).repeat_interleave(2, 3), labels != 255
    dice = [
        2
        * full.softmax(1)[:, k][labels == k].sum()
        / (full.softmax(1)[:, k][is_valid].sum() + (labels == k).sum())
        for k in range(3)
    ]
    expected = F.cross_entropy(full, labels, ignore_index=255) + 0.5 * (1 - sum(dice) / 3)
    torch.testing.assert_close(
        BlockLoss(0.5)(logits, compute_soft_labels(labels, 4, 2, (3, 5))), expected
    )
    assert BlockLoss()(logits, torch.zeros_like(logits)) == 0


@pytest.mark.parametrize('seed', range(20))
def test_schedule_respects_budget(seed):
    rng = np.random.default_rng(seed)
    view = rng.uniform(0.01, 0.5)
    timings = StepTimings(view, view * rng.uniform(0.2, 2), view * rng.uniform(2, 6), view)
    min_finetuning = Schedule(*rng.integers([20, 250, 80], [1200, 4000, 400]))
    limits = Limits(rng.integers(50, 2000), rng.integers(400, 5000), seed % 2, min_finetuning)
    durations = []
    for seconds in (40, 60, 180, 400, 900, 3600):
        durations.append(plan_schedule(seconds, timings, limits).estimate_seconds(timings))
        assert durations[-1] <= max(
            seconds, 4 * timings.view + 30 * timings.cached_step + seconds / 2
        )
    assert durations[0] > 25 and durations[-1] >= durations[0]


def build_stripe_workload(width, is_long_run=False, num_classes=2):
    """The classes after 0 are stripes of ``width`` pixels, which are 48 pixels apart."""
    columns = np.arange(48 * 8)
    row = (columns % 48 < width) * (1 + columns // 48 % (num_classes - 1))
    mask = np.tile(row, (384, 1)).astype(np.uint8)
    for seed, split in enumerate(('train', 'val')):
        image = np.random.default_rng(seed).integers(256, size=(384, 384, 3), dtype=np.uint8)
        write(f'images/{split}/a.png', image)
        write(f'annotations/{split}/a.png', mask)
    return build_workload(ROOT, {}, False, is_long_run, 'small')


def test_masks_determine_when_finetuning_starts():
    timings = StepTimings(view=0.3, cached_step=0.1, finetune_step=1, val_view=0.3)

    def plan_run(seconds, width, num_classes=2):
        workload = build_stripe_workload(width, num_classes=num_classes)
        limits = Limits(1000, 5000, workload.is_thin, select_min_finetuning(workload))
        return plan_schedule(seconds, timings, limits)

    assert not plan_run(100, 24).finetune_steps and plan_run(140, 24).finetune_steps
    assert not plan_run(140, 24, num_classes=8).finetune_steps
    assert plan_run(1200, 24) == (300, 1000, 1010)
    assert plan_run(1000, 8) == (1000, 7000, 0) and plan_run(1500, 8) == (1000, 4000, 800)


def test_scale_depends_on_thickness_and_image_size():
    def create_stripes(width):
        return [np.tile(np.arange(1200) // width % 2, (1200, 1))]

    fine, medium, coarse = (
        measure_thicknesses(create_stripes(width), 2)[0] for width in (4, 24, 300)
    )
    assert (fine, medium) == pytest.approx((4, 24), rel=0.03)
    assert [choose_scale(thin, 1200) for thin in (fine, medium, coarse)] == [1, 0.49, 0.29]
    assert [choose_scale(fine, side, True) for side in (400, 800, 1200)] == [2, 1.3, 1]
    assert choose_scale(medium, 1200, True) == 0.49
    assert choose_scale(fine, 128) == 2
    scales = [choose_scale(value, 400, may_shrink=True) for value in (4, 24, 50, 300)]
    assert scales == [1, 0.88, 0.8, 0.64]
    scribbles = create_stripes(4)
    scribbles[0][np.arange(1200) % 50 > 0] = 2
    assert measure_thicknesses(scribbles, 2) == []
    assert choose_scale(None, 1200, True) == 0.59


@pytest.mark.parametrize(
    'width, is_long_run, out_indices, stride, frozen_stages',
    [
        (3, False, (3, 5), 32, -1),
        (3, True, (7, 11), 16, -1),
        (8, False, (7, 11), 16, -1),
        (24, False, (7, 11), 16, 6),
        (24, True, (7, 11), 16, -1),
    ],
)
def test_masks_determine_backbone(width, is_long_run, out_indices, stride, frozen_stages):
    workload = build_stripe_workload(width, is_long_run)
    unfreeze_backbone(config := workload.config, workload)
    backbone = config.model.backbone
    assert (backbone.out_indices, backbone.frozen_stages) == (out_indices, frozen_stages)
    assert backbone.get('patch_size', 16) == config.train_dataloader.dataset.cell_size == stride
    assert config.model.data_preprocessor.size_divisor == stride
    assert Path(config.filename).name == 'fit.py'


def test_vertical_prior_detection():
    rng = np.random.default_rng(0)
    horizons = [
        (np.arange(40)[:, None] > rng.integers(5, 35)).repeat(40, 1).astype(int) for _ in range(32)
    ]
    assert has_vertical_prior(horizons, 2)
    assert not has_vertical_prior([np.rot90(mask, rng.integers(4)) for mask in horizons], 2)


def test_token_cache_keys_corruption_and_pruning(monkeypatch):
    monkeypatch.setenv('XDG_CACHE_HOME', str(Path.cwd()))
    calls = []

    def get_tokens(model, value):
        return token_cache.TokenCache(model).get(
            torch.full((1, 99), value), lambda x: calls.append(value) or x + 1
        )

    assert [get_tokens(*key)[0, 0] for key in (('a', 1), ('a', 1), ('a', 2), ('b', 1))] == [
        2,
        2,
        3,
        2,
    ]
    assert calls == [1, 2, 1]
    cache = token_cache.TokenCache('a')
    for path in cache.directory.iterdir():
        size = path.stat().st_size
        path.write_bytes(path.read_bytes()[:-9])
    assert get_tokens('a', 2)[0, 0] == 3
    monkeypatch.setattr(token_cache, 'MAX_BYTES', size)
    cache.prune()
    assert [path.stat().st_size for path in cache.directory.iterdir()] == [size]


def test_tokens_stay_on_gpu_only_if_they_fit(monkeypatch):
    monkeypatch.setattr(torch.cuda, 'mem_get_info', lambda _: (1000, 8000))
    gpu, cpu = torch.device('cuda:1'), torch.device('cpu')
    assert [token_cache.select_cache_device(size, gpu) for size in (500, 501)] == [gpu, cpu]
    assert token_cache.select_cache_device(1, cpu) == cpu
