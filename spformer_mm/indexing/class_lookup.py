"""Selection of a dataset's class list: from the user, the format or a checkpoint."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path

from spformer_mm.errors import UserError, format_truncated_list

from .class_comparison import check_lists_agree, check_yolo_names
from .class_files import read_classes, read_entries, read_text
from .formats.candidate import Candidate, build_shape_labels
from .formats.dataset_yaml import list_dataset_configs, parse_mask_labels
from .formats.file_index import File, FileIndex
from .formats.names import normalize_class_name, split_words
from .labels import BACKGROUND, Labels
from .messages import raise_errors
from .rasterization import VectorAnnotation

CLASS_FILE = 'classes.txt'
# Class file names that other tools export, in order of priority.
_EXPORTED_FILES = (
    *('_classes.csv', 'labelmap.txt', 'class_names.txt', 'classes.csv', 'classes.tsv'),
    *('class_dict.csv', 'class_dict_seg.csv', 'label_class_dict.csv', 'label_colors.txt'),
    *('labels.txt', 'label_names.txt', 'classes.json', 'id2label.json'),
)
# Any other file is a class list if its name has one of the first words, and else only the second.
_LIST_WORDS = {'class', 'classes', 'classnames', 'label', 'labels', 'labelmap', 'categories'}
_LIST_WORDS |= {'category', 'colormap', 'legend', 'names'}
_QUALIFIER_WORDS = {'name', 'map', 'mapping', 'dict', 'list', 'color', 'colors', 'colour'}
_QUALIFIER_WORDS |= {'colours', 'id', 'ids', 'index', 'to', '2', 'seg', 'mask', 'obj', 'rgb'}
# nnU-Net, Supervisely and Label Studio list the classes under one key of these files.
_DESCRIPTION_FILES = ('dataset.json', 'meta.json', 'notes.json')
_LIST_KEY = re.compile(rb'"(?:labels|classes|categories)"\s*:\s*[\[{]')
_LIST_SUFFIXES = ('.txt', '.csv', '.tsv', '.json', '.names', '.labels', '.pbtxt', '.xlsx')


def find_listed_classes(
    file_index: FileIndex, candidate: Candidate, trained: Labels | None
) -> tuple[Labels | None, Path | None]:
    """Return the classes and their file, or None for each. ``trained`` are a checkpoint's."""
    # A checkpoint's reading is that of its training data, which may have had another format.
    if candidate.reading_error and not trained:
        raise UserError(candidate.reading_error)
    if not trained or trained.version > 1:
        raise_errors(file_index.root, candidate.version_2_errors)
    if candidate.yolo_names:
        _resolve_yolo_names(file_index, candidate, trained)
    if candidate.is_vector:
        return (trained, None) if trained else _find_shape_classes(file_index, candidate)
    is_unnamed = trained and all(re.fullmatch(r'class_\d+', name) for name in trained.classes)
    files = _find_class_files(file_index)
    if is_unnamed:
        files = [file for file in files if file.path.name.lower() == CLASS_FILE]
    # A format 1 checkpoint has one class per line of the file, including any header.
    if files and trained and not trained.ids and trained.classes == _read_lines(files[0].path):
        return trained, files[0].path
    source, listed = _select_class_list(file_index, candidate, files, trained, bool(is_unnamed))
    if source and listed and source.suffix.lower() in ('.txt', '.csv', '.tsv'):
        with contextlib.suppress(UserError):  # A line that repeats a class is a heading.
            with_first_line = read_classes(source, keeps_first_line=True)
            if with_first_line != listed:
                candidate.first_line_labels = with_first_line
    if not listed or not trained:
        candidate.class_file = source
        return listed or trained, source
    same_length = len(listed.classes) == len(trained.classes)
    if listed.classes != trained.classes and not (is_unnamed and same_length):
        expected = format_truncated_list(trained.classes)
        raise UserError(
            f'{source or file_index.root}: these are not the classes of the checkpoint:{expected}'
        )
    same_encoding = (trained.by_color, trained.ids) == (listed.by_color, listed.ids)
    return trained if same_encoding and not listed.white else listed, source


def _read_lines(path: Path) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, read_text(path).splitlines())))


def _find_class_files(file_index: FileIndex) -> list[File]:
    """Return the files that are named like a class list, by priority and then by depth."""
    priorities = {name: index for index, name in enumerate((CLASS_FILE, *_EXPORTED_FILES))}
    files = []
    for file in file_index.filter_by_suffix(*_LIST_SUFFIXES):
        words = set(split_words(file.stem))
        has_list_name = bool(words & _LIST_WORDS) and words <= _LIST_WORDS | _QUALIFIER_WORDS
        name = file.path.name.lower()
        is_list = name in priorities or has_list_name or file.suffix in ('.names', '.labels')
        is_list |= name in _DESCRIPTION_FILES and bool(_LIST_KEY.search(file.read_head()))
        if name == CLASS_FILE or (is_list and not _is_per_image_table(file_index, file)):
            files.append(file)
    return sorted(
        files,
        key=lambda f: (priorities.get(f.path.name.lower(), len(priorities)), len(f.directory)),
    )


