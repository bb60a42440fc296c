"""One cross-attention iteration against the literal version, and the backbone against DeiT-S."""

import argparse
from functools import partial

import timm
import torch

from spformer_mm.models.spformer.backbone import SPFormer
from spformer_mm.models.spformer.cross_attention import CrossAttention
from tests.literal import build_reference_model

from .timing import measure_median_latency, print_table


def build_iteration_jobs(batch: int, size: int, device: str = 'cpu') -> tuple:
    """An S/16 layer, and functions that run a layer on fixed inputs without and with backward."""
    layer = CrossAttention(64, 384, 2, 1.0, updates_pixels=True).to(device)
    shapes = [(batch, size // 4, size // 4, 64), (batch, size // 16, size // 16, 384)]
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    gradients = [torch.randn_like(tensor) for tensor in inputs]

    @torch.no_grad()
    def forward(module: torch.nn.Module) -> None:
        module(*inputs)

    def with_backward(module: torch.nn.Module) -> None:
        with torch.autocast('cuda', torch.bfloat16, enabled=device == 'cuda'):
            outputs = module(*inputs)[:2]
        torch.autograd.grad(outputs, [*inputs, *module.parameters()], gradients)

    return layer, forward, with_backward


def time_iteration(rounds: int) -> None:
    rows = []
    for batch, size in ((2, 512), (8, 224), (1, 1024)):
        layer, *passes = build_iteration_jobs(batch, size)
        for run in passes:
            jobs = {
                'ours': partial(run, layer),
                'literal': partial(run, build_reference_model(layer)),
            }
            fast, literal = measure_median_latency(jobs, rounds).values()
            rows.append([f'{batch} x {size}', run.__name__, fast, literal, literal / fast])
    print_table(
        'One iteration, fp32', ['input', 'pass', 'ours, ms', 'literal, ms', 'speed-up'], rows
    )


@torch.no_grad()
def time_backbone(rounds: int) -> None:
    rows = []
    for batch, size in ((1, 224), (8, 224), (1, 512)):
        deit = timm.create_model('deit_small_patch16_224', num_classes=0, img_size=size)
        images = torch.randn(batch, 3, size, size)
        models = {'ours': SPFormer('small').eval(), 'deit': deit.eval()}
        jobs = {name: partial(model, images) for name, model in models.items()}
        fast, deit_ms = measure_median_latency(jobs, rounds).values()
        rows.append([f'{batch} x {size}', fast, deit_ms, fast / deit_ms])
    print_table('S/16 forward, fp32', ['input', 'ours, ms', "timm's DeiT-S, ms", 'ratio'], rows)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--rounds', type=int, default=9)
    arguments = parser.parse_args()
    time_iteration(arguments.rounds)
    time_backbone(arguments.rounds)
