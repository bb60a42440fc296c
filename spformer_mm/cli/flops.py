"""Count a config's parameters and GMACs, attention included."""

import argparse

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument(
        '--shape', type=options.parse_positive_int, nargs='+', metavar='SIDE',
        help="the input's side, or its height and width (default: the config's)",
    )  # fmt: skip


def run(arguments: argparse.Namespace) -> None:
    from spformer_mm.analysis.config_cost import measure_config_complexity
    from spformer_mm.config.loading import load_config

    config = load_config(arguments.config, options.parse_overrides(arguments))
    size = arguments.shape and (arguments.shape * 2)[:2]
    (height, width), counts = measure_config_complexity(config, size)
    print(f'Input:                 {height}x{width}')
    print(f'Parameters:            {counts.parameters / 1e6:.2f}M')
    print(f'GMACs as in the paper: {counts.as_written / 1e9:.2f}')
    print(f'GMACs as executed:     {counts.as_executed / 1e9:.2f}')
