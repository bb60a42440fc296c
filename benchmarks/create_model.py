"""The forward pass of ``create_model``'s segmentor beside its config's, in CPU time."""

import statistics
import time
from functools import partial

import torch
import torch.nn.functional as F

from spformer_mm import create_model
from spformer_mm.config.building import build_model
from spformer_mm.config.loading import load_config

from .timing import format_paired_ratio, print_table

NUM_CLASSES = 19
ROUNDS = {(224, 224): 15, (512, 512): 7, (1024, 2048): 3}


def measure_cpu_milliseconds(jobs: dict, rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            times[name].append(1e3 * (time.process_time() - start))
    return {name: values[1:] for name, values in times.items()}


@torch.no_grad()
def main() -> None:
    module = create_model('spformer_s16', num_classes=NUM_CLASSES, pretrained=False).eval()
    config = load_config('spformer/custom_s16_deit', {'model.decode_head.num_classes': NUM_CLASSES})
    segmentor, rows = build_model(config).eval(), []
    segmentor.load_state_dict(module.state_dict())
    for size, rounds in ROUNDS.items():
        images = torch.randn(1, 3, *size)
        logits, _ = segmentor.compute_coarse_logits(images)
        jobs = {
            'config': partial(segmentor.compute_coarse_logits, images),
            'upsampling': partial(F.interpolate, logits, size, mode='bilinear'),
            'module': partial(module, images),
        }
        times = measure_cpu_milliseconds(jobs, rounds)
        bound = list(map(sum, zip(times['config'], times['upsampling'], strict=True)))
        medians = map(statistics.median, times.values())
        rows.append(['{}x{}'.format(*size), *medians, format_paired_ratio(times['module'], bound)])
    header = ['Image', 'Config, ms', 'Upsampling, ms', 'create_model, ms', 'Ratio to their sum']
    print_table('spformer_s16 in eval mode', header, rows)


if __name__ == '__main__':
    main()
