"""Superpixel cross-attention (SCA), with every projection on the superpixel grid."""

from typing import Any

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from spformer_mm.checkpoints.migration import add_missing_weights
from spformer_mm.ops.cross_attention import add_to_pixels, cross_attend
from spformer_mm.ops.grid import (
    NORM_EPS,
    disable_autocast,
    from_cells,
    promote_to_float32,
    to_cells,
)
from spformer_mm.ops.neighbors import Neighbors

BUILDER_ARGUMENTS = ('pixel_dim', 'token_dim', 'heads', 'layer_scale', 'updates_pixels')
_PROJECTIONS = (
    *('token_query', 'pixel_key', 'pixel_value'),
    *('pixel_query', 'token_key', 'token_value'),
)


class ConvPosition(nn.Conv2d):
    """Convolutional position embedding (CPE): ``x + depthwise_conv3x3(x)`` on ``[B,H,W,C]``."""

    bias: Tensor
    skip: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1, groups=channels)
        self.register_buffer('skip', F.pad(torch.ones(1), (4, 4)), persistent=False)

    def fuse_skip(self) -> Tensor:
        # The flat view gives the gradient the weight's strides, as DDP's buckets expect.
        return (self.weight.flatten(1) + self.skip).view_as(self.weight)

    def forward(self, features: Tensor) -> Tensor:
        maps = features.permute(0, 3, 1, 2)
        return self._conv_forward(maps, self.fuse_skip(), self.bias).permute(0, 2, 3, 1)


def _is_unmodified(layer: Any, cls: Any) -> bool:
    """Return whether reading ``layer``'s weights is equivalent to calling it."""
    return type(layer) is cls and not (
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or 'forward' in layer.__dict__
        or hasattr(layer.weight, '__tensor_flatten__')  # A subclass, such as a quantized weight.
    )


