"""Reference SPFormer: projects every pixel, then multiplies cell by cell.

It is the tests' oracle and the benchmarks' baseline. It uses a module's weights and none of the
package's ops. ``test_cross_attention.py`` checks it against plain loops over Eqs. 2-4.
"""

import copy
import types

import torch
import torch.nn.functional as F

OFFSETS = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]


def shift_grid(grid, dy, dx, fill=0.0):
    """out[:, y, x] = grid[:, y + dy, x + dx]"""
    rows, columns = grid.shape[1:3]
    padded = F.pad(grid, (0, 0) * (grid.ndim - 3) + (1, 1, 1, 1), value=fill)
    return padded[:, 1 + dy : 1 + dy + rows, 1 + dx : 1 + dx + columns]


def gather_neighbors(grid, fill=0.0):
    """[B,sh,sw,G,D] -> [B,sh,sw,G,9,D]"""
    return torch.stack([shift_grid(grid, dy, dx, fill) for dy, dx in OFFSETS], 4)


def route_to_superpixels(partial_sums, fill=0.0):
    """[B,sh,sw,G,9,D] indexed by source cell -> [9,B,sh,sw,G,D] indexed by target superpixel."""
    pairs = zip(partial_sums.unbind(4), OFFSETS, strict=True)
    return torch.stack([shift_grid(partial_sum, -dy, -dx, fill) for partial_sum, (dy, dx) in pairs])


def split_into_cells(pixels, rows, columns, heads):
    """[B,H,W,G*D] -> [B,sh,sw,G,P,D]"""
    batch, height, width, _ = pixels.shape
    blocks = pixels.reshape(batch, rows, height // rows, columns, width // columns, heads, -1)
    return blocks.permute(0, 1, 3, 5, 2, 4, 6).flatten(4, 5)


def expand_heads(association, values, shape):
    """Eq. 1 per head: [B,sh,sw,G,P,9], [B,sh,sw,G,D] -> [B,H,W,G*D]"""
    cells = (association @ gather_neighbors(values)).unflatten(4, (shape[1] // values.shape[1], -1))
    return cells.permute(0, 1, 4, 2, 5, 3, 6).reshape(shape)


def expand(values, association):
    """Eq. 1 on NCHW maps."""
    (batch, _, height, width), (channels, rows, columns) = association.shape, values.shape[1:]
    weights = split_into_cells(association.permute(0, 2, 3, 1), rows, columns, 1)
    values = values.permute(0, 2, 3, 1)[:, :, :, None]
    return expand_heads(weights, values, (batch, height, width, channels)).permute(0, 3, 1, 2)


def add_position(features, conv):
    maps = features.permute(0, 3, 1, 2)
    embedding = F.conv2d(maps, conv.weight, conv.bias, padding=1, groups=conv.groups)
    return features + embedding.permute(0, 2, 3, 1)


def run_cross_attention(layer, pixels, tokens, return_association=False):
    """Eqs. 2-4 with the weights of a ``CrossAttention``. The association is [B,sh,sw,G,9,P]."""
    rows, columns, heads = *tokens.shape[1:3], layer.heads
    x = F.layer_norm(add_position(pixels, layer.pixel_position), pixels.shape[-1:], eps=1e-6)
    s = layer.token_norm(add_position(tokens, layer.token_position))
    scale = (pixels.shape[-1] // heads) ** -0.5

    position_bias = 0 if layer.place_bias is None else layer.place_bias

    def project_pixels(projection):
        return split_into_cells(projection(x), rows, columns, heads)

    def project_tokens(projection):
        return projection(s).unflatten(-1, (heads, -1))

    scores = (
        gather_neighbors(project_tokens(layer.token_query) * scale)
        @ project_pixels(layer.pixel_key).mT
        + position_bias
    )
    normalizer = route_to_superpixels(scores.logsumexp(-1, keepdim=True), -torch.inf).logsumexp(0)
    weights = (scores - gather_neighbors(normalizer, torch.inf)).exp()
    update = route_to_superpixels(weights @ project_pixels(layer.pixel_value)).sum(0).flatten(3)
    tokens = tokens + layer.token_gamma * update
    if not layer.updates_pixels:
        return (
            pixels,
            tokens,
            weights / weights.sum(4, keepdim=True) if return_association else None,
        )

    scores = (
        project_pixels(layer.pixel_query)
        @ gather_neighbors(project_tokens(layer.token_key) * scale).mT
    )
    off_grid = gather_neighbors(scores.new_zeros(1, rows, columns, 1, 1), -torch.inf).mT
    association = ((scores + off_grid).mT + position_bias).mT.softmax(-1)
    update = expand_heads(association, project_tokens(layer.token_value), pixels.shape)
    return pixels + layer.pixel_gamma * update, tokens, association.mT


def update_pixels(layer, pixels, tokens, association):
    association = association.mT
    values = layer.projection(layer.norm(tokens)).unflatten(-1, (association.shape[3], -1))
    return pixels + layer.pixel_gamma * expand_heads(association, values, pixels.shape)


def pool_initial_tokens(layer, pixels):
    projected = layer.projection(pixels.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    return F.avg_pool2d(projected, layer.cell_size)


def build_reference_model(model):
    """Return a copy of ``model`` that computes the equations as written."""
    forwards = dict(
        CrossAttention=run_cross_attention,
        PixelUpdate=update_pixels,
        PooledStart=pool_initial_tokens,
    )
    model = copy.deepcopy(model)
    for module in model.modules():
        if forward := forwards.get(type(module).__name__):
            module.forward = types.MethodType(forward, module)
    return model
