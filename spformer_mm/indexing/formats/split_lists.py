"""Splits from list files such as VOC's ``train.txt``, or from words in image names.

A list is obeyed or rejected: each of its lines must match an image.
"""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from spformer_mm.errors import UserError, format_truncated_list
from spformer_mm.fileio.images import IMAGE_SUFFIXES
from spformer_mm.indexing.class_files import read_text

from .file_index import File, FileIndex, count_common_suffix, select_best
from .names import (
    SPLIT_WORDS,
    get_stem,
    infer_split,
    normalize_name,
    split_path,
    split_words,
)

_LIST_SUFFIXES = ('.txt', '.lst', '.list', '.csv', '.tsv', '.json', '.yaml', '.yml', '')
# The words that may accompany a split's name in the name of its list.
_LIST_WORDS = re.compile(r'(?i)(?<![a-z])(splits|ids|idx|index|names)|list|filenames|files?')
_COMBINED_NAME = re.compile(r'(?i)train[\W_]?(val(id)?|aug)')
_SPLIT_COLUMNS = {'split', 'set', 'subset', 'partition', 'phase', 'stage'}
_HEADING = re.compile(r'(?i)((image|img|file|patient|case|sample)s?)?[\W_]?((name|path|id)s?)?')
_NUMBERED_NAME = re.compile(r'\w+ \d.*')
_YOLO_LINE = re.compile(r'\d+(\s+[-+.e\d]+){4,}')
_STRING_LIST = re.compile(rb'(\xef\xbb\xbf)?\s*\[\s*("|\d)')


class LegacyFileIndex(FileIndex):
    """Selects the rules of checkpoint formats 1 and 2, with which such a run must resume."""


class _Entry(NamedTuple):
    """One line of a list. ``texts`` are the parts of it that may name the image."""

    file: File
    split: str
    texts: list[str]
    last_field: str = ''


