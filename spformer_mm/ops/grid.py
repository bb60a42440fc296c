"""The superpixel grid: padding to whole cells, and the pixels of each cell."""

import torch
import torch.nn.functional as F
from torch import Tensor

NORM_EPS = 1e-6  # Of every LayerNorm, in the PyTorch versions and the kernels.


def ceil_div(size: int, step: int) -> int:
    return (size + step - 1) // step


def pad_to(images: Tensor, height: int, width: int) -> Tensor:
    """Zero-pad ``[..., H, W]`` at the bottom and right."""
    if tuple(images.shape[-2:]) == (height, width):
        return images
    return F.pad(images, (0, width - images.shape[-1], 0, height - images.shape[-2]))


def pad_to_multiple(images: Tensor, step: int) -> Tensor:
    """Zero-pad ``[..., H, W]`` at the bottom and right, up to whole steps."""
    height, width = (ceil_div(size, step) * step for size in images.shape[-2:])
    return pad_to(images, height, width)


def get_cell_size(pixels: int, cells: int) -> int:
    # Traced with symbolic sizes, the quotient is still a constant; int() tells the tracer so.
    return int(pixels // cells)


def to_cells(pixels: Tensor, rows: int, columns: int) -> Tensor:
    """``[B,H,W,C]`` -> ``[B,sh,sw,P,C]``, with the P pixels of a cell row-major."""
    batch, height, width, channels = pixels.shape
    blocks = pixels.reshape(
        batch, rows, get_cell_size(height, rows), columns, get_cell_size(width, columns), channels
    )
    return blocks.transpose(2, 3).flatten(3, 4)


def from_cells(cells: Tensor, height: int, width: int) -> Tensor:
    """``[B,sh,sw,P,C]`` -> ``[B,H,W,C]``."""
    batch, rows, columns, _, channels = cells.shape
    blocks = cells.reshape(
        batch, rows, columns, get_cell_size(height, rows), get_cell_size(width, columns), channels
    )
    return blocks.transpose(2, 3).reshape(batch, height, width, channels)


def promote_to_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def disable_autocast(like: Tensor) -> torch.autocast:
    return torch.autocast('cpu' if like.is_meta else like.device.type, enabled=False)
