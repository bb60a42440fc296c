import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from spformer_mm.config.loading import load_config
from spformer_mm.errors import UserError
from spformer_mm.models.spnet.backbone import SPNet
from spformer_mm.models.spnet.cloud import PointCloud, pool_superpixels
from spformer_mm.models.spnet.downsampling import METHODS, Downsample
from spformer_mm.models.spnet.point_conv import PointConv
from spformer_mm.ops.points import RESOLUTION
from spformer_mm.superpixels import patches, watershed

from ..support import build_from_config, randomize_parameters
from .literal_point_conv import point_conv


def make_cloud(*sizes):
    image = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return PointCloud(torch.randint(RESOLUTION, (sum(sizes), 2)), image, len(sizes))


def build_small_spnet(method='grid-mean'):
    shape = dict(stem_channels=(4,), widths=(6, 8, 8), depths=(1, 1, 1), grids=(8, 4, 2))
    return randomize_parameters(SPNet(downsample=method, out_channels=8, **shape), 0.5)


def make_label_maps(height=17, width=33):
    """Cover many superpixels, tied distances, fewer than K, one, id gaps and a constant image."""
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    maps = [watershed(noise, 50), patches(noise, 32), patches(noise, 3), patches(noise, 1)]
    maps += [watershed(noise, 20) * 1000003 + 7, watershed(0 * noise, 20)]
    return torch.from_numpy(np.stack(maps))


def test_pooling_matches_equation_1():
    labels, features = make_label_maps(), torch.randn(6, 5, 17, 33, dtype=torch.float64)
    pooled, cloud, rows = pool_superpixels(features, labels)
    assert len(pooled) == sum(len(each.unique()) for each in labels)
    for image in range(6):
        for label in labels[image].unique():
            inside = labels[image] == label
            (row,) = rows[image][inside].unique()
            torch.testing.assert_close(pooled[row], features[image][:, inside].mean(1))
            center = (inside.nonzero() + 0.5).mean(0) / 33
            assert (cloud.positions[row] - center * RESOLUTION).abs().max() < 2
            assert cloud.image_indices[row] == image


def test_point_conv_matches_equation_2():
    cloud, layer = make_cloud(20, 4, 1), randomize_parameters(PointConv(5, 7, 8)).double()
    features = torch.randn(25, 5, dtype=torch.float64, requires_grad=True)
    neighborhood = cloud.find_neighborhood(9, grid_size=4)
    actual, expected = layer(features, neighborhood), point_conv(layer, features, neighborhood)
    torch.testing.assert_close(actual, expected)
    output_grad, leaves = torch.randn_like(actual), [features, *layer.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(r, leaves, output_grad) for r in (actual, expected))
    )
    for point in (0, 21, 24):
        offsets = (cloud.positions - cloud.positions[point]).double() * 4 / RESOLUTION
        members = (cloud.image_indices == cloud.image_indices[point]).nonzero()[:, 0]
        basis = layer.kernels.weight.view(7, 8, 5).transpose(1, 2)
        nearest = members[offsets[members].norm(dim=1).argsort()[:9]]
        loop_result = sum(basis @ layer.hidden(offsets[n]).relu() @ features[n] for n in nearest)
        torch.testing.assert_close(actual[point], loop_result, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize('method', METHODS[:3])
def test_grid_downsampling_matches_equation_3(method):
    cloud, features = make_cloud(30, 2), torch.randn(32, 3)
    downsampled, result = Downsample(method, 4)(features, cloud)
    cells = torch.cat([cloud.image_indices[:, None], cloud.positions // (RESOLUTION // 4)], 1)
    assert len(downsampled) == len(cells.unique(dim=0)) < 32
    for row, cell in enumerate(cells.unique(dim=0)):
        inside = (cells == cell).all(1)
        distances = (cloud.positions[inside] - (cell[1:] + 0.5) * RESOLUTION / 4).norm(dim=1)
        members = features[inside]
        expected = {
            'grid-mean': members.mean(0),
            'grid-max': members.amax(0),
            'grid-mid': members[distances.argmin()],
        }
        torch.testing.assert_close(downsampled[row], expected[method])
        assert result.image_indices[row] == cell[0]


@pytest.mark.parametrize('method', METHODS[3:])
def test_sampling_selects_distinct_valid_points(method):
    cloud = make_cloud(30, 2, 9)
    rows, result = Downsample(method, 3)(torch.arange(41.0)[:, None], cloud)
    assert result.image_indices.bincount().tolist() == [9, 2, 9] and len(rows.unique()) == 20
    assert torch.equal(result.positions, cloud.positions[rows[:, 0].long()])


@pytest.mark.parametrize('method', METHODS)
@torch.no_grad()
def test_output_is_invariant_to_batch_and_numbering(method):
    net, images, labels = (
        build_small_spnet(method).eval(),
        torch.randn(6, 3, 17, 33),
        make_label_maps(),
    )
    (batched,) = net(images, labels)
    assert batched.isfinite().all() and batched.std(0).max() > 1e-3
    for image, label, expected in zip(images, labels, batched, strict=True):
        shuffled = torch.randperm(100)[label.unique(return_inverse=True)[1]]
        torch.testing.assert_close(net(image[None], shuffled[None])[0][0], expected)


@pytest.mark.parametrize('method', METHODS)
@pytest.mark.parametrize('rows', [slice(None), slice(3, 4)], ids=['mixed', 'one point'])
def test_edge_case_batches_train_in_bf16(method, rows):
    net = build_small_spnet(method)
    with torch.autocast('cpu', torch.bfloat16):
        (features,) = net(torch.randn(6, 3, 17, 33)[rows], make_label_maps()[rows])
    features.float().square().sum().backward()
    assert features.isfinite().all() and all(p.grad.isfinite().all() for p in net.parameters())


@pytest.mark.parametrize(
    'name, millions, gflops', [('imagenet', 21.15, 6.98), ('imagenet_lite', 13.40, 3.46)]
)
def test_size_matches_paper(name, millions, gflops):
    model = build_from_config(load_config(f'spnet/{name}').model, 'mmpretrain')
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, rel=0.03)
    labels = torch.from_numpy(patches(np.zeros((224, 224, 3), np.uint8)))
    with FlopCounterMode(display=False) as counter:
        model.head(model.backbone(torch.randn(1, 3, 224, 224), labels[None]))
    assert 1e9 < counter.get_total_flops() / 2 <= gflops * 1e9


def test_batch_augments_and_missing_label_maps_raise():
    config = load_config('spnet/mnist_7_grid_mean').model
    with pytest.raises(UserError, match='PackSuperpixels'):
        build_from_config(config, 'mmpretrain')(torch.zeros(1, 1, 28, 28))
    config.train_cfg = dict(augments=dict(type='CutMix', alpha=1.0))
    with pytest.raises(UserError, match='CutMix'):
        build_from_config(config, 'mmpretrain')


def test_positions_are_isotropic():
    labels = torch.arange(12).view(1, 2, 6).repeat_interleave(4, 1).repeat_interleave(4, 2)
    positions = pool_superpixels(torch.zeros(1, 1, 8, 24), labels)[1].positions
    right, below = (positions[n] - positions[0] for n in (1, 6))
    assert right[1] > 0 and (right - below.flip(0)).abs().max() <= 1
