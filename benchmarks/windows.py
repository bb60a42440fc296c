"""The effect of sliding-window overlap: ``custom_t16`` on held-out training images."""

import argparse
import tempfile
import time
from pathlib import Path

from spformer_mm import Predictor
from spformer_mm.analysis.evaluation_data import load_test_set
from spformer_mm.analysis.labeled_images import IoUAccumulator
from spformer_mm.apis.training import train
from spformer_mm.config.loading import load_config, set_data_root
from spformer_mm.config.shortcuts import set_crop

from .timing import print_table

CROP_SIZE, STEPS, SCORED_IMAGES = 224, 200, 16
WINDOWS = {
    'overlap of 64': {'mode': 'slide', 'crop_size': (CROP_SIZE, CROP_SIZE), 'stride': (160, 160)},
    'overlap of 32': {'mode': 'slide', 'crop_size': (CROP_SIZE, CROP_SIZE), 'stride': (192, 192)},
    'overlap of 32, even': {
        'mode': 'slide',
        'crop_size': (CROP_SIZE, CROP_SIZE),
        'stride': (192, 192),
        'even': True,
    },
    'no overlap, even': {
        'mode': 'slide',
        'crop_size': (CROP_SIZE, CROP_SIZE),
        'stride': (CROP_SIZE, CROP_SIZE),
        'even': True,
    },
    'twice the crop, even': {
        'mode': 'slide',
        'crop_size': (448, 448),
        'stride': (416, 416),
        'even': True,
    },
}


def link_train_split(root: Path, directory: Path) -> Path:
    """Link only the train split, so that indexing holds out a fifth for validation."""
    for kind in ('images', 'annotations'):
        (directory / kind).mkdir(parents=True)
        (directory / kind / 'train').symlink_to(root.resolve() / kind / 'train')
    (directory / 'classes.txt').symlink_to(root.resolve() / 'classes.txt')
    return directory


def score_windows(root: Path, temp_directory: Path) -> list[str]:
    options = {
        'train_cfg.max_iters': STEPS,
        'randomness.seed': 0,
        'work_dir': str(temp_directory / 'run'),
    }
    config = load_config('spformer/custom_t16', options)
    set_crop(config, CROP_SIZE)
    set_data_root(config, str(link_train_split(root, temp_directory / 'data')))
    config.val_dataloader = config.val_cfg = config.val_evaluator = None
    train(config, quiet=True)
    predictor = Predictor(temp_directory / 'run' / f'iter_{STEPS}.pth')
    data = load_test_set(predictor, None, SCORED_IMAGES)
    areas, seconds = IoUAccumulator(data.classes), dict.fromkeys(WINDOWS, 0.0)
    for image, target, source in data:
        for name, predictor.model.test_cfg in WINDOWS.items():
            start_time = time.process_time()
            areas.add(name, predictor.segment(image), target, source)
            seconds[name] += time.process_time() - start_time
    baseline_seconds = next(iter(seconds.values()))
    return [
        f'{areas.compute_miou_and_macc(name)[0]:.1f} ({seconds[name] / baseline_seconds:.2f})'
        for name in WINDOWS
    ]


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('directories', type=Path, nargs='+')
    rows = []
    for directory in parser.parse_args().directories:
        with tempfile.TemporaryDirectory() as temp_directory:
            rows.append([directory.name, *score_windows(directory, Path(temp_directory))])
    print_table('Held-out mIoU (relative time)', ['', *WINDOWS], rows)
