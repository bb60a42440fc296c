"""Results of long runs, stored as they complete, so that a benchmark can resume."""

import json
from collections.abc import Callable
from pathlib import Path

from spformer_mm.fileio.atomic import atomic_write


class Record:
    """Results by dataset and title. Every access rereads the file, so processes can share it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> dict[str, dict[str, dict]]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def get(self, name: str, title: str, job: Callable[[], dict]) -> dict:
        """Return the stored result; if there is none, run ``job`` and store its result."""
        if title not in self.read().get(name, {}):
            result = json.loads(json.dumps(job()), parse_float=lambda text: round(float(text), 2))
            results = self.read()
            results.setdefault(name, {})[title] = result
            with atomic_write(self.path) as stream:
                stream.write(json.dumps(results, indent=1, sort_keys=True).encode() + b'\n')
        return self.read()[name][title]
