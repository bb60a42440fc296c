"""Deterministic subsampling of a dataset."""

import numpy as np


def select_evenly_spaced(length: int, limit: int | None) -> list[int]:
    """Return up to ``limit`` (None for all) evenly spaced indices from 0 to ``length - 1``."""
    return np.linspace(0, length - 1, min(limit or length, length)).round().astype(int).tolist()
