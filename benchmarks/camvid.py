"""Train and score CamVid configs: accuracy, boundaries, thin classes and cost.

Finished runs are not repeated.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from spformer_mm.apis import training
from spformer_mm.apis.predictor import Predictor
from spformer_mm.checkpoints.work_directory import find_latest_checkpoint
from spformer_mm.config.loading import load_config, set_data_root
from spformer_mm.engine.device import select_device
from spformer_mm.fitting.profiling import select_precision
from spformer_mm.indexing.index import index_dataset
from spformer_mm.indexing.masks import decode_mask

from .timing import measure_median_latency, print_table, summary

SEEDS = {
    'spformer/camvid_t16': 3,
    'baselines/camvid_deit_t16': 3,
    'baselines/camvid_deit_t16_segmenter': 1,
    'baselines/camvid_deit_t16_upernet': 1,
    'spformer/camvid_s16_deit': 1,
    'spformer/camvid_s16_augreg': 1,
    'spformer/camvid_s16_dinov2': 1,
}
THIN_CLASSES = ('pole', 'sign', 'pedestrian', 'bicyclist')
HELD_OUT_SEQUENCE = '0006R0'


def create_tuning_dataset(root: Path, directory: Path) -> Path:
    """Link CamVid's train split into ``directory``, with one video sequence as validation."""
    for kind in ('images', 'annotations'):
        for path in (root / kind / 'train').iterdir():
            split = 'val' if path.name.startswith(HELD_OUT_SEQUENCE) else 'train'
            (directory / kind / split).mkdir(parents=True, exist_ok=True)
            if not (link := directory / kind / split / path.name).exists():
                link.symlink_to(path.resolve())
    (directory / 'classes.txt').write_bytes((root / 'classes.txt').read_bytes())
    return directory


def compute_boundary_mask(labels: np.ndarray) -> np.ndarray:
    """Mark pixels within 2% of the diagonal of another label or the border (Boundary IoU)."""
    kernel = np.ones((2 * round(0.02 * np.hypot(*labels.shape)) + 1,) * 2, np.uint8)
    border = {'borderType': cv2.BORDER_CONSTANT, 'borderValue': 254}
    return cv2.dilate(labels, kernel, **border) != cv2.erode(labels, kernel, **border)


def compute_scores(predictor: Predictor, root: Path) -> dict[str, float]:
    num_classes = len(predictor.classes)
    areas = np.zeros((2, 3, num_classes), np.int64)
    for sample in index_dataset(root).samples['val']:
        predicted, target = predictor.segment(sample.image), decode_mask(sample.mask).values
        is_valid = target != 255
        boundaries = [is_valid & compute_boundary_mask(labels) for labels in (predicted, target)]
        for row, (predicted_region, target_region) in enumerate([(is_valid, is_valid), boundaries]):
            parts = (
                target[predicted_region & target_region & (predicted == target)],
                predicted[predicted_region],
                target[target_region],
            )
            areas[row] += [np.bincount(part, minlength=num_classes) for part in parts]
    iou, boundary = 100 * areas[:, 0] / (areas[:, 1] + areas[:, 2] - areas[:, 0])
    thin = {name: iou[predictor.classes.index(name)] for name in THIN_CLASSES}
    return {'mIoU': iou.mean(), 'boundary IoU': boundary.mean(), **thin}


def load_predictor(name: str, work_dir: Path) -> Predictor:
    return Predictor(name, work_dir / f'iter_{load_config(name).train_cfg.max_iters}.pth')


def train_and_score(name: str, seed: int, root: Path, work_dir: Path) -> dict[str, float]:
    if not (work_dir / 'result.json').exists():
        options = {'randomness.seed': seed, 'work_dir': str(work_dir), 'resume': 'auto'}
        config = load_config(name, options | {'precision': select_precision(select_device())})
        set_data_root(config, str(root))
        config.val_dataloader = config.val_cfg = config.val_evaluator = None
        # A resumed run would measure only part of the training time.
        start = float('nan') if find_latest_checkpoint(work_dir) else time.process_time()
        training.train(config)
        cost = {'training, CPU minutes': (time.process_time() - start) / 60}
        results = compute_scores(load_predictor(name, work_dir), root) | cost
        (work_dir / 'result.json').write_text(json.dumps(results))
    return json.loads((work_dir / 'result.json').read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('camvid', type=Path)
    parser.add_argument('--configs', nargs='+', default=list(SEEDS))
    parser.add_argument('--seeds', type=int, default=3, help='the maximum number of seeds')
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/camvid'))
    parser.add_argument('--tune', action='store_true', help='score on a held-out training sequence')
    arguments = parser.parse_args()
    root, output_directory = arguments.camvid, arguments.work_dir
    if arguments.tune:
        output_directory = output_directory / 'tuning'
        root = create_tuning_dataset(root, output_directory / 'data')
    runs, predictors = {}, {}
    for name in arguments.configs:
        seeds = range(min(SEEDS.get(name, 1), arguments.seeds))
        work_dirs = [output_directory / f'{Path(name).stem}_{seed}' for seed in seeds]
        runs[name] = [
            train_and_score(name, seed, root, directory) for seed, directory in enumerate(work_dirs)
        ]
        predictors[name] = load_predictor(name, work_dirs[0])
    image = np.zeros((360, 480, 3), np.uint8)
    latencies = measure_median_latency(
        {name: partial(p.segment, image) for name, p in predictors.items()}, 5, 1
    )
    rows = []
    for name, results in runs.items():
        megaparameters = sum(p.numel() for p in predictors[name].model.parameters()) / 1e6
        columns = [summary([run[key] for run in results]) for key in results[0]]
        rows.append([name, len(results), *columns, round(latencies[name]), f'{megaparameters:.1f}'])
    print_table('CamVid', ['', 'seeds', *results[0], 'prediction, ms', 'parameters, M'], rows)


if __name__ == '__main__':
    main()
