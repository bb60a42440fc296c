"""Finding input images, naming their outputs, and continuing after a failed one."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

import numpy as np
from tqdm import tqdm

from spformer_mm.errors import UserError
from spformer_mm.fileio.images import is_image, list_files
from spformer_mm.fileio.outputs import read_manifest
from spformer_mm.fileio.video import is_video

Inputs = Sequence[str | Path]  # Image files, directories and glob patterns.


def find_inputs(
    inputs: Inputs, output_directory: Path, is_input: Callable[[Path], bool] = is_image
) -> tuple[dict[Path, Path], list[str]]:
    """Return a unique output name for each file, and an error for each input without files."""
    names: dict[Path, Path] = {}
    failures = []
    for pattern in map(str, inputs):
        if not (matches := _find_files(pattern, output_directory, is_input)):
            failures.append(f'{pattern}: {"no images" if Path(pattern).exists() else "not found"}')
        names = matches | names
    if not names:
        raise UserError('; '.join(failures) or 'inputs is empty; expected at least one image')
    return _deduplicate_names(dict(sorted(names.items()))), failures


def _find_files(
    pattern: str, output_directory: Path, is_input: Callable[[Path], bool]
) -> dict[Path, Path]:
    root = Path(os.path.normpath(pattern))
    if root.is_file():
        return {root: Path(root.name)}
    matches = [pattern]
    if not root.is_dir():
        matches = glob.glob(pattern, recursive=True)
        root = Path(*takewhile(lambda part: glob.escape(part) == part, root.parts))
    names: dict[Path, Path] = {}
    for match in sorted(Path(os.path.normpath(match)) for match in matches):
        for path in list_files(match) if match.is_dir() else [match]:
            names.setdefault(path, Path(path.name) if path == match else path.relative_to(match))
    # A manifest above root does not count: the pattern then asks for that run's outputs.
    parents = {parent for path in names for parent in path.parents if parent.is_relative_to(root)}
    outputs = {
        os.path.abspath(path)
        for parent in {*parents, output_directory}
        for path in read_manifest(parent)
    }
    return {
        path: name
        for path, name in names.items()
        if is_input(path) and os.path.abspath(path) not in outputs
    }


def _deduplicate_names(names: dict[Path, Path]) -> dict[Path, Path]:
    """Drop each suffix, unless two names would then collide on a case-insensitive file system."""
    stem_counts = Counter(str(name.with_suffix('')).casefold() for name in names.values())
    # A video's frames go to a directory of its name, which other inputs must not use.
    parents = {str(parent).casefold() for name in names.values() for parent in name.parents}
    video_stems = {
        str(name.with_suffix('')).casefold() for name in filter(is_video, names.values())
    }
    stem_counts.update(video_stems & parents)
    used_names = {stem for stem, count in stem_counts.items() if count == 1}
    unique_names = {}
    for path, name in names.items():
        candidate, number = name.with_suffix(''), 1
        if stem_counts[str(candidate).casefold()] > 1:
            candidate = name
            while str(candidate).casefold() in used_names:
                number += 1
                candidate = name.with_name(f'{name.name}-{number}')
            used_names.add(str(candidate).casefold())
        unique_names[path] = candidate
    return unique_names


def process_images[T](
    read: Callable[[Path], np.ndarray],
    paths: Sequence[Path],
    process: Callable[[np.ndarray], T],
    failures: list[str],
) -> Iterator[tuple[Path, T]]:
    """Yield ``(path, process(read(path)))``, reading one image ahead. Errors go to ``failures``."""
    with ThreadPoolExecutor(1) as pool:
        next_image = pool.submit(read, paths[0])
        for index, path in enumerate(tqdm(paths, 'Predicting', unit='image')):
            image = next_image
            if index + 1 < len(paths):
                next_image = pool.submit(read, paths[index + 1])
            try:
                result = process(image.result())
            except Exception as error:  # Decoders and allocators share no exception type.
                failures.append(format_failure(path, error))
            else:
                yield path, result


def format_failure(path: Path, error: Exception) -> str:
    cause = ' '.join(str(error).split()) or type(error).__name__
    return cause if cause.startswith(str(path)) else f'{path}: {cause}'
