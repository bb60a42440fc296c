"""SPNet's Table I: train and test every row at both sizes. Finished runs are not repeated."""

import argparse
from pathlib import Path

from spformer_mm.apis import training
from spformer_mm.config.loading import load_config, set_data_root

from .timing import print_table

# Test accuracy at 14x14 and 7x7, from the paper.
PAPER_ACCURACY = {
    'lenet': (97.55, 94.13),
    'random': (84.33, 76.22),
    'fps': (83.84, 78.12),
    'grid_mid': (97.17, 93.80),
    'grid_max': (97.95, 93.66),
    'grid_mean': (98.01, 94.61),
}


def train_and_test(name: str, data_root: str, work_dir: Path) -> float:
    options = {'work_dir': str(work_dir / name), 'resume': 'auto', 'log_level': 'WARNING'}
    config = load_config(f'spnet/{name}', options)
    set_data_root(config, data_root)
    result = float(training.train(config).message_hub.get_scalar('val/accuracy/top1').current())
    print(f'{name}: {result:.2f}', flush=True)
    return result


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('mnist', help='a directory with the four gzipped IDX files')
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/mnist_table'))
    arguments = parser.parse_args()
    rows = []
    for row, reference in PAPER_ACCURACY.items():
        actual = [
            train_and_test(f'mnist_{s}_{row}', arguments.mnist, arguments.work_dir) for s in (14, 7)
        ]
        rows.append([row.replace('_', '-'), *actual, *reference])
    print_table('MNIST test accuracy, %', ['', '14x14', '7x7', 'paper, 14x14', 'paper, 7x7'], rows)
