"""Conventions for built columns, written on the public API. Each is off until it is named."""

import re
from collections.abc import Iterator
from typing import Annotated, get_args

from ciguard.rules.declaration import Problem, built_in
from ciguard.rules.options import REGEX, Option, list_of
from ciguard.rules.subjects import Column, Model, Seed, Snapshot
from ciguard.sql.type_families import Family

_SNAKE_CASE = "^[a-z][a-z0-9_]*$"
_FAMILY_NAMES = get_args(Family)
_FAMILIES = {
    "if": {"type": "array"},
    "then": list_of("a list of families, such as [date, timestamp]", _FAMILY_NAMES),
    "else": {"enum": list(_FAMILY_NAMES)},
}
_NAMES = Option(
    "{boolean: ^(is|has)_}",
    {
        "title": "a pattern for each family, such as {boolean: ^is_}",
        "type": "object",
        "properties": dict.fromkeys(_FAMILY_NAMES, REGEX),
        "additionalProperties": False,
    },
)
_TYPES = Option(
    "{_at$: timestamp}",
    {
        "title": "a family for each pattern, such as {_at$: timestamp}",
        "type": "object",
        "propertyNames": REGEX,
        "additionalProperties": _FAMILIES,
    },
)
_PATTERN = Option("'^[a-z0-9_]+$'", REGEX)
_COLUMNS = Option(
    "{loaded_at: timestamp}",
    {
        **list_of("a list of names, or a family for each, such as {loaded_at: timestamp}"),
        "type": ["array", "object"],
        "minProperties": 1,
        "additionalProperties": _FAMILIES,
    },
)

Families = str | list[str]


@built_in("column-name", convention=True)
def column_name(
    column: Column,
    names: Annotated[dict[str, str] | None, _NAMES] = None,
    types: Annotated[dict[str, Families] | None, _TYPES] = None,
    pattern: Annotated[str | None, _PATTERN] = None,
) -> Iterator[Problem]:
    """A built column's name does not fit its type.

    `names` gives the regular expression that the columns of a family must match. `types` is the
    reverse: the family, or a list of them, of the columns that match one. `pattern` is for every
    column. With none of the three, names must be in snake_case. The families are `boolean`,
    `integer`, `decimal`, `float`, `text`, `date`, `time`, `timestamp`, `json`, `array`, `struct`
    and `other`.
    """
    if not (names or types or pattern):
        pattern = _SNAKE_CASE
    family = column.type_family
    subject = f"The column `{column.name}` of {column.model}"
    if pattern and not re.search(pattern, column.name):
        yield Problem(f"{subject} does not match `{pattern}`.", "Rename it.", key="pattern")
    of_family = (names or {}).get(family)
    if of_family and not re.search(of_family, column.name):
        yield Problem(
            f"{subject} is {column.type}, so its name must match `{of_family}`.",
            "Rename it, or cast it to the type that its name promises.",
            key=family,
        )
    for name_pattern, wanted in (types or {}).items():
        if re.search(name_pattern, column.name) and family not in _as_list(wanted):
            yield Problem(
                f"{subject} is {column.type}, but a name that matches `{name_pattern}` promises "
                f"{' or '.join(_as_list(wanted))}.",
                "Cast it, or rename it.",
                key=f"types {name_pattern}",
            )


@built_in("required-columns", convention=True)
def required_columns(
    model: Model | Seed | Snapshot, columns: Annotated[list[str] | dict[str, Families], _COLUMNS]
) -> Iterator[Problem]:
    """A built model lacks one of the `columns`, or has it with another type.

    `columns` is a list of names, or gives each name a family of types as `column-name` has them.
    Letter case is ignored.
    """
    built = {column.name.lower(): column for column in model.columns}
    for name in columns:
        column = built.get(str(name).lower())
        if column is None:
            yield Problem(f"{model} has no column `{name}`.", "Add it.", column=str(name), key="")
        elif isinstance(columns, dict):
            wanted = _as_list(columns[name])
            if column.type_family not in wanted:
                yield Problem(
                    f"The column `{name}` of {model} is {column.type}, and must be "
                    f"{' or '.join(wanted)}.",
                    "Cast it.",
                    column=column.name,
                    key="type",
                )


def _as_list(families: Families) -> list[str]:
    if isinstance(families, str):
        return [families]
    return families
