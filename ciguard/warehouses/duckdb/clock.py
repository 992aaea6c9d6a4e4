"""Has DuckDB's own parser check the edits that pin its clock."""

from functools import cache
from itertools import pairwise

import duckdb

from ciguard.sql.clock import named_items, within
from ciguard.sql.quoting import quoted_name
from ciguard.sql.tokens import Cursor, Splice, spliced, split


def checked_pins(sql: str, statement: Cursor, pins: list[Splice]) -> list[Splice]:
    """Keep the edits that DuckDB's parser takes for values, and add the columns' own names."""
    # Older versions have no `cast_to_type`.
    if [int(part) for part in duckdb.__version__.split(".")[:2]] < [1, 3]:
        return []

    def parses(edits: list[Splice]) -> bool:
        try:
            parser.extract_statements(spliced(sql, edits, statement.span()))
        except duckdb.Error:
            return False
        return True

    with _empty_database().cursor() as parser:
        if not parses([]):
            return []
        if not parses(pins):
            pins = [pin for pin in pins if parses([pin])]
    edits = pins
    # An entry in a subquery comes before the entry around it.
    for span in reversed(list(named_items(statement))):
        if not within(span, pins) or _is_many_columns(sql[span]):
            continue
        pinned = spliced(sql, within(span, edits), span)
        try:
            name = duckdb.SQLExpression(sql[span]).get_name()
            if name == duckdb.SQLExpression(pinned).get_name():
                continue
        except duckdb.Error:
            return []
        quoted = quoted_name(name)
        named = f"{pinned} as {quoted}"
        if name.isidentifier():
            # An alias would hide the bare word's own meaning. A struct's field does not, but it
            # cannot be grouped by.
            if "group" in statement.remaining():
                return []
            named = f"unnest({{{quoted}: {pinned}}})"
        if "\n" in name:
            return []
        edits = [edit for edit in edits if edit not in within(span, edits)]
        edits.append(Splice(span, named))
    return edits


@cache
def _empty_database() -> duckdb.DuckDBPyConnection:
    """Opening a database takes far longer than parsing a query."""
    return duckdb.connect(config={"threads": 1})


def _is_many_columns(item: str) -> bool:
    """Whether it is a `* replace (...)` or has a `columns(...)`, which take the columns' names."""
    tokens = [token.lower() for token in next(split(item, "duckdb")).tokens]
    return not {("*", "replace"), ("columns", "(")}.isdisjoint(pairwise(tokens))
