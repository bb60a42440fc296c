"""An optimizer that orthogonalizes the updates of selected weight matrices."""

from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

from spformer_mm.ops.grid import disable_autocast

_MIN_SIDE = 16  # A narrower matrix, such as a depthwise filter bank, stays with AdamW.
# The Newton-Schulz iteration's length, and the coefficients of its quintic polynomial.
_ITERATIONS, _COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)
_ADAMW_RMS = 0.2  # of a typical AdamW update, over the learning rate


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return ``matrix`` with its singular values moved to about 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = _COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """AdamW, with Muon for the linear and convolution weights of groups that set ``muon_lr_mult``.

    ``muon_lr_mult`` multiplies the group's learning rate for those weights. ``torch.optim.Muon``
    rejects convolutions, and computes in bf16, which most CPUs emulate slowly.
    """

    def __init__(self, params: Any, **options: Any) -> None:
        super().__init__(params, **options)
        # A GradScaler must unscale the gradients and skip overflows itself, even if fused=True.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group['params'] if group.get('muon_lr_mult') else ():
                is_matrix = weight.ndim > 1 and min(weight.flatten(1).shape) >= _MIN_SIDE
                if is_matrix and weight.grad is not None:
                    self._update_matrix(weight, group)
        super().step()

    def _update_matrix(self, weight: Any, group: dict) -> None:
        state, lr, beta = self.state[weight], group['lr'] * group['muon_lr_mult'], group['betas'][0]
        if not state:  # AdamW's load_state_dict requires a step.
            state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
        momentum = state['momentum'].lerp_(weight.grad, 1 - beta)
        with disable_autocast(weight):
            update = orthogonalize_matrix(weight.grad.lerp(momentum, beta).flatten(1))
        weight.mul_(1 - lr * group['weight_decay'])
        weight.sub_(update.reshape(weight.shape), alpha=lr * _ADAMW_RMS * max(update.shape) ** 0.5)
        weight.grad = None  # AdamW then skips it.
