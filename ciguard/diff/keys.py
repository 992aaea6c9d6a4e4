"""Chooses the columns by which the rows of a node's two sides are matched."""

from collections.abc import Collection, Iterator

from ciguard.columns.names import ColumnFinder
from ciguard.diff.options import requested_key
from ciguard.model.facts import Columns
from ciguard.model.project import Node, Project

# The argument that lists the columns, for each test that says that they are unique together.
_COMBINATION_TESTS = {
    "unique_combination_of_columns": "combination_of_columns",
    "expect_compound_columns_to_be_unique": "column_list",
    "primary_key": "column_names",
    "unique_key": "column_names",
}
_UNIQUE_TESTS = ("unique", "expect_column_values_to_be_unique", "primary_key", "unique_key")


def choose_key(
    project: Project, node: Node, columns: Columns, ignored: Collection[str] = ()
) -> tuple[str, ...] | None:
    """The built columns' exact names. A key that holds an `ignored` column is passed over."""
    finder = ColumnFinder(columns, project.adapter)
    requested = requested_key(node, columns, project.adapter)
    if requested and not any(name in ignored for name in requested):
        return requested
    for written in _declared_keys(project, node, finder):
        found = [finder.find(name) for name in written]
        key = [name for name in found if name and name not in ignored]
        if key and len(key) == len(written):
            return tuple(dict.fromkeys(key))
    return None


def _declared_keys(project: Project, node: Node, finder: ColumnFinder) -> Iterator[list[str]]:
    """Yield each set of names that the project says is unique, the most trusted first."""
    for constraint in node.constraints:
        if constraint.get("type") == "primary_key":
            yield _listed(constraint.get("columns"))
    primary = []
    for column in node.columns:
        if any(constraint.get("type") == "primary_key" for constraint in column.constraints):
            primary.append(column.name)
    yield primary
    yield from _tested_keys(project, node, finder)
    yield _listed(node.config.get("unique_key"))


def _tested_keys(project: Project, node: Node, finder: ColumnFinder) -> list[list[str]]:
    """The keys that tests check on all rows: those without nulls first, then the shortest."""
    keys = []
    never_null = set()
    for test in project.tests_of(node.id):
        if not test.test or not test.test.generic:
            continue
        arguments = test.test.arguments
        if test.config.get("where") or arguments.get("row_condition"):
            continue
        kind = test.test.generic.rpartition(".")[2]
        column = test.test.column or arguments.get("column_name")
        if combination := arguments.get(_COMBINATION_TESTS.get(kind, "")):
            keys.append(_listed(combination))
        elif isinstance(column, str) and kind in _UNIQUE_TESTS:
            keys.append([column])
        elif isinstance(column, str) and kind == "not_null":
            never_null.add(finder.find(column))
    positions: dict[str | None, int] = {name: place for place, name in enumerate(finder.names)}

    def rank(key: list[str]) -> tuple[bool, int, list[int]]:
        names = [finder.find(name) for name in key]
        places = [positions.get(name, 0) for name in names]
        return not never_null.issuperset(names), len(key), places

    return sorted(keys, key=rank)


def _listed(written: object) -> list[str]:
    """The names in a list, or in a text with commas. An expression gives names of no column."""
    if isinstance(written, str):
        return written.split(",")
    if isinstance(written, list | tuple):
        return [str(name) for name in written]
    return []
