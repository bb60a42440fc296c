"""Accuracy under rotation and occlusion."""

import json
from collections.abc import Sequence
from pathlib import Path

from spformer_mm.apis.predictor import Predictor
from spformer_mm.errors import UserError
from spformer_mm.fileio.outputs import Outputs
from spformer_mm.visualization.plots import plot_robustness

from .evaluation_data import load_test_set
from .labeled_images import IoUAccumulator, LabeledImages
from .perturbations import PERTURBATIONS


def compare_robustness(
    models: Sequence[tuple[str | None, str]],
    levels: dict[str, list[float]],
    output_directory: Path,
    data_root: str | None = None,
    limit: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> tuple[list[str], list[list]]:
    """Write robustness.json and robustness.png, and return their table's header and rows.

    Args:
        models: Pairs of a config, or None, and a checkpoint.
        levels: Degrees for ``'rotation'``, and fractions of the image for ``'occlusion'``.
    """
    conditions = [(kind, level) for kind in levels for level in levels[kind]]
    if not conditions or not all(0 <= fraction <= 1 for fraction in levels.get('occlusion', ())):
        raise UserError(f'expected --rotation degrees or --occlusion from 0 to 1; got {levels}')
    json_path, plot_path = (output_directory / f'robustness.{kind}' for kind in ('json', 'png'))
    outputs, results = Outputs(output_directory, [json_path, plot_path], overwrite=overwrite), {}
    for config, checkpoint in models:
        predictor = Predictor(config, checkpoint, device)
        data = load_test_set(predictor, data_root, limit)
        results[checkpoint] = _measure_robustness(predictor, data, conditions)
    metric = 'top-1 accuracy' if predictor.is_classifier else 'mIoU'
    titles = [f'{kind} {level:g}' for kind, level in conditions]
    table = {name: dict(zip(titles, scores, strict=True)) for name, scores in results.items()}
    outputs.write(json_path, json.dumps(table, indent=1).encode())
    outputs.write(plot_path, plot_robustness(conditions, results, metric))
    return [metric, *titles], [[name, *scores] for name, scores in results.items()]


def _measure_robustness(predictor: Predictor, data: LabeledImages, conditions: list) -> list[float]:
    # Level 0 of every perturbation is the original image, which is evaluated once.
    keys = [(kind if level else 'rotation', level) for kind, level in conditions]
    areas, correct_counts = IoUAccumulator(data.classes), dict.fromkeys(keys, 0)
    for seed, (image, target, source) in enumerate(data):
        for kind, level in correct_counts:
            mask = None if predictor.is_classifier else target
            perturbed, mask = PERTURBATIONS[kind](image, mask, level, seed)
            perturbed = perturbed.view(type(image))  # OpenCV drops the ScaledImage type.
            if mask is None:
                correct_counts[kind, level] += int(predictor.classify(perturbed).argmax() == target)
            else:
                areas.add((kind, level), predictor.segment(perturbed), mask, source)
    if predictor.is_classifier:
        return [100 * correct_counts[key] / len(data.indices) for key in keys]
    return [areas.compute_miou_and_macc(key)[0] for key in keys]
