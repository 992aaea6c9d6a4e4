"""The one convention that needs a model's compiled SQL, which the public API does not show."""

from collections.abc import Iterator

from ciguard.model.gaps import Gap, Why
from ciguard.rules.context import Subject
from ciguard.rules.declaration import Problem, built_in


@built_in("hard-coded-table", convention=True)
def hard_coded_table(model: Subject) -> Iterator[Problem | Gap]:
    """A model names a table without `ref()` or `source()`.

    dbt cannot see such a parent, so a change to it builds nothing. The model's own SQL is parsed,
    each branch of its Jinja included. CTEs, table functions and the system catalogs are allowed.
    """
    # Importing sqlglot takes longer than judging most changes.
    from ciguard.rules.written_tables import written_tables

    node = model.node
    if node.language != "sql":
        return
    tables = written_tables(node.code, model.project.adapter, model.compiled_sql)
    if tables is None:
        yield Why.TABLES_UNPARSED.gap(node.id)
        return
    for table, line in tables.items():
        yield Problem(
            f"{node.name} reads the table {table} by name.",
            "Use `ref()`, or declare it as a source and use `source()`.",
            key=table.lower(),
            line=line,
        )
