"""Whether a test finds rows in the head that it does not find in the base."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from ciguard.columns.names import built_names
from ciguard.diff.dialect import dialect_of
from ciguard.diff.layout import lay_out, top_level
from ciguard.diff.pair import Pair, Query, Table, integers
from ciguard.diff.whole_rows import unmatched_rows
from ciguard.model.dialects import column_key
from ciguard.model.facts import BuiltColumn


@dataclass(frozen=True)
class NewRows:
    base: int
    head: int
    # The head's rows that the base lacks. A row that it has twice and the base once counts once.
    new: int
    # The rows are no evidence that the fault is as small as it was.
    may_be_worse: bool = False


def new_rows(
    adapter: str, base: Table, head: Table, query: Query, ignored: Collection[str] = ()
) -> NewRows:
    """Compare a test's failing rows over the columns that both sides have."""
    aliases: dict[tuple[str, int], str] = {}
    base = _with_distinct_names(adapter, base, ignored, aliases)
    head = _with_distinct_names(adapter, head, ignored, aliases)
    layout = lay_out(Pair("", adapter, base, head))
    (row,) = query(
        "select base_rows, added_rows, removed_rows\n"
        f"from (select count(*) as base_rows from {layout.base}) as counted\n"
        "cross join (select sum(added) as added_rows, sum(removed) as removed_rows\n"
        f"from ({unmatched_rows(layout)}) as unmatched) as compared"
    )
    base_rows, added, removed = integers(row)
    return NewRows(base_rows, base_rows + added - removed, added)


def _with_distinct_names(
    adapter: str, table: Table, ignored: Collection[str], aliases: dict[tuple[str, int], str]
) -> Table:
    """Name a query's columns anew, since its own names may be repeated or missing.

    `aliases` is shared by both sides, and pairs up the second `id` of one with that of the other.
    """
    columns = top_level(table)
    left_out = built_names(adapter, columns, ignored)
    dialect = dialect_of(adapter)
    seen: Counter[str] = Counter()
    names, compared = [], []
    for column in columns:
        key = column_key(adapter, column.name, quoted=True)
        seen[key] += 1
        alias = aliases.setdefault((key, seen[key]), f"c{len(aliases)}")
        names.append(dialect.quote(alias))
        if column.name not in left_out:
            compared.append(BuiltColumn(alias, column.type))
    return Table(dialect.with_column_names(table.sql, names), tuple(compared))
