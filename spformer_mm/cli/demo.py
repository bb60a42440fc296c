"""Train a small SPFormer on synthetic scenes, and draw its superpixels."""

import argparse
from pathlib import Path

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--out', type=Path, default=Path('work_dirs/demo'), metavar='DIR')
    options.add_overrides(parser)
    options.add_overwrite(parser)
    options.add_device(parser)


def run(arguments: argparse.Namespace) -> None:
    from spformer_mm.apis.demo import run_demo

    sheet_path = arguments.out / 'demo.png'
    miou = run_demo(
        sheet_path, options.parse_overrides(arguments), arguments.overwrite, arguments.device
    )
    print(f'Held-out mIoU: {miou:.1f}\nImage: {sheet_path}')
