"""Every command and public call, on a small input and on one ten times as large.

Each case runs in a fork of this process, so startup is timed separately. Weights are random.
"""

import argparse
import contextlib
import cProfile
import io
import itertools
import multiprocessing
import os
import pstats
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import timm
import torch
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from spformer_mm import cli, evaluate, ops, superpixels
from spformer_mm.apis.prediction import predict_files
from spformer_mm.apis.predictor import Predictor
from spformer_mm.config.building import build_model
from spformer_mm.config.loading import load_config, set_data_root
from spformer_mm.fileio.encoding import write_image

from .timing import print_table

SEGMENTOR = ('spformer/custom_t16', 'custom_t16.pth')
SPNET = ('spnet/imagenet_lite', 'imagenet_lite.pth')
ADE20K = ('spformer/ade20k_s16', 'ade20k_s16.pth')
CLASSIFIER = ('spformer/imagenet_s16', 'imagenet_s16.pth')
WIDTH, HEIGHT = 400, 300


def write_inputs(camvid: Path) -> None:
    """``manyN`` has N times the images, and ``largeN`` one image of N times the pixels."""
    sources = sorted((camvid / 'images/val').glob('*.jpg'))
    for scale in (1, 10):
        for name, image_count, zoom_factor in (('many', 3 * scale, 1), ('large', 1, scale**0.5)):
            size = (round(WIDTH * zoom_factor), round(HEIGHT * zoom_factor))
            for source, split in itertools.product(sources[:image_count], ('train', 'val')):
                mask = cv2.imread(str(camvid / 'annotations/val' / f'{source.stem}.png'), 0)
                mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST)
                root = Path(f'{name}{scale}')
                write_image(root / 'annotations' / split / f'{source.stem}.png', mask)
                image = cv2.resize(cv2.imread(str(source)), size)
                write_image(root / 'images' / split / source.name, image)
            (root / 'classes.txt').write_bytes((camvid / 'classes.txt').read_bytes())
    classes = (camvid / 'classes.txt').read_text().split()
    for config, checkpoint in (SEGMENTOR, SPNET, ADE20K, CLASSIFIER):
        is_custom = config == SEGMENTOR[0]
        options = {'model.decode_head.num_classes': len(classes)} if is_custom else {}
        weights = build_model(load_config(config, options)).state_dict()
        meta = {'dataset_meta': {'classes': classes}} if is_custom else {}
        torch.save({'state_dict': weights, 'meta': meta}, checkpoint)
    torch.save(timm.create_model('resnet50').state_dict(), 'resnet.pth')


def build_command_job(*arguments: object) -> Callable:
    def run() -> None:
        if cli.main([str(word) for word in arguments]):
            raise RuntimeError(f'{arguments} failed')

    return run


def build_loading_job(root: str) -> Callable:
    config = load_config(SEGMENTOR[0], {'train_dataloader.num_workers': 0})
    set_data_root(config, root)
    with DefaultScope.overwrite_default_scope('mmseg'):
        batches = Runner.build_dataloader(config.train_dataloader, seed=0)
    return lambda: sum(1 for _ in itertools.islice(batches, 25))


def build_image_job(function: Callable, scale: int) -> Callable:
    image = cv2.imread(str(next(Path(f'large{scale}/images/val').iterdir())))
    function(image[:64, :64].copy())
    return partial(function, image)


def build_op_job(function: Callable, per_cell: int, scale: int) -> Callable:
    association = torch.rand(1, 9, 128, 128 * scale)
    return partial(function, torch.rand(1, 150, 32 * per_cell, 32 * per_cell * scale), association)


def build_cases(n: int) -> dict[str, Callable[[], Callable]]:
    """Map each case name to an untimed setup function that returns the timed job."""
    many, large = ('--data-root', f'many{n}'), ('--data-root', f'large{n}')
    images, image = f'many{n}/images/val', f'large{n}/images/val'
    offline = ('--cfg-options', 'model.backbone.init_cfg=None', 'train_dataloader.batch_size=1')
    short = (*offline, f'train_cfg.max_iters={2 * n}', '--no-validate', '--work-dir', f'run{n}')
    commands = {
        'check-data, 6 pairs': ('check-data', f'many{n}'),
        'train, 2 steps': ('train', SEGMENTOR[0], *many, *short),
        'test, 3 images': ('test', *SEGMENTOR, *many),
        'test, one image': ('test', *SEGMENTOR, *large),
        'test --tta, one image': ('test', *SEGMENTOR, *large, '--tta'),
        'test --show-dir, one image': ('test', *SEGMENTOR, *large, '--show-dir', 'shown'),
        'test --report, 3 images': ('test', *SEGMENTOR, *many, '--report', f'report{n}'),
        'check-data --sheet, 6 pairs': ('check-data', f'many{n}', '--sheet', f'sheet{n}.jpg'),
        'predict, 3 images': ('predict', *SEGMENTOR, images),
        'predict --confidence, one image': ('predict', *SEGMENTOR, image, '--confidence'),
        'superpixels --method, one image': ('superpixels', image, '--method', 'slic'),
        'predict with SPNet, 3 images': ('predict', *SPNET, images),
        'superpixels, one image': ('superpixels', *SEGMENTOR, image, '--compare', 'slic'),
        'evaluate-superpixels, one image': ('evaluate-superpixels', *SEGMENTOR, *large),
        'robustness, one image': ('robustness', *SEGMENTOR, *large, '--rotation', 30),
        'cam, 3 images': ('cam', *SPNET, images, '--resnet-checkpoint', 'resnet.pth'),
        'flops, 512x512': ('flops', ADE20K[0], '--shape', 512, 512 * n),
    }
    return {
        name: partial(build_command_job, *arguments) for name, arguments in commands.items()
    } | {
        'loading 100 crops of one image': partial(build_loading_job, f'large{n}'),
        'Predictor.segment': lambda: build_image_job(Predictor(*SEGMENTOR).segment, n),
        'Predictor.probabilities': lambda: build_image_job(Predictor(*SEGMENTOR).probabilities, n),
        'evaluate, 3 images': lambda: partial(
            evaluate, SEGMENTOR[1], f'many{n}', config=SEGMENTOR[0]
        ),
        'Predictor.superpixels': lambda: build_image_job(Predictor(*SEGMENTOR).superpixels, n),
        'Predictor.classify': lambda: build_image_job(Predictor(*SPNET).classify, n),
        'watershed': partial(build_image_job, superpixels.watershed, n),
        'slic': partial(build_image_job, superpixels.slic, n),
        'ops.expand, 150x128x128': partial(build_op_job, ops.expand, 1, n),
        'ops.pool, 150x128x128': partial(build_op_job, partial(ops.pool, cell_size=4), 4, n),
    }


