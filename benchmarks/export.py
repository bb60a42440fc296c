"""ONNX export time, and the standalone runner's memory and agreement with ``predict``."""

import argparse
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from .commands import measure_command, measure_process


def read_masks(directory: Path) -> np.ndarray:
    return np.concatenate(
        [np.ravel(PIL.Image.open(path)) for path in sorted(directory.glob('*.png'))]
    )


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('model')
    parser.add_argument('images', type=Path, help='a directory of JPEG files')
    parser.add_argument('--python', default=sys.executable, help="the runner's interpreter")
    arguments = parser.parse_args()
    images = sorted(arguments.images.glob('*.jpg'))
    with tempfile.TemporaryDirectory() as directory:
        output_directory = Path(directory)
        cv2.imwrite(
            str(output_directory / 'large.jpg'),
            cv2.resize(cv2.imread(str(images[0])), (2400, 1700)),
        )
        runner = (
            arguments.python,
            output_directory / 'spformer_runner.py',
            output_directory / 'model.onnx',
        )
        measurements = {
            'export': measure_command(
                'export', arguments.model, '--out', output_directory / 'model.onnx'
            ),
            'predict': measure_command(
                'predict', arguments.model, *images, '--out', output_directory / 'predicted'
            ),
            'runner': measure_process(*runner, *images, '--out', output_directory / 'run'),
            'runner, 4 megapixels': measure_process(
                *runner, output_directory / 'large.jpg', '--out', output_directory / 'large'
            ),
        }
        agreement = np.mean(
            read_masks(output_directory / 'run') == read_masks(output_directory / 'predicted/masks')
        )
    for name, (seconds, gigabytes) in measurements.items():
        print(f'{name}: {seconds:.1f} s, {gigabytes:.2f} GB')
    print(f'The runner agrees with predict on {agreement:.4%} of the pixels.')
