"""Draw SPNet's Grad-CAM on its superpixels, beside ResNet-50's."""

import argparse
from pathlib import Path

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_inputs(parser)
    parser.add_argument('--out', type=Path, default=Path('cams'), metavar='DIR')
    parser.add_argument('--label', type=int, help='the class to explain (default: the predicted)')
    parser.add_argument('--stage', type=int, default=-1, help="SPNet's stage (default: the last)")
    parser.add_argument('--resnet-checkpoint', help="a local file of timm's resnet50.a1_in1k")


def run(arguments: argparse.Namespace) -> int:
    from spformer_mm.analysis.cam_sheets import write_cam_sheets

    names = ('label', 'stage', 'resnet_checkpoint', 'overwrite')
    flags = {name: getattr(arguments, name) for name in names}
    predictor = options.build_predictor(arguments)
    classes, failures = write_cam_sheets(predictor, arguments.inputs, arguments.out, **flags)
    for path, class_name in classes.items():
        print(f'{path}: {class_name}')
    return options.report_failures(failures)
