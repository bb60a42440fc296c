"""Serializing configs as plain data, and parsing them without executing code."""

import ast
import json
from pathlib import PurePath
from typing import Any

_TUPLE_TAG = '__tuple__'


def to_plain_data(value: Any) -> Any:
    """Return a copy made of containers, strings and numbers. A callable becomes its name."""
    if isinstance(value, dict):
        return {key: to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(map(to_plain_data, value))
    if hasattr(value, 'tolist'):
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PurePath):
        return str(value)
    return getattr(value, '__name__', type(value).__name__)


def to_json(value: Any) -> str:
    """Encode ``value`` with its tuples tagged: OpenMMLab's transforms treat lists differently."""

    def tag_tuples(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: tag_tuples(child) for key, child in item.items()}
        if isinstance(item, list | tuple):
            children = [tag_tuples(child) for child in item]
            return {_TUPLE_TAG: children} if isinstance(item, tuple) else children
        return item

    return json.dumps(tag_tuples(value))


def from_json(text: str) -> Any:
    return json.loads(text, object_hook=lambda d: tuple(d[_TUPLE_TAG]) if _TUPLE_TAG in d else d)


def parse_dumped_config(text: str) -> dict | None:
    """Parse mmengine's ``pretty_text``. Return None if it contains anything but literals."""

    def parse_node(node: ast.expr) -> Any:
        if isinstance(node, ast.Call) and getattr(node.func, 'id', None) == 'dict':
            arguments = [parse_node(argument) for argument in node.args]
            return dict(*arguments, **{str(k.arg): parse_node(k.value) for k in node.keywords})
        if isinstance(node, ast.Dict):
            pairs: Any = zip(node.keys, node.values, strict=True)
            return {parse_node(key): parse_node(item) for key, item in pairs}
        if isinstance(node, ast.List | ast.Tuple):
            return (list if isinstance(node, ast.List) else tuple)(map(parse_node, node.elts))
        return ast.literal_eval(node)

    try:
        lines: Any = ast.parse(text).body
        return {line.targets[0].id: parse_node(line.value) for line in lines}
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError):
        return None


def get_stored_config(meta: dict) -> dict | None:
    """Return a copy of the training config from a checkpoint's ``meta``, or None."""
    config = meta.get('resolved_config')
    return to_plain_data(config) if isinstance(config, dict) else None
