"""Draw a model's learned superpixels, per stage and head, or those of a classical method."""

import argparse
from pathlib import Path

from . import options

_METHODS = ('patch', 'watershed', 'slic', 'felzenszwalb', 'quickshift')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_inputs(parser, model_is_optional=True)
    parser.add_argument('--method', choices=_METHODS, help='use this instead of a model')
    parser.add_argument('--out', type=Path, default=Path('superpixels'), metavar='DIR')
    parser.add_argument(
        '--tokens', type=options.parse_positive_int, nargs='+', default=[196, 49, 16], metavar='N',
        help='numbers of superpixels (default: %(default)s)',
    )  # fmt: skip
    parser.add_argument('--compare', nargs='+', choices=_METHODS, default=[], help='draw these too')
    parser.add_argument('--save-labels', action='store_true', help='write 16-bit label maps too')
    parser.add_argument('--connected', action='store_true', help='merge disconnected fragments')


def run(arguments: argparse.Namespace) -> int:
    from spformer_mm.analysis.superpixel_sheets import SuperpixelSheetWriter

    predictor = None if arguments.method else options.build_predictor(arguments)
    methods = [*filter(None, [arguments.method]), *arguments.compare]
    writer = SuperpixelSheetWriter(predictor, methods, arguments.save_labels, arguments.connected)
    failures = writer.write(arguments.inputs, arguments.out, arguments.tokens, arguments.overwrite)
    print(f'Wrote the images to {arguments.out}')
    return options.report_failures(failures)
