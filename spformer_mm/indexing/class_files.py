"""Parsers for class lists: ``classes.txt``, and the tables that annotation tools export."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spformer_mm.errors import UserError

from .labels import IGNORE_NAME, IGNORED, LABELS_VERSION, WHITE_VALUES, Labels

_RGB = r'(?:rgb)?[(\[]?(?P<r>\d{1,3})[\s,;]+(?P<g>\d{1,3})[\s,;]+(?P<b>\d{1,3})[)\]]?'
_COLOR = rf'(?:{_RGB}|#(?P<hex>[0-9a-fA-F]{{6}}))'
_COLORED_LINES = [
    re.compile(rf'(?P<name>[^:]+):{_RGB}:[^:]*:[^:]*'),  # CVAT's name:color:parts:actions
    re.compile(rf'(?P<name>.+?)[\s,;:=]+{_COLOR}[,;:]*'),
    re.compile(rf'{_COLOR}[\s,;:=]+(?P<name>.+)'),
]
_ID = r'(?P<id>-?\d{1,9})(?:\.0*)?'
_ID_FIRST = re.compile(rf'{_ID}(?:\s+-\s+|[\s,;:=)]+)(?P<name>.+)')
_ID_RANGE = re.compile(r'(\d{1,5})\.\.(\d{1,5})(\s.+)')
_ID_LAST = re.compile(rf'(?P<name>.+?)(?P<gap>[\s,;:=]+){_ID}')
# Hex colors and spreadsheet errors (#N/A) also start with #, but are not comments.
_COMMENT = re.compile(r'^(?:#(?![0-9a-fA-F]{6}\b|[A-Z/0]+[!?]|N/A)|//|sep=.$).*|\s#\s.*')
_TITLE = re.compile(r'(?i):$|\b(?:classes|labels|names|categories|legend)\b')
# Any other heading, such as "title" or "price labels", could also name a class.
_CERTAIN_HEADING = re.compile(r'(?i):$|\b(?:classes|categories|(?:class|label|category).?names?)\b')
# Column headers per field, in lowercase letters only, in order of priority.
_HEADERS = {
    'name': 'name names classname classnames labelname categoryname class classes category '
    'categories label labels title',
    'id': 'pixelvalue pixelvalues value id classid labelid categoryid index idx classindex '
    'labelindex code number no label class',
    'color': 'color colour rgb hex colorrgb rgbcolor hexcolor rgbvalues colorcode',
    'r': 'r red',
    'g': 'g green',
    'b': 'b blue',
}
_VOID_NAMES = {'void', 'ignore', 'ignored', 'unlabeled', 'unlabelled', 'nodata', 'no data'}


class ClassEntry(NamedTuple):
    name: str
    id: int | None = None
    color: int | None = None


def read_text(path: Path) -> str:
    """Return a UTF-8 file's text without its BOM. Raise UserError if it cannot be read."""
    try:
        text = path.read_text(encoding='utf-8-sig')
    except UnicodeDecodeError:
        text = '\0'
    except OSError as error:
        raise UserError(f'{path}: {error.strerror}') from error
    if '\0' in text:
        raise UserError(f'{path}: not UTF-8 text; save it as UTF-8')
    return text


def read_json(path: Path, **kwargs: Any) -> Any:
    try:
        return json.loads(read_text(path), **kwargs)
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f'{path}: not valid JSON ({error})') from error


def read_entries(path: Path, keeps_first_line: bool = False) -> list[ClassEntry]:
    """Parse the JSON, CSV or plain-text class list at ``path``, in file order.

    With ``keeps_first_line``, a line that may be either a heading or a class is a class.
    """
    is_json = path.suffix.lower() == '.json'
    content = read_json(path) if is_json else read_text(path)
    try:
        return _parse_json(content) if is_json else _parse_text(content, keeps_first_line)
    except (ValueError, csv.Error) as error:
        raise UserError(f'{path}: {error}') from error


def read_classes(path: Path, keeps_first_line: bool = False) -> Labels:
    """Return the ``Labels`` that the class list at ``path`` defines."""
    entries = read_entries(path, keeps_first_line)
    try:
        return build_labels(entries)
    except ValueError as error:
        raise UserError(f'{path}: {error}') from error


