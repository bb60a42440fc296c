"""A loss at the stride of the logits, without upsampling."""

from mmengine.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class BlockLoss(nn.Module):
    """Cross-entropy plus ``dice_weight`` times Dice, against each block's class fractions.

    Dice weights all classes in the batch equally, which helps thin and rare classes.
    """

    loss_name = 'loss_block'

    def __init__(self, dice_weight: float = 1.0) -> None:
        super().__init__()
        self.dice_weight = dice_weight

    def forward(self, logits: Tensor, soft_labels: Tensor) -> Tensor:
        """Both are ``[B,K,h,w]``. ``soft_labels`` sum to a block's non-ignored fraction."""
        log_probs, dims = logits.contiguous().log_softmax(1, soft_labels.dtype), (0, 2, 3)
        target_area = soft_labels.sum(dims)
        cross_entropy = -(soft_labels * log_probs).sum() / target_area.sum().clamp(min=1e-6)
        probs = log_probs.exp()
        predicted_area = (probs * soft_labels.sum(1, keepdim=True)).sum(dims)
        dice = 2 * (probs * soft_labels).sum(dims) / (predicted_area + target_area).clamp(min=1e-6)
        present = target_area > 0
        dice_loss = self.dice_weight * ((1 - dice) * present).sum() / present.sum().clamp(min=1)
        return cross_entropy + dice_loss
