import pytest
import torch
import torch.nn.functional as F

from spformer_mm.ops import onednn


@pytest.fixture(autouse=True)
def force_onednn(monkeypatch):
    monkeypatch.setattr(onednn, 'PREFERS_ONEDNN', True)


def assert_same_with_gradients(function, reference, inputs, tolerance):
    actual = function(*inputs)
    expected = reference(*(tensor.double() for tensor in inputs))
    direction = torch.randn_like(actual)
    for one, other in zip(
        (actual, *torch.autograd.grad(actual, inputs, direction)),
        (expected, *torch.autograd.grad(expected, inputs, direction.double())),
        strict=True,
    ):
        assert (one - other).abs().max() < tolerance * other.abs().max()


@pytest.mark.parametrize('shape', [(3, 5), (2, 70), (2, 9, 11)])
def test_linear_matches_torch(shape):
    inputs = [torch.randn(size, requires_grad=True) for size in ((*shape, 12), (7, 12), (7,))]
    assert_same_with_gradients(onednn.linear, F.linear, inputs, 1e-5)


@pytest.mark.parametrize('tokens', [5, 300, 515])
@pytest.mark.parametrize(('dtype', 'tolerance'), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_attention_matches_torch(tokens, dtype, tolerance):
    inputs = torch.randn(2, tokens, 3, 2, 8, dtype=dtype, requires_grad=True).permute(2, 0, 3, 1, 4)
    reference = F.scaled_dot_product_attention
    assert_same_with_gradients(onednn.attention, reference, inputs.unbind(), tolerance)
