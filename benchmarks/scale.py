"""Whole commands on large inputs: checking, fitting and predicting."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine.registry import MODELS, init_default_scope

from spformer_mm.config.loading import load_config

from .commands import measure_command, use_empty_caches
from .timing import print_table


def benchmark_check_data(camvid: Path, temp_directory: Path, pair_count: int) -> list[list]:
    images = sorted((camvid / 'images/train').glob('*.jpg'))
    for index in range(pair_count):
        image, split = images[index % len(images)], 'train' if index % 10 else 'val'
        mask = camvid / 'annotations/train' / f'{image.stem}.png'
        for kind, source in (('images', image), ('annotations', mask)):
            (temp_directory / kind / split).mkdir(parents=True, exist_ok=True)
            (temp_directory / kind / split / f'{index}{source.suffix}').symlink_to(source.resolve())
    return [
        [
            f'check-data, {pair_count} pairs, {attempt}',
            *measure_command('check-data', temp_directory),
        ]
        for attempt in ('first', 'again')
    ]


def benchmark_predict(
    camvid: Path, temp_directory: Path, name: str, sizes: list[tuple[int, int]]
) -> list[list]:
    option = 'model.decode_head.num_classes'
    model = MODELS.build(load_config(name, {option: 150}).model)
    torch.save(model.state_dict(), temp_directory / 'random.pth')
    scene, rows = cv2.imread(str(next((camvid / 'images/val').glob('*.jpg')))), []
    for size in sizes:
        cv2.imwrite(str(temp_directory / 'large.jpg'), cv2.resize(scene, size))
        inputs = (
            temp_directory / 'random.pth',
            temp_directory / 'large.jpg',
            '--out',
            temp_directory / 'out',
            '--overwrite',
        )
        result = measure_command('predict', name, *inputs, '--cfg-options', f'{option}=150')
        rows.append([f'predict {name}, {size[0]}x{size[1]}', *result])
    return rows


def benchmark_fit(camvid: Path, temp_directory: Path) -> list[list]:
    """Fit on CamVid with ten times the images, and with ten times the pixels per image."""
    rows = []
    for title, copies, zoom in (('images', 10, 1), ('pixels', 1, 10**0.5)):
        root = temp_directory / title
        for source in [*camvid.glob('images/*/*'), *camvid.glob('annotations/*/*')]:
            (directory := root / source.parent.relative_to(camvid)).mkdir(
                parents=True, exist_ok=True
            )
            interpolation = cv2.INTER_NEAREST if source.suffix == '.png' else cv2.INTER_LINEAR
            image = cv2.resize(cv2.imread(str(source), -1), None, None, zoom, zoom, interpolation)
            for copy_index in range(copies):  # Shifted, so that no two files are identical.
                cv2.imwrite(
                    str(directory / f'{copy_index}_{source.name}'), np.roll(image, copy_index, 1)
                )
        measurement = measure_command(
            'fit', root, '--minutes', 1, '--out', temp_directory / f'fit_{title}'
        )
        rows.append([f'fit --minutes 1, ten times the {title}', *measurement])
    return rows


PARTS = {
    'check': partial(benchmark_check_data, pair_count=20_000),
    'fit': benchmark_fit,
    'predict': partial(
        benchmark_predict, name='spformer/custom_t16', sizes=[(3000, 2000), (12000, 8000)]
    ),
}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('camvid', type=Path)
    parser.add_argument('--only', nargs='+', choices=list(PARTS), default=list(PARTS))
    arguments, table = parser.parse_args(), []
    init_default_scope('mmseg')
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as directory, use_empty_caches():
            table += PARTS[part](arguments.camvid, Path(directory))
    print_table('Whole commands', ['', 'seconds', 'peak memory, GB'], table)
