"""A struct's fields as columns of their own, where the warehouse gives only its type's text."""

from collections.abc import Iterator

from sqlglot import exp
from sqlglot.errors import SqlglotError

from ciguard.model.facts import BuiltColumn


def with_fields(name: str, kind: str, dialect: str | None) -> Iterator[BuiltColumn]:
    """Yield a column, and then its fields at any depth, also those in an array's structs."""
    yield BuiltColumn(name, kind.lower())
    if "struct" in kind.lower() or "row(" in kind.lower():
        try:
            parsed = exp.DataType.build(kind, dialect=dialect, udt=True)
        except SqlglotError:
            return
        yield from _fields(name, parsed, dialect)


def _fields(parent: str, kind: exp.DataType, dialect: str | None) -> Iterator[BuiltColumn]:
    while kind.is_type("array") and kind.expressions:
        kind = kind.expressions[0]
    if not kind.is_type("struct"):
        return
    for field in kind.expressions:
        if isinstance(field, exp.ColumnDef) and field.kind:
            name = f"{parent}.{field.name}"
            yield BuiltColumn(name, field.kind.sql(dialect).lower(), parent)
            yield from _fields(name, field.kind, dialect)
