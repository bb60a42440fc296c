"""The GPU benchmarks, in bf16. They print the tables for docs/speed.md, each as it finishes."""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import timm
import torch
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from spformer_mm.apis import training
from spformer_mm.config.loading import load_config, set_data_root
from spformer_mm.datasets.synthetic import write_scenes
from spformer_mm.engine.compiling import compile_tensor_parts
from spformer_mm.models.spformer.backbone import SPFormer
from spformer_mm.ops import backend
from tests.literal import build_reference_model

from . import cross_attention, segmentors, spnet
from .timing import measure_median_latency, print_table, time_interleaved, time_throughput

DEVICE = 'cuda'
ROUNDS = 10


def copy_with_backend(model: torch.nn.Module, name: str) -> torch.nn.Module:
    model = copy.deepcopy(model)
    backend.set_backend(model, name, torch.device(DEVICE))
    return model


def print_times(title: str, times: dict[str, float], reference: str) -> None:
    rows = [[name, ms, ms / times[reference]] for name, ms in times.items()]
    print_table(title, ['', 'ms', f'over {reference}'], rows)


def time_iteration(batch: int = 16, size: int = 512) -> None:
    layer, _, run = cross_attention.build_iteration_jobs(batch, size, DEVICE)
    # Forward reads and writes the bf16 pixels; backward reads them and a gradient, and writes one.
    traffic = torch.empty(
        5 * batch * (size // 4) ** 2 * 64 // 2, dtype=torch.bfloat16, device=DEVICE
    )
    candidates = {
        'triton': partial(run, copy_with_backend(layer, 'triton')),
        'triton, compiled': partial(run, torch.compile(copy_with_backend(layer, 'triton'))),
        'torch': partial(run, copy_with_backend(layer, 'torch')),
        'literal': partial(run, build_reference_model(layer)),
        'literal, compiled': partial(run, torch.compile(build_reference_model(layer))),
        'memory-traffic floor': traffic.clone,
    }
    print_times(
        f'One iteration with backward, {batch} x {size}',
        measure_median_latency(candidates, ROUNDS),
        'triton',
    )


def time_imagenet(batch: int = 128, compiled: bool = False) -> None:
    images = torch.randn(batch, 3, 224, 224, device=DEVICE)

    def step(model: torch.nn.Module, read: Callable) -> Callable:
        forward = torch.compile(model) if compiled else model
        return spnet.build_training_step(model, lambda: read(forward(images)), DEVICE)

    def pool_tokens(maps: tuple) -> torch.Tensor:
        return maps[0].mean((2, 3))

    deit = timm.create_model('deit_small_patch16_224', num_classes=0)
    candidates = {
        name: step(copy_with_backend(SPFormer('small'), name), pool_tokens)
        for name in ('triton', 'torch')
    }
    candidates['DeiT-S'] = step(deit, lambda features: features)
    title = f'S/16 training step of {batch}, {"compiled" if compiled else "eager"}'
    print_times(title, measure_median_latency(candidates, ROUNDS), 'DeiT-S')


def time_ade20k(batches: tuple[int, ...] = (2, 16)) -> None:
    names = (*segmentors.TIERS, *segmentors.UPSTREAM)
    candidates = {name: segmentors.Candidate(name, DEVICE, 'bf16') for name in names}
    for batch in batches:
        segmentors.compare(candidates, batch, ROUNDS // 2, 'ADE20K at 512x512, bf16')


def time_ade20k_settings() -> None:
    candidates = {
        name: segmentors.Candidate(segmentors.SPFORMER, DEVICE, 'bf16', ops_backend=name)
        for name in ('torch', 'auto')
    }
    candidates['auto, compiled'] = segmentors.Candidate(segmentors.SPFORMER, DEVICE, 'bf16')
    compile_tensor_parts(candidates['auto, compiled'].model, mode='reduce-overhead')
    predictions = {name: candidate.build_prediction() for name, candidate in candidates.items()}
    columns = [time_interleaved(predictions, 3 * ROUNDS, 5)]
    for batch in (2, 16):
        steps = {name: c.build_training_step(batch) for name, c in candidates.items()}
        columns.append(time_throughput(steps, ROUNDS // 2))
    rows = [[name, *(median(column[name]) for column in columns)] for name in candidates]
    print_table('ade20k_s16 in bf16, ms', ['', 'prediction', 'step of 2', 'step of 16'], rows)


def time_spnet_lite(batch: int = 64, workers: int = 16) -> None:
    names = [
        n for n in ('triton', 'mmcv') if not backend.get_unavailable_reason(n, torch.device(DEVICE))
    ]
    steps = {name: spnet.build_training_steps(batch, DEVICE, name) for name in ('torch', *names)}
    candidates = {f'SPNet-lite, {name}': pair['SPNet-lite'] for name, pair in steps.items()}
    times = measure_median_latency({**candidates, 'ResNet-50': steps['torch']['ResNet-50']}, ROUNDS)
    with (
        tempfile.TemporaryDirectory() as directory,
        DefaultScope.overwrite_default_scope('mmpretrain'),
    ):
        write_scenes(Path(directory), train=8, val=8, size=448)
        config = load_config('spnet/imagenet_lite').train_dataloader
        dataset = dict(
            type='CustomDataset', data_root=f'{directory}/images', pipeline=config.dataset.pipeline
        )
        dataset = dict(type='RepeatDataset', dataset=dataset, times=batch * workers // 4)
        config.update(batch_size=batch, num_workers=workers)
        config['dataset'] = dataset
        arrivals = [time.perf_counter() for _ in Runner.build_dataloader(config, seed=0)]
    # Workers deliver in waves, so measure from the end of the first.
    times[f'{workers} loader workers'] = (
        1e3 * (arrivals[-1] - arrivals[workers - 1]) / (len(arrivals) - workers)
    )
    print_times(f'Batch of {batch}', times, 'ResNet-50')


def train_camvid(root: str, seeds: tuple[int, ...] = (0, 1), **options: object) -> None:
    base = load_config(
        'spformer/camvid_t16',
        {'log_level': 'WARNING', 'train_dataloader.num_workers': 4, **options},
    )
    set_data_root(base, root)
    rows = []
    for name in ('torch', 'triton'):
        rows.append([name])
        for seed in seeds:
            with tempfile.TemporaryDirectory() as directory:
                config = copy.deepcopy(base)
                config.merge_from_dict(
                    {'ops_backend': name, 'randomness.seed': seed, 'work_dir': directory}
                )
                rows[-1].append(
                    float(training.train(config).message_hub.get_scalar('val/mIoU').current())
                )
    print_table('CamVid val mIoU', ['', *(f'seed {seed}' for seed in seeds)], rows)


PARTS = {
    'iteration': time_iteration,
    'imagenet': time_imagenet,
    'ade20k': time_ade20k,
    'spnet': time_spnet_lite,
    'imagenet-compiled': partial(time_imagenet, compiled=True),
    'ade20k-settings': time_ade20k_settings,
}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--only', nargs='*', choices=list(PARTS), default=list(PARTS))
    parser.add_argument('--camvid', help='also train on this directory with both back ends')
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit('These benchmarks need a CUDA device.')
    for part in arguments.only:
        PARTS[part]()
    if arguments.camvid:
        train_camvid(arguments.camvid)
