"""A confidence interval for mIoU or accuracy, from resampling the images."""

import numpy as np

_RESAMPLE_COUNT = 1000


def compute_bootstrap_interval(
    intersection: np.ndarray, union: np.ndarray, target: np.ndarray
) -> list[float] | None:
    """Return the 95% percentile interval of mIoU in percent, or None if no resample differs.

    Args:
        intersection, union, target: Areas ``[N,K]`` per image and class. A classifier's accuracy
            is the case K = 1, with an intersection of 1 or 0 and the other areas 1.
    """
    is_labeled = target.any(1)
    areas = np.stack([intersection, union, target])[:, is_labeled].astype(float)
    generator, image_count = np.random.default_rng(0), areas.shape[1]
    if image_count < 2:
        return None
    is_absent, scores = ~target.any(0), []
    for _ in range(_RESAMPLE_COUNT):
        indices = generator.integers(image_count, size=image_count)
        intersections, unions, targets = np.bincount(indices, minlength=image_count) @ areas
        # A class that only this resample lacks would score 0, and bias the interval downward.
        is_scored = (targets > 0) | (is_absent & (unions > 0))
        scores.append(100 * np.mean(intersections[is_scored] / unions[is_scored]))
    low, high = np.percentile(scores, [2.5, 97.5]).round(2).tolist()
    return [low, high] if low < high else None
