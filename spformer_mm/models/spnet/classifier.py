"""The classifier that passes each image's label map to its backbone."""

from typing import Any

import torch
from mmengine.registry import MODELS
from torch import Tensor

from spformer_mm.errors import UserError
from spformer_mm.models.classifier import AutoImageClassifier


@MODELS.register_module()
class SuperpixelClassifier(AutoImageClassifier):
    """``ImageClassifier`` for ``SPNet``. The pipeline must end in ``PackSuperpixels``."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if getattr(self.data_preprocessor, 'batch_augments', None):
            raise UserError(
                'Mixup and CutMix change the pixels after their superpixels are computed; '
                'remove train_cfg.augments from an SPNet config'
            )

    def forward(
        self, inputs: Tensor, data_samples: list | None = None, mode: str = 'tensor'
    ) -> Any:
        if not data_samples or any('superpixels' not in sample for sample in data_samples):
            raise UserError('SPNet needs label maps: end the pipeline with PackSuperpixels')
        label_maps = [sample.superpixels for sample in data_samples]
        if any(labels.shape != inputs.shape[2:] for labels in label_maps):
            raise UserError('SPNet needs equal image sizes in a batch: add a crop or resize')
        batch = (inputs, torch.stack(label_maps).to(inputs.device, non_blocking=True))
        return super().forward(batch, data_samples, mode)

    def extract_feat(self, inputs: tuple[Tensor, Tensor], stage: str = 'neck') -> Any:
        """``inputs`` holds images ``[B,C,H,W]`` and their label maps ``[B,H,W]``."""
        features = self.backbone(*inputs)
        if stage != 'backbone' and self.with_neck:
            features = self.neck(features)
        return self.head.pre_logits(features) if stage == 'pre_logits' else features
