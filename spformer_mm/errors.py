"""The error that commands report in one message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Invalid user input. The message names the file or parameter, and the cause."""


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return ``'; did you mean X?'`` for the closest of ``choices``, or ``''`` if none is close."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f'; did you mean {nearest[0]}?' if nearest else ''


def format_truncated_list(items: Iterable[object], limit: int = 10) -> str:
    """Return the first ``limit`` items, each on an indented line, and the count of the rest."""
    lines = [f'\n  {item}' for item in items]
    rest = f'\n  ... and {len(lines) - limit} more' if len(lines) > limit else ''
    return ''.join(lines[:limit]) + rest
