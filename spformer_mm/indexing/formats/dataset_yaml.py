"""Dataset YAML files of Ultralytics and LightlyTrain: classes, label mappings and splits."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from spformer_mm.errors import UserError
from spformer_mm.indexing.class_files import read_json, read_text
from spformer_mm.indexing.labels import BACKGROUND, IGNORED, LABELS_VERSION, Labels

from .file_index import File, FileIndex, count_common_suffix, find_common_prefix, select_best
from .names import SPLIT_WORDS, normalize_class_name, split_path

_DATASET_KEY = re.compile(rb'\b(?:names|nc|classes)["\']?\s*:')
_ULTRALYTICS_KEYS = {'path', 'nc', 'masks_dir', 'label_mapping', *SPLIT_WORDS}
_NULLS = ('', '~', 'null', 'Null', 'NULL')


def list_dataset_configs(file_index: FileIndex, errors: list[str]) -> list[tuple[File, dict]]:
    """Return the YAML files that have a key for classes. Append invalid ones to ``errors``."""
    configs = []
    for file in file_index.filter_by_suffix('.yaml', '.yml'):
        try:
            content = _read_yaml(file.path) if _DATASET_KEY.search(file.read_head()) else None
        except UserError as error:
            errors.append(str(error))
            continue
        if isinstance(content, dict):
            nested = content.get('data')  # as in a LightlyTrain config
            configs.append((file, nested if isinstance(nested, dict) else content))
    return configs


def _read_yaml(path: Path) -> Any:
    try:
        # BaseLoader builds only strings, lists and dicts, so a class named "no" stays a string.
        return yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f'{path}: not valid YAML ({" ".join(str(error).split())})') from error


def parse_names(path: Path, content: dict) -> dict[int, str]:
    """Return Ultralytics' ``names`` by id."""
    names, nc = content.get('names'), content.get('nc')
    if not names and isinstance(nc, str) and nc.isdecimal() and int(nc) < 65535:
        names = [f'class_{n}' for n in range(int(nc))]
    if isinstance(names, list):
        names = {str(n): name for n, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        key.isdecimal() and isinstance(name, str) and name.strip() for key, name in names.items()
    ):
        raise UserError(f'{path}: names must be a list of names, or a mapping from ids to names')
    return dict(sorted((int(key), normalize_class_name(name)) for key, name in names.items()))


def list_mask_directory_names(content: dict) -> list[str]:
    """Return the names in the paths of the mask directories that ``content`` declares."""
    splits = [value for key, value in content.items() if key in SPLIT_WORDS]
    paths: list[tuple] = [(content.get('masks_dir'), '')]
    paths += [(s.get('masks'), s.get('images')) for s in splits if isinstance(s, dict)]
    return [
        name
        for masks, images in paths
        if isinstance(masks, str) and masks not in _NULLS
        for name in split_path(masks)
        if name not in split_path(str(images)) and name.lower() not in SPLIT_WORDS
    ]


def parse_mask_labels(path: Path, content: dict) -> Labels | None:
    """Return the classes of masks and their stored values, or None if ``content`` lists none."""
    try:
        # In other metadata, names may be those of people or places.
        is_dataset = len(content) == 1 or not _ULTRALYTICS_KEYS.isdisjoint(content)
        if isinstance(content.get('names'), list | dict) and is_dataset:
            return _parse_ultralytics(path, content)
        classes = content.get('classes')
        if isinstance(classes, str) and classes.endswith('.json'):
            classes = read_json(path.parent / split_path(classes)[-1])
        return _parse_lightly(classes, content) if isinstance(classes, list | dict) else None
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f'{path}: invalid classes or label_mapping: {error!r}') from error


def _parse_ultralytics(path: Path, content: dict) -> Labels:
    names = parse_names(path, content)
    if len(names) == 1:  # A single class is the foreground of binary masks.
        names = {0: BACKGROUND, 1: next(iter(names.values()))}
    mapping = content.get('label_mapping')
    targets = {
        int(stored): 255 if target in ('ignore_label', *_NULLS) else int(target)
        for stored, target in ({} if mapping in (None, *_NULLS) else mapping).items()
    }
    if unknown := [n for n in targets.values() if n not in names and n != 255]:
        raise UserError(f'{path}: label_mapping has the target {unknown[0]}, which names lacks')
    targets |= {n: n for n in names if n not in targets}
    return _build_labels({n: names.get(target) for n, target in targets.items()}, [*names.values()])


