"""Score a model's superpixels against patches and SLIC."""

import argparse
from pathlib import Path

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_test_data(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument('--dataset', metavar='CONFIG', help="use this config's test set instead")
    source.add_argument('--bsds', type=Path, metavar='DIR', help='score boundaries on BSDS500')
    parser.add_argument(
        '--tokens', type=options.parse_positive_int, metavar='N',
        help='resize images to make N superpixels (default: keep their size)',
    )  # fmt: skip


def run(arguments: argparse.Namespace) -> None:
    from spformer_mm.analysis.superpixel_study import evaluate_boundaries, evaluate_label_pooling

    common = (options.build_predictor(arguments), arguments.tokens, arguments.limit)
    if arguments.bsds:
        table = evaluate_boundaries(*common, arguments.bsds)
    else:
        table = evaluate_label_pooling(*common, arguments.dataset, arguments.data_root)
    options.print_table(*table)