def build_labels(entries: Sequence[ClassEntry]) -> Labels:
    """Merge ``entries`` by name into classes, ordered by id or else by position."""
    entries = [e._replace(name=IGNORE_NAME) if _is_void(e) else e for e in entries]
    named = [entry for entry in entries if entry.name != IGNORE_NAME]
    if all(entry.id is not None for entry in named):
        named.sort(key=lambda entry: entry.id or 0)
    elif any(entry.id is not None for entry in named):
        raise ValueError('give every class an id or none')
    names = list(dict.fromkeys(entry.name for entry in named))
    if len(names) < 2:
        raise ValueError('list at least two classes, one per line, including the background')
    if len(set(named)) < len(named):
        raise ValueError(f'{max(named, key=named.count).name!r} is listed twice')
    if len({entry.color is None for entry in named}) > 1:
        raise ValueError('give every class a color or none')

    labels = {name: label for label, name in enumerate(names)} | {IGNORE_NAME: IGNORED}
    ids, colors = (_map_to_labels(field, entries, labels) for field in ('id', 'color'))
    if named[0].id is None and ids:  # Only the ignored entries have ids.
        ids = {label: label for label in range(len(names))} | ids
    ignores_white = ClassEntry(IGNORE_NAME) in entries or IGNORED in map(ids.get, WHITE_VALUES)
    ids = {n: label for n, label in ids.items() if n >= 0 and (n, label) != (255, IGNORED)}
    colors = colors if named[0].color is not None else {}
    primary = {label: color for color, label in reversed(colors.items())}
    return Labels(
        tuple(names),
        tuple(primary[label] for label in range(len(names)) if primary),
        primary.get(IGNORED),
        white='ignore' if ignores_white else None,
        ids=() if all(n == label for n, label in ids.items()) else tuple(sorted(ids.items())),
        more_colours=tuple((c, label) for c, label in colors.items() if primary[label] != c),
        version=LABELS_VERSION,
    )


def _is_void(entry: ClassEntry) -> bool:
    is_void_name = entry.name.strip('_').casefold() in _VOID_NAMES
    return (entry.id or 0) < 0 or (entry.id in WHITE_VALUES and is_void_name)


def _map_to_labels(
    field: str, entries: Sequence[ClassEntry], labels: dict[str, int]
) -> dict[int, int]:
    names: dict[int, str] = {}
    for entry in entries:
        key = getattr(entry, field)
        if key is not None and names.setdefault(key, entry.name) != entry.name:
            raise ValueError(f'{names[key]!r} and {entry.name!r} have the same {field}')
    return {key: labels[name] for key, name in names.items()}


def _parse_text(text: str, keeps_first_line: bool) -> list[ClassEntry]:
    lines = [_COMMENT.sub('', line.strip(' \xa0')) for line in text.splitlines()]
    lines = [part for line in lines if line.strip(' \t,;"') for part in _expand_id_range(line)]
    entries = _parse_table(lines)
    has_names_only = all(entry.id is None and entry.color is None for entry in entries)
    if keeps_first_line and has_names_only and len(entries) == len(lines) - 1:
        first = _parse_line(lines[0])
        is_one_cell = not re.search(r'[,;\t|]', first.name)
        if is_one_cell and not _CERTAIN_HEADING.search(first.name):
            return [first, *entries]
    return entries


def _expand_id_range(line: str) -> list[str]:
    if not (match := _ID_RANGE.fullmatch(line)):
        return [line]
    if int(match[1]) > int(match[2]):
        raise ValueError(f'the range in {line!r} is empty; expected FIRST..LAST')
    return [f'{class_id}{match[3]}' for class_id in range(int(match[1]), int(match[2]) + 1)]


def _parse_table(lines: list[str]) -> list[ClassEntry]:
    for index, line in enumerate(lines[:10]):
        for delimiter in ',;\t| ':
            headers = _split_cells(line, delimiter)
            columns = _find_columns(headers)
            # A single word such as "label" is a header only on the first line.
            is_single = index == 0 and len([*filter(None, headers)]) == 1
            if 'name' in columns and (len(columns) > 1 or is_single):
                rows = [_split_cells(row, delimiter) for row in lines[index + 1 :] if row != line]
                if len(columns) == 1:
                    return _parse_lines(lines[1:])
                return [_parse_row(row, columns, len(headers), delimiter) for row in rows]
    return _parse_lines(lines)


def _split_cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _find_columns(headers: Sequence[str]) -> dict[str, int]:
    words = [re.sub(r'[\W_]', '', header.casefold()) for header in headers]
    columns: dict[str, int] = {}
    for field, aliases in _HEADERS.items():
        indices = [words.index(word) for word in aliases.split() if word in words]
        if unassigned := [index for index in indices if index not in columns.values()]:
            columns[field] = unassigned[0]
    if not columns.keys() >= {*'rgb'}:
        columns = {field: index for field, index in columns.items() if field not in {*'rgb'}}
    return columns


def _parse_row(row: list[str], columns: dict[str, int], width: int, delimiter: str) -> ClassEntry:
    if any(row[width:]):  # An unquoted name or color contains the delimiter.
        start = columns.get('color', columns['name']) if delimiter != ' ' else columns['name']
        stop = start + len(row) - width + 1
        row = [*row[:start], (delimiter.strip() + ' ').join(row[start:stop]), *row[stop:]]
    cells = {field: row[index] if index < len(row) else '' for field, index in columns.items()}
    if 'r' in cells:
        cells['color'] = ' '.join(cells[channel].removesuffix('.0') for channel in 'rgb')
    return _parse_entry(cells['name'], cells.get('id'), cells.get('color'))


