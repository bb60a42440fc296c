"""Watershed and SLIC against scikit-image's: speed on one core, and quality on BSDS500."""

import argparse
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from skimage import color, filters, segmentation

from spformer_mm import superpixels
from spformer_mm.analysis.superpixel_study import load_bsds_images
from spformer_mm.evaluation.superpixel_quality import (
    compute_achievable_accuracy,
    compute_boundary_recall,
)
from spformer_mm.indexing.bands import Bands

from .timing import measure_median_latency, print_table


def run_skimage_watershed(image: np.ndarray, n: int) -> np.ndarray:
    return segmentation.watershed(filters.sobel(color.rgb2gray(image)), n, compactness=0.001)


IMPLEMENTATIONS = {
    'watershed': (superpixels.watershed, run_skimage_watershed),
    'SLIC': (superpixels.slic, segmentation.slic),
}


def benchmark_speed(images: list[np.ndarray]) -> None:
    rows = []
    for size, count, rounds in (((224, 224), len(images), 3), ((2048, 1024), 2, 1)):
        resized = [cv2.resize(image, size) for image in images[:count]]
        for name, generators in IMPLEMENTATIONS.items():
            generators[0](resized[0])  # Triggers JIT compilation.
            jobs = {g: lambda g=g, batch=resized: [g(im, 784) for im in batch] for g in generators}
            actual_ms, reference_ms = (
                ms / count for ms in measure_median_latency(jobs, rounds, warmup=0).values()
            )
            per_pixel = 1e6 * actual_ms / (size[0] * size[1])
            rows.append(
                [
                    name,
                    '{}x{}'.format(*size),
                    actual_ms,
                    reference_ms,
                    reference_ms / actual_ms,
                    per_pixel,
                ]
            )
    header = [
        '',
        'size',
        'spformer-mm, ms',
        'scikit-image, ms',
        'speed-up',
        'spformer-mm, ns per pixel',
    ]
    print_table('784 superpixels', header, rows)


def match_superpixel_count(generator: partial, count: int) -> np.ndarray:
    """Return the label map whose number of superpixels is closest to ``count``."""
    candidates = [generator(round(count * factor)) for factor in np.arange(0.94, 1.3, 0.02)]
    return min(candidates, key=lambda labels: abs(labels.max() + 1 - count))


def benchmark_quality(images: list[np.ndarray], targets: list[list[np.ndarray]]) -> None:
    rows = []
    for name, (generate, generate_reference) in IMPLEMENTATIONS.items():
        reference = [generate_reference(image, 784) for image in images]
        matched = [
            match_superpixel_count(partial(generate, image), len(np.unique(labels)))
            for image, labels in zip(images, reference, strict=True)
        ]
        for library, maps in (('spformer-mm', matched), ('scikit-image', reference)):
            pairs = [
                (m, target)
                for m, image_targets in zip(maps, targets, strict=True)
                for target in image_targets
            ]
            scores = [
                100 * float(np.mean([metric(*pair) for pair in pairs]))
                for metric in (compute_achievable_accuracy, compute_boundary_recall)
            ]
            rows.append([name, library, round(np.mean([len(np.unique(m)) for m in maps])), *scores])
    print_table('BSDS500 val', ['', 'by', 'superpixels', 'ASA, %', 'boundary recall, %'], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('bsds', type=Path, help='a directory with images/val and groundTruth/val')
    root = parser.parse_args().bsds
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    paths, targets = zip(*load_bsds_images(root), strict=True)
    images = [Bands().read(path)[..., ::-1].copy() for path in paths]
    benchmark_speed(images)
    benchmark_quality(images, list(targets))


if __name__ == '__main__':
    main()
