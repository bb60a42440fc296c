"""Evaluate a checkpoint: mIoU or accuracy."""

import argparse
from pathlib import Path

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_checkpoint(parser)
    options.add_runner(parser)
    parser.add_argument('--tta', action='store_true', help='test-time augmentation')
    parser.add_argument(
        '--out', type=Path, help='a directory for masks; for a classifier, a .pkl file'
    )
    parser.add_argument('--out-item', choices=['pred', 'metrics'], default='pred', help='for --out')
    parser.add_argument('--show', action='store_true', help='show the results in a window')
    parser.add_argument('--show-dir', type=Path, help='a directory for visualizations')
    parser.add_argument(
        '--report', type=Path, nargs='?', const=Path('report'), metavar='DIR',
        help='write report.html and metrics.json here (default: %(const)s)',
    )  # fmt: skip
    parser.add_argument('--wait-time', type=float, default=2, help='seconds per shown image')
    parser.add_argument(
        '--interval', type=options.parse_positive_int, default=1, help='draw every n-th image'
    )


def run(arguments: argparse.Namespace) -> int:
    from spformer_mm.apis.evaluation import EvaluationOutputs, run_evaluation
    from spformer_mm.engine.distributed import run_distributed_job

    overrides, run_options = (
        options.parse_overrides(arguments),
        options.parse_run_options(arguments),
    )
    outputs = EvaluationOutputs(*(getattr(arguments, name) for name in EvaluationOutputs._fields))

    def run_job() -> None:
        source, config = arguments.checkpoint, arguments.config
        result = run_evaluation(source, config, overrides, run_options, outputs, tta=arguments.tta)
        for note in result.notes:
            print(note)

    return run_distributed_job(run_job)
