"""Grad-CAM maps, as in SPNet's Fig. 4. Images are normalized ``[1,C,H,W]``; maps are ``[H,W]``."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from spformer_mm.models.spnet.cloud import pool_superpixels


def _compute_grad_cam(logits: Tensor, label: int | None, features: Tensor) -> tuple[Tensor, int]:
    """Return the map ``[...]`` of ``features`` ``[...,C]``, and ``label`` or else the argmax."""
    label = int(logits.argmax()) if label is None else label
    (gradient,) = torch.autograd.grad(logits[0, label], features)
    return (features.detach() @ gradient.flatten(0, -2).mean(0)).relu(), label


@torch.enable_grad()
def compute_spnet_cam(
    model: Any, image: Tensor, superpixels: Tensor, label: int | None = None, stage: int = -1
) -> tuple[Tensor, int]:
    """Return the map and its label. A superpixel takes the value of ``stage``'s nearest point."""
    stages = model.backbone.compute_stage_outputs(image, superpixels)
    logits = model.head((model.backbone.pool(stages[-1]),))
    values, label = _compute_grad_cam(logits, label, stages[stage].features)
    _, cloud, rows = pool_superpixels(image, superpixels)
    # Integer distances are exact without float64, which MPS lacks.
    offsets = cloud.positions.long()[:, None] - stages[stage].cloud.positions.long()
    return values[offsets.square().sum(2).argmin(1)][rows[0]], label


@torch.enable_grad()
def compute_resnet_cams(
    resnet: Any, image: Tensor, superpixels: Tensor, label: int | None = None
) -> tuple[Tensor, Tensor, int]:
    """Return a timm ResNet's maps without and with superpixel pooling, and their label."""
    with torch.no_grad():
        maps = resnet.forward_features(image)
        # Upsampling and pooling are linear: apply them to one-hot cells, not to all channels.
        one_hot = torch.eye(maps[0, 0].numel()).to(maps).view(1, -1, *maps.shape[2:])
        upsampled = F.interpolate(one_hot, image.shape[2:], mode='bilinear')
        weights, _, rows = pool_superpixels(upsampled, superpixels)
        pooled = weights @ maps[0].flatten(1).T
    cells, pooled = maps[0].permute(1, 2, 0).requires_grad_(), pooled.requires_grad_()
    grid_cam, label = _compute_grad_cam(resnet.fc(cells.mean((0, 1))[None]), label, cells)
    pooled_cam, _ = _compute_grad_cam(resnet.fc(pooled.mean(0)[None]), label, pooled)
    grid_cam = F.interpolate(grid_cam[None, None], image.shape[2:], mode='bilinear')[0, 0]
    return grid_cam, pooled_cam[rows[0]], label
