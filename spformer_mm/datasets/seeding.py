"""Seeding the global random number generators from a key."""

import random

import numpy as np
import torch

# The first element of a key, which keeps the three random streams independent.
BATCH_STREAM, MODEL_STREAM, VIEW_STREAM = range(3)


def seed_all(*key: int) -> int:
    """Seed Python, NumPy and PyTorch's CPU generator from ``key``, and return the seed."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    return seed
