"""The rules that look at the text of a model's SQL file."""

from collections.abc import Iterator

from ciguard.model.gaps import Gap, Why
from ciguard.model.project import Location, Node
from ciguard.rules.context import Context, Subject
from ciguard.rules.declaration import Problem, built_in


@built_in("hard-coded-table", convention=True)
def hard_coded_table(model: Subject) -> Iterator[Problem | Gap]:
    """A model names a table without `ref()` or `source()`.

    dbt cannot see such a parent, so a change to it builds nothing. The model's own SQL is parsed,
    each branch of its Jinja included. CTEs, table functions and the system catalogs are allowed.
    """
    # Importing sqlglot takes longer than judging most changes.
    from ciguard.rules.built_in.written_tables import written_tables

    node = model.node
    if node.language != "sql":
        return
    compiled = model.compiled.sql if model.compiled else None
    tables = written_tables(node.code, model.project.adapter, compiled)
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


@built_in("lint", None)
def lint_rule(context: Context) -> Iterator[tuple[Node, Problem]]:
    """sqlfluff finds something in a changed SQL file.

    It is an error in a project that has sqlfluff settings, and else a warning. A violation on an
    unchanged line is an older finding. `ciguard format` mends the layout of the changed lines, and
    that of the others counts only under `enforce: all`.
    """
    for violation in context.facts.lint:
        node = context.change.head.nodes[violation.node]
        if not node.owned:
            continue
        if violation.formattable and not violation.old:
            fix = "Run `ciguard format`."
        elif violation.formattable and not node.is_test:
            fix = f"Run `ciguard format {node.name}`, which tidies the whole file."
        else:
            fix = f"Edit the line, or end it with `-- noqa: {violation.code}`."
        # An edit of one line must not make its author reformat the whole file.
        may_count = not violation.formattable or context.settings.enforce == "all"
        debt_counts = context.base is None or (may_count and context.debt_counts(node.id))
        problem = Problem(
            f"{violation.code}: {violation.description}",
            fix,
            location=Location(violation.path, violation.line),
            severity="error" if violation.configured else "warning",
            advisory=violation.warning,
            old=violation.old and not debt_counts,
        )
        yield node, problem