def apply_split_lists(file_index: FileIndex, samples: list) -> list:
    """Return ``samples``, which have an image and a split, with the splits that lists assign."""
    has_directories = any(sample.split not in (None, 'train') for sample in samples)
    if isinstance(file_index, LegacyFileIndex):
        return samples if has_directories else _apply_legacy_lists(file_index, samples)
    listed = _match_lists(file_index, samples)
    if not listed:
        return samples if has_directories else _apply_name_words(samples, len(samples) // 2 + 1)
    has_train_list = any('train' in splits or 'trainval' in splits for splits in listed.values())
    assigned = []
    for index, sample in enumerate(samples):
        files = listed.get(index, {})
        if sample.split not in (None, 'train'):
            if files and not files.keys() & {sample.split, 'trainval'}:
                split, file = next(iter(files.items()))
                raise UserError(
                    f'{file.path}: lists {sample.image} as {split}, but it is in the '
                    f'{sample.split} split. Correct or remove the list'
                )
            assigned.append(sample)
        elif scored := [split for split in files if split not in ('train', 'trainval')]:
            # An image in the train list too is then excluded, and reported, like any other copy.
            splits = scored + ['train'] * ('train' in files)
            assigned += [sample._replace(split=split) for split in splits]
        elif has_directories and not files:
            assigned.append(sample)
        else:
            assigned.append(sample._replace(split='train' if files or not has_train_list else None))
    return assigned


def _apply_name_words(samples: list, min_count: int) -> list:
    """Use words in the image names, if ``min_count`` have one and they name several splits."""
    # In a classification dataset, such a word belongs to the class: train_01, test_tube_01.
    if any(sample.split or not hasattr(sample, 'mask') for sample in samples[:1]):
        return samples
    splits = [None if sample.split else infer_split(sample.image.stem) for sample in samples]
    if len(splits) - splits.count(None) < min_count or len({*splits} - {None}) < 2:
        return samples
    return [sample._replace(split=split) for sample, split in zip(samples, splits, strict=True)]


class _Matcher:
    """Finds the samples that a name or a path denotes."""

    def __init__(self, samples: list, with_masks: bool) -> None:
        self.samples, self.by_stem = samples, defaultdict(list)
        for index, sample in enumerate(samples):
            self.by_stem[get_stem(sample.image.name)].append(index)
        by_mask = defaultdict(list)
        for index, sample in enumerate(samples if with_masks else ()):
            by_mask[get_stem(getattr(sample, 'source', sample.image).name)].append(index)
        self.by_stem = by_mask | self.by_stem

    def match(self, text: str, split: str | None = None) -> list[int]:
        """Return the best matches by directory, preferring those that are already in ``split``."""
        directories, stem = _parse_path(text)
        matches = self.by_stem.get(stem, [])
        scores = [
            (count_common_suffix(s.image.parts[:-1], directories), bool(split) and s.split == split)
            for s in map(self.samples.__getitem__, matches)
        ]
        return select_best(matches, scores)


def _parse_path(text: str) -> tuple[list[str], str]:
    *directories, name = split_path(text) or ('',)
    has_suffix = name.lower().endswith(IMAGE_SUFFIXES)
    return directories, get_stem(name) if has_suffix else normalize_name(name)


def _match_lists(file_index: FileIndex, samples: list) -> dict[int, dict[str, File]]:
    """Map the index of each listed sample to its splits, with the list that names each."""
    files = [
        file
        for file in file_index.filter_by_suffix(*_LIST_SUFFIXES)
        if file.stem not in file_index.images_by_stem
    ]
    lists = {file: entries for file in files if (entries := list(_read_entries(file_index, file)))}
    lists = _select_segmentation_lists(lists)
    matcher = _Matcher(samples if lists else [], with_masks=True)
    listed: dict[int, dict[str, File]] = defaultdict(dict)
    variants: dict[str, File] = {}
    for file, entries in lists.items():
        matches = [
            next(filter(None, (matcher.match(text, entry.split) for text in entry.texts)), [])
            for entry in entries
        ]
        unmatched = [
            entry.texts[0]
            for entry, indices in zip(entries, matches, strict=True)
            # An image without an annotation is reported by its format's reader.
            if not indices
            and not any(_parse_path(t)[1] in file_index.images_by_stem for t in entry.texts)
        ]
        if not _has_list_name(file_index, file):
            if not any(matches):
                continue  # Another kind of file, such as train_log.txt.
            split = entries[0].split
            if infer_split(file.stem) and variants.setdefault(split, file) != file:
                raise UserError(
                    f'{variants[split].path} and {file.path} both list {split} images; keep one'
                )
        if unmatched:
            raise UserError(
                f'{file.path}: {len(unmatched)} of its {len(entries)} entries match no image. '
                f'Correct or remove this split list:{format_truncated_list(unmatched, 1)}'
            )
        for entry, indices in zip(entries, matches, strict=True):
            others = [] if entry.last_field.isdigit() else matcher.match(entry.last_field)
            if indices and others and {*others}.isdisjoint(indices):
                raise UserError(
                    f'{file.path}: expected one image per line; got {entry.texts[0][:80]!r}'
                )
            for index in indices:
                listed[index][entry.split] = file
    return listed


def _select_segmentation_lists(lists: dict[File, Any]) -> dict[File, Any]:
    """Drop the lists of VOC's other tasks, which have different splits."""
    return {
        file: value for file, value in lists.items() if 'Segmentation' in file.directory
    } or lists


def _parse_split(file_index: FileIndex, name: str, strict: bool) -> str | None:
    if name in file_index.custom_splits:
        return name
    name = _LIST_WORDS.sub(' ', name)
    if _COMBINED_NAME.search(name):
        return infer_split(_COMBINED_NAME.sub('train', name), strict) and 'trainval'
    return infer_split(name, strict)


def _is_split_table(file: File) -> bool:
    return not {'split', 'splits'}.isdisjoint(split_words(file.stem))


def _has_list_name(file_index: FileIndex, file: File) -> bool:
    return bool(_parse_split(file_index, file.stem, strict=True)) or _is_split_table(file)


def _has_split_column(file: File) -> bool:
    if file.suffix not in ('.csv', '.tsv'):
        return False
    with open(file.path, encoding='utf-8-sig', errors='replace') as stream:
        return not _SPLIT_COLUMNS.isdisjoint(_split_fields(stream.readline().strip().lower()))


def _read_entries(file_index: FileIndex, file: File) -> Iterator[_Entry]:
    """Yield the entries of ``file``, if its name or its heading marks it as a split list."""
    split = _parse_split(file_index, file.stem, strict=False)
    if file.suffix in ('.json', '.yaml', '.yml'):
        yield from _read_structured_entries(file_index, file, split)
        return
    if not (_has_list_name(file_index, file) or (split and file.suffix) or _has_split_column(file)):
        return
    lines = [line for line in map(str.strip, read_text(file.path).splitlines()) if line]
    rows = [(line, _split_fields(line)) for line in lines if not line.startswith('#')]
    if not rows or _YOLO_LINE.fullmatch(rows[0][0]):
        return
    is_heading = not rows[0][0].lower().endswith(IMAGE_SUFFIXES) and not _NUMBERED_NAME.fullmatch(
        rows[0][0]
    )
    headings = [field.lower() for field in rows[0][1]] if is_heading else []
    split_column = next((n for n, name in enumerate(headings) if name in _SPLIT_COLUMNS), None)
    name_column = next(
        (n for n, name in enumerate(headings) if name and _HEADING.fullmatch(name)), None
    )
    for line, fields in rows[split_column is not None or name_column is not None :]:
        values = fields if split_column is None else fields[split_column : split_column + 1]
        row_split = next(filter(None, (SPLIT_WORDS.get(value.lower()) for value in values)), None)
        row_split = (row_split if split_column is not None else None) or split or row_split
        if row_split:
            names = [field for field in fields if field.lower().endswith(IMAGE_SUFFIXES)]
            others = [
                field for field in fields[name_column or 0 :] if field.lower() not in SPLIT_WORDS
            ]
            yield _Entry(file, row_split, [line, *names[:1], *others[:1]], fields[-1])
        elif _is_split_table(file):
            raise UserError(
                f'{file.path}: the line {line!r} names no split; expected train, val or test'
            )


def _split_fields(line: str) -> list[str]:
    delimiter = next((character for character in '\t,;' if character in line), ' ')
    fields = next(csv.reader([line[:4096]], delimiter=delimiter, skipinitialspace=True))
    return [field.strip(' \'"[]') for field in fields]


def _read_structured_entries(
    file_index: FileIndex, file: File, split: str | None
) -> Iterator[_Entry]:
    """Read ``[NAME, ...]`` from a split's file, or ``{SPLIT: [NAME, ...]}`` from a split table."""
    is_table = not split and _is_split_table(file)
    if not is_table:
        if not split:
            return
        # Annotation files have such names too, and are large.
        with open(file.path, 'rb') as stream:
            start = stream.read(64)
        if not (_STRING_LIST.match(start) or start.startswith(b'- ')):
            return
    try:
        text = read_text(file.path)
        content = json.loads(text) if file.suffix == '.json' else yaml.load(text, yaml.BaseLoader)
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f'{file.path}: is not a valid split list ({error})') from None
    lists = content if is_table else {split: content}
    if not isinstance(lists, dict):
        lists = {}
    entries = [
        _Entry(file, key_split, [str(name)])
        for key, names in lists.items()
        if isinstance(names, list)
        and (key_split := _parse_split(file_index, str(key), strict=False))
        for name in names
    ]
    if not entries:
        raise UserError(
            f'{file.path}: expected a list of image names per split; correct or remove it'
        )
    yield from entries


def _apply_legacy_lists(file_index: FileIndex, samples: list) -> list:
    lists = {}
    for file in file_index.filter_by_suffix('.txt', '.lst'):
        custom = file.stem if file.stem in file_index.custom_splits else None
        combined = 'train' if file.stem.lower() in ('trainval', 'train_val', 'trainaug') else None
        split = custom or combined or infer_split(file.stem, strict=True)
        if split and file.stem not in file_index.images_by_stem:
            lists[file] = split
    lists, matcher = _select_segmentation_lists(lists), _Matcher(samples, with_masks=False)
    listed: dict[int, str] = {}
    for file in sorted(lists, key=lambda file: (lists[file] != 'train', lists[file] == 'val')):
        for line in map(str.strip, read_text(file.path).splitlines()):
            first_field = ''.join(line.replace(',', ' ').split()[:1])
            listed |= dict.fromkeys(matcher.match(line) or matcher.match(first_field), lists[file])
    if not listed:
        return _apply_name_words(samples, len(samples))
    default_split = None if 'train' in listed.values() else 'train'
    return [s._replace(split=listed.get(n, default_split)) for n, s in enumerate(samples)]
