"""The pixel side of one cross-attention iteration (SPFormer's Eqs. 2-4).

Every projection is applied on the superpixel grid, so a superpixel's query or key is a vector
whose dot product with a normalized pixel is the attention score.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import is_tracing, uses_triton
from .grid import NORM_EPS, disable_autocast, get_cell_size, promote_to_float32, to_cells
from .neighbors import Neighbors

_CPU_PIXELS = 1 << 14


def cross_attend(
    pixels: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor,
    projected_qkv: Tensor,
    key_bias: Tensor | None = None,
    position_bias: Tensor | None = None,
    return_association: bool = False,
    backend: str = 'auto',
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Pool pixels into superpixels (Eq. 2) and, given ``key_bias``, update them (Eqs. 3, 4).

    The products run in the dtype of ``projected_qkv``. The pixels keep their own.

    Args:
        pixels: ``[B,H,W,C]``, whole cells. Scores read them after CPE and LayerNorm.
        conv_weight: ``[C,1,3,3]``, CPE's depthwise kernel with the skip in its center.
        conv_bias: ``[C]``.
        projected_qkv: ``[G,B,sh,sw,C]``, Eq. 2's queries for G heads. With ``key_bias`` it is
            ``[3G,B,sh,sw,C]``: the keys of Eq. 3 and the values of Eq. 4 follow.
        key_bias: ``[G,B,sh,sw,1]``, added to Eq. 3's scores.
        position_bias: ``[9,P]``, a constant added to all scores by a pixel's position in its cell.
        return_association: Without ``key_bias``, return an association too: the normalized
            weights with which Eq. 2 pools each pixel.
        backend: One of ``backend.BACKENDS``.

    Returns:
        The attention-weighted mean of each superpixel's normalized pixels ``[G,B,sh,sw,C]``,
        the new pixels ``[B,H,W,C]``, and the association ``[B,sh,sw,G,9,P]`` or None.
    """
    conv = (conv_weight, conv_bias)
    cell_size = get_cell_size(pixels.shape[1], projected_qkv.shape[2])
    max_row_bytes = 256 if cell_size <= 4 else 128 if cell_size <= 8 else 0
    fits_tile = pixels.shape[3] * projected_qkv.element_size() <= max_row_bytes
    has_kernel = key_bias is not None or not return_association
    if has_kernel and uses_triton('cross_attend', backend, pixels, fits_tile):
        fused = torch.ops.spformer_mm.cross_attend
        pooled, updated, association, _ = fused(
            pixels, *conv, projected_qkv, key_bias, position_bias
        )
        return (pooled, pixels, None) if key_bias is None else (pooled, updated, association)
    # On a CPU, a few images at a time: small temporaries are not paged in anew.
    eager_cpu = pixels.device.type == 'cpu' and not is_tracing()
    chunk_size = max(_CPU_PIXELS // (pixels.shape[1] * pixels.shape[2]), 1) if eager_cpu else 0
    with disable_autocast(pixels):
        if not chunk_size or len(pixels) <= chunk_size:
            return _compute_attention(
                pixels, *conv, projected_qkv, key_bias, position_bias, return_association
            )
        images = pixels.split(chunk_size)
        biases = [None] * len(images) if key_bias is None else key_bias.split(chunk_size, 1)
        parts = zip(images, projected_qkv.split(chunk_size, 1), biases, strict=True)
        means, updates, weights = zip(
            *(
                _compute_attention(x, *conv, o, b, position_bias, return_association)
                for x, o, b in parts
            ),
            strict=True,
        )
    if key_bias is None:
        return torch.cat(means, 1), pixels, torch.cat(weights) if return_association else None
    return torch.cat(means, 1), torch.cat(updates), torch.cat(weights)


def _compute_attention(
    pixels: Tensor,
    weight: Tensor,
    bias: Tensor,
    projected_qkv: Tensor,
    key_bias: Tensor | None,
    position_bias: Tensor | None,
    return_association: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    queries, *keys_and_values = [projected_qkv] if key_bias is None else projected_qkv.chunk(3)
    neighbors = Neighbors.from_values(queries)
    mask = (
        neighbors.mask
        if position_bias is None
        else neighbors.mask + position_bias.to(projected_qkv.dtype)
    )
    # Each large temporary is freed within its statement, so the next one reuses its memory.
    cells = _normalize_cells(pixels, weight, bias, *queries.shape[2:4]).to(projected_qkv.dtype)
    # Eq. 2's softmax is over a superpixel's nine cells, so the scores are regrouped twice.
    weights = neighbors.swap_pairs(neighbors.compute_scores(queries, cells, mask))
    weights = neighbors.swap_pairs(weights.flatten(4).softmax(4).view_as(weights))
    pooled = neighbors.sum_into((weights.flatten(3, 4) @ cells).unflatten(3, (-1, 9)))
    if key_bias is None:
        return (
            pooled,
            pixels,
            F.normalize(promote_to_float32(weights), 1, 4) if return_association else None,
        )
    keys, values = keys_and_values
    association = neighbors.compute_scores(keys, cells, neighbors.gather(key_bias) + mask).softmax(
        4
    )
    return pooled, add_to_pixels(pixels, association, values), association


def _normalize_cells(
    pixels: Tensor, weight: Tensor, bias: Tensor, rows: int, columns: int
) -> Tensor:
    """CPE and LayerNorm: ``[B,H,W,C]`` -> ``[B,sh,sw,P,C]``."""
    channels = pixels.shape[-1]
    cells = F.conv2d(pixels.permute(0, 3, 1, 2), weight, bias, padding=1, groups=channels)
    cells = to_cells(cells.permute(0, 2, 3, 1), rows, columns)
    # PyTorch vectorizes LayerNorm on CPUs only when it is given a weight and a bias.
    ones, zeros = (cells.new_full((channels,), n) if cells.is_cpu else None for n in (1, 0))
    return F.layer_norm(cells, (channels,), ones, zeros, NORM_EPS)


def add_to_pixels(pixels: Tensor, association: Tensor, values: Tensor) -> Tensor:
    """Eq. 4: ``[B,H,W,C]`` plus ``[G,B,sh,sw,C]`` spread by ``[B,sh,sw,G,9,P]``.

    A head's values are zero outside its own channels, so one product serves all heads.
    """
    gathered = Neighbors.from_values(values).gather(values).flatten(3, 4)
    update = association.flatten(3, 4).transpose(-1, -2).to(values.dtype) @ gathered
    update = update.unflatten(3, (get_cell_size(pixels.shape[1], values.shape[2]),) * 2).transpose(
        2, 3
    )
    return (pixels.reshape(update.shape) + update).reshape(pixels.shape)
