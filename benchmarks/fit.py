"""``fit`` against baselines and ablations: validation mIoU by training time and by latency.

Each result is stored when it completes, and is not recomputed. The timed parts need an idle
machine. The others have fixed step counts, so they can run under load or on another machine.
"""

import argparse
import itertools
import shutil
from functools import partial
from pathlib import Path

import numpy as np

import spformer_mm
from spformer_mm.engine.device import select_device
from spformer_mm.fitting.profiling import select_precision
from spformer_mm.indexing.index import index_dataset
from spformer_mm.indexing.sampling import select_evenly_spaced

from . import commands, controls, fit_plots, peers
from .record import Record
from .timing import measure_median_latency, print_table, summary

DATASETS = ('camvid', 'msrc', 'dubai', 'kvasir', 'cracks')
MINUTES, BASELINE_MINUTES, SEEDS = 3, 15, range(3)
LAYER_SCALES = (1e-5, 0.1, 1)
# Each baseline has one learning rate, searched on the datasets with the most and fewest classes.
SEARCH_DATASETS, SEARCH_MINUTES = ('msrc', 'cracks'), 2


def time_command(*arguments: object) -> float:
    with commands.use_empty_caches():
        return commands.measure_command(*arguments)[0]


def score_model(model: Path, data: Path) -> dict:
    scores = spformer_mm.evaluate(model, data)
    return {
        'mIoU': scores['summary']['mIoU'],
        'IoU': {c['name']: c['IoU'] for c in scores['classes']},
    }


def run_fit(data: Path, out: Path, minutes: float, *flags: str) -> dict:
    seconds = time_command('fit', data, '--minutes', minutes, '--out', out, *flags)
    return {'seconds': seconds, **score_model(out / 'model.safetensors', data)}


def run_continued_fit(data: Path, out: Path) -> dict:
    """Fit every second training image for ``MINUTES``, then all of them for one more minute."""
    half_directory, first_model = (
        shutil.copytree(data, out / 'data'),
        out / 'half/model.safetensors',
    )
    for kind in ('images', 'annotations'):
        for path in sorted((half_directory / kind / 'train').iterdir())[1::2]:
            path.unlink()
    with commands.use_empty_caches():  # The second run reuses the tokens of the first.
        commands.measure_command('fit', half_directory, '--minutes', MINUTES, '--out', out / 'half')
        commands.measure_command(
            'fit', data, '--from', first_model, '--minutes', 1, '--out', out / 'all'
        )
    return score_model(out / 'all/model.safetensors', data)


def train_custom_t16(data: Path, out: Path) -> dict:
    """Estimate the step time from two short runs, then train for ``MINUTES``."""

    def run(steps: int) -> float:
        flags = ('--steps', steps, '--crop', 224, '--no-validate', '--work-dir', out / str(steps))
        precision = ('--cfg-options', f'precision={select_precision(select_device())}')
        return time_command('train', 'spformer/custom_t16', '--data-root', data, *flags, *precision)

    short_seconds, long_seconds = run(3), run(23)
    steps = max(int(3 + (60 * MINUTES - short_seconds) / (long_seconds - short_seconds) * 20), 24)
    return {'seconds': run(steps), **score_model(out / f'{steps}/iter_{steps}.pth', data)}


def _get_lr_candidates(lr: float) -> list[float]:
    """Return ``lr`` and its two neighbors on the grid 1e-3, 3e-3, 1e-2 and so on."""
    exponent = round(2 * np.log10(lr))
    return [float(f'{10 ** ((exponent + step) / 2):.0e}') for step in (0, -1, 1)]


