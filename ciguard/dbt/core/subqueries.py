"""The subquery that dbt puts in a table's place under --empty and --sample.

It gets the table's name, and a sample has one window for all of a run's commands.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ciguard.dbt.core import patches
from ciguard.model.dialects import sqlglot_dialect
from ciguard.model.settings import Options
from ciguard.sql.lexer import tokens_of

_NO_ROWS = "false limit 0"
_SUBQUERY = r"(\(select \* from ([^()\n]+) where {}\))(?: _dbt_(?:limit|et_filter)_subq\w*)?"
_TABLE_NAME = re.compile(r'(?:"[^"]+"|`[^`]+`|\w+)$')
_NAME_START = re.compile(r'[\w"`\[]')
_NO_ALIAS = """
    anti asof connect cross except fetch for full group having inner intersect join lateral left
    limit match_recognize minus natural offset on order pivot positional qualify right sample
    select semi tablesample union unpivot using when where window
"""


@contextmanager
def fewer_rows(options: Options, adapter: Any) -> Iterator[list[str]]:
    """Give a build's arguments for --empty or --sample.

    In the block, the subqueries are named in what dbt compiles and in all that the adapter sends.
    """
    if options.empty:
        arguments, condition = ["--empty"], _NO_ROWS
    elif options.sample:
        # Given a length such as `7 days`, dbt would end each command's window at its own start.
        window = _window(options.sample)
        bounds = {"start": window.start.isoformat(), "end": window.end.isoformat()}
        arguments = ["--sample", json.dumps(bounds)]
        # This matches the window on any column, but not a microbatch model's.
        on_one = re.escape(in_window(adapter, options.sample, "COLUMN"))
        condition = on_one.replace("COLUMN", "(?:(?!select).)+?")
    else:
        yield []
        return
    manager = type(adapter.connections)

    def compile_and_name(compile_code: Any, *arguments: Any, **keywords: Any) -> Any:
        node = compile_code(*arguments, **keywords)
        if node.language == "sql" and node.compiled_code:
            node.compiled_code = name_subqueries(node.compiled_code, manager.TYPE, condition)
        return node

    def name_and_execute(execute: Any, connections: Any, sql: str, *more: Any, **named: Any) -> Any:
        return execute(connections, name_subqueries(sql, manager.TYPE, condition), *more, **named)

    with (
        patches.COMPILE_CODE.around(compile_and_name),
        patches.EXECUTE.around(name_and_execute, manager),
    ):
        yield arguments


def name_subqueries(sql: str, adapter: str, condition: str = _NO_ROWS) -> str:
    """Give each of dbt's subqueries its table's name, unless the SQL gives it an alias.

    `condition` is the pattern of what follows their `where`.
    """

    def named(match: re.Match[str]) -> str:
        subquery, table = match.groups()
        name = _TABLE_NAME.search(table)
        _, token = next(tokens_of(sql, sqlglot_dialect(adapter), match.end()), (0, ""))
        has_alias = _NAME_START.match(token) and token.lower() not in _NO_ALIAS.split()
        return f"{subquery} {name[0]}" if name and not has_alias else subquery

    return re.sub(_SUBQUERY.format(condition), named, sql)


@cache
def _window(length: str) -> Any:
    from dbt.event_time.sample_window import SampleWindow

    return SampleWindow.from_relative_string(length)


def in_window(adapter: Any, length: str, column: str) -> str:
    """The condition by which dbt samples an input with this `event_time`."""
    from dbt.adapters.base.relation import EventTimeFilter

    window = _window(length)
    rows = EventTimeFilter(column, window.start, window.end)
    subquery = adapter.Relation.create(identifier="input", event_time_filter=rows)
    return str(subquery.render_event_time_filtered().partition(" where ")[2].rpartition(")")[0])
