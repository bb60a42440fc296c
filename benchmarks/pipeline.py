"""Samples per second of the ADE20K training pipeline on one core, against mmseg's."""

import argparse
from pathlib import Path

import cv2
import mmseg
import numpy as np
import torch
from mmengine.registry import DATASETS, init_default_scope

from spformer_mm.config.loading import load_config

from .timing import measure_median_latency, print_table

CONFIGS = {
    'spformer-mm': 'spformer/ade20k_s16',
    'mmseg': Path(mmseg.__file__).parent / '.mim/configs/_base_/datasets/ade20k.py',
}


def build_job(name: str, root: str, split: str, sample_count: int):
    config = load_config(CONFIGS[name], needs='train_dataloader').train_dataloader.dataset
    prefixes = {'img_path': f'images/{split}', 'seg_map_path': f'annotations/{split}'}
    dataset = DATASETS.build({**config, 'data_root': root, 'data_prefix': prefixes})

    def load() -> None:
        np.random.seed(0)
        for index in range(sample_count):
            dataset[index % len(dataset)]

    return load


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        'root', help='a directory with images/SPLIT/*.jpg and annotations/SPLIT/*.png'
    )
    parser.add_argument('--split', default='validation')
    arguments = parser.parse_args()
    init_default_scope('mmseg')
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    jobs = {name: build_job(name, arguments.root, arguments.split, 100) for name in CONFIGS}
    actual, reference = (100e3 / ms for ms in measure_median_latency(jobs, 3, warmup=1).values())
    print_table(
        'Samples per second',
        ['spformer-mm', 'mmseg', 'ratio'],
        [[actual, reference, actual / reference]],
    )
