"""The keyword arguments that a registered class accepts."""

import ast
import inspect
import textwrap
from functools import cache
from typing import Any


@cache
def inspect_constructor(cls: type) -> tuple[set[str] | None, set[str]]:
    """Return the accepted argument names of ``cls``, or None if any may be, and the required."""
    accepted: set[str] = set()
    required: set[str] | None = None
    for base in cls.__mro__[:-1]:
        if not (constructor := vars(base).get('__init__')):
            continue
        if not inspect.isfunction(constructor) or hasattr(constructor, '__wrapped__'):
            break  # A decorator may rename arguments.
        parameters = list(inspect.signature(constructor).parameters.values())[1:]
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        accepted.update(p.name for p in named)
        if required is None:
            required = {p.name for p in named if p.default is p.empty}
        variadic = [p.name for p in parameters if p.kind is p.VAR_KEYWORD]
        if not variadic:
            return accepted, required
        if not _is_only_forwarded(constructor, variadic[0]):
            break
    return None, required or set()


def _is_only_forwarded(constructor: Any, name: str) -> bool:
    """Return whether ``**name`` goes to ``super().__init__`` with no key read or removed."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(constructor)))
    except (OSError, SyntaxError):  # Generated code has no source, and dedent can fail.
        return False
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    forward_count = sum(
        ast.unparse(call.func) == 'super().__init__'
        and f'**{name}' in map(ast.unparse, call.keywords)
        for call in calls
    )
    default_count = sum(ast.unparse(call.func) == f'{name}.setdefault' for call in calls)
    use_count = sum(isinstance(node, ast.Name) and node.id == name for node in ast.walk(tree))
    return forward_count > 0 and use_count == forward_count + default_count
