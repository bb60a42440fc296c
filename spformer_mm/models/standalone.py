"""Segmentors and classifiers that map tensors to tensors, without data samples.

They share their layers and ``state_dict`` keys with the OpenMMLab model that they are made from.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spformer_mm.errors import UserError
from spformer_mm.indexing.meta import DatasetMeta
from spformer_mm.ops.grid import pad_to_multiple
from spformer_mm.ops.windows import Windows

from .segmentation.segmentor import FastEncoderDecoder, iter_window_logits
from .spnet.classifier import SuperpixelClassifier


class StandaloneModel(nn.Module):
    """Takes ``(images - mean) / std``, of RGB images ``[B,C,H,W]`` from 0 to 1.

    Attributes:
        mean, std: One value per channel, or one for all channels.
        classes: The class names, if the checkpoint stores them.
        bands: ``bands.read(path)`` decodes a file as training did, from 0 to 255, as BGR if C is 3.
    """

    def __init__(self, model: Any, preprocessor: dict, dataset_meta: DatasetMeta) -> None:
        super().__init__()
        self.backbone, self.neck = model.backbone, getattr(model, 'neck', None)
        self.classes, self.bands = list(dataset_meta.classes), dataset_meta.bands
        mean, std = preprocessor.get('mean') or [0], preprocessor.get('std') or [1]
        converts_to_rgb = any(map(preprocessor.get, ('bgr_to_rgb', 'rgb_to_bgr', 'to_rgb')))
        self.takes_bgr = not converts_to_rgb
        self.mean, self.std = (
            tuple(value / 255 for value in values[:: -1 if self.takes_bgr else 1])
            for values in (mean, std)
        )

    def forward_features(self, images: Tensor, *other_inputs: Tensor) -> tuple[Tensor, ...]:
        """Return the inputs of the head."""
        if self.takes_bgr and images.shape[1] == 3:
            images = images.flip(1)
        features = self.backbone(images, *other_inputs)
        return features if self.neck is None else self.neck(features)


class Segmentor(StandaloneModel):
    """Maps images ``[B,C,H,W]`` of any size to logits ``[B,K,H,W]``.

    Attributes:
        test_cfg: The sliding windows of eval mode. With None, the image is never split.
    """

    def __init__(self, model: Any, preprocessor: dict, dataset_meta: DatasetMeta) -> None:
        super().__init__(model, preprocessor, dataset_meta)
        self.decode_head = model.decode_head
        is_strided = isinstance(model, FastEncoderDecoder) and not model.align_corners
        self.patch_size = model.patch_size if is_strided else 1
        self.test_cfg = dict(model.test_cfg or {}) if is_strided else None

    def forward(self, images: Tensor) -> Tensor:
        _check_images(images)
        height, width = images.shape[2:]
        images = pad_to_multiple(images, self.patch_size)
        if self.training or self.test_cfg is None:
            logits = self._compute_logits(images)
        else:
            windows = Windows((height, width), self.patch_size, self.test_cfg)
            crops = (images[..., y, x] for y, x in windows.crops)
            window_logits = iter_window_logits(self._compute_logits, crops, windows.shape)
            logits = windows.merge_logits(window_logits, torch.cat)
        logits = F.interpolate(
            logits, images.shape[2:], mode='bilinear', align_corners=self.decode_head.align_corners
        )
        return logits[..., :height, :width]

    def _compute_logits(self, images: Tensor) -> Tensor:
        return self.decode_head(self.forward_features(images))


class Classifier(StandaloneModel):
    """Maps images ``[B,C,H,W]`` to logits ``[B,K]``. SPNet also takes label maps ``[B,H,W]``."""

    def __init__(self, model: Any, preprocessor: dict, dataset_meta: DatasetMeta) -> None:
        super().__init__(model, preprocessor, dataset_meta)
        self.head = model.head
        self.needs_superpixels = isinstance(model, SuperpixelClassifier)

    def forward(self, images: Tensor, superpixels: Tensor | None = None) -> Tensor:
        _check_images(images)
        if self.needs_superpixels != (superpixels is not None):
            raise UserError(
                'SPNet, and no other model, takes model(images, superpixels), with label maps '
                '[B,H,W] from spformer_mm.superpixels'
            )
        other_inputs = () if superpixels is None else (superpixels,)
        return self.head(self.forward_features(images, *other_inputs))


def _check_images(images: Tensor) -> None:
    if images.ndim != 4 or not images.is_floating_point():
        raise UserError(
            f'images must be normalized floats [B,C,H,W]; got {images.dtype} {list(images.shape)}'
        )
