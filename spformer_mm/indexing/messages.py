"""Formatting of the errors and notes of indexing."""

import re
from collections.abc import Sequence
from pathlib import Path

from spformer_mm.errors import UserError, format_truncated_list


def raise_errors(root: Path, errors: Sequence[str], advice: str = '') -> None:
    if errors:
        raise UserError(f'{root} cannot be used as it is:{format_errors(root, errors)}{advice}')


def format_errors(root: Path, errors: Sequence[str]) -> str:
    """Return one example and a count for each kind of error in the files under ``root``."""
    # Errors of one kind differ only in their paths, quoted names and numbers.
    path = re.escape(str(root / '_')[:-1]) + r'(?:[^:,]*?\.\w+(?=[\s:,;]|$)|[^:,]*)'
    details = re.compile(rf"^[^:]*: |{path}|'[^']*'|\S*[\d/]\S*|[\s,]")
    by_kind: dict[str, list[str]] = {}
    for error in errors:
        by_kind.setdefault(details.sub('', error), []).append(error)
    return format_truncated_list(
        first + f' (and {len(others)} more of this kind)' * bool(others)
        for first, *others in by_kind.values()
    )


def describe_skipped(paths: Sequence[Path | str], reason: str) -> str:
    return f'{len(paths)} {reason}, and are left out:{format_truncated_list(paths, 1)}'
