"""The statistics of some training masks from which ``fit`` selects its model and views."""

import time
from typing import NamedTuple

import numpy as np

from spformer_mm.indexing.index import DatasetIndex

_SAMPLED_IMAGES, _SAMPLED_PIXELS = 32, 2e7
# Side lengths: the minimum after upscaling, the minimum after downscaling, and the default.
_MIN_SIDE, _MIN_DOWNSCALED_SIDE, _DEFAULT_SIDE = 256, 352, 704
_TARGET_THICKNESS = 12  # pixels, for the class at the lower quartile
_MAX_SCALE = 4
# With a large time budget, images with thin classes are upscaled by this factor, up to this side.
_THIN_SCALE, _THIN_MAX_SIDE = 2, 1024
# With a small one, images shrink toward _MIN_SIDE while their classes keep this thickness.
_COARSE_THICKNESS = 40
_LINE_THICKNESS = 6  # The pixel branch finds such lines, so a shallow, coarse ViT is enough.


class MaskStatistics(NamedTuple):
    scale: float  # the factor applied to every image's size
    is_thin: bool  # some classes are thinner than a token at the original image size
    is_thick: bool  # the masks are dense enough to measure, and the classes are not thin
    has_only_lines: bool  # every class but the thickest consists of lines
    has_vertical_prior: bool  # some class favors the top or the bottom, so rotation would harm
    seconds_per_pixel: float  # to decode


def compute_mask_statistics(
    index: DatasetIndex, may_enlarge: bool = False, may_shrink: bool = False
) -> MaskStatistics:
    """Measure evenly spaced training masks. The flags are those of ``choose_scale``."""
    samples, sizes = index.samples['train'], np.prod(index.sizes['train'], 1)
    count = int(np.clip(_SAMPLED_PIXELS / sizes.mean(), 1, min(_SAMPLED_IMAGES, len(samples))))
    indices = np.linspace(0, len(samples) - 1, count, dtype=int)
    num_classes = len(index.meta.classes)
    start_time = time.perf_counter()
    masks = [np.minimum(index.load(samples[n])[1], num_classes) for n in indices]
    seconds = (time.perf_counter() - start_time) / sizes[indices].sum()
    thicknesses = measure_thicknesses(masks, num_classes)
    quartile = float(np.quantile(thicknesses, 0.25, method='lower')) if thicknesses else None
    scale = choose_scale(quartile, np.median(sizes) ** 0.5, may_enlarge, may_shrink)
    has_only_lines = len(thicknesses) > 1 and thicknesses[-2] < _LINE_THICKNESS < thicknesses[-1]
    is_thin, has_prior = _is_thin(quartile), has_vertical_prior(masks, num_classes)
    is_thick = bool(thicknesses) and not is_thin
    return MaskStatistics(scale, is_thin, is_thick, has_only_lines, has_prior, seconds)


def _count_class_pixels(labels: np.ndarray, num_classes: int) -> np.ndarray:
    return np.bincount(labels.ravel(), minlength=num_classes + 1)[:num_classes]


def measure_thicknesses(masks: list[np.ndarray], num_classes: int) -> list[float]:
    """Return twice the area over the border length of each class with a border, ascending.

    The list is empty for sparse annotations such as scribbles. Label ``num_classes`` is ignored.
    """
    area, border = np.zeros(num_classes), np.zeros(num_classes)
    for mask in masks:
        area += _count_class_pixels(mask, num_classes)
        for one, other in ((mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])):
            is_border = (one != other) & (one < num_classes) & (other < num_classes)
            for side in (one, other):
                border += _count_class_pixels(side[is_border], num_classes)
    if not border.any() or area.sum() <= sum(mask.size for mask in masks) / 4:
        return []
    return sorted((2 * area[border > 0] / border[border > 0]).tolist())


def _is_thin(class_thickness: float | None) -> bool:
    return class_thickness is not None and class_thickness < _TARGET_THICKNESS


def choose_scale(
    class_thickness: float | None, side: float, may_enlarge: bool = False, may_shrink: bool = False
) -> float:
    """Return the smallest scale that resolves ``class_thickness``, or a default if it is None.

    ``may_enlarge`` allows upscaling for thin classes, and ``may_shrink`` a side below
    ``_MIN_DOWNSCALED_SIDE`` for thick ones.
    """
    target_scale = min(
        _TARGET_THICKNESS / class_thickness if class_thickness else _DEFAULT_SIDE / side, 1
    )
    if may_enlarge and _is_thin(class_thickness):
        target_scale = float(np.clip(_THIN_MAX_SIDE / side, 1, _THIN_SCALE))
    min_scale = min(_MIN_DOWNSCALED_SIDE / side, 1)
    if may_shrink and class_thickness:
        min_scale = min(min_scale, _COARSE_THICKNESS / class_thickness)
    scale = min(max(target_scale, min_scale, _MIN_SIDE / side), _MAX_SCALE)
    return 1.0 if 0.9 < scale < 1.1 else float(f'{scale:.2g}')


def has_vertical_prior(masks: list[np.ndarray], num_classes: int) -> bool:
    """Return whether some class covers significantly more of the top or the bottom half."""

    def compute_fractions(half: np.ndarray) -> np.ndarray:
        return _count_class_pixels(half, num_classes) / max(half.size, 1)

    differences = np.array(
        [compute_fractions(m[: len(m) // 2]) - compute_fractions(m[len(m) // 2 :]) for m in masks]
    )
    # The mean difference in standard errors, which stays below about 3 by chance.
    z_scores = np.abs(differences.mean(0)) * len(differences) ** 0.5 / (differences.std(0) + 1e-3)
    return bool(z_scores.max() > 3)
