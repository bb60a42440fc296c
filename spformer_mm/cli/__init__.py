"""The ``spformer-mm`` command. Modules here import the stack only inside ``run``."""

import argparse
import atexit
import gc
import sys
import time
from collections.abc import Sequence

from spformer_mm import __version__
from spformer_mm.errors import UserError
from spformer_mm.registration import register_all
from spformer_mm.stack import MissingStackError, require_stack

from . import (
    cam,
    check_data,
    check_device,
    demo,
    evaluate_superpixels,
    export,
    fit,
    flops,
    options,
    predict,
    robustness,
    superpixels,
    test,
    train,
)

COMMANDS = {
    'fit': fit,
    'train': train,
    'test': test,
    'predict': predict,
    'check-data': check_data,
    'check-device': check_device,
    'demo': demo,
    'superpixels': superpixels,
    'evaluate-superpixels': evaluate_superpixels,
    'robustness': robustness,
    'cam': cam,
    'flops': flops,
    'export': export,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser('spformer-mm', description='SPFormer and SPNet.')
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')
    for name, module in COMMANDS.items():
        subparser = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.add_argument(
            '--traceback', action='store_true', help='print the traceback of an error'
        )
    name, *command_arguments = (sys.argv[1:] if argv is None else argv) or ['']
    if name not in COMMANDS:
        parser.parse_args(argv)  # It prints the help, the version or the error, and exits.
    # Flags may appear between the positionals, of which CONFIG is optional.
    arguments, command = (
        commands.choices[name].parse_intermixed_args(command_arguments),
        COMMANDS[name],
    )
    arguments.started = time.monotonic()  # fit's time budget includes the imports.
    try:
        options.resolve_positionals(arguments)
        if command is check_data or getattr(arguments, 'method', None):  # No model is needed.
            require_stack()
        elif command is check_device:
            pass  # It needs only torch.
        elif argv is None:
            _register_without_gc()
        else:  # Called from another program, whose garbage collector settings must not change.
            register_all()
        return command.run(arguments) or 0
    except (UserError, MissingStackError, OSError) as error:
        if arguments.traceback:
            raise
        return options.report_failures([_get_user_message(error)])
    except KeyboardInterrupt:
        return 130


def _register_without_gc() -> None:
    """Import the stack without scanning its many long-lived objects for garbage."""
    gc.disable()
    try:
        register_all()
        gc.freeze()
        atexit.register(gc.unfreeze)  # Extension modules report frozen objects as leaks.
    finally:
        gc.enable()


def _get_user_message(error: Exception) -> str:
    """Return the message without the traceback that a dataloader worker prepends."""
    return str(error).rpartition(f'{UserError.__module__}.UserError: ')[2].rstrip()
