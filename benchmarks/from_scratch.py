"""Does the cross-attention help? SPFormer-T and its controls on CamVid, from random weights.

Each arm's learning rate is chosen on a held-out sequence of train. Finished runs are not repeated.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.hooks import Hook

from spformer_mm.apis.training import train
from spformer_mm.config.loading import load_config, set_data_root
from spformer_mm.evaluation.label_pooling import pool_labels_by_associations
from spformer_mm.models.segmentation.inspection import extract_associations

from .camvid import create_tuning_dataset
from .from_scratch_report import write_report
from .record import Record

SPFORMER = 'spformer/ablations/camvid_t16_scratch'
NO_STAGES = {'model.backbone.stage_blocks': ()}
STRIDE_32 = {'model.backbone.pixel_stride': 8, 'model.decode_head.strides': (8, 32)}
ARMS = {
    'DeiT/16': ('baselines/camvid_deit_t16_scratch', {}),
    'No cross-attention/16': (SPFORMER, NO_STAGES),
    'SPFormer/16': (SPFORMER, {}),
    'No cross-attention/32': (SPFORMER, NO_STAGES | STRIDE_32),
    'SPFormer/32': (SPFORMER, STRIDE_32),
}
# Changes to the defaults. They are tried on the last arm, at its learning rate.
VARIANTS = {
    '': {},
    'layer_scale=1': {'model.backbone.layer_scale': 1.0},
    'locality': {'model.backbone.locality': True},
    'stages lr x10': {'optim_wrapper.paramwise_cfg.custom_keys.stages': {'lr_mult': 10.0}},
}
VARIANT_RUNS = (('layer_scale=1', 0), ('layer_scale=1', 1), ('locality', 0), ('stages lr x10', 0))
LEARNING_RATES = (1e-4, 3e-4, 1e-3)
SEEDS = (0, 1)
TUNING_DIVISOR = 4  # A tuning run has this many times fewer steps.


class Run(NamedTuple):
    arm: str
    variant: str
    lr: float
    seed: int | None = None  # None trains on the tuning split.

    @property
    def key(self) -> tuple[str, str]:
        name = ', '.join(filter(None, [self.arm, self.variant]))
        return name, f'lr={self.lr:g}, ' + ('tuning' if self.seed is None else f'seed={self.seed}')


class StageMonitorHook(Hook):
    """Records the mean LayerScales, and the mIoU of labels pooled by each stage (Table 3)."""

    def __init__(self, interval: int) -> None:
        self.interval, self.curves = interval, {}

    def before_train(self, runner: Any) -> None:
        dataset = runner.val_dataloader.dataset
        self.samples = [dataset[index] for index in range(0, len(dataset), 25)]
        self._record(runner.model, 0)

    def after_train_iter(self, runner: Any, *_: Any, **__: Any) -> None:
        if (runner.iter + 1) % self.interval == 0:
            self._record(runner.model, runner.iter + 1)

    @torch.no_grad()
    def _record(self, model: Any, step: int) -> None:
        values = {'step': step}
        for name in ('token_gamma', 'pixel_gamma'):
            scales = [p for key, p in model.named_parameters() if key.endswith(name)]
            values[name] = torch.cat(scales).abs().mean().item()
        num_classes = model.num_classes
        areas = np.zeros((2, 3, num_classes))
        model.eval()
        for sample in self.samples:
            target = sample['data_samples'].gt_sem_seg.data[0].numpy()
            inputs = model.data_preprocessor({'inputs': [sample['inputs']]})['inputs']
            associations = extract_associations(model, inputs, target.shape)
            for stage, stage_areas in enumerate(areas):
                heads = [associations[f'stage{stage}/head{head}'] for head in (0, 1)]
                pooled = pool_labels_by_associations(heads, target, num_classes)
                pooled, valid_target = pooled[target < num_classes], target[target < num_classes]
                parts = (pooled[pooled == valid_target], pooled, valid_target)
                stage_areas += [np.bincount(part, minlength=num_classes) for part in parts]
        model.train()
        for stage, (intersection, predicted, target) in enumerate(areas):
            union = predicted + target - intersection
            values[f'stage {stage} mIoU'] = 100 * np.mean(
                intersection[union > 0] / union[union > 0]
            )
        for name, value in values.items():
            self.curves.setdefault(name, []).append(value)


def train_run(run: Run, arguments: argparse.Namespace) -> dict:
    """Return the validation mIoU and, for a full model's final runs, the stages' curves."""
    torch.set_num_threads(1)
    name, options = ARMS[run.arm]
    data_root, is_tuning, crop = arguments.data, run.seed is None, arguments.crop
    step_count = arguments.steps // (TUNING_DIVISOR if is_tuning else 1)
    with tempfile.TemporaryDirectory() as directory:
        options = options | VARIANTS[run.variant] | {
            'optim_wrapper.optimizer.lr': run.lr,
            'randomness.seed': run.seed or 0,
            'train_cfg.max_iters': step_count,
            'train_cfg.val_interval': step_count,
            'train_dataloader.batch_size': arguments.batch,
            'train_dataloader.dataset.pipeline.2.crop_size': (crop, crop),
            'model.backbone.img_size': crop,
            'model.test_cfg.crop_size': (crop, crop),
            'model.test_cfg.stride': (crop * 15 // 16,) * 2,
            'work_dir': f'{directory}/run',
        }  # fmt: skip
        config = load_config(name, options)
        set_data_root(
            config,
            str(
                create_tuning_dataset(data_root, Path(directory, 'data'))
                if is_tuning
                else data_root
            ),
        )
        monitor = StageMonitorHook(max(step_count // 8, 1))
        is_monitored = not is_tuning and run.arm.startswith('SPFormer')
        runner = train(config, hooks=[monitor] * is_monitored, quiet=True)
    # Record rounds to two decimals, which would erase the LayerScales.
    curves = {key: [f'{value:.4g}' for value in values] for key, values in monitor.curves.items()}
    return {'mIoU': float(runner.message_hub.get_scalar('val/mIoU').current()), **curves}


def train_missing(runs: list[Run], record: Record, arguments: argparse.Namespace) -> None:
    missing = [run for run in runs if run.key[1] not in record.read().get(run.key[0], {})]
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context('fork')) as pool:
        futures = {pool.submit(train_run, run, arguments): run for run in missing}
        for future in as_completed(futures):
            key = futures[future].key
            print(*key, record.get(*key, future.result)['mIoU'], sep=' | ', flush=True)


def select_best(runs: list[Run], record: Record) -> Run:
    results = record.read()
    return max(runs, key=lambda run: results[run.key[0]][run.key[1]]['mIoU'])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path, help='the CamVid directory')
    parser.add_argument('--record', type=Path, default=Path('benchmarks/results/from_scratch.json'))
    parser.add_argument('--plot', type=Path, default=Path('docs/from_scratch.png'))
    parser.add_argument('--steps', type=int, default=4000)
    parser.add_argument('--batch', type=int, default=4)
    parser.add_argument('--crop', type=int, default=128)
    parser.add_argument('--jobs', type=int, default=1, help='concurrent runs')
    arguments = parser.parse_args()
    record = Record(arguments.record)

    grids = [[Run(arm, '', lr) for lr in LEARNING_RATES] for arm in ARMS]
    train_missing([run for grid in grids for run in grid], record, arguments)
    best_runs = [select_best(grid, record) for grid in grids]
    final_runs = [run._replace(seed=seed) for seed in SEEDS for run in best_runs]
    final_runs += [
        best_runs[-1]._replace(variant=variant, seed=seed) for variant, seed in VARIANT_RUNS
    ]
    train_missing(final_runs, record, arguments)
    write_report(record.read(), arguments.plot)


if __name__ == '__main__':
    main()
