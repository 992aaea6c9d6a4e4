"""Conventions for models, sources and columns. Each is off until ciguard.yml names it.

They are written on the public API, as a team's own rules are.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, get_args

from ciguard.jinja.text import blanked
from ciguard.model.wording import listing
from ciguard.rules.declaration import REGEX, Option, Problem, built_in, list_of
from ciguard.rules.scope import matches
from ciguard.rules.subjects import Column, Dataset, Exposure, Model, Seed, Snapshot, Source, Test
from ciguard.sql.type_families import Family

_KEY_TESTS = (
    "unique_combination_of_columns",
    "expect_compound_columns_to_be_unique",
    "primary_key",
)
_LOGIC = r"\b(case|join|group\s+by|over(?=\s*\()|iff?(?=\s*\()|regexp\w*)\b"
_SNAKE_CASE = "^[a-z][a-z0-9_]*$"

_NAME_PATTERN = Option(
    "^stg_", {**REGEX, "type": ["string", "object"], "additionalProperties": REGEX}
)
_KEYS = Option("[owner]", list_of("a list of keys, such as [owner]"))
_LAYERS = Option("[models/staging, models/marts]", list_of("a list of folders, upstream first"))
_ACCESS = Option(
    "[public, protected]",
    list_of("a list of access levels, such as [public]", ("public", "protected", "private")),
)
_LOGIC_PATTERN = Option(r"'\b(case|over)\b'", REGEX)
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


@built_in("model-name", convention=True)
def model_name(
    model: Model | Seed | Snapshot | Source, pattern: Annotated[str | dict[str, str], _NAME_PATTERN]
) -> Iterator[Problem]:
    """A model's name does not match the pattern.

    `pattern` is a regular expression that may match anywhere in the name. For several, give one for
    each folder: `{models/staging: ^stg_, models/marts: ^(dim|fct)_}`. The innermost folder counts.
    """
    if isinstance(pattern, dict):
        folder = _innermost(model.path, pattern)
        if folder is None:
            return
        pattern = pattern[folder]
    if not re.search(pattern, model.name):
        message = f"The name {model.name} does not match `{pattern}`."
        if isinstance(model, Source):
            fix = "Rename it and each `source` call, and keep the table's name in `identifier:`."
            yield Problem(message, fix, key=pattern)
        else:
            fix = f"Rename the {_noun(model)}, its YAML entry and each `ref` to it."
            yield Problem(message, fix, line=1, key=pattern)


@built_in("key-untested", convention=True)
def key_untested(model: Model) -> Iterator[Problem]:
    """No test shows which columns identify a model's rows.

    `unique` and `not_null` on one column count, as do `unique` on an expression,
    `dbt_utils.unique_combination_of_columns`, dbt_expectations' test of the same and
    `dbt_constraints.primary_key`. Ephemeral models are exempt.
    """
    if not _tests_a_key(model.tests) and not _is_ephemeral(model):
        yield Problem(
            f"{model} has no test of its key.",
            "Add `unique` and `not_null` to the column that identifies a row.",
            key="",
        )


@built_in("logic-untested", convention=True)
def logic_untested(
    model: Model, pattern: Annotated[str, _LOGIC_PATTERN] = _LOGIC
) -> Iterator[Problem]:
    """A model with logic has no unit test.

    Logic is `case`, `if()`, a join, `group by`, a window or a `regexp` function in the model's own
    SQL, outside comments, strings and Jinja. `pattern` replaces these, and ignores letter case.
    Unit tests need dbt 1.8.
    """
    if model.language != "sql" or any(test.kind == "unit" for test in model.tests):
        return
    sql = blanked(model.code, model._adapter, "comment", "string", "name", "tag")
    if logic := re.search(pattern, sql, re.IGNORECASE):
        words = " ".join(logic[0].lower().split())
        yield Problem(
            f"{model} has logic (`{words}`), but no unit test.",
            "Add one under `unit_tests:`, with a few rows that go in and those that must come out.",
            line=_line_at(model, logic.start()),
            key="",
        )


@built_in("source-undocumented", convention=True)
def source_undocumented(source: Source) -> Iterator[Problem]:
    """A source's table has no description."""
    if not source.description.strip():
        yield Problem(
            f"The source {source} has no description.",
            "Say what one row is, in the table's `description:`.",
        )


@built_in("source-freshness", convention=True)
def source_freshness(source: Source) -> Iterator[Problem]:
    """A source's table has no freshness threshold.

    `warn_after` or `error_after` counts, on the table or on its source, under `config:` or not.
    """
    if not source.has_freshness:
        yield Problem(
            f"The source {source} has no freshness threshold.",
            "Set `freshness` under its `config`, with `warn_after` or `error_after`.",
        )


