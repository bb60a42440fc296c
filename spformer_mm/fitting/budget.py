"""The time budget of ``fit``, and the part of it that follows the last step."""

from typing import NamedTuple

import numpy as np

from .schedule import Limits

# A margin for variance in throughput, and for starting and ending the process.
_MARGIN_FRACTION = 0.025
# Validation is never shortened, so it overruns a budget that would leave training less than this.
MIN_TRAINING_FRACTION = 0.65
# The evaluator's overhead factor, and the cost of saving and of the report's examples.
_VAL_OVERHEAD, _FIXED_SECONDS, _FIXED_VIEWS = 1.05, 2.5, 6


class Budget(NamedTuple):
    deadline: float  # a time.monotonic value
    total_seconds: float
    remaining_seconds: float  # at the checkpoint that an interrupted run continues from
    val_sizes: np.ndarray  # of each scored image, in views
    max_val_seconds: float  # that are charged to the budget
    limits: Limits

    def estimate_val_seconds(self, view_seconds: float) -> float:
        return float(self.val_sizes.sum()) * view_seconds * _VAL_OVERHEAD

    def estimate_reserve_seconds(self, view_seconds: float, slowdown: float = 1) -> float:
        """Return the time to leave after the last step, given ``StepTimings.val_view``."""
        return (
            min(self.estimate_val_seconds(view_seconds), self.max_val_seconds)
            + _FIXED_SECONDS * slowdown
            + _FIXED_VIEWS * view_seconds
            + _MARGIN_FRACTION * self.total_seconds
        )
