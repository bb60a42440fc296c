"""Arguments that several commands share."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spformer_mm.errors import UserError

_CONFIG_SUFFIXES = ('.py', '.json', '.yaml', '.yml')
_CHECKPOINT_SUFFIXES = ('.pth', '.pt', '.safetensors', '.onnx')


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--cfg-options', nargs='+', action='extend', default=[], metavar='KEY=VALUE',
        help='override config entries, such as train_dataloader.batch_size=4',
    )  # fmt: skip


def add_config(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    parser.add_argument(
        'config', nargs='?' if optional else None, metavar='CONFIG',
        help='a config file, or a name such as spformer/ade20k_s16'
        + "; without it, the checkpoint's own" * optional,
    )  # fmt: skip
    add_overrides(parser)


def add_checkpoint(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    add_config(parser, optional=True)
    parser.add_argument(
        'checkpoint', nargs='?' if optional else None, metavar='CHECKPOINT',
        help='a .pth, .safetensors or .onnx file',
    )  # fmt: skip


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--overwrite', action='store_true',
        help="replace files that spformer-mm did not write, and remove another model's results",
    )  # fmt: skip


def is_checkpoint(word: str) -> bool:
    suffix = Path(word).suffix
    return (
        suffix in _CHECKPOINT_SUFFIXES
        or '://' in word
        or (Path(word).is_file() and suffix not in _CONFIG_SUFFIXES)
    )


def resolve_positionals(arguments: argparse.Namespace) -> None:
    """Reassign the positionals: argparse gives the first to CONFIG even if it is the checkpoint."""
    if 'checkpoint' not in arguments:
        return
    takes_inputs = 'inputs' in arguments
    words = [word for word in (arguments.config, arguments.checkpoint) if word]
    words += arguments.inputs if takes_inputs else []
    if getattr(arguments, 'method', None):
        arguments.config, arguments.checkpoint, arguments.inputs = None, None, words
        return
    has_config = not is_checkpoint(words[0]) or (len(words) > 1 and not takes_inputs)
    if len(words) < has_config + 1 + takes_inputs:
        expected = 'a checkpoint and the inputs' if takes_inputs else 'a checkpoint'
        if not has_config:
            raise UserError(f'give the inputs after {words[0]}')
        raise UserError(f'{words[0]}: not a checkpoint file; give {expected} after CONFIG')
    arguments.config = words.pop(0) if has_config else None
    arguments.checkpoint, arguments.inputs = words[0], words[1:]


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--device', help='such as cpu or cuda:1 (default: a GPU if there is one)')


def add_runner(parser: argparse.ArgumentParser) -> None:
    add_overwrite(parser)
    add_device(parser)
    parser.add_argument('--work-dir', help='for logs and checkpoints (default: work_dirs/CONFIG)')
    parser.add_argument('--data-root', help="the data directory, instead of the config's")
    parser.add_argument('--amp', action='store_true', help='use mixed precision')
    parser.add_argument('--no-pin-memory', action='store_true')
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    parser.add_argument('--local-rank', '--local_rank', type=int, default=0)


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f'must be at least 1, not {text}')
    return int(text)


def add_model(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    add_checkpoint(parser, optional)
    add_device(parser)


def add_test_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--data-root', help="the data directory, instead of the config's")
    parser.add_argument(
        '--limit', type=parse_positive_int, metavar='N', help='use N evenly spaced images'
    )


def print_table(header: Sequence[str], rows: Sequence[Sequence], text_column: int = 0) -> None:
    """Print floats with one decimal. ``text_column`` is left-aligned, the others right-aligned."""
    from prettytable import PrettyTable

    # The header is an ordinary row, because prettytable's field names must be unique.
    table = PrettyTable(header=False, border=False)
    table.left_padding_width, table.right_padding_width = 0, 2
    for row in (header, *rows):
        table.add_row([f'{cell:.1f}' if isinstance(cell, float) else cell for cell in row])
    table.align = 'r'
    table.align[table.field_names[text_column]] = 'l'
    print_text('\n'.join(line.rstrip() for line in table.get_string().splitlines()))


def print_text(text: str) -> None:
    """Print ``text``, escaping the characters that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or 'utf-8'
    print(text.encode(encoding, 'backslashreplace').decode(encoding))


def add_inputs(parser: argparse.ArgumentParser, model_is_optional: bool = False) -> None:
    add_model(parser, model_is_optional)
    add_overwrite(parser)
    parser.add_argument('inputs', nargs='+', metavar='INPUT', help='images, directories or globs')


def build_predictor(arguments: argparse.Namespace, tta: bool = False) -> Any:
    from spformer_mm.apis.predictor import Predictor

    overrides = parse_overrides(arguments)
    return Predictor(arguments.config, arguments.checkpoint, arguments.device, overrides, tta)


def report_failures(failures: list[str]) -> int:
    """Print the failures, and return the exit status."""
    for failure in failures:
        print(f'spformer-mm: error: {failure}', file=sys.stderr)
    return 1 if failures else 0


def parse_overrides(arguments: argparse.Namespace) -> dict:
    from mmengine.config import DictAction

    if malformed := [pair for pair in arguments.cfg_options if '=' not in pair]:
        raise UserError(f'--cfg-options takes KEY=VALUE, not {malformed[0]!r}')
    parsed = argparse.Namespace()
    try:
        DictAction([], 'options')(None, parsed, arguments.cfg_options)
    except (AssertionError, RecursionError) as error:  # mmengine's reactions to such values
        raise UserError(
            f'--cfg-options cannot parse {arguments.cfg_options}; expected scalars, lists and '
            'tuples with balanced brackets. Write a dict in a config file'
        ) from error
    return parsed.options


def parse_run_options(arguments: argparse.Namespace) -> Any:
    """Return the ``RunOptions`` for the flags of ``add_runner``."""
    from spformer_mm.apis.run_options import RunOptions

    os.environ.setdefault('LOCAL_RANK', str(arguments.local_rank))
    loader_keys = ('pin_memory', 'persistent_workers')
    return RunOptions(
        arguments.data_root,
        arguments.work_dir,
        arguments.device,
        arguments.launcher,
        precision='amp' if arguments.amp else None,
        loader_options={
            key: False for key in loader_keys if getattr(arguments, f'no_{key}', False)
        },
    )
