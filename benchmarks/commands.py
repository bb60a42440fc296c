"""Timing whole commands, start-up included."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock


def measure_process(*argv: object) -> list[float]:
    """Return seconds and peak resident gigabytes, which are at least this process's."""
    start = time.perf_counter()
    process = subprocess.Popen([*map(str, argv)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f'{process.args} failed with wait status {status}')
    return [time.perf_counter() - start, usage.ru_maxrss / 1e6]


def measure_command(*arguments: object) -> list[float]:
    return measure_process(sys.executable, '-m', 'spformer_mm', *arguments)


@contextmanager
def use_empty_caches() -> Iterator[None]:
    """Use empty index and token caches, but keep the downloaded weights."""
    cache_home = Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache')
    hf_home = os.environ.get('HF_HOME', str(cache_home / 'huggingface'))
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, XDG_CACHE_HOME=cache, HF_HOME=hf_home),
    ):
        yield
