import pytest
import torch
import torch.nn.functional as F

from spformer_mm.models.segmentation.cross_entropy import MeanCrossEntropyLoss


@pytest.mark.parametrize('reduction', ['mean', 'sum', 'none'])
@pytest.mark.parametrize('weights', [None, [0.5, 2.0, 1.0]])
def test_loss_matches_pytorch(weights, reduction):
    logits, labels = torch.randn(2, 3, 5, 4), torch.randint(3, (2, 5, 4))
    labels[0, ::2] = 255
    actual = MeanCrossEntropyLoss(class_weight=weights, reduction=reduction)(
        logits, labels, ignore_index=255
    )
    weight = weights and torch.tensor(weights)
    torch.testing.assert_close(
        actual, F.cross_entropy(logits, labels, weight, ignore_index=255, reduction=reduction)
    )
