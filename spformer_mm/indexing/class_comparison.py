"""Comparison of the class lists in one data directory."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from spformer_mm.errors import UserError

from .class_files import read_entries
from .labels import Labels


def check_lists_agree(lists: dict[Path, Labels], is_replacement: bool, notes: list[str]) -> Path:
    """Return the path of the list to use, or raise UserError if two of ``lists`` disagree.

    Args:
        lists: The class lists, in order of priority.
        is_replacement: The first is the user's. It may rename, merge and recolor the classes of
            the others, but not give one's name to another.
    """
    first = next(iter(lists))
    # Lists of one name, such as one per split, may each lack the last classes.
    same_name = [path for path in lists if path.name == first.name]
    source = first if is_replacement else max(same_name, key=lambda p: len(lists[p].classes))
    replaced = []
    for path, labels in lists.items():
        tables = _build_tables(lists[source], labels)
        counts = len(lists[source].classes), len(labels.classes)
        conflict = _find_moved_name(*tables)
        difference = _find_renamed_key(*tables)
        if path.name != source.name and counts[0] != counts[1]:
            difference = difference or f'they have {counts[0]} and {counts[1]} classes'
        if conflict or (difference and not is_replacement):
            raise _build_conflict_error(source, path, str(conflict or difference))
        replaced += [path] if difference else []
    if replaced:
        notes.append(f'{source} replaces the classes in {replaced[0]}.')
    return source


def check_yolo_names(names: dict[int, str], source: Path, others: list[Path]) -> None:
    """Raise UserError if a class list in ``others`` disagrees with the ``names`` of ``source``."""
    for path in others:
        entries = enumerate(read_entries(path, keeps_first_line=True))
        other_names = {index if e.id is None else e.id: e.name for index, e in entries}
        tables = [{n: _normalize(name) for n, name in t.items()} for t in (names, other_names)]
        if conflict := _find_moved_name('id', *tables) or _find_renamed_key('id', *tables):
            raise _build_conflict_error(source, path, conflict)


def _normalize(name: str) -> str:
    return ' '.join(name.replace('_', ' ').split()).casefold()


def _build_tables(first: Labels, second: Labels) -> tuple[str, dict, dict]:
    """Return the names by color if both lists have colors, and by id if either has none."""
    by_color = bool(first.colours and second.colours)
    tables = [
        {
            f'#{key:06x}' if by_color else key: _normalize(labels.classes[label])
            for key, label in (labels.by_color if by_color else labels.by_id).items()
            if label < len(labels.classes)
        }
        for labels in (first, second)
    ]
    return 'color' if by_color else 'id', tables[0], tables[1]


def _find_moved_name(kind: str, first: Mapping, second: Mapping) -> str | None:
    """Describe a class that has different ids, or another class's color, in the two tables."""
    first_keys: dict[str, list] = defaultdict(list)
    second_keys: dict[str, list] = defaultdict(list)
    for table, keys in ((first, first_keys), (second, second_keys)):
        for key, name in table.items():
            keys[name].append(key)
    for name, name_keys in first_keys.items():
        other_keys = second_keys.get(name)
        if not other_keys or not set(name_keys).isdisjoint(other_keys):
            continue
        if kind == 'id' or name_keys[0] in second:
            return f'{name!r} has {kind} {name_keys[0]} in one and {other_keys[0]} in the other'
    return None


def _find_renamed_key(kind: str, first: Mapping, second: Mapping) -> str | None:
    for key, name in first.items():
        if second.get(key, name) != name:
            return f'{kind} {key} is {name!r} in one and {second[key]!r} in the other'
    if first.keys().isdisjoint(second):
        return f'they have no {kind} in common'
    return None


def _build_conflict_error(first: Path, second: Path, conflict: str) -> UserError:
    advice = 'Delete or correct the one that does not describe the annotations'
    if first.parent != second.parent:
        advice = (
            'If each describes the annotations in its own directory, no single list fits them '
            'all: export them again with one list, or use the original shape files. Otherwise, '
            'delete the wrong list'
        )
    return UserError(f'{first} and {second} disagree: {conflict}. {advice}')
