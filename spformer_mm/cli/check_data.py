"""Validate a data directory, and print its format and its class frequencies."""

import argparse
from pathlib import Path
from typing import Any

from spformer_mm.errors import UserError

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'root', help='images with masks, a COCO, YOLO, LabelMe or CVAT export, or class directories'
    )
    parser.add_argument('--sheet', type=Path, metavar='FILE', help='draw samples and their labels')
    options.add_overwrite(parser)
    parser.add_argument(
        '--reading', metavar='NAME', help='the annotations to use, ignoring any others'
    )
    parser.add_argument(
        '--image-bits', type=int, choices=range(8, 17), metavar='N',
        help='scale 16-bit images from this depth, and not from the range of the training set',
    )  # fmt: skip
    parser.add_argument(
        '--mask-orientation', choices=['upright', 'stored'],
        help='how the masks of EXIF-rotated images were drawn, where that is ambiguous',
    )  # fmt: skip


def run(arguments: argparse.Namespace) -> None:
    from spformer_mm.indexing.index import index_dataset

    if arguments.sheet and arguments.sheet.suffix.lower() not in ('.png', '.jpg', '.jpeg'):
        raise UserError(f'{arguments.sheet}: --sheet takes a .png or .jpg file')
    index = index_dataset(
        arguments.root, splits=None, task=None, reading=arguments.reading,
        image_bits=arguments.image_bits, mask_orientation=arguments.mask_orientation,
    )  # fmt: skip
    _print_frequencies(index)
    options.print_text('\n'.join(index.notes))
    if arguments.sheet:
        from spformer_mm.visualization.data_sheet import write_data_sheet

        write_data_sheet(index, arguments.sheet, arguments.overwrite)
        options.print_text(f'Wrote {arguments.sheet}.')
    *leading, last = (f'{len(samples)} {split}' for split, samples in index.samples.items())
    sizes = f'{", ".join(leading)} and {last}' if leading else last
    unit = 'pairs' if index.meta.labels else 'images'
    print(f'OK: {sizes} {unit}, {len(index.meta.classes)} classes.')


def _print_frequencies(index: Any) -> None:
    names = dict(enumerate(index.meta.classes))
    if labels := index.meta.labels:
        names[labels.ignore_index] = '(ignored)'
        for label in names if labels.ids else ():
            if ids := [str(number) for number, to in labels.by_id.items() if to == label]:
                names[label] += f' (id {", ".join(ids[:8])}{", ..." * (len(ids) > 8)})'
    splits = [(counts, sum(counts.values())) for counts in index.label_counts.values()]
    rows = [
        [label, *(f'{counts[label] / total:.2%}' for counts, total in splits), name]
        for label, name in names.items()
    ]
    options.print_table(['label', *index.label_counts, 'class'], rows, text_column=-1)
