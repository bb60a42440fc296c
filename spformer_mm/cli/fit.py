"""Train the best model that a time budget allows on a directory of labeled images."""

import argparse
from pathlib import Path

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'data', type=Path, metavar='DATA', help='any directory that check-data accepts'
    )
    parser.add_argument(
        '--minutes',
        type=float,
        default=3,
        metavar='N',
        help='the total time budget (default: %(default)s)',
    )
    parser.add_argument(
        '--fast', action='store_true', help='train a faster model with coarser output'
    )
    parser.add_argument(
        '--backbone',
        metavar='NAME',
        help='small (the default) or base for DINOv2, or the timm name of a plain ViT',
    )
    parser.add_argument(
        '--from', dest='from_model', type=Path, metavar='MODEL', help='start from a model of fit'
    )
    parser.add_argument('--seed', type=int, default=0, metavar='N', help='default: %(default)s')
    parser.add_argument('--out', type=Path, metavar='DIR', help='default: a new one in work_dirs')
    parser.add_argument('--device', help='default: a GPU if there is one')
    options.add_overrides(parser)
    options.add_overwrite(parser)


def run(arguments: argparse.Namespace) -> None:
    from spformer_mm.evaluation.summary import describe_score, list_caveats
    from spformer_mm.fitting.fit import fit

    result = fit(
        arguments.data,
        arguments.minutes,
        arguments.out,
        fast=arguments.fast,
        backbone=arguments.backbone,
        from_model=arguments.from_model,
        seed=arguments.seed,
        options=options.parse_overrides(arguments),
        overwrite=arguments.overwrite,
        device=arguments.device,
        started=arguments.started,
    )
    print(f'Validation {describe_score(result.scores)}', *list_caveats(result.scores), sep='\n')
    print(f'Model:  {result.model}\nReport: {result.report}\nConfig: {result.config}')
