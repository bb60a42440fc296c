"""Overwrite protection: a command replaces only files that this package wrote.

A hidden manifest in each output directory lists the written files with their SHA-256 digests.
A file that was edited since no longer matches its digest, and is treated as the user's.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from spformer_mm.errors import UserError, format_truncated_list

from .atomic import atomic_write

MANIFEST_NAME = '.spformer-mm-outputs'


def read_manifest(directory: Path) -> dict[Path, dict[str, list]]:
    """Return ``{path: {digest: [command, model]}}`` for the manifest in ``directory``."""
    files: dict[Path, dict[str, list]] = defaultdict(dict)
    manifest = directory / MANIFEST_NAME
    for line in manifest.read_bytes().splitlines() if manifest.is_file() else ():
        try:
            name, digest, command, model = json.loads(line)
            if not Path(name).anchor and '..' not in Path(name).parts:
                files[directory / name][digest] = [command, model]
        except (ValueError, TypeError):
            continue  # A full disk truncated the line, so its file was never written.
    return files


def compute_digest(path: Path) -> str:
    with open(path, 'rb') as stream:
        return hashlib.file_digest(stream, 'sha256').hexdigest()


def _get_file_id(path: Path) -> tuple[int, int]:
    stat_result = path.stat()
    return stat_result.st_dev, stat_result.st_ino


class Outputs:
    """The output files of one command. The constructor validates ``paths`` and writes nothing.

    Args:
        directory: The output directory, which contains all of ``paths``.
        inputs: Files that the command reads. They are never replaced, even with ``overwrite``.
        overwrite: Replace untracked or modified files, and remove another model's results.
        origin: The command's name and the model's fingerprint. A directory contains each
            command's results for one model only.
    """

    def __init__(
        self,
        directory: Path,
        paths: Iterable[Path] = (),
        inputs: Iterable[Path] = (),
        overwrite: bool = False,
        origin: tuple[str, str] = ('', ''),
    ) -> None:
        self.directory, self._overwrite, self._origin = directory, overwrite, origin
        self._input_ids = {_get_file_id(path) for path in inputs if path.exists()}
        self._root = directory.resolve()
        self._entries, self._loaded_directories = read_manifest(self._root), {self._root}
        self._stale_paths = set(filter(self._is_stale, list(self._entries)))
        self._checked_paths: set[Path] = set()
        self._check_paths(list(paths))
        stale_outputs = self._stale_paths - set(map(self._resolve_path, self._checked_paths))
        if stale_outputs and not overwrite:
            raise UserError(
                f"{directory} contains another model's results. Choose another directory, or pass "
                f'--overwrite to remove them:{format_truncated_list(sorted(stale_outputs), 3)}'
            )

    @classmethod
    def from_file(
        cls, path: Path, inputs: Iterable[Path] = (), overwrite: bool = False
    ) -> 'Outputs':
        return cls(path.parent, [path], inputs, overwrite)

    def write(self, path: Path, content: bytes | Iterable[bytes]) -> str:
        """Write ``content`` to ``path`` atomically, record it, and return its digest."""
        if path not in self._checked_paths:
            self._check_paths([path])
        name, digest = path.relative_to(self.directory).as_posix(), hashlib.sha256()
        try:
            with atomic_write(path) as stream:
                for chunk in [content] if isinstance(content, bytes) else content:
                    digest.update(chunk)
                    stream.write(chunk)
                entry = json.dumps([name, digest.hexdigest(), *self._origin])
                # Record before the rename, so that a kill never leaves an untracked output.
                with open(self.directory / MANIFEST_NAME, 'ab') as manifest:
                    manifest.write(f'\n{entry}'.encode())
        except OSError as error:
            raise OSError(f'{path}: cannot be written ({error.strerror or error})') from error
        self._stale_paths.discard(self._resolve_path(path))
        return digest.hexdigest()

    def remove_stale_outputs(self) -> None:
        """Delete another model's results that this run did not replace. Call it last."""
        for path in self._stale_paths:
            # Another rank, or the user, may have replaced it meanwhile.
            if self._is_stale(path) and _get_file_id(path) not in self._input_ids:
                path.unlink()

    def _is_stale(self, path: Path) -> bool:
        command, model = self._origin
        if not any(c == command and m != model for c, m in self._entries[path].values()):
            return False  # This avoids hashing the file.
        origin = self._find_origin(path)
        return origin is not None and origin[0] == command and origin[1] != model

    def _resolve_path(self, path: Path) -> Path:
        return self._root / path.relative_to(self.directory)

    def _find_origin(self, resolved: Path) -> list | None:
        """Return ``[command, model]`` if the file matches a manifest entry, and otherwise None."""
        for directory in set(resolved.parents) - self._loaded_directories:
            self._loaded_directories.add(directory)
            for path, versions in read_manifest(directory).items():
                self._entries[path] = versions | self._entries[path]
        if resolved not in self._entries or not resolved.is_file():
            return None
        return self._entries[resolved].get(compute_digest(resolved))

    def _check_paths(self, paths: list[Path]) -> None:
        for directory in {parent for path in paths for parent in path.parents}:
            if directory.exists() and not directory.is_dir():
                raise UserError(f'{directory}: is a file; expected an output directory')
        untracked = []
        for path in filter(os.path.lexists, paths):
            if path.is_dir():
                raise UserError(f'{path}: is a directory; expected an output file')
            if path.exists() and _get_file_id(path) in self._input_ids:
                raise UserError(f'{path}: an output would overwrite this input; use another path')
            if not self._overwrite and not self._find_origin(self._resolve_path(path)):
                untracked.append(path)
        if untracked:
            raise UserError(
                'spformer-mm did not write these files, or they were modified. Choose another '
                f'path, or pass --overwrite to replace them:{format_truncated_list(untracked)}'
            )
        self._checked_paths.update(paths)
