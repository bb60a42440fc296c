"""Locking a work directory and finding its checkpoints."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from spformer_mm.errors import UserError

POINTER = 'last_checkpoint'
# The loader workers of a killed run hold its lock until their next poll, within five seconds.
LOCK_TIMEOUT_SECONDS = 7


@contextmanager
def lock_work_dir(work_dir: Path) -> Iterator[None]:
    """Create ``work_dir`` and lock it. Raise ``UserError`` if another run holds the lock."""
    work_dir.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work_dir / '.lock').acquire(LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise UserError(
            f'{work_dir}: another run is using it; stop that one, or pass another --work-dir'
        ) from None
    with lock:
        yield


def find_numbered_files(directory: Path, template: str) -> dict[int, Path]:
    """Return the files that match a template such as ``iter_{}.pth``, sorted by number."""
    pattern = re.compile(r'(\d+)'.join(map(re.escape, re.split(r'\{.*\}', template))))
    matches = ((pattern.fullmatch(path.name), path) for path in directory.glob('*'))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def find_latest_checkpoint(work_dir: Path) -> Path | None:
    """Return the file that ``last_checkpoint`` names, or else the highest-numbered one."""
    if (work_dir / POINTER).is_file():
        # mmengine requires an absolute path, which is stale after the directory has moved.
        recorded = Path(os.fsdecode((work_dir / POINTER).read_bytes().strip()))
        for path in (work_dir / recorded.name, recorded):
            if path.is_file():
                return path
    for template in ('epoch_{}.pth', 'iter_{}.pth'):
        if paths := find_numbered_files(work_dir, template):
            return paths[max(paths)]
    return None