@MODELS.register_module()
class CrossAttention(nn.Module):
    """One SCA iteration on superpixels S and pixels I, with softmaxes over adjacent i and p.

    Eq. 2 is ``S_p += gamma sum_i softmax_i(q(S_p) . k(I_i)) v(I_i)``. If ``updates_pixels``, Eq. 3
    is ``A_ip = softmax_p(q(I_i) . k(S_p))`` and Eq. 4 is ``I_i += gamma sum_p A_ip v(S_p)``.
    Keys have no bias, because it cancels in the softmax. The pixels' LayerNorm has no affine
    parameters, because only linear layers read it.

    The fused path reads the weights of the projections and of the pixels' CPE. If any of these
    layers is replaced, wrapped or hooked, all of them are called instead.
    """

    no_bias: Tensor
    place_bias: Tensor | None

    ops_backend = 'auto'

    def __init__(
        self, pixel_dim: int, token_dim: int, heads: int, layer_scale: float, updates_pixels: bool
    ) -> None:
        super().__init__()
        self.register_buffer('place_bias', None)  # [9,P], set by SPFormer's ``locality``.
        self.heads = heads
        self.scale = (pixel_dim // heads) ** -0.5
        self.updates_pixels = updates_pixels
        self.pixel_position = ConvPosition(pixel_dim)
        self.token_position = ConvPosition(token_dim)
        self.token_norm = nn.LayerNorm(token_dim, eps=NORM_EPS)
        self.token_query = nn.Linear(token_dim, pixel_dim)
        self.pixel_key = nn.Linear(pixel_dim, pixel_dim, bias=False)
        self.pixel_value = nn.Linear(pixel_dim, token_dim)
        self.token_gamma = nn.Parameter(torch.full((token_dim,), float(layer_scale)))
        if updates_pixels:
            self.pixel_query = nn.Linear(pixel_dim, pixel_dim)
            self.token_key = nn.Linear(token_dim, pixel_dim, bias=False)
            self.token_value = nn.Linear(token_dim, pixel_dim)
            self.pixel_gamma = nn.Parameter(torch.full((pixel_dim,), float(layer_scale)))
            self.register_buffer('no_bias', torch.zeros(pixel_dim), persistent=False)

    def forward(
        self, pixels: Tensor, tokens: Tensor, return_association: bool = False
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return updated pixels ``[B,H,W,Cp]`` and tokens ``[B,sh,sw,Cs]``, and A or None.

        A is ``[B,sh,sw,G,9,P]``. Without ``updates_pixels``, it needs ``return_association``.
        """
        with disable_autocast(tokens):
            normalized = self.token_norm(self.token_position(tokens))
        if not self.is_fusable():
            return self._call_layers(pixels, tokens, normalized, return_association)
        position = self.pixel_position.fuse_skip(), self.pixel_position.bias
        projections = self._project_tokens(normalized)
        pooled, pixels, association = cross_attend(
            pixels, *position, *projections, self.place_bias, return_association, self.ops_backend
        )
        # The attention weights sum to one, so the value projection commutes with the pooling.
        weight, bias = map(self._split_heads, (self.pixel_value.weight, self.pixel_value.bias))
        update = torch.baddbmm(bias.unsqueeze(1), pooled.flatten(1, 3), weight.transpose(1, 2))
        update = update.transpose(0, 1) * self._split_heads(self.token_gamma)
        return pixels, (tokens.reshape(update.shape) + update).reshape(tokens.shape), association

    def is_fusable(self) -> bool:
        """Return whether ``forward`` takes the fused path."""
        names = _PROJECTIONS if self.updates_pixels else _PROJECTIONS[:3]
        return _is_unmodified(self.pixel_position, ConvPosition) and all(
            _is_unmodified(self._modules[name], nn.Linear) for name in names
        )

    def _call_layers(
        self, pixels: Tensor, tokens: Tensor, normalized: Tensor, return_association: bool
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Compute Eqs. 2-4 as written. ``normalized`` is the tokens after CPE and LayerNorm."""
        features = F.layer_norm(self.pixel_position(pixels), pixels.shape[3:], eps=NORM_EPS)

        def project_pixels(layer: nn.Module) -> Tensor:  # [B,sh,sw,G,P,D]
            cells = to_cells(layer(features), *tokens.shape[1:3])
            return cells.unflatten(4, (self.heads, -1)).transpose(3, 4)

        def project_tokens(layer: nn.Module) -> Tensor:  # [G,B,sh,sw,D]
            return layer(normalized).unflatten(3, (self.heads, -1)).movedim(3, 0)

        queries = project_tokens(self.token_query)
        neighbors = Neighbors.from_values(queries)
        mask = neighbors.mask if self.place_bias is None else neighbors.mask + self.place_bias
        scores = neighbors.gather(queries * self.scale) @ project_pixels(self.pixel_key).mT + mask
        weights = neighbors.swap_pairs(scores).flatten(4).softmax(4).view_as(scores)
        weights = neighbors.swap_pairs(weights)
        update = neighbors.sum_into(weights @ project_pixels(self.pixel_value))
        tokens = tokens + self.token_gamma * update.movedim(0, 3).flatten(3)
        if not self.updates_pixels:
            association = F.normalize(promote_to_float32(weights), 1, 4)
            return pixels, tokens, association if return_association else None
        keys = neighbors.gather(project_tokens(self.token_key) * self.scale)
        association = (keys @ project_pixels(self.pixel_query).mT + mask).softmax(4)
        update = association.mT @ neighbors.gather(project_tokens(self.token_value))
        update = from_cells(update.transpose(3, 4).flatten(4), *pixels.shape[1:3])
        return pixels + self.pixel_gamma * update, tokens, association

    def _load_from_state_dict(self, weights: dict, prefix: str, *others: Any) -> None:
        # The upstream Runner and load_state_dict bypass load_weights, which also migrates.
        add_missing_weights(weights, self.state_dict(prefix=prefix))
        super()._load_from_state_dict(weights, prefix, *others)

    def _project_tokens(self, normalized: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return ``cross_attend``'s token inputs: ``[G or 3G,B,sh,sw,Cp]``, and a bias or None.

        ``v . (W x) = (W^T v) . x``, so the pixels' projection W is applied to the tokens instead.
        """
        weight: Tensor = self.token_query.weight
        bias: Tensor = self.token_query.bias
        pixel_weight = self.pixel_key.weight * self.scale
        if self.updates_pixels:
            weight = torch.cat([weight, self.token_key.weight, self.token_value.weight])
            bias = torch.cat([bias, self.no_bias, self.token_value.bias])
            queries = self.pixel_query.weight * self.scale
            pixel_weight = torch.cat([pixel_weight, queries, self.pixel_gamma.diag()])
        vectors = F.linear(normalized.flatten(0, 2), weight, bias)
        vectors = vectors.unflatten(1, (-1, pixel_weight.shape[1] // self.heads)).transpose(0, 1)
        projected_qkv = vectors @ pixel_weight.unflatten(0, (-1, vectors.shape[2]))
        projected_qkv = projected_qkv.unflatten(1, normalized.shape[:3])
        if not self.updates_pixels:
            return projected_qkv, None
        keys = vectors[self.heads : 2 * self.heads]
        key_bias = keys @ self._split_heads(self.pixel_query.bias * self.scale).unsqueeze(2)
        return projected_qkv, key_bias.unflatten(1, normalized.shape[:3])

    def _split_heads(self, parameter: Tensor) -> Tensor:
        return parameter.unflatten(0, (self.heads, -1))


def build_cross_attention(config: dict | None, *arguments: Any) -> nn.Module:
    """Build one iteration from a backbone's ``cross_attention`` and the ``BUILDER_ARGUMENTS``."""
    options = dict(zip(BUILDER_ARGUMENTS, arguments, strict=True))
    return MODELS.build({**options, **(config or {'type': CrossAttention})})


class PixelUpdate(nn.Module):
    """Eq. 1 between stages: ``I_i += gamma sum_p A_ip W S_p``, with ``CrossAttention``'s shapes."""

    def __init__(self, pixel_dim: int, token_dim: int, layer_scale: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(token_dim, eps=NORM_EPS)
        self.projection = nn.Linear(token_dim, pixel_dim)
        self.pixel_gamma = nn.Parameter(torch.full((pixel_dim,), float(layer_scale)))

    def forward(self, pixels: Tensor, tokens: Tensor, association: Tensor) -> Tensor:
        heads = (association.shape[3], -1)
        values = self.projection(self.norm(tokens)).flatten(0, 2).unflatten(1, heads)
        scaled = values.transpose(0, 1) @ self.pixel_gamma.diag().unflatten(0, heads)
        return add_to_pixels(pixels, association, scaled.unflatten(1, tokens.shape[:3]))
