"""Cross-entropy for mmseg's decode heads."""

from typing import Any

import torch.nn.functional as F
from mmengine.registry import MODELS
from mmseg.models.losses import CrossEntropyLoss
from torch import Tensor

from spformer_mm.errors import UserError


@MODELS.register_module()
class MeanCrossEntropyLoss(CrossEntropyLoss):
    """``CrossEntropyLoss`` that averages over the non-ignored pixels, as PyTorch does.

    The upstream loss fails on ``class_weight`` with ignored pixels, and synchronizes with the host.
    """

    def __init__(self, avg_non_ignore: bool = True, **options: Any) -> None:
        super().__init__(avg_non_ignore=avg_non_ignore, **options)
        if not (self.use_sigmoid or self.use_mask):
            self.cls_criterion = _compute_cross_entropy


def check_class_weight(weight: Tensor | None, num_classes: int) -> None:
    if weight is not None and weight.shape != (num_classes,):
        raise UserError(f'class_weight has {len(weight)} class weights for {num_classes} classes')


def _compute_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    class_weight: Tensor | None,
    reduction: str,
    avg_factor: float | None,
    avg_non_ignore: bool,
    ignore_index: int,
) -> Tensor:
    check_class_weight(class_weight, logits.shape[1])
    losses = F.cross_entropy(
        logits, labels, class_weight, ignore_index=ignore_index, reduction='none'
    )
    losses = losses if weight is None else losses * weight
    if reduction != 'mean':
        return losses.sum() if reduction == 'sum' else losses
    valid_weights = (labels != ignore_index).float()
    if class_weight is not None:
        valid_weights = valid_weights * class_weight[labels.clamp(0, len(class_weight) - 1)]
    elif not avg_non_ignore:
        return losses.sum() / (avg_factor or labels.numel())
    return losses.sum() / (avg_factor or valid_weights.sum().clamp(min=1e-12))
