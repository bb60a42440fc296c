import copy

import pytest
import torch
from torch import nn

from spformer_mm.engine.muon import MuonAdamW, orthogonalize_matrix


@pytest.mark.parametrize('shape', [(16, 48), (64, 20)])
def test_orthogonalized_matrix_approximates_polar_factor(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    factors = left.T @ orthogonalize_matrix(matrix) @ right.T
    assert ((factors.diag() > 0.6) & (factors.diag() < 1.25)).all()
    torch.testing.assert_close(factors, factors.diag().diag(), atol=1e-4, rtol=0)


def test_steps_match_pytorch_muon_and_adamw():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(8, 16, 2), nn.Conv2d(16, 4, 1))
    expected, initial = copy.deepcopy(model), model[0].weight.detach().clone()
    matrix, others = nn.Parameter(initial.flatten(1).clone()), [*expected.parameters()][1:]
    optimizer = MuonAdamW([dict(params=[*model.parameters()], muon_lr_mult=2)], lr=0.01)
    references = [
        torch.optim.Muon([matrix], 0.02, 0.01, 0.9, adjust_lr_fn='match_rms_adamw'),
        torch.optim.AdamW(others, 0.01),
    ]
    for _ in range(4):
        for parameter, reference in zip(model.parameters(), [matrix, *others], strict=True):
            parameter.grad = torch.randn_like(parameter)
            reference.grad = parameter.grad.reshape(reference.shape).clone()
        for each in (optimizer, *references):
            each.step()
        optimizer.load_state_dict(optimizer.state_dict())
    torch.testing.assert_close([*model.parameters()][1:], others)
    error = (model[0].weight.flatten(1) - matrix).norm()
    assert error < 0.03 * (model[0].weight - initial).norm()  # PyTorch's Muon computes in bf16.


def test_overflow_under_loss_scaling_skips_step():
    layer = nn.Linear(16, 16)
    initial, scaler = layer.weight.detach().clone(), torch.amp.GradScaler('cpu')
    optimizer = MuonAdamW([dict(params=[*layer.parameters()], muon_lr_mult=1)], fused=True)
    scaler.scale(layer(torch.full((1, 16), 1e38)).sum()).backward()
    scaler.step(optimizer)
    assert torch.equal(layer.weight, initial)
