import numpy as np
import pytest
import torch

from spformer_mm.ops import backend
from spformer_mm.ops.point_features import gather_rows
from spformer_mm.ops.points import RESOLUTION, find_nearest_neighbors, sample_farthest_points

DEVICE = torch.device('cuda' if torch.cuda.is_available() else 'cpu')


def make_clouds(sizes, spacing=1):
    """A coarse spacing makes many distances tie."""
    positions = torch.randint(RESOLUTION // spacing, (len(sizes), max(sizes), 2)) * spacing
    return positions, torch.arange(max(sizes)) < torch.tensor(sizes)[:, None]


@pytest.mark.parametrize('spacing', [1, 400])
def test_knn_matches_stable_argsort(spacing):
    positions, valid = make_clouds([30, 4, 1], spacing)
    actual = find_nearest_neighbors(positions, valid, 9)
    for image, size in enumerate(valid.sum(1).tolist()):
        points = positions[image, :size].numpy()
        order = np.argsort(((points[:, None] - points) ** 2).sum(-1), kind='stable')[:, :9]
        assert np.array_equal(actual[image, :size, : min(size, 9)], order)


def test_farthest_points_match_definition():
    positions, valid = make_clouds([40, 12])
    for points, size, indices in zip(
        positions, [40, 12], sample_farthest_points(positions, valid, 10), strict=True
    ):
        distances = torch.cdist(points[:size].double(), points[:size].double())
        assert indices.tolist() == [
            0,
            *(distances[indices[:n]].amin(0).argmax() for n in range(1, 10)),
        ]


@pytest.mark.parametrize('name', ['mmcv', 'cuda'])
def test_unavailable_backend_raises(name):
    if name == 'mmcv' and not backend.get_unavailable_reason(name, DEVICE):
        pytest.skip('mmcv has its ops here')
    with pytest.raises(ValueError, match='ops_backend'):
        backend.set_backend(torch.nn.Identity(), name, DEVICE)


@pytest.mark.gpu
class TestMmcvParity:
    @staticmethod
    def run_both_backends(function):
        if reason := backend.get_unavailable_reason('mmcv', DEVICE):
            pytest.skip(reason)
        return function('torch'), function('mmcv')

    @pytest.mark.parametrize('k', [9, 60])
    def test_neighbors(self, k):
        positions, valid = (tensor.cuda() for tensor in make_clouds([784, 300, 70], spacing=96))
        assert torch.equal(
            *self.run_both_backends(
                lambda name: find_nearest_neighbors(positions, valid, k, name)[valid]
            )
        )

    def test_farthest_points(self):
        positions, valid = (tensor.cuda() for tensor in make_clouds([784, 300]))
        assert torch.equal(
            *self.run_both_backends(lambda name: sample_farthest_points(positions, valid, 49, name))
        )

    @pytest.mark.parametrize('shape', [(500,), (500, 9), (300_000, 9)])
    def test_gathering(self, shape):
        features = torch.randn(1000, 4, device='cuda', requires_grad=True)
        index, output_gradient = (
            torch.randint(1000, shape, device='cuda'),
            torch.randn(*shape, 4, device='cuda'),
        )

        def gather(name):
            rows = gather_rows(features, index, name)
            return rows, torch.autograd.grad(rows, features, output_gradient)

        torch.testing.assert_close(*self.run_both_backends(gather), atol=1e-2, rtol=1e-4)