def _parse_entry(name: Any, class_id: Any, color: Any) -> ClassEntry:
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f'the class with id {class_id!r} and color {color!r} has no name')
    if class_id is not None and not (class_id := re.fullmatch(_ID, text := str(class_id))):
        raise ValueError(f'the id of {name!r} is {text!r}, not an integer')
    if color is not None and (text := str(color).strip()):
        match = re.fullmatch(_COLOR, text) or re.fullmatch(_COLOR, f'#{text}')
        if not match:
            raise ValueError(f'the color of {name!r} is {text!r}; expected R G B or #rrggbb')
        return ClassEntry(name.strip(), class_id and int(class_id['id']), _parse_color(match))
    return ClassEntry(name.strip(), class_id and int(class_id['id']))


def _parse_color(match: re.Match) -> int:
    if match.groupdict().get('hex'):
        return int(match['hex'], 16)
    red, green, blue = (int(match[channel]) for channel in 'rgb')
    if max(red, green, blue) > 255:
        raise ValueError(f'in {match.string!r}, color values must be 0 to 255')
    return red << 16 | green << 8 | blue


def _parse_lines(lines: list[str]) -> list[ClassEntry]:
    """Parse a list without a recognized header, inferring the fields from each line's pattern."""
    entries = [_parse_line(line) for line in lines]
    body = _extract_ids(entries[1:])
    if len(body) > 1 and entries[0].color is None and not re.search(r'\d', lines[0]):
        is_table = all(entry.id is not None or entry.color is not None for entry in body)
        has_cells = re.search(r'\w"?\s*[,;\t]\s*"?\w', lines[0])
        is_title = _TITLE.search(lines[0].rstrip()) or body[0].id == 0
        if entries[0].name != IGNORE_NAME and (is_title or (is_table and has_cells)):
            return body
    entries = _extract_ids(entries)
    if invalid := [e for e in entries if e.id is None and re.match(r'\d+\s*[,;\t]', e.name)]:
        raise ValueError(f'{invalid[0].name!r} has an id; give every class an id or none')
    return entries


def _parse_line(line: str) -> ClassEntry:
    if '"' in line:
        delimiter = max(',;\t', key=re.sub(r'"[^"]*"', '', line).count)
        line = '\t'.join(_split_cells(line, delimiter))
    line = line.strip(' \t,;')
    for pattern in _COLORED_LINES:
        if match := pattern.fullmatch(line):
            return ClassEntry(match['name'].strip(), color=_parse_color(match))
    return ClassEntry(line)


def _extract_ids(entries: list[ClassEntry]) -> list[ClassEntry]:
    """Move a leading or trailing number from name to id, if every entry has one."""
    for pattern in (_ID_FIRST, _ID_LAST):
        matches = [pattern.fullmatch(entry.name) for entry in entries]
        matched = [match for match in matches if match]
        if any(not m and e.name != IGNORE_NAME for m, e in zip(matches, entries, strict=True)):
            continue
        # In "grade 1" and "grade 2", the number is part of the name.
        if all(match.groupdict().get('gap') == ' ' for match in matched) and (
            len({match['name'] for match in matched}) < len(matched)
            or all(int(match['id']) for match in matched)
        ):
            continue
        return [
            entry._replace(name=match['name'], id=int(match['id'])) if match else entry
            for entry, match in zip(entries, matches, strict=True)
        ]
    return entries


def _parse_json(content: Any) -> list[ClassEntry]:
    """Parse a list of names or records, or a mapping between names and ids or colors."""
    if isinstance(content, dict):
        keys = ('classes', 'labels', 'categories')
        content = next((content[key] for key in keys if key in content), content)
    if isinstance(content, list):
        return [_parse_record(item) for item in content]
    if not isinstance(content, dict):
        raise ValueError(f'expected a JSON array or object of classes; got {content!r:.40}')
    if all(key.isdigit() and isinstance(name, str) for key, name in content.items()):
        return [_parse_entry(name, key, None) for key, name in content.items()]
    return [
        _parse_entry(name, value, None)
        if isinstance(value, int)
        else _parse_entry(name, None, value)
        for name, value in content.items()
    ]


def _parse_record(record: Any) -> ClassEntry:
    if not isinstance(record, dict):
        return _parse_entry(record, None, None)
    cells = {field: [*record.values()][index] for field, index in _find_columns([*record]).items()}
    return _parse_entry(cells.get('name'), cells.get('id'), cells.get('color'))
