"""Listing and reading of image files."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

IMAGE_SUFFIXES = (
    *('.jpg', '.jpeg', '.jfif', '.png', '.bmp', '.gif'),
    *('.tif', '.tiff', '.webp', '.ppm', '.pgm'),
)


def walk_directory(
    root: Path, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory below ``root`` with its sorted file names, skipping hidden entries."""
    ancestors_by_path: dict[str, tuple[str, ...]] = {}
    for directory, children, names in os.walk(root, onerror=on_error, followlinks=True):
        ancestors = ancestors_by_path.get(os.path.dirname(directory), ())
        if (real_path := os.path.realpath(directory)) in ancestors:  # a symlink cycle
            children.clear()
            continue
        ancestors_by_path[directory] = (*ancestors, real_path)
        children[:] = sorted(s for s in children if not s.startswith(('.', '__MACOSX')))
        yield Path(directory), sorted(name for name in names if not name.startswith('.'))


def list_files(root: Path) -> list[Path]:
    """Return the sorted files below ``root``, listing each symlinked directory only once."""
    files_by_directory: dict[Path, list[Path]] = {}
    for directory, names in walk_directory(root):
        files_by_directory.setdefault(directory.resolve(), [directory / name for name in names])
    return sorted(path for paths in files_by_directory.values() for path in paths)


def is_image(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES)
