"""Column lineage of one model, from its compiled SQL and its parents' real columns."""

import logging
from collections.abc import Mapping

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from ciguard.columns.derivation import Deriver
from ciguard.columns.values import UNKNOWN, Row, Value, parent_column
from ciguard.model.dialects import column_key, sqlglot_dialect
from ciguard.model.facts import Columns, CompiledModel, Lineage, Origin
from ciguard.model.project import Relation


def derive(
    adapter: str,
    model: CompiledModel,
    built: Columns,
    parent_columns: Mapping[str, Columns],
    *,
    renames: Mapping[tuple[str, str], str] | None = None,
    is_snapshot: bool = False,
) -> dict[str, Value]:
    """The value of each built column, fields of structs aside.

    With `renames`, formulas read as if those columns of the parents had their new names.
    """
    # Each parent gets a plain name while the query is analysed.
    aliases = {
        parent: column_key(adapter, f"ciguard_parent_{number}", False)
        for number, parent in enumerate(model.parents)
    }
    tables, fields = _parent_rows(adapter, aliases, parent_columns, renames or {})
    relations = {aliases[parent]: relation for parent, relation in model.parents.items()}
    try:
        query = parse_query(model.sql, adapter)
        # A parent that was not found may be behind any other table.
        foreign = Value() if _name_parents(query, relations) else UNKNOWN
        row = Deriver(tables, fields, foreign).outputs(_qualified(query, adapter, tables))
    except (SqlglotError, RecursionError):
        row = Row(rest=UNKNOWN)
    names = [column.name for column in built if column.parent is None]
    return _by_built_name(adapter, row, names, is_snapshot)


def to_lineage(values: Mapping[str, Value]) -> Lineage:
    """The origins of each column, or None for a column whose origins are not all known."""
    lineage: dict[str, tuple[Origin, ...] | None] = {}
    for name, value in values.items():
        if value.known:
            origins = sorted(value.origins)
            lineage[name] = tuple(Origin(node, column, value.unchanged) for node, column in origins)
        else:
            lineage[name] = None
    return lineage


def parse_query(sql: str, adapter: str) -> exp.Expr:
    """Parses SQL that holds exactly one query, or raises SqlglotError."""
    # sqlglot warns on standard error of what it cannot parse. Callers say so in their own way.
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
    statements = sqlglot.parse(sql, dialect=sqlglot_dialect(adapter))
    queries = [statement for statement in statements if isinstance(statement, exp.Query)]
    if len(queries) != 1:
        raise SqlglotError("not one query")
    return queries[0]


def _qualified(query: exp.Expr, adapter: str, tables: Mapping[str, Row]) -> exp.Expr:
    """Resolves the names in a query of these tables, or raises SqlglotError."""
    schema: dict[str, object] = {}
    for name, table in tables.items():
        if table.columns:
            schema[name] = dict.fromkeys(table.by_name, "unknown")
    dialect = sqlglot_dialect(adapter)
    if dialect == "duckdb":
        _expose_method_calls(query)
    # Spelled as their keys, names match as they do in the warehouse.
    for identifier in query.find_all(exp.Identifier):
        identifier.set("this", column_key(adapter, identifier.name, identifier.quoted))
        identifier.set("quoted", True)
    return qualify(
        query,
        dialect=dialect,
        schema=MappingSchema(schema, dialect=dialect, normalize=False),
        allow_partial_qualification=True,
        validate_qualify_columns=False,
        quote_identifiers=False,
    )


def _parent_rows(
    adapter: str,
    aliases: Mapping[str, str],
    parent_columns: Mapping[str, Columns],
    renames: Mapping[tuple[str, str], str],
) -> tuple[dict[str, Row], dict[tuple[str, str], Value]]:
    """The row of each parent by its plain name, and the values of the parents' struct fields."""
    tables = {}
    fields = {}
    for parent, alias in aliases.items():
        columns = []
        for column in parent_columns.get(parent, ()):
            value = parent_column(parent, column.name, renames.get((parent, column.name)))
            if column.parent:
                fields[parent, column.name.lower()] = value
            else:
                columns.append((column_key(adapter, column.name, True), value))
        tables[alias] = Row(tuple(columns)) if columns else Row(rest=UNKNOWN, owner=parent)
    return tables, fields


def _name_parents(query: exp.Expr, relations: Mapping[str, Relation]) -> bool:
    """Gives each parent its plain name in the query, and says whether all were found."""
    missing = set(relations)
    files = []
    for table in list(query.find_all(exp.Table)):
        if name := next((name for name in relations if _refers_to(table, relations[name])), None):
            missing.discard(name)
            _rename(table, name)
        elif _is_file(table):
            files.append(table)
    # dbt-duckdb writes a source's file instead of its relation.
    if len(missing) == len(files) == 1:
        _rename(files[0], missing.pop())
    # A renamed parent has no schema, so `schema.parent.column` becomes `parent.column`.
    prefixes = {(each.schema.lower(), each.identifier.lower()) for each in relations.values()}
    for column in query.find_all(exp.Column):
        if (column.db.lower(), column.table.lower()) in prefixes:
            column.set("db", None)
            column.set("catalog", None)
    return not missing


def _refers_to(table: exp.Table, relation: Relation) -> bool:
    """Whether a table in the query is this relation. A name without a schema never is."""
    if relation.identifier.startswith("__dbt__cte__"):
        return table.name == relation.identifier
    if len(table.parts) < 2:
        return False
    actual = (relation.identifier, relation.schema, relation.database)
    for written, name in zip(reversed(table.parts), actual, strict=False):
        if name and written.name.lower() != name.lower():
            return False
    return True


def _is_file(table: exp.Table) -> bool:
    """Whether a table is a file that DuckDB reads, as in `read_csv(...)` or `'orders.csv'`."""
    if isinstance(table.this, exp.Func):
        return table.this.sql().lower().startswith("read_")
    return not table.db and "." in table.name


def _rename(table: exp.Table, name: str) -> None:
    """Gives a table a plain name. Its old name becomes its alias, which columns may still use."""
    if table.name and not table.alias:
        table.set("alias", exp.TableAlias(this=table.this.copy()))
    table.set("this", exp.to_identifier(name))
    table.set("db", None)
    table.set("catalog", None)


def _expose_method_calls(query: exp.Expr) -> None:
    """Makes `email` a column in DuckDB's `email.lower()`, where sqlglot takes it for a schema."""
    for dot in list(query.find_all(exp.Dot)):
        if not isinstance(dot.expression, exp.Func) or not _is_dotted_name(dot.this):
            continue
        names = [name.copy() for name in dot.this.find_all(exp.Identifier, bfs=False)]
        table = names[0] if len(names) > 1 else None
        dot.set("this", exp.Column(this=names[-1], table=table))


def _is_dotted_name(expression: exp.Expr) -> bool:
    return all(isinstance(part, exp.Identifier | exp.Dot | exp.Paren) for part in expression.walk())


def _by_built_name(adapter: str, row: Row, names: list[str], is_snapshot: bool) -> dict[str, Value]:
    """The value of each built column, taken from the row of the model's query."""
    same_width = row.rest is None and len(row.columns) == len(names)
    values = {}
    for position, name in enumerate(names):
        key = column_key(adapter, name, True)
        if row.may_have(key):
            values[name] = row.get(key)
        elif same_width:
            # The warehouse makes up a name for an expression that has none, so its position tells.
            _, values[name] = row.columns[position]
        elif is_snapshot and name.lower().startswith("dbt_"):
            # dbt adds these columns to a snapshot's query.
            values[name] = Value()
        else:
            values[name] = UNKNOWN
    return values
