"""SPFormer-S against mmseg's upstream ADE20K models at 512x512: time and peak training memory."""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median

import mmseg
import torch
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample

from spformer_mm.config.loading import iter_nested_dicts, load_config
from spformer_mm.engine.device import select_device
from spformer_mm.engine.model_setup import setup_model
from spformer_mm.engine.optimizer import with_precision

from .timing import format_paired_ratio, print_table, time_interleaved, time_throughput

SPFORMER = 'SPFormer-S/16'
TIERS = {SPFORMER: 'spformer/ade20k_s16', 'SPFormer-S/32': 'spformer/ade20k_s32'}
UPSTREAM = {
    'Segmenter-S, linear': 'segmenter/segmenter_vit-s_fcn_8xb1-160k_ade20k-512x512.py',
    'UPerNet DeiT-S': 'vit/vit_deit-s16_upernet_8xb2-160k_ade20k-512x512.py',
    'SegFormer-B2': 'segformer/segformer_mit-b2_8xb2-160k_ade20k-512x512.py',
    'SegNeXt-B': 'segnext/segnext_mscan-b_1xb16-adamw-160k_ade20k-512x512.py',
}


def make_batch(size: int, side: int = 512) -> dict:
    samples = []
    for _ in range(size):
        sample = SegDataSample(metainfo={'ori_shape': (side, side), 'img_shape': (side, side)})
        labels = torch.randint(150, (1, side // 32, side // 32))
        sample.gt_sem_seg = PixelData(data=labels.repeat_interleave(32, 1).repeat_interleave(32, 2))
        samples.append(sample)
    images = torch.randint(256, (size, 3, side, side), dtype=torch.uint8)
    if torch.cuda.is_initialized():  # as a loader delivers them
        images = images.pin_memory()
        for sample in samples:
            sample.gt_sem_seg = PixelData(data=sample.gt_sem_seg.data.pin_memory())
    return {'inputs': list(images), 'data_samples': samples}


class Candidate:
    """A config's model with random weights, and its own optimizer. One pass covers the image."""

    def __init__(
        self, name: str, device: str = 'cpu', precision: str = 'fp32', **settings: object
    ) -> None:
        upstream = Path(mmseg.__file__).parent / '.mim' / 'configs'
        config = load_config(upstream / UPSTREAM[name] if name in UPSTREAM else TIERS[name])
        config.update(precision=precision, **settings)
        self.device, self.model = select_device(device), self._build(config).to(device)
        if name in TIERS:
            setup_model(self.model, config, self.device)
        wrapper = with_precision(config.optim_wrapper, precision, self.device)
        self.optimizer = build_optim_wrapper(self.model, wrapper)
        self.autocast = torch.autocast(device, torch.bfloat16, enabled=precision == 'bf16')

    @staticmethod
    def _build(config: Config) -> torch.nn.Module:
        init_default_scope('mmseg')
        MMLogger.get_current_instance().setLevel('ERROR')
        config.model.update(pretrained=None, test_cfg={'mode': 'whole'})
        for part in iter_nested_dicts(config.model):
            part.pop('init_cfg', None)
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            return revert_sync_batchnorm(MODELS.build(config.model))

    def build_training_step(self, batch_size: int) -> Callable:
        batch = make_batch(batch_size)

        def step() -> None:
            if not self.model.training:  # train() itself takes milliseconds.
                self.model.train()
            self.model.train_step(batch, self.optimizer)

        return step

    def build_prediction(self, side: int = 512) -> Callable:
        batch = make_batch(1, side)

        def predict() -> None:
            if self.model.training:
                self.model.eval()
            with torch.no_grad(), self.autocast:
                self.model.test_step(batch)

        return predict

    def measure_peak_megabytes(self, batch_size: int) -> float:
        """Of tensors in a training step: weights, optimizer state, gradients and activations."""
        step = self.build_training_step(batch_size)
        step()
        state = [v for s in self.optimizer.optimizer.state.values() for v in s.values()]
        resident_bytes = sum(
            t.nbytes for t in (*self.model.parameters(), *state) if torch.is_tensor(t)
        )
        if next(self.model.parameters()).is_cuda:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            step()
            return (resident_bytes + torch.cuda.max_memory_allocated() - before) / 1e6
        with torch.profiler.profile(profile_memory=True) as profile:
            step()
        events = [e for e in profile.profiler.kineto_results.events() if e.name() == '[memory]']
        changes = [event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]
        return (resident_bytes + torch.tensor(changes).cumsum(0).max().item()) / 1e6


def compare(candidates: dict[str, Candidate], batch_size: int, rounds: int, title: str) -> None:
    memory = {name: c.measure_peak_megabytes(batch_size) for name, c in candidates.items()}
    steps = {name: c.build_training_step(batch_size) for name, c in candidates.items()}
    predictions = {name: c.build_prediction() for name, c in candidates.items()}
    if torch.cuda.is_initialized():
        timed = [time_interleaved(predictions, 10 * rounds, 5), time_throughput(steps, rounds)]
    else:
        timed = [time_interleaved(predictions, 3 * rounds, 1), time_interleaved(steps, rounds, 0)]
    columns = [*({name: median(ms) for name, ms in times.items()} for times in timed), memory]
    rows = [
        [name, *(f'{column[name]:.{int(column[name] < 100)}f}' for column in columns)]
        for name in candidates
    ]
    best = [min(candidates.keys() - TIERS.keys(), key=column.get) for column in columns]
    for tier in filter(candidates.get, TIERS):
        ratios = [
            format_paired_ratio(t[name], t[tier]) for t, name in zip(timed, best, strict=False)
        ]
        rows.append(
            [f'best upstream over {tier}', *ratios, f'{memory[best[2]] / memory[tier]:.2f}']
        )
    header = ['', 'prediction, ms', f'training step of {batch_size}, ms', 'training memory, MB']
    print_table(title, header, rows)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--rounds', type=int, default=5)
    parser.add_argument('--only', nargs='+', choices=list(UPSTREAM), default=list(UPSTREAM))
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # Two threads wait for each other whenever the machine does anything.
    models = {name: Candidate(name) for name in (*TIERS, *arguments.only)}
    compare(models, 2, arguments.rounds, 'ADE20K at 512x512, fp32')
