"""Summaries of images and masks, decoded in parallel and cached between runs."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from spformer_mm.errors import UserError
from spformer_mm.fileio.atomic import atomic_write
from spformer_mm.fileio.cache import get_cache_directory

from .image_content import CONTENT_VERSION
from .rasterization import VectorAnnotation
from .summaries import SUMMARY_VERSION, Summary, summarize_image, summarize_mask


def get_file_version(path: Path) -> list[int] | None:
    """Return the size and times that identify a file's version, or None if it is missing."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class ScanCache:
    """Summarizes the files under ``root``. An unreadable file gives ``{'error': message}``."""

    def __init__(self, root: Path) -> None:
        digest = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:24]
        name = f'{SUMMARY_VERSION}.{CONTENT_VERSION}-{digest}.json'
        self._path = get_cache_directory('scans') / name
        self._root_length = len(str(root / '_')) - 1
        self._entries: dict[str, Summary] = {}
        self._is_modified = False
        with contextlib.suppress(OSError, ValueError):
            self._entries = json.loads(self._path.read_bytes())

    def __enter__(self) -> 'ScanCache':
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_modified:
            # The cache is optional, so a read-only cache directory is not an error.
            with contextlib.suppress(OSError), atomic_write(self._path) as stream:
                stream.write(json.dumps(self._entries).encode())

    def summarize_images(self, paths: Sequence[Path]) -> list[Summary]:
        jobs = [(self._format_key('image', path), get_file_version(path), path) for path in paths]
        return self._summarize_all(jobs, summarize_image, 'images')

    def summarize_masks(
        self, masks: Sequence[Path | VectorAnnotation], images: Sequence[Path]
    ) -> list[Summary]:
        jobs: list[tuple] = []
        for mask, image in zip(masks, images, strict=True):
            if isinstance(mask, VectorAnnotation):
                # One file can annotate many images, with class names from another file.
                state = [
                    get_file_version(mask.source),
                    [*(mask.size or ())],
                    [s.name for s in mask.shapes],
                    [*map(get_file_version, mask.list_mask_files())],
                ]
                key = self._format_key(self._format_key('shapes', mask.source), image)
                jobs.append((key, state, mask))
            else:
                jobs.append((self._format_key('mask', mask), get_file_version(mask), mask))
        return self._summarize_all(jobs, summarize_mask, 'masks')

    def _format_key(self, kind: str, path: Path) -> str:
        return f'{kind}:{str(path)[self._root_length :]}'

    def _summarize_all(self, jobs: list, summarize: Callable, description: str) -> list[Summary]:
        def run_job(job: tuple) -> Summary:
            try:
                return {'stamp': job[1], **summarize(job[2])}
            except UserError as error:
                return {'error': str(error)}

        entries = self._entries
        if stale := [job for job in jobs if entries.get(job[0], {}).get('stamp', 0) != job[1]]:
            self._is_modified = True
            pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
            try:
                summaries = tqdm(
                    pool.map(run_job, stale), f'Checking {description}', len(stale), delay=1
                )
                entries.update(zip([job[0] for job in stale], summaries, strict=True))
            finally:
                pool.shutdown(cancel_futures=True)
        return [entries[job[0]] for job in jobs]


def collect_errors(summaries: Sequence[Summary]) -> list[str]:
    """Return the distinct error messages in ``summaries``."""
    return list(dict.fromkeys(summary['error'] for summary in summaries if 'error' in summary))
