"""The logit difference between the ``_from_deit`` classifiers and timm's, on photographs."""

import argparse
from pathlib import Path

import timm
import torch
from mmengine.registry import MODELS, init_default_scope
from PIL import Image

from spformer_mm.config.loading import load_config

from .timing import print_table


@torch.no_grad()
def compare_logits(name: str, paths: list[Path]) -> list:
    config = load_config(f'spformer/{name}')
    model = MODELS.build(config.model).eval()
    model.init_weights()
    deit = timm.create_model(config.model.init_cfg.model, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(deit))
    images = torch.stack([transform(Image.open(path).convert('RGB')) for path in paths])
    max_difference = max(
        (model(batch) - deit(batch)).abs().max().item() for batch in images.split(5)
    )
    return [name, len(paths), f'{max_difference:.1e}']


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('images', type=Path, help='a directory of JPEG files')
    files = sorted(parser.parse_args().images.rglob('*.jpg'))
    init_default_scope('mmpretrain')
    rows = [compare_logits(f'imagenet_{size}16_from_deit', files) for size in 'ts']
    print_table('Against timm', ['config', 'images', 'largest logit difference'], rows)
