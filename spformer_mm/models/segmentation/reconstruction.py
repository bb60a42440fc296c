"""Reconstruction of labels through an association, which measures boundary adherence."""

import torch
import torch.nn.functional as F
from torch import Tensor

from spformer_mm.ops import expand, pool
from spformer_mm.ops.grid import pad_to


def compute_soft_labels(labels: Tensor, num_classes: int, stride: int, size: torch.Size) -> Tensor:
    """Map labels ``[B,H,W]`` to class fractions ``[B,K,*size]``. Labels outside 0..K-1 add none."""
    height, width = (length * stride for length in size)
    shifted = torch.where((labels >= 0) & (labels < num_classes), labels + 1, 0)
    blocks = F.pixel_unshuffle(pad_to(shifted, height, width)[:, None], stride)
    counts = torch.zeros(len(labels), num_classes + 1, *size, device=labels.device)
    counts.scatter_add_(1, blocks, torch.ones_like(blocks, dtype=counts.dtype))
    return counts[:, 1:] / stride**2


def reconstruct_maps(maps: Tensor, association: Tensor, cell_size: int, backend: str) -> Tensor:
    """Pool ``[B,C,H,W]`` by ``association`` ``[B,9,H,W]`` and expand it by Eq. 1, in float32."""
    with torch.autocast(maps.device.type, enabled=False):
        return expand(pool(maps, association, cell_size), association, backend)


def compute_reconstruction_loss(
    soft_labels: Tensor, association: Tensor, cell_size: int, backend: str
) -> Tensor:
    """Return the cross-entropy between ``soft_labels`` ``[B,K,H,W]`` and their reconstruction."""
    log_probs = (reconstruct_maps(soft_labels, association, cell_size, backend) + 1e-6).log()
    return (soft_labels * -log_probs).sum() / soft_labels.sum().clamp(min=1e-6)