@built_in("required-meta", convention=True)
def required_meta(
    model: Model | Seed | Snapshot | Source | Exposure, keys: Annotated[list[str], _KEYS]
) -> Iterator[Problem]:
    """A model's `meta` lacks one of the `keys`, or leaves it blank.

    `meta`, `config.meta` and a folder's `+meta` all count.
    """
    for key in keys:
        value = model.meta.get(key)
        if value is None or value in ([], {}) or not str(value).strip():
            yield Problem(
                f"{model} has no `{key}` in its meta.",
                f"Add `{key}` under the {_noun(model)}'s `config.meta`.",
                key=key,
            )


@built_in("required-contract", convention=True)
def required_contract(
    model: Model, access: Annotated[Sequence[str], _ACCESS] = ("public",)
) -> Iterator[Problem]:
    """A public model has no enforced contract.

    `access` names the levels that need one. A model that sets none is `protected`. Ephemeral and
    Python models, which cannot have a contract, are exempt.
    """
    if model.access not in access or model.language != "sql" or _is_ephemeral(model):
        return
    if not model.config.get("contract", {}).get("enforced"):
        yield Problem(
            f"{model} is {model.access}, but has no enforced contract.",
            "Set `contract: {enforced: true}` in its config. `ciguard docs --types` writes the "
            "types that it needs.",
            key=model.access,
        )


@built_in("model-unexposed", convention=True)
def model_unexposed(model: Model) -> Iterator[Problem]:
    """A model feeds no exposure, directly or through other models.

    Removing an exposure, or the last model on the way to one, is found too.
    """
    seen: set[Dataset] = {model}
    waiting: list[Dataset] = [model]
    while waiting:
        dataset = waiting.pop()
        if dataset.exposures:
            return
        unseen = set(dataset.children) - seen
        seen |= unseen
        waiting += unseen
    yield Problem(
        f"{model} feeds no exposure.",
        "Declare what uses it under `exposures:`, or delete it if nothing does.",
        key="",
    )


@built_in("layer-order", convention=True)
def layer_order(model: Model, layers: Annotated[list[str], _LAYERS]) -> Iterator[Problem]:
    """A model reads a model of a later layer.

    `layers` are folders, upstream first; a bare name such as `staging` matches at any depth. A
    model may read its own layer and earlier ones. Models outside all layers are not judged.
    """
    own_layer = _innermost(model.path, layers)
    if own_layer is None:
        return
    later_layers = layers[layers.index(own_layer) + 1 :]
    for parent in model.parents:
        if not isinstance(parent, Model) or parent.package:
            continue
        parent_layer = _innermost(parent.path, layers)
        if parent_layer in later_layers:
            ref = re.search(rf"""ref\s*\([^)]*['"]{re.escape(parent.name)}['"]""", model.code)
            yield Problem(
                f"{model} in {own_layer} reads {parent} in the later layer {parent_layer}.",
                "Read an earlier layer, or move one of the two models.",
                line=_line_at(model, ref.start() if ref else 0),
                key=parent.name,
            )


@built_in("yaml-per-model", convention=True)
def yaml_per_model(model: Model) -> Iterator[Problem]:
    """A model shares its YAML file with other models.

    With this on, `ciguard docs` gives each new entry a file of its own.
    """
    if model.yaml_path is None:
        return
    in_file = {other.name for other in model.project_models if other.yaml_path == model.yaml_path}
    if others := sorted(in_file - {model.name}):
        yield Problem(
            f"{model} shares its YAML file with {listing(others)}.",
            f"Move its entry to {model.name}.yml, beside its SQL.",
            key="",
        )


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
    return [families] if isinstance(families, str) else families


def _noun(subject: object) -> str:
    return type(subject).__name__.lower()


def _is_ephemeral(model: Model) -> bool:
    return model.config.get("materialized") == "ephemeral"


def _tests_a_key(tests: Iterable[Test]) -> bool:
    """Whether these tests show that some columns identify a row."""
    unique, not_null = set(), set()
    for test in tests:
        if test.kind != "generic":
            continue
        name = test.name.rpartition(".")[2]
        column = str(test.column).lower()
        if name in _KEY_TESTS:
            return True
        if name == "unique":
            unique.add(column)
        elif name == "not_null":
            not_null.add(column)
    has_expression = any("(" in column or "|" in column for column in unique)
    return has_expression or bool(unique & not_null)


def _innermost(path: str, folders: Iterable[str]) -> str | None:
    """The longest of these folders that holds a file. A folder matches at any depth."""
    holding = [folder for folder in folders if matches(path, [f"**/{folder}"])]
    return max(holding, key=lambda folder: len(str(folder)), default=None)


def _line_at(model: Model, offset: int) -> int:
    return model.code.count("\n", 0, offset) + 1
