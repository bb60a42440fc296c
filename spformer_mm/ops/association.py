"""Eq. 1 of SPFormer, and the softmax that makes its association."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import get_compute_dtype, uses_triton
from .grid import from_cells, promote_to_float32, to_cells
from .neighbors import Neighbors
from .upsampling import Axis, upsample_argmax


def _to_single_head(maps: Tensor) -> Tensor:
    """``[B,C,sh,sw]`` -> ``[1,B,sh,sw,C]``."""
    return maps.permute(0, 2, 3, 1).unsqueeze(0)


def compute_log_bilinear_weights(cell_size: int) -> Tensor:
    """``[9,P]`` scores whose softmax is nearly bilinear upsampling, with no weight quite zero."""
    positions = (torch.arange(cell_size) + 0.5) / cell_size - 0.5
    log_weights = (1 - (positions - torch.arange(-1, 2)[:, None]).abs()).clamp(min=0.02).log()
    return (log_weights[:, None, :, None] + log_weights[None, :, None, :]).reshape(9, -1)


def associate(pixels: Tensor, keys: Tensor, bias: Tensor | None = None) -> Tensor:
    """Softmax of ``pixel . key`` over each pixel's nine superpixels.

    Args:
        pixels: ``[B,C,H,W]``, whole cells.
        keys: ``[B,C,sh,sw]``, already scaled.
        bias: ``[9,P]``, added by a pixel's position in its cell.

    Returns:
        ``[B,9,H,W]``, exactly zero off the grid.
    """
    rows, columns = keys.shape[-2:]
    cells = to_cells(pixels.permute(0, 2, 3, 1), rows, columns)
    neighbors = Neighbors.from_values(keys := _to_single_head(keys))
    scores = neighbors.compute_scores(
        keys, cells, neighbors.mask if bias is None else neighbors.mask + bias
    )
    weights = promote_to_float32(scores).softmax(4).squeeze(3).transpose(-1, -2)
    return from_cells(weights, *pixels.shape[-2:]).permute(0, 3, 1, 2)


def expand(values: Tensor, association: Tensor, backend: str = 'auto') -> Tensor:
    """Eq. 1: each pixel is the weighted sum of its nine superpixels.

    Args:
        values: ``[B,C,sh,sw]``.
        association: ``[B,9,H,W]``, with H and W multiples of sh and sw. The neighbors are
            row-major from (-1,-1); those off the grid add nothing.
        backend: One of ``backend.BACKENDS``.

    Returns:
        ``[B,C,H,W]``.
    """
    if values.ndim != 4 or association.ndim != 4 or association.shape[:2] != (values.shape[0], 9):
        raise ValueError(
            'values must be [B,C,sh,sw] and association [B,9,H,W]; '
            f'got {list(values.shape)} and {list(association.shape)}'
        )
    rows, columns = values.shape[-2:]
    height, width = association.shape[-2:]
    if height % rows or width % columns:
        raise ValueError(
            f'the size of association must be a multiple of {rows}x{columns}; got {height}x{width}'
        )
    association = association.permute(0, 2, 3, 1)
    if uses_triton('expand', backend, values, (height // rows) * (width // columns) <= 256):
        values = values.permute(0, 2, 3, 1).to(get_compute_dtype(values))
        return torch.ops.spformer_mm.expand(values, association).permute(0, 3, 1, 2)
    neighbors = Neighbors.from_values(values := _to_single_head(values))
    weights = to_cells(association.to(values.dtype), rows, columns) * neighbors.on_grid
    return from_cells(weights @ neighbors.gather(values).squeeze(3), height, width).permute(
        0, 3, 1, 2
    )


def pool(pixels: Tensor, association: Tensor, cell_size: int) -> Tensor:
    """Each superpixel's weighted mean: ``[B,C,H,W]``, ``[B,9,H,W]`` -> ``[B,C,sh,sw]``."""
    rows, columns = (side // cell_size for side in pixels.shape[2:])
    weights = to_cells(association.permute(0, 2, 3, 1), rows, columns)
    neighbors = Neighbors.from_values(weights[None, ..., 0])
    weights = (weights * neighbors.on_grid).transpose(-1, -2)
    sums = weights.to(pixels.dtype) @ to_cells(pixels.permute(0, 2, 3, 1), rows, columns)
    sums, masses = (
        neighbors.sum_into(promote_to_float32(terms).unsqueeze(3)).squeeze(0)
        for terms in (sums, weights.sum(-1, keepdim=True))
    )
    return (sums / masses.clamp(min=1e-8)).permute(0, 3, 1, 2)


def compute_cell_indices(axis: Axis, cell_size: int) -> Tensor:
    """Return the index of the cell that contains each image pixel along ``axis``."""
    return ((torch.arange(axis.size) + 0.5) * axis.step / cell_size).long()


def compute_superpixel_map(
    association: Tensor, cell_size: int, row_axis: Axis, column_axis: Axis
) -> Tensor:
    """Eq. 5 at image resolution: ``[B,9,h,w]`` -> each pixel's superpixel ``[B,H,W]``, row-major.

    Channel k means another superpixel in each cell, so it cannot be interpolated. Coloring
    the grid with period 5 gives channels that can: a pixel is within reach of one superpixel
    of each color.
    """
    rows, columns = (side // cell_size for side in association.shape[2:])
    y, x = (torch.arange(n, device=association.device) for n in (rows, columns))
    colors = F.one_hot(y[:, None] % 5 * 5 + x % 5, 25).permute(2, 0, 1).to(association)
    color_weights = expand(colors.expand(len(association), -1, -1, -1), association, 'torch')
    color = upsample_argmax(color_weights, row_axis, column_axis, 'torch')
    y, x = (
        compute_cell_indices(axis, cell_size).to(color.device) for axis in (row_axis, column_axis)
    )
    row = y[:, None] + (color // 5 - y[:, None] + 2) % 5 - 2
    return row * columns + x + (color % 5 - x + 2) % 5 - 2
