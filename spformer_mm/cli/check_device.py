"""Check each GPU kernel against PyTorch, and print the table for a bug report."""

import argparse

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_device(parser)


def run(arguments: argparse.Namespace) -> None:
    from spformer_mm.apis.device import check_device

    environment, rows = check_device(arguments.device)
    print(*(f'{name}: {value}' for name, value in environment.items()), sep='\n')
    options.print_table(['op', 'dtype', "ops_backend='auto' selects"], rows)
