from pathlib import Path

import numpy as np
import torch
from skimage.measure import label

from spformer_mm.datasets.superpixel_inputs import PackSuperpixels
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.models.spformer.variants import SuperTokenViT
from spformer_mm.models.spnet.ssn import SSN, run_soft_slic

from .. import literal
from ..support import ARCH, build_seg_samples, evaluate_metrics, run, write_child_config


def test_soft_slic_matches_dense_soft_kmeans():
    features = torch.randn(1, 3, 8, 6, dtype=torch.float64)
    superpixels = torch.eye(12, dtype=torch.float64).view(1, 12, 4, 3)
    is_neighbor = literal.expand(superpixels, torch.ones(1, 9, 8, 6).double()).flatten(2)[0].bool()
    points = features.flatten(2)[0].T
    centers = torch.nn.functional.avg_pool2d(features, 2).flatten(2)[0].T
    for _ in range(3):
        weights = (
            (-torch.cdist(centers, points).square())
            .masked_fill(~is_neighbor, -torch.inf)
            .softmax(0)
        )
        centers = weights @ points / weights.sum(1, keepdim=True)
    torch.testing.assert_close(
        literal.expand(superpixels, run_soft_slic(features, 2, 3)).flatten(2)[0], weights
    )


def test_ssn_learns_texture_boundaries():
    labels = (torch.arange(24) >= 11).long().expand(2, 24, 24)
    images = torch.randn(2, 3, 24, 24) * (0.1 + 0.3 * labels[:, None])
    model, losses = SSN(iterations=2), []
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(30):
        optimizer.zero_grad()
        losses.append(model(images, build_seg_samples(labels), mode='loss')['loss_rebuild'])
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2


def test_trained_ssn_generates_superpixels(scenes):
    loaders = [f'{split}_dataloader = dict(num_workers=0)' for split in ('train', 'val', 'test')]
    config = write_child_config(
        Path.cwd(), 'spnet/ssn.py', *loaders, 'train_cfg = dict(max_iters=2)'
    )
    assert run('train', config, '--data-root', scenes, '--work-dir', 'run') == 0
    assert 90 < evaluate_metrics(config, 'run/iter_2.pth')['mIoU'] < 100

    image = draw_scene(np.random.default_rng(0))[0][:70, :45]
    packed = PackSuperpixels('ssn', checkpoint='run/iter_2.pth', n=50)({'img': image})
    labels = packed['data_samples'].superpixels.numpy()
    assert labels.shape == (70, 45) and 35 <= labels.max() + 1 <= 70
    assert label(labels, background=-1, connectivity=1).max() == labels.max() + 1


def test_association_grad_controls_gradient():
    for requires_grad in (False, True):
        (step,) = SuperTokenViT(arch=ARCH, association_grad=requires_grad).stages['0'].iterations
        association = step(torch.randn(1, 8, 8, 8), torch.randn(1, 2, 2, 24))[2]
        assert association.requires_grad == requires_grad
        torch.testing.assert_close(association.sum(4), torch.ones(1, 2, 2, 1, 16))
