"""The file listing of a data directory, shared by all readers."""

import contextlib
import functools
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from spformer_mm.errors import UserError, format_truncated_list
from spformer_mm.fileio.images import IMAGE_SUFFIXES, walk_directory
from spformer_mm.fileio.outputs import MANIFEST_NAME, read_manifest
from spformer_mm.indexing.sampling import select_evenly_spaced

from .names import infer_split, normalize_name

_HEAD_BYTES = 1 << 16
# A symlink with any other suffix is to a checkpoint, a log or the like.
_DATA_SUFFIXES = ('.json', '.xml', '.txt', '.csv', '.yaml', '.yml')


class File(NamedTuple):
    path: Path
    directory: tuple[str, ...]  # path parts, relative to the root
    stem: str
    suffix: str  # lowercase

    @property
    def parts(self) -> tuple[str, ...]:
        return (*self.directory, normalize_name(self.path.name))

    def read_head(self) -> bytes:
        """Return the first bytes without UTF-16's zeros, or none if the file is unreadable."""
        with contextlib.suppress(OSError):
            if self.path.is_file():  # Opening a named pipe would block.
                with open(self.path, 'rb') as stream:
                    return stream.read(_HEAD_BYTES).replace(b'\0', b'')
        return b''


class FileIndex:
    """The files below ``root``. ``custom_splits`` are extra directory names that are splits."""

    def __init__(self, root: Path, custom_splits: Collection[str] = ()) -> None:
        if not root.is_dir():
            raise UserError(f'{root}: no such data directory; pass --data-root')
        self.root, self.custom_splits = root, custom_splits
        self.files: list[File] = []
        output_directories = []
        for path, names in walk_directory(root, _raise_listing_error):
            parts = tuple(map(normalize_name, path.relative_to(root).parts))
            if parts and (path / MANIFEST_NAME).is_file():
                output_directories.append(parts)
            for name in names:
                stem, suffix = os.path.splitext(name)
                stem, suffix = normalize_name(stem), suffix.lower()
                self.files.append(File(path / name, parts, stem, suffix))
        for parts in output_directories:
            self._exclude_outputs(parts)
        self._check_symlinks(output_directories)
        self.images = self.filter_by_suffix(*IMAGE_SUFFIXES)
        # Extracting an archive adds enclosing directories, whose names are not meaningful.
        self.common_prefix = find_common_prefix({file.directory for file in self.images})
        self.get_split = functools.cache(self._infer_split)

    def _exclude_outputs(self, directory: tuple[str, ...]) -> None:
        """Exclude the files in a manifest that lists all images of ``directory``: predictions."""
        contents = [file for file in self.files if file.directory[: len(directory)] == directory]
        outputs = read_manifest(self.root.joinpath(*directory)).keys()
        if outputs >= {file.path for file in contents if file.suffix in IMAGE_SUFFIXES}:
            self.files = [file for file in self.files if file.path not in outputs]

    def _check_symlinks(self, output_directories: list[tuple[str, ...]]) -> None:
        """Raise UserError for a broken symlink to a directory or an annotation file."""
        for file in self.files:
            is_data = file.suffix in _DATA_SUFFIXES or not file.suffix[1:2].isalpha()
            is_broken = is_data and not os.path.exists(file.path) and file.path.is_symlink()
            if is_broken and all(file.directory[: len(d)] != d for d in output_directories):
                raise UserError(
                    f'{file.path}: is a broken symlink to {file.path.readlink()}; restore its '
                    'target, or delete it'
                )

    def group_by_directory(self, suffix: str) -> list[list[File]]:
        by_directory = defaultdict(list)
        for file in self.filter_by_suffix(suffix):
            by_directory[file.directory].append(file)
        return list(by_directory.values())

    def filter_by_suffix(self, *suffixes: str) -> list[File]:
        return [file for file in self.files if file.suffix in suffixes]

    @functools.cached_property
    def images_by_stem(self) -> dict[str, list[File]]:
        by_stem = defaultdict(list)
        for file in self.images:
            by_stem[file.stem].append(file)
        return dict(by_stem)

    @functools.cached_property
    def image_directory_names(self) -> set[str]:
        return set().union(*{file.directory for file in self.images})

    @functools.cached_property
    def image_splits(self) -> set[str | None]:
        return {self.get_split(file.directory) for file in self.images}

    def _infer_split(self, directory: tuple[str, ...]) -> str | None:
        """Return the outermost exact split name, or else a split that some name contains."""
        # Next to images/train, images/train_old is a separate split, used only on request.
        if len(directory) > 1 and directory[0] in ('images', 'annotations'):
            standard_split = infer_split(directory[1])
            if standard_split and (self.root / directory[0] / standard_split).is_dir():
                return directory[1]
        start = len(find_common_prefix([directory, self.common_prefix]))
        inner, outer = directory[start:], directory[:start]
        splits = [
            *(name for name in directory if name in self.custom_splits),
            *(infer_split(name, strict=True) for name in inner),
            *(infer_split(name) for name in inner),
            *(infer_split(name, strict=True) for name in reversed(outer)),
        ]
        return next(filter(None, splits), None)

    def describe(self) -> str:
        """Return one indented line per directory, with its file count per suffix."""
        suffix_counts: dict[tuple[str, ...], Counter] = defaultdict(Counter)
        for file in self.files:
            suffix_counts[file.directory][file.suffix or 'other'] += 1
        examples = {file.directory: file.path.name for file in reversed(self.files)}
        lines = []
        for directory, counts in suffix_counts.items():
            summary = ', '.join(f'{count} {suffix}' for suffix, count in counts.items())
            lines.append(f'{"/".join(directory) or "."}: {summary}, such as {examples[directory]}')
        return format_truncated_list(lines or ['no files'])


def _raise_listing_error(error: OSError) -> None:
    if os.path.basename(error.filename) != 'lost+found':
        raise UserError(f'{error.filename}: cannot be listed ({error.strerror})') from error


def select_probes[T](items: Sequence[T], limit: int = 3) -> list[T]:
    """Return up to ``limit`` evenly spaced ``items``, to detect a format without reading all."""
    return [items[index] for index in select_evenly_spaced(len(items), limit)]


def find_common_prefix(paths: Iterable[Sequence[str]]) -> tuple[str, ...]:
    common = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in common)


def count_common_suffix(first: Sequence[str], second: Sequence[str]) -> int:
    return len(find_common_prefix([first[::-1], second[::-1]]))


def select_best(candidates: Sequence, scores: Sequence) -> list:
    """Return the ``candidates`` that have the highest of ``scores``."""
    max_score = max(scores, default=None)
    return [item for item, score in zip(candidates, scores, strict=True) if score == max_score]
