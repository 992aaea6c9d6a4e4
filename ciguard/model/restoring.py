"""Reads plain data back from the JSON that `dataclasses.asdict` made of it."""

from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

_hints = cache(get_type_hints)


def restore(kind: Any, value: Any) -> Any:
    """Turn a JSON value into the tuples and dataclasses that its type annotation names."""
    if value is None:
        return None
    if get_origin(kind) is UnionType:
        return restore(get_args(kind)[0], value)
    if get_origin(kind) is tuple:
        item_kind = get_args(kind)[0]
        return tuple(restore(item_kind, item) for item in value)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = _hints(kind)
        # A field that came later than the JSON keeps its default.
        return kind(**{name: restore(hints[name], value[name]) for name in hints if name in value})
    return value
