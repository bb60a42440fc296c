"""An append-only record of a job's finished inputs, from which an interrupted job continues."""

import json
import shutil
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

_COMMIT_PREFIX = b'["commit"'


class JournalEntry(NamedTuple):
    """The location of one input's records."""

    path: Path
    offset: int
    record_count: int

    def iter_records(self) -> Iterator[dict]:
        with open(self.path, 'rb') as stream:
            stream.seek(self.offset)
            yield from map(json.loads, islice(filter(bytes.strip, stream), self.record_count))


class Journal:
    """One file of JSON lines per rank in ``directory``. Only committed records are read back."""

    def __init__(self, directory: Path, rank: int = 0) -> None:
        self.directory, self.path = directory, directory / f'{rank}.jsonl'
        self._offset = self._record_count = 0

    def append(self, record: dict, is_first: bool) -> None:
        """Add a record of the current input. ``is_first`` drops any uncommitted ones."""
        offset = self._write_line(record)
        if is_first:
            self._offset, self._record_count = offset, 0
        self._record_count += 1

    def commit_input(self, key: str) -> None:
        """Mark the current input as finished under ``key``."""
        self._write_line(['commit', key, self._offset, self._record_count, time.time_ns()])

    def read_entries(self) -> dict[str, JournalEntry]:
        """Return the committed inputs of all ranks by key. The last commit wins."""
        commits = []
        for path in sorted(self.directory.glob('*.jsonl')):
            with open(path, 'rb') as stream:
                for line in stream:
                    if line.startswith(_COMMIT_PREFIX) and line.endswith(b']\n'):
                        _, key, offset, record_count, timestamp = json.loads(line)
                        commits.append((timestamp, key, JournalEntry(path, offset, record_count)))
        return {key: entry for _, key, entry in sorted(commits)}

    def remove(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def _write_line(self, content: object) -> int:
        self.directory.mkdir(parents=True, exist_ok=True)
        with open(self.path, 'ab') as stream:
            offset = stream.tell()
            stream.write(f'\n{json.dumps(content)}\n'.encode())  # It also ends a truncated line.
        return offset
