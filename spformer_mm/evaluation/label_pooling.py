"""Table 3's protocol: the best segmentation that a set of superpixels could give."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from spformer_mm.models.segmentation.inspection import Association
from spformer_mm.models.segmentation.reconstruction import reconstruct_maps
from spformer_mm.ops import upsample_argmax
from spformer_mm.ops.grid import pad_to


def pool_labels_by_label_map(
    superpixels: np.ndarray, target: np.ndarray, num_classes: int
) -> np.ndarray:
    """Return ``[H,W]``: each superpixel's most frequent label below ``num_classes``."""
    pairs = superpixels.astype(np.int64) * (num_classes + 1) + np.minimum(target, num_classes)
    counts = np.bincount(pairs.ravel(), minlength=(int(superpixels.max()) + 1) * (num_classes + 1))
    return counts.reshape(-1, num_classes + 1)[:, :num_classes].argmax(1)[superpixels]


def pool_labels_by_associations(
    heads: Sequence[Association], target: np.ndarray, num_classes: int
) -> np.ndarray:
    """Return ``[H,W]``: ``target`` pooled by each head, expanded by Eq. 1, and averaged."""
    weights, cell_size, *axes = heads[0]
    labels = np.unique(np.append(target[target < num_classes], 0))
    # Soft labels at the pixel features' resolution. Padding has no label.
    feature_size = [max(int(np.ceil(axis.size * axis.step - 1e-6)), 1) for axis in axes]
    padded_size = [round(n / axis.step) for n, axis in zip(feature_size, axes, strict=True)]
    masks = (pad_to(torch.from_numpy(target == n).float(), *padded_size).numpy() for n in labels)
    maps = [cv2.resize(mask, feature_size[::-1], interpolation=cv2.INTER_AREA) for mask in masks]
    soft_labels = pad_to(torch.from_numpy(np.stack(maps))[None].to(weights), *weights.shape[2:])
    scores = [reconstruct_maps(soft_labels, head.weights, cell_size, 'torch') for head in heads]
    indices = upsample_argmax(torch.stack(scores).mean(0), axes[0], axes[1], 'torch')
    return labels[indices[0].cpu().numpy()]