def measure_case(build_job: Callable[[], Callable], profile: bool = False) -> list[float]:
    """Return seconds, and the increase in peak resident memory in megabytes."""
    for directory in ('predictions', 'superpixels', 'shown', 'robustness', 'cams'):
        shutil.rmtree(directory, ignore_errors=True)  # Another model's outputs would conflict.
    job, profiler = build_job(), cProfile.Profile() if profile else contextlib.nullcontext()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        with profiler:
            job()
        seconds = time.perf_counter() - start
    if profile:
        pstats.Stats(profiler).sort_stats('cumulative').print_stats('spformer_mm|mmseg', 16)
    return [seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1000]


def measure_model_percentage(
    model: tuple[str, str], directory: str, image_count: int
) -> list[float]:
    """Return the percentage of batch prediction time that is spent in the model."""
    predictor, model_seconds = Predictor(*model), [0.0]

    def record_time(sign: int, *_: object) -> None:
        model_seconds[0] += sign * time.perf_counter()

    for module in predictor.model.children():
        module.register_forward_pre_hook(partial(record_time, -1))
        module.register_forward_hook(partial(record_time, 1))
    (source, *_), output_directory = Path(directory).iterdir(), Path(tempfile.mkdtemp(dir='.'))
    for index in range(image_count):
        (output_directory / f'{index}.jpg').symlink_to(source.resolve())
    with contextlib.redirect_stderr(io.StringIO()):
        start = time.perf_counter()
        predict_files(predictor, [output_directory], output_directory, overwrite=True)
    return [100 * model_seconds[0] / (time.perf_counter() - start)]


def run_in_fork(function: Callable, *arguments: object) -> list:
    receiver, sender = multiprocessing.Pipe()
    context = multiprocessing.get_context('fork')
    child = context.Process(target=lambda: sender.send(function(*arguments)))
    child.start()
    sender.close()
    result = receiver.recv()
    child.join()
    return result


def measure_startup(*arguments: str) -> list:
    start = time.perf_counter()
    subprocess.run([sys.executable, '-m', 'spformer_mm', *arguments], capture_output=True)
    return [' '.join(arguments), time.perf_counter() - start]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('camvid', type=lambda text: Path(text).resolve())
    parser.add_argument(
        '--only', nargs='+', default=[''], help='substrings of the case names to run'
    )
    parser.add_argument('--profile', action='store_true', help='profile the large input')
    arguments = parser.parse_args()

    def is_selected(name: str) -> bool:
        return any(word in name for word in arguments.only)

    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ['XDG_CACHE_HOME'] = directory
        run_in_fork(write_inputs, arguments.camvid)
        if is_selected('start-up'):
            rows = [
                measure_startup('--help'),
                measure_startup('check-data', 'many1'),
                measure_startup('flops', 'absent'),
            ]
            print_table('Start-up', ['', 'seconds'], rows)
        rows = [
            [
                name,
                *run_in_fork(measure_case, build_cases(1)[name]),
                *run_in_fork(measure_case, build_cases(10)[name], arguments.profile),
            ]
            for name in filter(is_selected, build_cases(1))
        ]
        print_table('After start-up', ['', 'seconds', 'MB', '10x: seconds', '10x: MB'], rows)
        if is_selected('share'):
            directories = [f'large{n}/images/val' for n in (1, 10)]
            rows = [
                [
                    model[0],
                    *(
                        run_in_fork(measure_model_percentage, model, f, image_count)[0]
                        for f in directories
                    ),
                ]
                for model, image_count in (
                    (SEGMENTOR, 4),
                    (ADE20K, 4),
                    (CLASSIFIER, 30),
                    (SPNET, 30),
                )
            ]
            print_table('Batch prediction, % in the model', ['', 'small', '10x the pixels'], rows)


if __name__ == '__main__':
    main()