class Benchmark:
    """Each public method runs one of ``--parts`` on one dataset."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.data, self.out, self.record = arguments.data, arguments.out, Record(arguments.record)
        self.minutes, self.seeds = arguments.minutes, arguments.seeds
        self.peer_minutes = arguments.peer_minutes
        self.kinds = [kind for kind in peers.BASELINES if arguments.peer in kind]

    def run_fit(self, name: str) -> None:
        for seed, minutes in itertools.product(self.seeds, self.minutes):
            out = self.out / (f'{name}_{minutes:g}' + f'_seed{seed}' * bool(seed))
            run_job = partial(run_fit, self.data / name, out, minutes, '--seed', str(seed))
            self.record.get(name, f'fit, {minutes:g} min; seed {seed}', run_job)

    def run_continued_fit(self, name: str) -> None:
        run_job = partial(run_continued_fit, self.data / name, self.out / f'{name}_from')
        self.record.get(name, 'fit --from half of train, 1 min', run_job)

    def run_fast_fit(self, name: str) -> None:
        run_job = partial(run_fit, self.data / name, self.out / f'{name}_fast', MINUTES, '--fast')
        self.record.get(name, f'fit --fast, {MINUTES} min', run_job)

    def run_custom_t16(self, name: str) -> None:
        run_job = partial(train_custom_t16, self.data / name, self.out / f'{name}_t16')
        self.record.get(name, f'custom_t16, {MINUTES} min', run_job)

    def measure_throughput(self, name: str) -> dict:
        """Return the steps per minute of each baseline."""

        def run_job() -> dict:
            index = index_dataset(self.data / name)
            return {kind: 60 / peers.measure_step_seconds(kind, index) for kind in peers.BASELINES}

        return self.record.get(name, 'steps a minute', run_job)

    def measure_latency(self, name: str) -> None:
        """Time four validation images, interleaved. Latency does not depend on the weights."""

        def run_job() -> dict:
            index = index_dataset(self.data / name)
            samples = index.samples['val']
            images = [index.load(samples[n])[0] for n in select_evenly_spaced(len(samples), 4)]
            functions = {
                f'{title}, {MINUTES} min': spformer_mm.Predictor(
                    self.out / f'{name}_{tier}' / 'model.safetensors'
                ).segment
                for title, tier in (('fit', MINUTES), ('fit --fast', 'fast'))
            }
            for kind in peers.BASELINES:
                model = peers.build_model(kind, index).eval()
                functions[f'{kind}, {BASELINE_MINUTES} min'] = partial(peers.segment, model)
            jobs = {
                title: lambda function=function: list(map(function, images))
                for title, function in functions.items()
            }
            return {
                title: ms / len(images) for title, ms in measure_median_latency(jobs, 3, 1).items()
            }

        self.record.get(name, 'latency, ms', run_job)

    def run_baselines(self, name: str) -> None:
        def run_job(kind: str) -> dict:
            index, steps = (
                index_dataset(self.data / name),
                int(self.measure_throughput(name)[kind] * self.peer_minutes),
            )
            model = peers.train_model(
                kind, index, index.samples['train'], self._search_lr(kind), steps
            )
            miou = peers.compute_miou(model, index, index.samples['val'])
            return {'seconds': 60 * self.peer_minutes, 'mIoU': miou}

        for kind in self.kinds:
            self.record.get(name, f'{kind}, {self.peer_minutes:g} min', partial(run_job, kind))

    def _score_held_out(self, kind: str, lr: float, name: str) -> float:
        steps = int(self.measure_throughput(name)[kind] * SEARCH_MINUTES)
        run_job = partial(peers.score_held_out, kind, self.data / name, lr, steps)
        return self.record.get(name, f'search: {kind}, {lr:g}', run_job)['held-out mIoU']

    def _search_lr(self, kind: str) -> float:
        """Return a learning rate that beats both neighbors on held-out training images."""

        def sum_scores(lr: float) -> float:
            return sum(self._score_held_out(kind, lr, name) for name in SEARCH_DATASETS)

        lr = peers.BASELINES[kind][1]
        while (best := max(_get_lr_candidates(lr), key=sum_scores)) != lr:
            lr = best
        return lr

    def run_head_ablations(self, name: str) -> None:
        """Repeat the one-minute fit with each head."""
        for seed, kind in itertools.product(self.seeds, controls.HEADS):
            run_job = partial(controls.run_head_ablation, kind, self.out / f'{name}_1', seed)
            self.record.get(name, f'head: {kind}; seed {seed}', run_job)

    def run_cross_attention_ablations(self, name: str) -> None:
        cases = itertools.product(SEEDS, (16, 32), (True, False)) if name == 'camvid' else ()
        for seed, patch_size, has_stages in cases:
            title = f'/{patch_size} with{"" if has_stages else "out"} cross-attention; seed {seed}'
            run_job = partial(
                controls.run_cross_attention_ablation,
                self.data / name,
                patch_size,
                has_stages,
                seed,
            )
            self.record.get(name, title, run_job)

    def run_layer_scale_ablations(self, name: str) -> None:
        """Repeat the first seed at /32 with the default and with larger initial LayerScales."""
        for layer_scale in LAYER_SCALES if name == 'camvid' else ():
            arguments = self.data / name, 32, True, 0, layer_scale
            run_job = partial(controls.run_cross_attention_ablation, *arguments)
            self.record.get(name, f'/32 with layer_scale={layer_scale:g}', run_job)


def _format_cell(runs: dict[str, dict], title: str) -> str:
    values = [
        run['mIoU'] for run_name, run in runs.items() if run_name.partition('; seed')[0] == title
    ]
    return summary(values) if values else ''


def write_report(results: dict[str, dict], out: Path) -> None:
    scored_names = (
        run_name for runs in results.values() for run_name, run in runs.items() if 'mIoU' in run
    )
    titles = sorted({run_name.partition('; seed')[0] for run_name in scored_names})
    rows = [[title, *(_format_cell(runs, title) for runs in results.values())] for title in titles]
    print_table('Validation mIoU', ['', *results], rows)
    timed = [runs.get('latency, ms', {}) for runs in results.values()]
    rows = [[title, *(round(ms.get(title, 0)) or '' for ms in timed)] for title in timed[0]]
    print_table('Milliseconds an image', ['', *results], rows)
    fit_plots.plot_results(
        results, fit_plots.get_training_time_curves, 'training, minutes', out / 'by_time.png'
    )
    fit_plots.plot_results(
        results, fit_plots.get_latency_curves, 'prediction, ms', out / 'by_latency.png'
    )


TIMED_PARTS = {
    'fit': Benchmark.run_fit,
    'from': Benchmark.run_continued_fit,
    'fast': Benchmark.run_fast_fit,
    'custom_t16': Benchmark.run_custom_t16,
    'pace': Benchmark.measure_throughput,
    'latency': Benchmark.measure_latency,
}
PARTS = TIMED_PARTS | {
    'peers': Benchmark.run_baselines,
    'heads': Benchmark.run_head_ablations,
    'cross_attention': Benchmark.run_cross_attention_ablations,
    'layer_scale': Benchmark.run_layer_scale_ablations,
}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path, help='has one subdirectory per dataset')
    parser.add_argument('--out', type=Path, default=Path('work_dirs/fit_benchmark'))
    parser.add_argument('--record', type=Path, help='default: OUT/results.json')
    parser.add_argument('--sets', nargs='+', default=DATASETS)
    parser.add_argument(
        '--parts', nargs='*', choices=PARTS, default=PARTS, help=f'timed: {list(TIMED_PARTS)}'
    )
    parser.add_argument(
        '--minutes', type=float, nargs='+', default=[1, MINUTES], help='the time budgets of fit'
    )
    parser.add_argument(
        '--seeds', type=int, nargs='+', default=[0], help='of the parts fit and heads'
    )
    parser.add_argument('--peer-minutes', type=float, default=BASELINE_MINUTES)
    parser.add_argument('--peer', default='', help='a substring of the baselines to run')
    arguments = parser.parse_args()
    arguments.record = arguments.record or arguments.out / 'results.json'
    arguments.out.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(arguments)
    for part, name in itertools.product(arguments.parts, arguments.sets):
        PARTS[part](benchmark, name)
    stored = benchmark.record.read()
    write_report({name: stored.get(name, {}) for name in arguments.sets}, arguments.out)
