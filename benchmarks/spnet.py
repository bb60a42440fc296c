"""PointConv against Eq. 2 as written, and an SPNet-lite training step against ResNet-50's."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
import torchvision

from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.models.spnet.backbone import SPNet
from spformer_mm.models.spnet.cloud import pool_superpixels
from spformer_mm.models.spnet.point_conv import PointConv
from spformer_mm.ops.backend import set_backend
from spformer_mm.superpixels import watershed
from tests.models.literal_point_conv import point_conv

from .timing import measure_median_latency, print_table


def make_label_maps(batch: int, n: int = 784) -> torch.Tensor:
    scenes = (draw_scene(np.random.default_rng(seed), 224)[0] for seed in range(batch))
    return torch.from_numpy(np.stack([watershed(scene, n) for scene in scenes]))


def build_training_step(model: torch.nn.Module, logits: Callable, device: str = 'cpu') -> Callable:
    optimizer = torch.optim.SGD(model.to(device).parameters(), 1e-3, momentum=0.9)

    def step() -> None:
        with torch.autocast('cuda', torch.bfloat16, enabled=device == 'cuda'):
            loss = -F.log_softmax(logits(), 1)[:, 0].mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def build_training_steps(
    batch: int, device: str = 'cpu', backend: str = 'auto'
) -> dict[str, Callable]:
    images, labels = (
        torch.randn(batch, 3, 224, 224, device=device),
        make_label_maps(batch).to(device),
    )
    images = images.contiguous(memory_format=torch.channels_last)
    lite = torch.nn.ModuleList([SPNet(hidden_units=4), torch.nn.Linear(1024, 1000)])
    set_backend(lite, backend, torch.device(device))
    resnet = torchvision.models.resnet50().to(memory_format=torch.channels_last)
    return {
        'SPNet-lite': build_training_step(lite, lambda: lite[1](*lite[0](images, labels)), device),
        'ResNet-50': build_training_step(resnet, lambda: resnet(images), device),
    }


def time_layer(points: int, channels: int, rounds: int) -> list:
    features, cloud, _ = pool_superpixels(
        torch.randn(1, channels, 224, 224), make_label_maps(1, points)
    )
    layer, neighborhood = (
        PointConv(channels, channels, 8),
        cloud.find_neighborhood(9, int(points**0.5)),
    )
    features.requires_grad_()
    versions = {'ours': layer, 'literal': partial(point_conv, layer)}
    jobs = {
        name: lambda f=f: f(features, neighborhood).sum().backward() for name, f in versions.items()
    }
    fast, literal = measure_median_latency(jobs, rounds, warmup=1).values()
    return [f'{points} points x {channels}', fast, literal, literal / fast]


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--rounds', type=int, default=3)
    count = parser.parse_args().rounds
    rows = [time_layer(*shape, count) for shape in ((784, 16), (784, 128), (49, 512))]
    print_table('PointConv with backward', ['', 'ours, ms', 'literal, ms', 'speed-up'], rows)
    rows = []
    for size in (2, 16):
        lite_ms, resnet_ms = measure_median_latency(
            build_training_steps(size), count, warmup=1
        ).values()
        rows.append([size, lite_ms, resnet_ms, resnet_ms / lite_ms])
    print_table(
        'Training step at 224', ['batch', 'SPNet-lite, ms', 'ResNet-50, ms', 'speed-up'], rows
    )
