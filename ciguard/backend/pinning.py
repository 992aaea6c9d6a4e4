"""Decides which of a side's SQL reads the side's instant, and remembers what the user wrote."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from typing import Any
from uuid import uuid4

from ciguard.dbt.core import invocation, patches
from ciguard.jinja.error_lines import failing_line
from ciguard.model.graph import reachable, table_parents
from ciguard.model.project import Project
from ciguard.model.run import FailedStatement
from ciguard.model.traits import traits_of
from ciguard.sql.clock import pin_clock

# Any other materialization may put its query into a definition.
_PINNED = ("table", "view", "incremental", "snapshot", "external")
_REFRESHED = ("materialized_view", "dynamic_table", "streaming_table", "interactive_table")
_EXCERPT = re.compile(r"(LINE \d+:).*")
# The id of the model or snapshot whose own template this thread is rendering.
_RENDERING: ContextVar[str | None] = ContextVar("rendering", default=None)


@dataclass(frozen=True)
class _WrittenStatement(FailedStatement):
    """A statement with the user's own clock, and a message that quotes its line as written."""

    line: str

    @property
    def message(self) -> str:
        return _EXCERPT.sub(lambda match: f"{match[1]} {self.line}", str(self.error), count=1)


class Pinning:
    def __init__(
        self, project: Project, instant: datetime, column_names: Callable[[str], Collection[str]]
    ) -> None:
        """`column_names` asks the warehouse about a node, from inside a call into dbt."""
        self.instant = instant
        self._column_names = column_names
        self._project = project
        self._readers: set[str] = set()
        # The user's SQL, by what it became.
        self._written: dict[str, str] = {}

    @contextmanager
    def applied(self, manager: type) -> Iterator[None]:
        """For a call into dbt, whose connection manager is of this class.

        Models and snapshots read the instant. Tests and hooks keep the clock.
        """
        later = {}
        if self.instant > invocation.started_at():
            later = {"run_started_at": self.instant, "invocation_id": str(uuid4())}

        def render(to_code: Any, compiler: Any, node: Any, manifest: Any, extra: Any = None) -> Any:
            if not _has_query(node):
                return to_code(compiler, node, manifest, extra)
            modules = invocation.modules_with(partial(self._read_by, node.unique_id))
            context = {**(extra or {}), **later, "modules": modules}
            token = _RENDERING.set(node.unique_id)
            try:
                return to_code(compiler, node, manifest, context)
            finally:
                _RENDERING.reset(token)

        def send(execute: Any, connections: Any, sql: str, *more: Any, **named: Any) -> Any:
            if node_id := _RENDERING.get():
                sql = self.pin(node_id, sql)
            return execute(connections, sql, *more, **named)

        def compile_and_pin(compile_node: Any, *arguments: Any, **keywords: Any) -> Any:
            # By now the ephemeral parents are inlined. Their own SQL, which tests get, stays.
            node = compile_node(*arguments, **keywords)
            if _has_query(node) and self._is_pinned(node.unique_id):
                node.compiled_code = self.pin(node.unique_id, node.compiled_code)
            return node

        def call(call_macro: Any, generator: Any, /, *arguments: Any, **keywords: Any) -> Any:
            result = call_macro(generator, *arguments, **keywords)
            # Only a first run is stamped with the instant. A later one would give a row's new
            # version the `dbt_scd_id` of its old one.
            if generator.macro.name == "build_snapshot_table":
                return self.pin(generator.context["model"]["unique_id"], result)
            return result

        with (
            patches.COMPILE_CODE.around(render),
            patches.EXECUTE.around(send, manager),
            patches.COMPILE_NODE.around(compile_and_pin),
            patches.CALL_MACRO.around(call),
        ):
            yield

    def _read_by(self, node_id: str) -> datetime:
        self._readers.add(node_id)
        return self.instant

    def pin(self, node_id: str, sql: str) -> str:
        is_column = cache(partial(self._may_read_column, node_id))
        pinned = pin_clock(sql, self._project.adapter, self.instant, is_column)
        if pinned != sql:
            self._readers.add(node_id)
            self._written[pinned] = sql
        return pinned

    def holding_instant(self, ids: Collection[str]) -> set[str]:
        """Those of these nodes that have read the instant, or lie below one that has."""
        return reachable(self._readers, self._project.children.__getitem__).intersection(ids)

    def as_written(self, sql: str) -> str:
        return self._written.get(sql, sql)

    def failure_as_written(self, failed: FailedStatement) -> FailedStatement:
        """Put the user's clock back, so that the lines can be found in the user's files."""
        sql = failed.sql
        # A snapshot's query is pinned before the statement around it.
        for pinned, written in reversed(self._written.items()):
            sql = sql.replace(pinned.strip(" \n;"), written.strip(" \n;"))
        if sql == failed.sql:
            return failed
        index = failing_line(failed.message, failed.sql)
        if index is None:
            return FailedStatement(sql, failed.error)
        return _WrittenStatement(sql, failed.error, sql.split("\n")[index])

    def _may_read_column(self, node_id: str, name: str) -> bool:
        parents = table_parents(self._project, self._project.nodes[node_id])
        try:
            return any(name in map(str.lower, self._column_names(parent)) for parent in parents)
        except Exception:
            # Not all that a query can read can be described, and a live clock hides nothing.
            return True

    def _is_pinned(self, node_id: str) -> bool:
        node = self._project.nodes[node_id]
        if node.materialized not in _PINNED:
            return False
        if not traits_of(self._project.adapter).checks_views_for_clocks:
            return True
        # What the warehouse refreshes may be refused for a clock in a view that it reads.
        readers = reachable([node_id], self._reading_through)
        return all(self._project.nodes[read].materialized not in _REFRESHED for read in readers)

    def _reading_through(self, node_id: str) -> Collection[str]:
        if self._project.nodes[node_id].materialized in ("view", "ephemeral"):
            return self._project.children[node_id]
        return ()


def _has_query(node: Any) -> bool:
    return node.resource_type in ("model", "snapshot") and node.language == "sql"
