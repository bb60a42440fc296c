"""Accuracy or mIoU under rotation and occlusion, for several checkpoints."""

import argparse
from pathlib import Path

from spformer_mm.errors import UserError

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'models', nargs='+', metavar='CHECKPOINT',
        help='checkpoints; a config among them applies to those that follow it',
    )  # fmt: skip
    options.add_test_data(parser)
    options.add_overwrite(parser)
    parser.add_argument(
        '--rotation', type=float, nargs='*', default=[0, 15, 30, 45], metavar='DEGREES'
    )
    parser.add_argument(
        '--occlusion', type=float, nargs='*', default=[0, 0.25, 0.5], metavar='FRACTION'
    )
    parser.add_argument('--out', type=Path, default=Path('robustness'), metavar='DIR')
    parser.add_argument('--device', help='default: a GPU if there is one')


def _parse_models(values: list[str]) -> list[tuple[str | None, str]]:
    from spformer_mm.config.builtin import find_config

    models, config = [], None
    for value in values:
        if not options.is_checkpoint(value):
            config = str(find_config(value))
        elif not Path(value).is_file():
            raise UserError(f'{value}: no such checkpoint file')
        else:
            models.append((config, value))
    if not options.is_checkpoint(values[-1]):
        raise UserError(f'{values[-1]}: expected a .pth or .safetensors file after this config')
    return models


def run(arguments: argparse.Namespace) -> None:
    from spformer_mm.analysis.robustness import compare_robustness

    levels = {'rotation': arguments.rotation, 'occlusion': arguments.occlusion}
    names = ('data_root', 'limit', 'device', 'overwrite')
    flags = {name: getattr(arguments, name) for name in names}
    table = compare_robustness(_parse_models(arguments.models), levels, arguments.out, **flags)
    options.print_table(*table)
    print(f'Wrote robustness.json and robustness.png to {arguments.out}')
