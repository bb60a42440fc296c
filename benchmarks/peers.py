"""Baselines for ``fit``: pretrained U-Nets, and a linear head on DINOv2.

They train with cross-entropy plus Dice, and with the precision and rotations that ``fit`` uses.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from spformer_mm.datasets.transforms import FastRandomFlip, RandomQuarterTurn, RandomScaleCrop
from spformer_mm.evaluation.iou import count_class_areas
from spformer_mm.fitting.mask_statistics import compute_mask_statistics
from spformer_mm.fitting.profiling import select_precision
from spformer_mm.indexing.formats.candidate import Sample
from spformer_mm.indexing.index import DatasetIndex, index_dataset
from spformer_mm.models.vit.from_timm import to_imagenet_input
from spformer_mm.ops.grid import pad_to_multiple

BATCH_SIZE, CROP_SIZE, TILE_SIZE = 8, 224, 672  # Multiples of the strides 14 and 32.
# A single learning rate is too high for the pretrained encoder or too low for the new decoder.
ENCODER_LR_MULT = 0.1


class LinearOnDinov2(nn.Module):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        name = 'vit_small_patch14_dinov2.lvd142m'
        self.vit = timm.create_model(name, pretrained=True, dynamic_img_size=True)
        self.vit.requires_grad_(False)
        self.head = nn.Sequential(nn.BatchNorm2d(384), nn.Conv2d(384, num_classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        (tokens,) = self.vit.forward_intermediates(images, 1, norm=True, intermediates_only=True)
        return F.interpolate(self.head(tokens), images.shape[2:], mode='bilinear')


def _create_unet_factory(encoder: str) -> Callable[[int], nn.Module]:
    return lambda classes: smp.Unet(f'tu-{encoder}', encoder_weights=True, classes=classes)


# The model factory, and the initial learning rate of the search.
BASELINES = {
    'U-Net, ResNet-34': (_create_unet_factory('resnet34.tv_in1k'), 1e-3),
    'U-Net, ConvNeXt-atto': (_create_unet_factory('convnext_atto.d2_in1k'), 1e-3),
    'DINOv2-S, linear': (LinearOnDinov2, 1e-2),
}


def build_model(name: str, index: DatasetIndex) -> nn.Module:
    return BASELINES[name][0](len(index.meta.classes)).to(memory_format=torch.channels_last)


def _sample_crop(
    image: np.ndarray, labels: np.ndarray, use_rotation: bool
) -> tuple[Tensor, Tensor]:
    results = {'img': image, 'gt_seg_map': labels, 'seg_fields': ['gt_seg_map']}
    results = FastRandomFlip(0.5)(
        RandomScaleCrop((CROP_SIZE, CROP_SIZE), (0.6, 1.25), None, 0.99)(results)
    )
    results = RandomQuarterTurn()(results) if use_rotation else results
    height, width = results['gt_seg_map'].shape
    padding = (0, CROP_SIZE - width, 0, CROP_SIZE - height)
    target = F.pad(torch.from_numpy(results['gt_seg_map']).long(), padding, value=255)
    return F.pad(to_imagenet_input(results['img'][..., ::-1])[0], padding), target


def _run_steps(
    name: str, index: DatasetIndex, samples: list[Sample], lr: float, steps: int
) -> Iterator[nn.Module]:
    """Yield the model after each step. The learning rate warms up, then decays linearly."""
    torch.manual_seed(0)
    np.random.seed(0)
    arrays, use_rotation = (
        [index.load(sample) for sample in samples],
        not compute_mask_statistics(index).has_vertical_prior,
    )
    model = build_model(name, index)
    groups = [
        {
            'params': module.parameters(),
            'lr': lr * (ENCODER_LR_MULT if child_name == 'encoder' else 1),
        }
        for child_name, module in model.named_children()
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    scheduler = LambdaLR(optimizer, lambda n: min(n / steps / 0.05 + 0.01, (1 - n / steps) / 0.95))
    dice, use_bf16 = (
        smp.losses.DiceLoss('multiclass', ignore_index=255),
        select_precision(torch.device('cpu')) != 'fp32',
    )
    for _ in range(steps):
        crops = [
            _sample_crop(*arrays[n], use_rotation)
            for n in np.random.randint(len(arrays), size=BATCH_SIZE)
        ]
        images, target = map(torch.stack, zip(*crops, strict=True))
        with torch.autocast('cpu', torch.bfloat16, enabled=use_bf16):
            logits = model(images.contiguous(memory_format=torch.channels_last))
        logits = logits.float().contiguous()
        optimizer.zero_grad()
        (F.cross_entropy(logits, target, ignore_index=255) + dice(logits, target)).backward()
        optimizer.step()
        scheduler.step()
        yield model


def train_model(
    name: str, index: DatasetIndex, samples: list[Sample], lr: float, steps: int
) -> nn.Module:
    *_, model = _run_steps(name, index, samples, lr, steps)
    return model.eval()


def measure_step_seconds(name: str, index: DatasetIndex) -> float:
    """Return the median step time. Startup, image loading and validation are excluded."""
    end_times = [
        time.monotonic() for _ in _run_steps(name, index, index.samples['train'][:16], 1e-4, 7)
    ]
    return float(np.median(np.diff(end_times[1:])))


@torch.no_grad()
def segment(model: nn.Module, image: np.ndarray) -> Tensor:
    """Predict labels, on the whole image for a U-Net and in tiles for the ViT."""
    is_vit = isinstance(model, LinearOnDinov2)
    inputs = pad_to_multiple(to_imagenet_input(image[..., ::-1]), 14 if is_vit else 32)
    inputs = inputs.contiguous(memory_format=torch.channels_last)
    tile_size = TILE_SIZE if is_vit else max(inputs.shape)
    rows = [
        [model(tile).max(1)[1] for tile in row.split(tile_size, 3)]
        for row in inputs.split(tile_size, 2)
    ]
    return torch.cat([torch.cat(row, 2) for row in rows], 1)[0, : len(image), : image.shape[1]]


def compute_miou(model: nn.Module, index: DatasetIndex, samples: list[Sample]) -> float:
    areas, num_classes = 0, len(index.meta.classes)
    for sample in samples:
        image, target = index.load(sample)
        labels = (segment(model, image), torch.from_numpy(target).long())
        areas = areas + torch.stack(count_class_areas(*labels, num_classes, 255, sample.image))
    return 100 * (areas[0] / areas[1]).nanmean().item()


def score_held_out(name: str, data: Path, lr: float, steps: int) -> dict:
    """Train on 80% of the train split, and score every fifth image."""
    index = index_dataset(data)
    samples = index.samples['train']
    model = train_model(
        name, index, [sample for n, sample in enumerate(samples) if n % 5], lr, steps
    )
    return {'held-out mIoU': compute_miou(model, index, samples[::5])}
