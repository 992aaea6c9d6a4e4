"""Spares dbt work that cannot change a result."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ciguard.dbt.core import patches
from ciguard.dbt.core.events import FOLLOWED_EVENTS

_MACRO_BLOCK = re.compile(r"\{%-?\s*(macro|materialization|test)\b")
_macro_trees: dict[tuple[type, str], Any] = {}
_template_code: dict[tuple[type, bool, bool, str], Any] = {}


@contextmanager
def lasting_objects() -> Iterator[None]:
    """Keep the garbage collector from what this block makes. It would walk that for nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def quick_commands() -> Iterator[None]:
    """Cut the work with which each of dbt's commands starts. One run makes many small ones."""

    # To write a field's default into a JSON Schema, mashumaro generates a whole class.
    def serialize_unless_plain(serialize: Any, kind: Any, value: Any, *more: Any) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        return serialize(kind, value, *more)

    with (
        patches.COMPILE_JINJA.around(_compile_unless_known),
        patches.FIRE_EVENT.around(_fire_if_heard),
        patches.FIND_PLUGINS.wrapped(lambda find: staticmethod(cache(find))),
        patches.SCHEMA_DEFAULT.around(serialize_unless_plain),
        # Only the text of a deprecation warning shows this name.
        patches.FLAG_SOURCE.wrapped(lambda _: staticmethod(lambda: "dbt.adapters")),
    ):
        yield


@contextmanager
def quick_parse() -> Iterator[None]:
    """Cut the work that a parse does again and again."""
    with (
        # Each run gets a `graph` of its own, and only if a template looks.
        patches.BUILD_FLAT_GRAPH.around(lambda *_: None),
        patches.PARSE_JINJA.around(_parse_unless_known),
        patches.VALIDATE_CONFIG.wrapped(_validating_once),
        # Each error of dbt's searches the environment, and naming a node raises and catches some.
        patches.ENV_SECRETS.wrapped(cache),
    ):
        yield


def _fire_if_heard(fire: Any, manager: Any, e: Any, *more: Any, **named: Any) -> None:
    """Leave out a plain `debug` event. dbt names it `e`, and may raise its level by an argument."""
    is_plain = e.level_tag() == "debug" and not any((*more, *named.values()))
    if not is_plain or type(e).__name__ in FOLLOWED_EVENTS:
        fire(manager, e, *more, **named)


def _validating_once(dbts_validate: Any) -> Any:
    """Validate equal configs once. dbt holds every node's against a JSON Schema."""
    validate = dbts_validate.__func__
    valid = set()

    def validate_unless_known(kind: type, data: Any) -> None:
        if not kind.__name__.endswith("Config"):
            validate(kind, data)
            return
        key = (kind, repr(data))
        if key not in valid:
            validate(kind, data)
            valid.add(key)

    return classmethod(validate_unless_known)


def _parse_unless_known(parse: Any, jinja: Any, source: str, *more: Any, **named: Any) -> Any:
    """Build each macro's syntax tree once. A full parse builds it twice, only to look at it."""
    if more or named or not _MACRO_BLOCK.match(source):
        return parse(jinja, source, *more, **named)
    key = (type(jinja), source)
    if key not in _macro_trees:
        _macro_trees[key] = parse(jinja, source)
    return _macro_trees[key]


def _compile_unless_known(to_code: Any, jinja: Any, source: Any, *more: Any, **named: Any) -> Any:
    """Compile each template once. Most tests have the same, and both sides most of their models."""
    if more or named or not type(jinja).__module__.startswith("dbt") or type(source) is not str:
        return to_code(jinja, source, *more, **named)
    # Jinja works out constants as it compiles, and a parse forgives one that is undefined.
    is_forgiving = jinja.undefined.__module__.startswith("dbt")
    key = (type(jinja), is_forgiving, jinja.keep_trailing_newline, source)
    if key not in _template_code:
        _template_code[key] = to_code(jinja, source)
    return _template_code[key]
