"""The nine neighbors of a cell, as index tables, so that each exchange is a single op.

Neighbors are row-major from (-1, -1). Per-superpixel tensors are ``[G,B,sh,sw,X]``, for G heads.
Per-neighbor tensors of cells are ``[B,sh,sw,G,9,X]``. A neighbor off the grid maps to
the cell itself, so callers must give it zero weight.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import is_tracing


class Neighbors(NamedTuple):
    sources: Tensor  # [B,sh,sw,G,9]: the superpixel's row that each cell reads
    opposites: Tensor  # [B,sh,sw,G,9]: the same pair of cells, indexed from the other one
    scatter_indices: Tensor  # [G,B,sh,sw,9]: the nine cells' rows that each superpixel receives
    on_grid: Tensor  # [sh,sw,1,9]: 1 or 0
    mask: Tensor  # [B,sh,sw,G,9,1]: 0 or minus infinity, to add to scores

    @classmethod
    def from_values(cls, values: Tensor) -> 'Neighbors':
        """Return the tables for the grid, device and dtype of ``[G,B,sh,sw,X]``."""
        build: Any = _build_tables if is_tracing() else _get_cached_tables
        return build(*values.shape[:4], values.device, values.dtype)

    def gather(self, values: Tensor) -> Tensor:
        """``[G,B,sh,sw,X]`` -> ``[B,sh,sw,G,9,X]``."""
        return _GatherSum.apply(values, self.sources[..., None], self.scatter_indices)

    def compute_scores(self, queries: Tensor, cells: Tensor, offset: Tensor) -> Tensor:
        """``[G,B,sh,sw,C]`` times ``[B,sh,sw,P,C]``, plus ``offset``: ``[B,sh,sw,G,9,P]``."""
        offset, gathered = (t.flatten(3, 4).flatten(0, 2) for t in (offset, self.gather(queries)))
        products = torch.baddbmm(offset, gathered, cells.flatten(0, 2).transpose(1, 2))
        return products.view(*self.sources.shape, -1)

    def sum_into(self, partial_sums: Tensor) -> Tensor:
        """``[B,sh,sw,G,9,X]`` -> ``[G,B,sh,sw,X]``: sum each superpixel's nine terms."""
        return _GatherSum.apply(partial_sums, self.scatter_indices, self.sources[..., None])

    def swap_pairs(self, partial_sums: Tensor) -> Tensor:
        """``[B,sh,sw,G,9,X]``: swap the entries of each pair of adjacent cells."""
        return _GatherSum.apply(partial_sums, self.opposites[..., None], self.opposites[..., None])


def _build_tables(
    heads: int, batch: int, rows: int, columns: int, device: torch.device, dtype: torch.dtype
) -> Neighbors:
    def make_index(axis: int, size: int) -> Tensor:
        return torch.arange(size, device=device).view(-1, *[1] * (4 - axis))

    image, row, column, head, k = map(make_index, range(5), (batch, rows, columns, heads, 9))
    y, x = row + k // 3 - 1, column + k % 3 - 1
    exists = (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
    cell = image * rows * columns + torch.where(exists, y * columns + x, row * columns + column)
    opposites = (cell * heads + head) * 9 + torch.where(exists, 8 - k, k)
    return Neighbors(
        sources=head * batch * rows * columns + cell,
        opposites=opposites,
        scatter_indices=opposites.permute(3, 0, 1, 2, 4).contiguous(),
        on_grid=exists.to(dtype),
        mask=torch.zeros_like(opposites, dtype=dtype).masked_fill(~exists, -torch.inf)[..., None],
    )


# A table created in inference mode could not be used by a later training step.
_get_cached_tables = lru_cache(16)(torch.inference_mode(False)(_build_tables))


@lru_cache(16)
def _get_bag_offsets(entries: int, device: torch.device) -> Tensor:
    return torch.arange(0, entries, 9, device=device)


def _sum_rows(values: Tensor, table: Tensor) -> Tensor:
    """Sum the rows of ``values`` for each entry of ``table``, ``[...,1]`` or ``[...,9]``."""
    rows = values.flatten(0, -2)
    if table.shape[-1] > 1 and not is_tracing():
        offsets = _get_bag_offsets(table.numel(), table.device)
        sums = F.embedding_bag(table.flatten(), rows.detach(), offsets, mode='sum')
        return sums.unflatten(0, table.shape[:-1])
    selected = rows.index_select(0, table.flatten()).unflatten(0, table.shape)
    return selected.sum(-2) if table.shape[-1] > 1 else selected.squeeze(-2)


class _GatherSum(torch.autograd.Function):
    """A gather whose gradient is another gather; autograd's would add atomically."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, table: Tensor, adjoint: Tensor) -> Tensor:
        ctx.save_for_backward(adjoint)
        return _sum_rows(values, table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _sum_rows(gradient, *ctx.saved_tensors), None, None
