"""A rule's options in ciguard.yml, which are the parameters of its function."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

REGEX = {"title": "a regular expression, such as ^stg_", "type": "string", "format": "regex"}
_RESERVED = ("severity", "include", "exclude", "kinds")
# Each type of option has its type in JSON Schema, its description and an example.
_TYPES: Mapping[object, tuple[str, str, str]] = {
    str: ("string", "a text", "text"),
    int: ("integer", "a whole number", "1"),
    float: ("number", "a number", "0.5"),
    bool: ("boolean", "true or false", "true"),
    list: ("array", "a list, such as [a, b]", "[a, b]"),
    Sequence: ("array", "a list, such as [a, b]", "[a, b]"),
    dict: ("object", "a mapping, such as {a: b}", "{a: b}"),
    Mapping: ("object", "a mapping, such as {a: b}", "{a: b}"),
}


@dataclass(frozen=True)
class Option:
    """A key that only one rule takes in ciguard.yml."""

    # This is a value as it is written in YAML.
    example: str
    # This is a JSON Schema. Its `title` ends the sentence "Write ..." after a wrong value.
    schema: Mapping[str, Any]
    # The rule cannot be turned on without it.
    required: bool = False


def list_of(title: str, choices: Sequence[str] = ()) -> dict[str, Any]:
    """The schema of a list that is not empty: of any texts, or of some of these."""
    item: dict[str, Any] = {"title": title, "type": "string", "minLength": 1}
    if choices:
        item = {"enum": list(choices)}
    return {"title": title, "type": "array", "minItems": 1, "items": item}


def options_of(function: Callable[..., Any]) -> dict[str, Option]:
    """The parameters after the first, which ciguard.yml sets."""
    hints = get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())[1:]
    options = {}
    for parameter in parameters:
        name = parameter.name
        if name in _RESERVED:
            raise TypeError(f"an option cannot be called `{name}`, which ciguard.yml itself uses")
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"`{parameter}` cannot be an option: give each one a name of its own")
        options[name] = _option(parameter, hints.get(name))
    return options


def _option(parameter: inspect.Parameter, hint: Any) -> Option:
    required = parameter.default is parameter.empty
    if get_origin(hint) is Annotated:
        hint, *extras = get_args(hint)
        for extra in extras:
            if isinstance(extra, Option):
                return Option(extra.example, extra.schema, required)
    hint = hint or type(parameter.default)
    without_none = [each for each in alternatives(hint) if each is not NoneType]
    if len(without_none) == 1:
        [hint] = without_none
    if not required and parameter.default is not None:
        example = json.dumps(parameter.default, default=str)
    elif get_origin(hint) is Literal:
        example = str(get_args(hint)[0])
    else:
        _, _, example = _TYPES.get(get_origin(hint) or hint, _TYPES[str])
    return Option(example, _schema(hint), required)


def _schema(hint: Any) -> dict[str, Any]:
    """The JSON Schema for a type. One that YAML has no word for accepts anything."""
    if get_origin(hint) is Literal:
        return {"enum": list(get_args(hint))}
    known = _TYPES.get(get_origin(hint) or hint)
    if known is None:
        return {}
    json_type, title, _ = known
    schema: dict[str, Any] = {"title": title, "type": json_type}
    if arguments := get_args(hint):
        key = "items" if json_type == "array" else "additionalProperties"
        schema[key] = _schema(arguments[-1])
    return schema


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