def _is_per_image_table(file_index: FileIndex, file: File) -> bool:
    """Return whether ``file`` names images, as metadata and annotation files do."""
    head = file.read_head().decode(errors='replace')
    if re.search(r'(?i)\w\.(?:jpe?g|png|tiff?|bmp|webp)\b|"image_id"|"annotations"', head):
        return True
    rows = [re.findall(r'[^\s,;"]+', line) for line in head.splitlines()]
    rows = [row for row in rows if row and row[0] in file_index.images_by_stem]
    # Numbered images and class ids look alike, but only images share their second column.
    is_numbered = all(row[0].isdigit() for row in rows)
    is_exported = file.path.name.lower() in _EXPORTED_FILES
    has_repeats = len({tuple(row[1:]) for row in rows}) <= len(rows) / 2
    return len(rows) > 1 and (not is_numbered or (has_repeats and not is_exported))


def _select_class_list(
    file_index: FileIndex,
    candidate: Candidate,
    files: list[File],
    trained: Labels | None,
    is_unnamed: bool,
) -> tuple[Path | None, Labels | None]:
    """Return the class list with the highest priority, after comparing it with all others."""
    lists: dict[Path, Labels] = {}
    errors = []
    for file in (file for file in files if file.path != candidate.class_file):
        try:
            # Two lines leave no room for a heading.
            has_two_lines = len(read_entries(file.path)) == 1
            lists[file.path] = read_classes(file.path, keeps_first_line=has_two_lines)
        except UserError as error:
            if file is files[0] and file.path.name.lower() in (CLASS_FILE, *_EXPORTED_FILES):
                raise
            errors.append(f'{error}. It is named like a class list; rename it, or add {CLASS_FILE}')
    if candidate.labels and not candidate.class_file:  # The format itself defines the classes.
        known_names = (CLASS_FILE, *_EXPORTED_FILES)
        if not (lists := {p: lists[p] for p in lists if p.name.lower() in known_names}):
            return None, candidate.labels
    elif candidate.labels and candidate.class_file and not is_unnamed:
        lists[candidate.class_file] = candidate.labels
    elif not is_unnamed and not (trained and lists):
        for file, content in list_dataset_configs(file_index, []):
            is_yolo = file.path in candidate.yolo_class_files and 'masks_dir' not in content
            try:
                if not is_yolo and (labels := parse_mask_labels(file.path, content)):
                    lists[file.path] = labels
            except UserError as error:
                errors.append(str(error))
    if not lists:
        raise_errors(file_index.root, [] if trained else errors)
        return None, None
    source = next(iter(lists))
    if not trained or trained.version > 1:
        peers = [p for p in lists if p.name == source.name and len(p.parts) == len(source.parts)]
        is_replacement = source.name.lower() == CLASS_FILE and len(peers) == 1
        source = check_lists_agree(lists, is_replacement, candidate.notes)
    return source, lists[source]


def _resolve_yolo_names(
    file_index: FileIndex, candidate: Candidate, trained: Labels | None
) -> None:
    """Compare the YOLO names with the other lists, and decide whether the first is a heading."""
    names, path = candidate.yolo_names, candidate.class_file
    assert path
    if not trained or trained.version > 1:
        check_yolo_names(names, path, [f for f in candidate.yolo_class_files if f != path])
    if path.suffix.lower() in ('.yaml', '.yml') or len(read_entries(path)) == len(names):
        return
    masks = [s.mask for s in candidate.samples if isinstance(s.mask, VectorAnnotation)]
    if trained and names[0] not in trained.classes:
        shifted = dict(zip(names.values(), [*names.values()][1:], strict=False))
        for mask in masks:
            assert isinstance(mask.shapes, list)
            mask.shapes[:] = [s._replace(name=shifted.get(s.name, s.name)) for s in mask.shapes]
    elif not trained and all(s.name != names[max(names)] for mask in masks for s in mask.shapes):
        raise build_heading_error(path, names[0])


def build_heading_error(path: Path | None, name: str) -> UserError:
    return UserError(
        f'{path}: its first line, {name!r}, may be a heading or class 0. Delete it if it is a '
        f'heading; otherwise put each id before its name, as in "0 {name}"'
    )


def _find_shape_classes(
    file_index: FileIndex, candidate: Candidate
) -> tuple[Labels | None, Path | None]:
    """Shapes carry class names, so a class file only sets the order and adds unused classes."""
    files = [] if candidate.class_file else _find_class_files(file_index)
    paths = [file.path for file in files if file.path.name.lower() in (CLASS_FILE, 'labels.txt')]
    if not paths or not (labels := candidate.labels):
        return candidate.labels, candidate.class_file
    entries = read_entries(paths[0], keeps_first_line=True)
    if entries and entries[0].name not in labels.classes:
        entries = read_entries(paths[0])
    entries.sort(key=lambda entry: entry.id or 0)
    listed = build_shape_labels([normalize_class_name(entry.name) for entry in entries])
    if paths[0].name != CLASS_FILE and not {*labels.classes} - {BACKGROUND} <= {*listed.classes}:
        return labels, None
    if directories := dict(zip(labels.classes, labels.mask_directories, strict=False)):
        by_label = tuple(directories.get(name, '') for name in listed.classes)
        listed = replace(
            listed, mask_directories=by_label, foreground_value=labels.foreground_value
        )
    return listed, paths[0]
