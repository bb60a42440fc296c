from pathlib import Path

import cv2
import numpy as np
import timm
import torch
import torch.nn.functional as F
from scipy.spatial.distance import cdist

from spformer_mm.analysis.grad_cam import compute_resnet_cams, compute_spnet_cam
from spformer_mm.config.loading import load_config
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.fileio.encoding import write_image
from spformer_mm.models.spnet.cloud import pool_superpixels
from spformer_mm.superpixels import watershed

from ..support import build_from_config, randomize_parameters, run, write_tiny_spnet

SCENE = draw_scene(np.random.default_rng(0), 64)[0]
LABELS = torch.from_numpy(watershed(SCENE, 30))[None]


def build_spnet():
    config = write_tiny_spnet(Path.cwd(), 'model = dict(head=dict(num_classes=3))')
    return config, randomize_parameters(
        build_from_config(load_config(config).model, 'mmpretrain'), 0.5
    ).eval()


def test_grad_cam_matches_classifier_weights():
    """Both networks end in a mean and a linear layer, so the gradient is known."""
    model, image = build_spnet()[1], torch.randn(1, 3, 64, 64)
    features = model.backbone.compute_stage_outputs(image, LABELS)[-1].features
    model.head.fc.weight.data.abs_()
    cam, _ = compute_spnet_cam(model, image, LABELS, label=2)
    expected = features @ model.head.fc.weight[2] / len(features)
    torch.testing.assert_close(cam.unique(), expected.unique())
    assert all(len(cam[LABELS[0] == n].unique()) == 1 for n in LABELS.unique())

    resnet = timm.create_model('resnet10t', num_classes=3).eval()
    resnet.fc.weight.data.abs_()
    grid_cam, pooled, _ = compute_resnet_cams(resnet, image, LABELS, label=1)
    cells = torch.einsum('bchw,c->bhw', resnet.forward_features(image), resnet.fc.weight[1])
    expected = F.interpolate(cells[None], (64, 64), mode='bilinear')[0, 0]
    torch.testing.assert_close(grid_cam, expected / 4)
    is_inside = LABELS[0] == 7
    torch.testing.assert_close(
        pooled[is_inside][0] * len(LABELS.unique()), expected[is_inside].mean()
    )


def test_spnet_cam_uses_nearest_point():
    model, image = build_spnet()[1], torch.randn(1, 3, 64, 64)
    model.head.fc.weight.data.abs_()
    points = model.backbone.compute_stage_outputs(image, LABELS)[-1]
    values = points.features @ model.head.fc.weight[2] / len(points.features)
    _, cloud, rows = pool_superpixels(image, LABELS)
    nearest = cdist(cloud.positions, points.cloud.positions).argmin(1)
    cam, _ = compute_spnet_cam(model, image, LABELS, label=2)
    torch.testing.assert_close(cam, values[nearest][rows[0]])


def test_cam_command_draws_four_panels(capsys):
    config, model = build_spnet()
    torch.save({'state_dict': model.state_dict()}, 'spnet.pth')
    torch.save(timm.create_model('resnet50').state_dict(), 'resnet.pth')
    write_image(Path('a.png'), SCENE)
    command = ('cam', config, 'spnet.pth', 'a.png', '--resnet-checkpoint', 'resnet.pth')
    assert run(*command, '--stage', 0) == 0
    assert cv2.imread('cams/a.jpg').shape[1] == 4 * 224 + 12
    assert run(*command, '--label', 3) == 1 and '--label must be 0 to 2' in capsys.readouterr().err
