import itertools

import pytest
import torch

from spformer_mm.ops import Axis, associate, expand, pool, upsample
from spformer_mm.ops.association import compute_superpixel_map

from ..literal import OFFSETS


def expand_by_loops(values, association):
    (rows, columns), (height, width) = values.shape[2:], association.shape[2:]
    result = values.new_zeros(*values.shape[:2], height, width)
    for y, x, (k, (dy, dx)) in itertools.product(range(height), range(width), enumerate(OFFSETS)):
        row, column = y // (height // rows) + dy, x // (width // columns) + dx
        if 0 <= row < rows and 0 <= column < columns:
            result[:, :, y, x] += association[:, k, y, x, None] * values[:, :, row, column]
    return result


@pytest.mark.parametrize('grid, cell', [((1, 1), (4, 4)), ((2, 3), (2, 3)), ((4, 1), (1, 1))])
def test_expand_is_equation_1(grid, cell):
    values = torch.randn(2, 3, *grid, dtype=torch.float64, requires_grad=True)
    size = [n * side for n, side in zip(grid, cell, strict=True)]
    association = torch.rand(2, 9, *size, dtype=torch.float64, requires_grad=True)
    actual, expected = expand(values, association), expand_by_loops(values, association)
    torch.testing.assert_close(actual, expected)
    gradient = torch.randn_like(actual)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(result, (values, association), gradient)
            for result in (actual, expected)
        )
    )


@pytest.mark.parametrize('shape', [(1, 8, 8, 8), (1, 9, 7, 8), (2, 9, 8, 8), (9, 8, 8)])
def test_expand_rejects_invalid_shapes(shape):
    with pytest.raises(ValueError, match='association'):
        expand(torch.zeros(1, 3, 2, 2), torch.zeros(shape))


def test_associate_matches_softmax_over_neighbors():
    pixels, keys, bias = torch.randn(1, 5, 4, 6), torch.randn(1, 5, 2, 3), torch.randn(9, 4)
    association = associate(pixels, keys, bias)
    for y, x in itertools.product(range(4), range(6)):
        scores = torch.full((9,), -torch.inf)
        for k, (dy, dx) in enumerate(OFFSETS):
            if 0 <= y // 2 + dy < 2 and 0 <= x // 2 + dx < 3:
                key = keys[0, :, y // 2 + dy, x // 2 + dx]
                scores[k] = pixels[0, :, y, x] @ key + bias[k, y % 2 * 2 + x % 2]
        torch.testing.assert_close(association[0, :, y, x], scores.softmax(0))
        assert (association[0, :, y, x][scores.isinf()] == 0).all()


def test_pool_matches_dense_mean():
    association, pixels = (
        associate(torch.randn(1, 4, 6, 9), torch.randn(1, 4, 2, 3)),
        torch.randn(1, 5, 6, 9),
    )
    dense = expand_by_loops(torch.eye(6).view(1, 6, 2, 3), association).flatten(2)[0]
    expected = pixels.flatten(2) @ dense.T / dense.sum(1)
    torch.testing.assert_close(pool(pixels, association, 3).flatten(2), expected)


def test_superpixel_map_matches_dense_argmax():
    association = associate(torch.randn(2, 4, 12, 16) * 2, torch.randn(2, 4, 6, 8))
    one_hot = torch.eye(48).view(1, 48, 6, 8).expand(2, -1, -1, -1)
    weights = upsample(expand(one_hot, association), Axis(45, 0.25), Axis(63, 0.25))
    assert torch.equal(
        compute_superpixel_map(association, 2, Axis(45, 0.25), Axis(63, 0.25)), weights.argmax(1)
    )
