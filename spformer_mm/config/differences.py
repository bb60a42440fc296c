"""Comparing two configs key by key."""

import inspect
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mmengine.registry import DATASETS, MODELS

UNSET = type('Unset', (), {'__repr__': lambda _: 'unset'})()
# A config may leave these out, and the backbone then decides them.
_INFERRED_KEY = re.compile(
    r'model\.(neck(\.\d+)?\.in_channels|\w*head(\.\d+)?\.(in_channels|strides?))'
)
_EQUIVALENT_TYPES = ('ImageClassifier', 'AutoImageClassifier')


class Difference(NamedTuple):
    """A dotted key, with its value in the checkpoint and in the current config."""

    key: str
    saved: Any
    current: Any

    def __str__(self) -> str:
        return f'{self.key}: {self.saved!r} in the checkpoint, {self.current!r} in the config'


def find_registered_type(name: Any, roots: Any = (MODELS, DATASETS)) -> Any:
    """Return the registered class or None. Unlike ``Registry.get``, this imports nothing."""
    scope, _, class_name = str(name).rpartition('.')
    for root in roots:
        for registry in (*map(root.children.get, ('mmseg', 'mmpretrain')), root):
            if (
                registry is not None
                and scope in ('', registry.scope)
                and class_name in registry.module_dict
            ):
                return registry.module_dict[class_name]
    return None


def get_setting(part: dict, key: str) -> Any:
    """Return ``part[key]``, or else the default in the constructor of its type, or ``UNSET``."""
    if key in part:
        return part[key]
    for owner in getattr(find_registered_type(part.get('type')), '__mro__', ()):
        parameter = inspect.signature(owner.__init__).parameters.get(key)
        if parameter and parameter.default is not parameter.empty:
            return parameter.default
    return UNSET


def diff_configs(saved: Any, current: Any, key: str = '') -> Iterator[Difference]:
    """Yield the differences. A list equals a tuple, and an omitted key its default or None."""
    if isinstance(saved, dict) and isinstance(current, dict):
        for name in {**saved, **current}:
            child_key = f'{key}.{name}'.lstrip('.')
            if _INFERRED_KEY.fullmatch(child_key) and None in (saved.get(name), current.get(name)):
                continue
            yield from diff_configs(get_setting(saved, name), get_setting(current, name), child_key)
    elif all(isinstance(v, list | tuple) for v in (saved, current)) and len(saved) == len(current):
        differences = [
            difference
            for index, pair in enumerate(zip(saved, current, strict=True))
            for difference in diff_configs(*pair, key=f'{key}.{index}')
        ]
        is_nested = any(isinstance(item, dict | list) for item in saved)
        yield from (
            differences if is_nested or not differences else [Difference(key, saved, current)]
        )
    elif saved != current and not any(
        saved in values and current in values for values in ((None, UNSET), _EQUIVALENT_TYPES)
    ):
        yield Difference(key, saved, current)
