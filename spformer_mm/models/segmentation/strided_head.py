"""Decode heads whose logits have a known stride, and whose loss upsamples them by tile."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.registry import MODELS
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import CrossEntropyLoss
from torch import Tensor, nn

from spformer_mm.errors import UserError
from spformer_mm.models.features import Feature, require_in_channels, select_features
from spformer_mm.ops import Axis, upsample, upsample_argmax, upsample_cross_entropy
from spformer_mm.ops.grid import ceil_div
from spformer_mm.ops.upsampling import compute_pixel_accuracy

from .block_loss import BlockLoss
from .cross_entropy import MeanCrossEntropyLoss, check_class_weight
from .reconstruction import compute_soft_labels


def get_class_scores(logits: Tensor, threshold: float | None) -> Tensor:
    """Return scores whose argmax is the class. ``[B,1,h,w]`` logits become ``[B,2,h,w]``."""
    if logits.shape[1] > 1 or threshold is None:
        return logits
    return torch.cat([torch.zeros_like(logits), logits - math.log(threshold / (1 - threshold))], 1)


class StridedHead(BaseDecodeHead):
    """A ``BaseDecodeHead`` whose ``forward`` returns logits ``[B,K,H/stride,W/stride]``.

    The default loss averages over the non-ignored pixels, as PyTorch does.
    """

    ops_backend = 'auto'

    def __init__(self, stride: int, loss_decode: dict | list | None = None, **options: Any) -> None:
        if options.get('num_classes') is None:
            raise UserError(
                'num_classes is not set. `spformer-mm train` reads it from the data; elsewhere, '
                'use the config that training wrote to the work directory'
            )
        if options.get('align_corners'):
            raise UserError('align_corners=True would misalign logits and image; expected False')
        loss_decode = loss_decode or {
            'type': 'mmseg.CrossEntropyLoss',
            'use_sigmoid': options.get('out_channels') == 1,
            'avg_non_ignore': True,
        }
        with warnings.catch_warnings():
            # mmseg advises one channel for two classes, but two work as well and suit every loss.
            warnings.filterwarnings('ignore', 'For binary segmentation')
            super().__init__(loss_decode=loss_decode, **{'dropout_ratio': 0.0, **options})
        self.stride = stride
        for index, loss in enumerate(self._get_losses()):
            if isinstance(loss, BlockLoss) and (
                loss is not self.loss_decode
                or self.sampler
                or self.out_channels == 1
                or self.ignore_index in range(self.num_classes)
            ):
                raise UserError(
                    'BlockLoss must be the only loss, with sampler=None, out_channels > 1 '
                    'and an ignore_index that is not a class index'
                )
            if _is_softmax_cross_entropy(loss):
                # Weights from a .npy file are float64, which MPS does not support.
                weight = loss.class_weight
                weight = None if weight is None else torch.tensor(weight, dtype=torch.float32)
                if self.out_channels == 1:
                    raise UserError('out_channels=1 needs a loss with use_sigmoid=True')
                check_class_weight(weight, self.num_classes)
                self.register_buffer(f'class_weight_{index}', weight, persistent=False)

    @property
    def has_fused_loss(self) -> bool:
        """Whether the loss needs no full-size logits, and never synchronizes with the host."""
        return self.sampler is None and all(
            isinstance(loss, BlockLoss) or _is_softmax_cross_entropy(loss)
            for loss in self._get_losses()
        )

    def _get_losses(self) -> list[Any]:
        losses = self.loss_decode
        return list(losses) if isinstance(losses, nn.ModuleList) else [losses]

    def _get_axes(self, logits: Tensor, size: Sequence[int]) -> list[Axis]:
        if [ceil_div(length, self.stride) for length in size] != list(logits.shape[2:]):
            raise UserError(
                f'logits of size {list(logits.shape[2:])} are not at stride {self.stride} of an '
                f"image of size {list(size)}; set the head's strides to the backbone's"
            )
        return [Axis(length, 1 / self.stride) for length in size]

    def loss_by_feat(self, seg_logits: Tensor, batch_data_samples: list) -> dict[str, Tensor]:
        labels = self._stack_batch_gt(batch_data_samples)[:, 0].long()
        return self.compute_losses(seg_logits, labels)

    def compute_losses(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Return the losses and accuracy of logits ``[B,K,h,w]`` against labels ``[B,H,W]``."""
        axes = self._get_axes(logits, labels.shape[1:])
        if isinstance(self.loss_decode, BlockLoss):
            soft_labels = compute_soft_labels(
                labels, self.num_classes, self.stride, logits.shape[2:]
            )
            return {BlockLoss.loss_name: self.loss_decode(logits, soft_labels)}
        full_logits = pixel_weight = accuracy = None
        if not self.has_fused_loss:
            full_logits = upsample(logits, *axes)
        if self.sampler is not None:
            pixel_weight = self.sampler.sample(full_logits, labels[:, None])

        losses: dict[str, Tensor] = {}
        for index, loss in enumerate(self._get_losses()):
            if _is_softmax_cross_entropy(loss):
                class_weight = getattr(self, f'class_weight_{index}')
                weights = class_weight, pixel_weight
                value, weight, accuracy = upsample_cross_entropy(
                    logits, labels, self.stride, self.ignore_index, *weights, self.ops_backend
                )
                if loss.reduction == 'mean':
                    valid_only = loss.avg_non_ignore or class_weight is not None
                    value = value / (weight.clamp(min=1e-12) if valid_only else labels.numel())
                value = value * loss.loss_weight
            elif (labels == self.ignore_index).all():
                value = 0 * logits.float().mean()  # Some upstream losses fail on such a batch.
            else:
                value = loss(
                    full_logits, labels, weight=pixel_weight, ignore_index=self.ignore_index
                )
            losses[loss.loss_name] = losses.get(loss.loss_name, 0) + value
        if accuracy is None:
            scores = get_class_scores(logits, self.threshold)
            predictions = upsample_argmax(scores, axes[0], axes[1], self.ops_backend)
            accuracy = compute_pixel_accuracy(predictions, labels, self.ignore_index)
        return {**losses, 'acc_seg': accuracy}

    def predict_by_feat(self, seg_logits: Tensor, batch_img_metas: list[dict]) -> Tensor:
        meta = batch_img_metas[0]
        # Upstream slide inference marks the window's size by making it a torch.Size.
        is_window = isinstance(meta['img_shape'], torch.Size)
        size = meta['img_shape'] if is_window else meta.get('pad_shape', meta['img_shape'])
        return upsample(seg_logits, *self._get_axes(seg_logits, size[:2]))


def _is_softmax_cross_entropy(loss: Any) -> bool:
    return (
        type(loss) in (CrossEntropyLoss, MeanCrossEntropyLoss)
        and not (loss.use_sigmoid or loss.use_mask)
        and loss.reduction in ('mean', 'sum')
    )


@MODELS.register_module()
class LinearPatchHead(StridedHead):
    """The paper's baseline: a linear classifier of patches, ``[B,C,sh,sw]`` -> ``[B,K,sh,sw]``."""

    def __init__(self, in_channels: int = 0, stride: int = 16, **options: Any) -> None:
        require_in_channels(in_channels, self)
        super().__init__(stride, in_channels=in_channels, channels=in_channels, **options)

    @staticmethod
    def infer_options(features: list[Feature], config: dict) -> dict:
        if not isinstance(index := config.get('in_index', -1), int):
            return {}
        channels, stride = select_features(features, index)
        return {'in_channels': channels, 'stride': stride}

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.cls_seg(self._transform_inputs(inputs))
