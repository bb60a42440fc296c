"""A learning rate decay whose length may change during the run."""

from collections.abc import Sequence
from typing import Any

from mmengine.optim import PolyLR
from mmengine.registry import PARAM_SCHEDULERS


@PARAM_SCHEDULERS.register_module()
class ReplannedPolyLR(PolyLR):
    """``PolyLR`` that decays from its current value toward the end that was planned at each step.

    Args:
        plans: Pairs of a step, in ascending order, and the end that applied from that step on.
            They are ignored unless the last one's end is ``end``, so any other ``max_iters``
            gives the plain ``PolyLR``.
    """

    end: int

    def __init__(self, optimizer: Any, plans: Sequence[Sequence[int]] = (), **options: Any) -> None:
        self.plans = list(plans) if plans and plans[-1][1] == options.get('end') else []
        super().__init__(optimizer, **options)

    def replan(self, end: int) -> None:
        """Decay toward ``end`` from the next ``step`` call on."""
        self.plans = [*(self.plans or [(0, self.end)]), (self._global_step + 1, end)]
        self.end = end

    def _get_value(self) -> list[float]:
        ends = (end for step, end in reversed(self.plans) if step <= self._global_step)
        self.total_iters = next(ends, self.end) - self.begin - 1
        return super()._get_value()
