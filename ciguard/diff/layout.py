"""Which of a pair's columns are compared with which."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from ciguard.columns.names import built_names
from ciguard.diff.dialect import Dialect, dialect_of
from ciguard.diff.pair import NotComparableError, Pair, Table
from ciguard.diff.values import Values, chain
from ciguard.model.dialects import column_key
from ciguard.model.facts import BuiltColumn
from ciguard.model.gaps import Why
from ciguard.sql.column_types import ColumnType, read_type

# The values of `is_head`, with the base's first.
SIDES = (False, True)


@dataclass(frozen=True)
class SharedColumn:
    # The head's name.
    name: str
    # Its SQL on each side, where the tables have the aliases `base` and `head`.
    base: str
    head: str
    values: Values
    is_key: bool
    is_sensitive: bool

    def on_side(self, is_head: bool) -> tuple[str, ColumnType]:
        """The column's SQL and its type on one side."""
        return (self.head, self.values.head) if is_head else (self.base, self.values.base)

    def normal(self, is_head: bool) -> str:
        return self.values.normal(*self.on_side(is_head))

    def readable(self, is_head: bool) -> str:
        return self.values.dialect.readable(*self.on_side(is_head))

    @property
    def is_alike(self) -> str:
        """The condition under which a row of the join counts as the same in this column."""
        return self.values.alike(self.base, self.head)


@dataclass(frozen=True)
class ColumnLayout:
    dialect: Dialect
    # Each table with its alias, to follow `from`.
    base: str
    head: str
    # The shared columns that are not ignored, in the head's order.
    columns: tuple[SharedColumn, ...]
    # It is empty if the pair has no key, or if a part of the key is not among the columns.
    key: tuple[SharedColumn, ...]
    # Columns were added, removed, renamed, moved or retyped.
    is_reshaped: bool
    # The sides have the same columns, in another order.
    is_reordered: bool

    def table(self, is_head: bool) -> str:
        return self.head if is_head else self.base

    @property
    def names(self) -> set[str]:
        return {column.name for column in self.columns}

    def named(self, names: Container[str]) -> list[SharedColumn]:
        return [column for column in self.columns if column.name in names]

    @property
    def same_key(self) -> str:
        return " and ".join(f"{part.normal(False)} = {part.normal(True)}" for part in self.key)

    @property
    def joined(self) -> str:
        """Both tables with their rows paired by the key, to follow `from`."""
        return f"{self.base}\nfull join {self.head}\n  on {self.same_key}"

    @property
    def absences(self) -> list[str]:
        """The conditions under which a row of the join was added, and was removed."""
        return [f"{self.key[0].normal(is_head)} is null" for is_head in SIDES]

    def differs_in(self, columns: Iterable[SharedColumn]) -> str:
        """The condition under which a row of the join is on one side only, or differs in these."""
        changes = [f"not coalesce({column.is_alike}, false)" for column in columns]
        return chain("or", [*self.absences, *changes])


def top_level(table: Table) -> list[BuiltColumn]:
    return [column for column in table.columns if column.parent is None]


def lay_out(pair: Pair) -> ColumnLayout:
    dialect = dialect_of(pair.adapter)
    base_columns, head_columns = top_level(pair.base), top_level(pair.head)
    matches = _matches(pair)
    if not matches:
        raise NotComparableError(Why.NO_SHARED_COLUMN.gap())

    ignored = built_names(pair.adapter, head_columns, (column.name for column in pair.ignored))
    key_names = built_names(pair.adapter, head_columns, pair.key or ())
    sensitive = _sensitive_names(pair)
    is_reshaped = not len(matches) == len(base_columns) == len(head_columns)
    columns = {}
    for position, (base, head) in enumerate(matches):
        # A type may live in the sandbox too, as an enum does on Postgres.
        base_type = base.type
        for base_schema, head_schema in pair.head_schemas.items():
            base_type = base_type.replace(f"{base_schema}.", f"{head_schema}.")
        kinds = read_type(base_type, dialect.name), read_type(head.type, dialect.name)
        values = Values(dialect, *kinds, pair.head_schemas, pair.tolerance)
        is_renamed = _key(pair, base.name) != _key(pair, head.name)
        if is_renamed or values.is_retyped or base != base_columns[position]:
            is_reshaped = True
        if head.name not in ignored:
            columns[head.name] = SharedColumn(
                name=head.name,
                base=f"base.{dialect.quote(base.name)}",
                head=f"head.{dialect.quote(head.name)}",
                values=values,
                is_key=head.name in key_names,
                is_sensitive=not sensitive.isdisjoint({base.name.lower(), head.name.lower()}),
            )

    key = [columns[name] for name in key_names if name in columns]
    return ColumnLayout(
        dialect=dialect,
        base=f"{pair.base.sql} as base",
        head=f"{pair.head.sql} as head",
        columns=tuple(columns.values()),
        key=tuple(key) if len(key) == len(pair.key or ()) else (),
        is_reshaped=is_reshaped,
        is_reordered=is_reshaped and set(base_columns) == set(head_columns),
    )


def _key(pair: Pair, name: str) -> str:
    return column_key(pair.adapter, name, quoted=True)


def _matches(pair: Pair) -> list[tuple[BuiltColumn, BuiltColumn]]:
    """The base's column for each of the head's that has one."""
    unclaimed = {_key(pair, column.name): column for column in top_level(pair.base)}
    renamed = {}
    for head_name, base_name in pair.base_names.items():
        if _key(pair, base_name) in unclaimed:
            renamed[_key(pair, head_name)] = unclaimed.pop(_key(pair, base_name))
    matches = []
    for head in top_level(pair.head):
        base = renamed.get(_key(pair, head.name)) or unclaimed.get(_key(pair, head.name))
        if base:
            matches.append((base, head))
    return matches


def _sensitive_names(pair: Pair) -> set[str]:
    """The sensitive columns in lower case. A struct is as sensitive as any of its fields."""
    names = set()
    for name in pair.sensitive:
        names |= {name.lower(), name.lower().strip('"`')}
        names |= {name[:end].lower() for end, letter in enumerate(name) if letter == "."}
    return names