def _parse_lightly(classes: Any, content: dict) -> Labels:
    entries = dict(enumerate(classes)) if isinstance(classes, list) else classes
    ignored = content.get('ignore_classes')
    ignored_ids = set(map(int, ignored)) if isinstance(ignored, list) else set()
    names, by_value, has_colors = [], {}, False
    for class_id, entry in sorted((int(key), entry) for key, entry in entries.items()):
        entry = entry if isinstance(entry, dict) else {'name': entry}
        name = None if class_id in ignored_ids else normalize_class_name(entry['name'])
        names += [name] if name else []
        values: Any = entry.get('labels', entry.get('values', [class_id]))
        for value in values if isinstance(values, list) else [values]:
            has_colors = isinstance(value, list)
            key = int.from_bytes(bytes(map(int, value))) if has_colors else int(value)
            by_value[key] = name
    labels = _build_labels(by_value, names)
    if has_colors:
        pairs = labels.by_id.items()
        primary = {label: color for color, label in reversed(pairs)}
        colors = tuple(primary[label] for label in range(len(labels.classes)))
        others = tuple(pair for pair in labels.ids if pair[0] not in colors)
        labels = replace(labels, ids=(), colours=colors, more_colours=others)
    # Only LightlyTrain defines that unlisted values are ignored.
    return replace(labels, ignores_unlisted=bool(list_mask_directory_names(content)))


def _build_labels(names_by_id: dict[int, str | None], names: list[str]) -> Labels:
    """Return ``Labels`` with the classes ``names``. An id whose name is None is ignored."""
    labels = {name: label for label, name in enumerate(dict.fromkeys(names))}
    if len(labels) < 2:
        raise ValueError('list at least two classes, including the background')
    ids = [(n, labels[name] if name else IGNORED) for n, name in names_by_id.items() if n >= 0]
    is_identity = sorted(ids) == [(label, label) for label in labels.values()]
    return Labels(tuple(labels), ids=() if is_identity else tuple(ids), version=LABELS_VERSION)


def read_splits(file_index: FileIndex, file: File, content: dict) -> dict[File, str]:
    """Return each image's split. If val repeats train, as in quick-start files, train is used."""
    splits: dict[File, str] = {}
    for split in ('train', 'val', 'test'):
        for key in (key for key in content if SPLIT_WORDS.get(key) == split):
            entries = content[key] if isinstance(content[key], list) else [content[key]]
            for entry in (e.get('images') if isinstance(e, dict) else e for e in entries):
                if isinstance(entry, str) and (parts := split_path(entry)):
                    splits = dict.fromkeys(_find_images(file_index, file, parts), split) | splits
    return splits


def _find_images(file_index: FileIndex, file: File, path_parts: tuple[str, ...]) -> list[File]:
    """Return the images in a directory or list. Paths may be stale, so they match by suffix."""
    if not path_parts[-1].endswith('.txt'):
        directories = {f.parts[:n] for f in file_index.images for n in range(1, len(f.parts))}
        # In "valid/images", the last part alone does not identify the split.
        splits = (file_index.get_split(path_parts[-2:]), None)
        roots = _match_suffix(path_parts, sorted(directories), file)
        roots = [root for root in roots if file_index.get_split(root) in splits]
        return [f for f in file_index.images if any(f.directory[: len(r)] == r for r in roots)]
    lists = {f.parts: f.path for f in file_index.filter_by_suffix('.txt')}
    images = []
    for parts in _match_suffix(path_parts, list(lists), file):
        lines = map(str.strip, read_text(lists[parts]).split('\n'))
        for line in filter(None, map(split_path, lines)):
            matches = file_index.images_by_stem.get(line[-1].rpartition('.')[0], [])
            images += select_best(matches, [count_common_suffix(m.parts, line) for m in matches])
    return images


def _match_suffix(parts: tuple[str, ...], paths: list, file: File) -> list[tuple[str, ...]]:
    paths = [path for path in paths if path[-1] == parts[-1]]
    scores = [
        (count_common_suffix(p, parts), len(find_common_prefix([p, file.directory]))) for p in paths
    ]
    return select_best(paths, scores)
