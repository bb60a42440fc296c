"""Segment or classify images and videos, given as files, directories and globs."""

import argparse
from pathlib import Path
from typing import Any

from . import options

_FORMATS = ('masks', 'coco', 'labelme', 'yolo', 'objects')  # --help must not import the stack.
_MAX_LISTED_IMAGES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_inputs(parser)
    parser.add_argument(
        '--out', type=Path, default=Path('predictions'), metavar='DIR',
        help='the output directory (default: %(default)s)',
    )  # fmt: skip
    parser.add_argument(
        '--format', nargs='+', action='extend', choices=_FORMATS, dest='formats',
        help='what a segmentor writes beside the overlays (default: masks, except for videos)',
    )  # fmt: skip
    parser.add_argument('--tta', action='store_true', help='test-time augmentation')
    parser.add_argument(
        '--top-k',
        type=options.parse_positive_int,
        default=5,
        help='classes that a classifier reports',
    )
    parser.add_argument(
        '--confidence', action='store_true',
        help="write each pixel's probability, and list the images of lowest confidence",
    )  # fmt: skip


def run(arguments: argparse.Namespace) -> int:
    from torch.distributed import is_torchelastic_launched

    from spformer_mm.apis.prediction import CONFIDENCE_RANKING, predict_files

    predictor, directory = options.build_predictor(arguments, arguments.tta), arguments.out
    names = ('formats', 'confidence', 'top_k', 'overwrite')
    flags = {name: getattr(arguments, name) for name in names}
    flags['distributed'] = is_torchelastic_launched()
    summary = predict_files(predictor, arguments.inputs, directory, **flags)
    if summary.rank:
        return 0
    for path, classes in summary.top_classes.items():
        print(f'{path}: ' + ', '.join(f'{item["class"]} {item["score"]:.3f}' for item in classes))
    if summary.has_masks:
        options.print_text(_describe_mask_values(predictor))
    if summary.resumed_count:
        print(f'An interrupted run had already finished {summary.resumed_count} files.')
    if summary.confidences:
        print(f'Lowest confidence, to label next (all are in {directory / CONFIDENCE_RANKING}):')
        for path, confidence in list(summary.confidences.items())[:_MAX_LISTED_IMAGES]:
            print(f'  {confidence:.3f}  {path}')
    counts = f'{summary.written_count} of {summary.image_count}'
    print(f'Wrote the results for {counts} files to {directory}')
    return options.report_failures(summary.failures)


def _describe_mask_values(predictor: Any) -> str:
    encoding = predictor.get_mask_encoding(predictor.palette)
    entries = [
        f'{f"#{value:06x}" if encoding.kind == "colour" else value} ({name})'
        for value, name in zip(encoding.values, predictor.classes, strict=True)
    ]
    entries = entries if len(entries) <= 4 else [*entries[:2], '...', entries[-1]]
    return f'Mask values are those of the training data: {", ".join(entries)}.'
