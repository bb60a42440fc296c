import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from spformer_mm.models.spformer.cross_attention import CrossAttention
from spformer_mm.ops import cross_attention

from .. import literal
from ..support import randomize_parameters


def compute_with_loops(layer, pixels, tokens):
    """Eqs. 2-4 for one image ``[H,W,C]``, a superpixel and a pixel at a time."""
    x = F.layer_norm(
        literal.add_position(pixels[None], layer.pixel_position)[0], pixels.shape[-1:], eps=1e-6
    )
    s = layer.token_norm(literal.add_position(tokens[None], layer.token_position)[0])
    cell, scale = len(pixels) // len(tokens), (pixels.shape[-1] // layer.heads) ** -0.5
    pixel_indices, cells = (
        list(itertools.product(*map(range, t.shape[:2]))) for t in (pixels, tokens)
    )

    def is_adjacent(i, p):
        return max(abs(i[0] // cell - p[0]), abs(i[1] // cell - p[1])) <= 1

    def compute_attention(query, keys, values):
        heads = zip(*(t.chunk(layer.heads, -1) for t in (query, keys, values)), strict=True)
        return torch.cat([(k @ q * scale).softmax(0) @ v for q, k, v in heads])

    new_pixels, new_tokens = pixels.clone(), tokens.clone()
    for p in cells:
        window = torch.stack([x[i] for i in pixel_indices if is_adjacent(i, p)])
        update = compute_attention(
            layer.token_query(s[p]), layer.pixel_key(window), layer.pixel_value(window)
        )
        new_tokens[p] += layer.token_gamma * update
    for i in pixel_indices:
        neighbors = torch.stack([s[p] for p in cells if is_adjacent(i, p)])
        update = compute_attention(
            layer.pixel_query(x[i]), layer.token_key(neighbors), layer.token_value(neighbors)
        )
        new_pixels[i] += layer.pixel_gamma * update
    return new_pixels, new_tokens


def make_inputs(batch, grid, cell):
    shapes = [(batch, grid[0] * cell, grid[1] * cell, 6), (batch, *grid, 12)]
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def test_reference_matches_loops():
    layer = randomize_parameters(CrossAttention(6, 12, 2, 1, True)).double()
    pixels, tokens = make_inputs(1, (3, 4), 2)
    expected = compute_with_loops(layer, pixels[0], tokens[0])
    torch.testing.assert_close(
        [t[0] for t in literal.run_cross_attention(layer, pixels, tokens)[:2]], expected
    )


@pytest.mark.parametrize('is_hooked', [False, True])
@pytest.mark.parametrize('updates', [True, False])
@pytest.mark.parametrize(
    'grid, cell, heads', [((1, 1), 4, 2), ((1, 5), 2, 1), ((4, 3), 4, 3), ((2, 2), 7, 2)]
)
def test_layer_matches_reference(grid, cell, heads, updates, is_hooked, monkeypatch):
    monkeypatch.setattr(cross_attention, '_CPU_PIXELS', 100)  # splits the larger batches
    layer = randomize_parameters(CrossAttention(6, 12, heads, 1, updates), 0.6).double()
    if is_hooked:
        layer.pixel_key.register_forward_hook(lambda *_: None)
    assert layer.is_fusable() != is_hooked
    pixels, tokens = make_inputs(3, grid, cell)
    layer.place_bias = torch.randn(9, cell**2).double() if heads != 1 else None
    actual, expected = (
        layer(pixels, tokens, True),
        literal.run_cross_attention(layer, pixels, tokens, True),
    )
    tolerances = dict(atol=1e-10, rtol=1e-10)
    torch.testing.assert_close(actual, expected, **tolerances)
    assert (actual[2][:, 0, :, :, :3] == 0).all()
    output_grads, leaves = (
        [torch.randn_like(t) for t in actual],
        [pixels, tokens, *layer.parameters()],
    )
    torch.testing.assert_close(
        *(torch.autograd.grad(r, leaves, output_grads) for r in (actual, expected)), **tolerances
    )


def test_large_scores_match_reference():
    layer = randomize_parameters(CrossAttention(6, 12, 2, 1, True), 10).double()
    pixels, tokens = make_inputs(1, (3, 3), 4)
    torch.testing.assert_close(
        layer(pixels, tokens)[:2], literal.run_cross_attention(layer, pixels, tokens)[:2]
    )


def test_backward_after_inference_mode():
    layer, arguments = CrossAttention(6, 12, 2, 1, True).double(), make_inputs(1, (5, 2), 2)
    with torch.inference_mode():
        layer(*arguments)
    assert torch.autograd.grad(layer(*arguments)[1].sum(), arguments[0])[0].abs().max() > 0


class LoraLinear(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, 2, bias=False)
        self.up = nn.Linear(2, base.out_features, bias=False)

    def forward(self, inputs):
        return self.base(inputs) + self.up(self.down(inputs))


@pytest.mark.parametrize('receiver', ['token', 'pixel'])
@pytest.mark.parametrize('role', ['query', 'key', 'value'])
def test_lora_adapter_equals_merged_weights(receiver, role):
    name, inputs = f'{receiver}_{role}', make_inputs(2, (2, 3), 2)
    layer = randomize_parameters(CrossAttention(6, 12, 2, 1, True)).double().requires_grad_(False)
    merged, adapter = copy.deepcopy(layer), LoraLinear(getattr(layer, name)).double()
    setattr(layer, name, adapter)
    getattr(merged, name).weight += (adapter.up.weight @ adapter.down.weight).detach()
    outputs = layer(*inputs)
    torch.testing.assert_close(outputs, merged(*inputs))
    sum(output.square().sum() for output in outputs).backward()
    assert adapter.down.weight.grad.any()


@pytest.mark.parametrize('name', ['pixel_position', 'pixel_value'])
def test_overridden_forward_is_called(name):
    layer = randomize_parameters(CrossAttention(6, 12, 2, 1, True)).double()
    inputs, module = make_inputs(1, (2, 2), 2), getattr(layer, name)
    before, forward = layer(*inputs)[1], module.forward
    module.forward = lambda features: -forward(features)
    assert not torch.allclose(layer(*inputs)[1], before)


def test_hooked_layer_keeps_float32_streams_under_autocast():
    layer = randomize_parameters(CrossAttention(6, 12, 2, 1, True))
    inputs = [tensor.float() for tensor in make_inputs(1, (2, 2), 2)]
    expected = layer(*inputs)[:2]
    layer.token_key.register_full_backward_hook(lambda *_: None)
    with torch.autocast('cpu', torch.bfloat16):
        torch.testing.assert_close(layer(*inputs)[:2], expected, atol=0.03, rtol=0)
