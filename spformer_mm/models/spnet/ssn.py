"""Superpixel Sampling Networks: differentiable SLIC on features learned by a small CNN."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.model import BaseModel
from mmengine.registry import MODELS, TASK_UTILS
from mmengine.structures import PixelData
from torch import Tensor, nn

from spformer_mm.checkpoints.serialization import load_weights, read_checkpoint
from spformer_mm.errors import UserError
from spformer_mm.models.segmentation.reconstruction import (
    compute_reconstruction_loss,
    compute_soft_labels,
    reconstruct_maps,
)
from spformer_mm.models.vit.from_timm import to_imagenet_input
from spformer_mm.ops import Axis, associate, pool
from spformer_mm.ops.association import compute_superpixel_map
from spformer_mm.ops.grid import pad_to_multiple
from spformer_mm.superpixels.connectivity import enforce_connectivity
from spformer_mm.superpixels.seeds import compute_cell_size

# A distance of one cell equals this difference in normalized color. _SHARPNESS scales both.
_POSITION_SCALE = 0.5
_SHARPNESS = 5.0


def _build_convs(in_channels: int, channels: int) -> nn.Sequential:
    layers = nn.Sequential()
    for width in (in_channels, channels):
        conv = nn.Conv2d(width, channels, 3, padding=1, bias=False)
        layers.extend(nn.Sequential(conv, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)))
    return layers


def run_soft_slic(features: Tensor, cell_size: int, iterations: int) -> Tensor:
    """Map ``[B,C,H,W]`` to the association ``[B,9,H,W]``, ``softmax_p(-|x_i - center_p|^2)``."""
    # -|x - c|^2 is (x, 1) . (2c, -|c|^2), up to a term that the softmax drops.
    extended = F.pad(features, (0, 0, 0, 0, 0, 1), value=1.0)
    centers = F.avg_pool2d(features, cell_size)
    for remaining in reversed(range(iterations)):
        keys = torch.cat([2 * centers, -centers.square().sum(1, keepdim=True)], 1)
        association = associate(extended, keys)
        if remaining:
            centers = pool(features, association, cell_size)
    return association


@MODELS.register_module()
class SSN(BaseModel):
    """Learns superpixels that minimize the label reconstruction loss.

    It predicts the reconstructed ground truth, so its mIoU is the achievable mIoU.
    """

    ops_backend = 'auto'

    def __init__(
        self,
        cell_size: int = 8,
        iterations: int = 5,
        compactness: float = 0.1,
        ignore_index: int = 255,
        data_preprocessor: dict | None = None,
    ) -> None:
        super().__init__(data_preprocessor)
        self.cell_size, self.iterations = cell_size, iterations
        self.compactness, self.ignore_index = compactness, ignore_index
        self.scales = nn.ModuleList(_build_convs(in_channels, 32) for in_channels in (3, 32, 32))
        self.mix = nn.ModuleList(nn.Conv2d(32, 15, 1, bias=False) for _ in self.scales)

    def compute_association(self, images: Tensor, cell_size: int) -> tuple[Tensor, Tensor]:
        """Map padded ``[B,3,H,W]`` to the association and cell coordinates ``[B,2,H,W]``."""
        maps, learned = images, images.new_zeros(())
        for index, (layers, mix) in enumerate(zip(self.scales, self.mix, strict=True)):
            maps = layers(F.max_pool2d(maps, 2, ceil_mode=True) if index else maps)
            learned = learned + F.interpolate(mix(maps), images.shape[2:], mode='bilinear')
        axes = [torch.arange(size, device=images.device) - size / 2 for size in images.shape[2:]]
        grid = torch.stack(torch.meshgrid(*axes, indexing='ij')) / cell_size
        positions = grid.expand(len(images), -1, -1, -1)
        # Squared coordinates need more than bf16's 8-bit significand.
        with torch.autocast(images.device.type, enabled=False):
            fixed_features = torch.cat([images, positions * _POSITION_SCALE], 1) * _SHARPNESS
            features = torch.cat([learned.float(), fixed_features], 1)
            return run_soft_slic(features, cell_size, self.iterations), positions

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        images = pad_to_multiple(inputs, self.cell_size)
        association, positions = self.compute_association(images, self.cell_size)
        if mode == 'tensor':
            return association
        if not data_samples or 'gt_sem_seg' not in data_samples[0]:
            raise UserError(
                'SSN makes superpixels and predicts no classes; use its checkpoint in '
                "PackSuperpixels(method='ssn'), as spnet/imagenet_ssn does"
            )
        labels = torch.stack([sample.gt_sem_seg.data[0] for sample in data_samples])
        class_ids, class_indices = labels.unique(return_inverse=True)
        class_indices = class_indices.masked_fill(labels == self.ignore_index, -1)
        soft_labels = compute_soft_labels(class_indices, len(class_ids), 1, association.shape[2:])
        pooling = association, self.cell_size, self.ops_backend
        if mode == 'loss':
            position_error = (reconstruct_maps(positions, *pooling) - positions).square().mean()
            loss = compute_reconstruction_loss(soft_labels, *pooling)
            return {'loss_rebuild': loss, 'loss_compact': self.compactness * position_error}
        indices = reconstruct_maps(soft_labels, *pooling).argmax(1, keepdim=True)
        predictions = class_ids.masked_fill(class_ids == self.ignore_index, 0)[indices]
        predictions = predictions[..., : labels.shape[1], : labels.shape[2]]
        for sample, prediction in zip(data_samples, predictions, strict=True):
            sample.pred_sem_seg = PixelData(data=prediction)
        return data_samples


@TASK_UTILS.register_module()
class SSNGenerator:
    """A trained SSN with the interface of ``spformer_mm.superpixels``. It runs on the CPU."""

    def __init__(self, checkpoint: str) -> None:
        self.model = SSN().eval()
        load_weights(self.model, read_checkpoint(checkpoint)['state_dict'], checkpoint)

    @torch.no_grad()
    def __call__(self, image: np.ndarray, n: int = 784) -> np.ndarray:
        cell_size = max(round(compute_cell_size(image, n)), 1)
        inputs = pad_to_multiple(to_imagenet_input(image), cell_size)
        association, _ = self.model.compute_association(inputs, cell_size)
        axes = (Axis(size, 1.0) for size in image.shape[:2])
        labels = compute_superpixel_map(association, cell_size, *axes)[0].int().numpy()
        return enforce_connectivity(labels, np.ascontiguousarray(image), cell_size * cell_size // 4)
