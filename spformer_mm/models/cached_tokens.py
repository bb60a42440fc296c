"""Training on a frozen backbone's outputs, cached in the data samples."""

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from .classifier import AutoImageClassifier


def get_backbone_outputs(backbone: nn.Module, images: Tensor, samples: list) -> tuple[Tensor, ...]:
    """Run ``backbone``, or split the samples' ``tokens`` ``[...,len(out_indices)*C]`` if cached."""
    if 'tokens' not in samples[0]:
        return backbone(images)
    tokens = torch.stack([sample.tokens.to(images.dtype) for sample in samples]).movedim(-1, 1)
    image_outputs = [images] * getattr(backbone, 'out_image', False)
    return (*image_outputs, *tokens.chunk(len(backbone.out_indices), 1))  # type: ignore[arg-type]


@MODELS.register_module()
class CachedTokenClassifier(AutoImageClassifier):
    """``ImageClassifier`` that can also train on ``TokenViews``."""

    def loss(self, inputs: Tensor, data_samples: list) -> dict:
        features = get_backbone_outputs(self.backbone, inputs, data_samples)
        return self.head.loss(self.neck(features) if self.with_neck else features, data_samples)
