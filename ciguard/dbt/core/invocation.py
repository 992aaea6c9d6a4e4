"""Makes all of one run's dbt commands look like a single invocation, at a single instant.

A run builds the two sides in several commands. If each had its own `run_started_at`, every model
that stores it would differ from the base's.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date, datetime, timezone, tzinfo
from functools import cache
from typing import Any
from uuid import uuid4

from ciguard.dbt.core import patches

# The id of the model or snapshot whose own template this thread is rendering.
_RENDERING: ContextVar[str | None] = ContextVar("rendering", default=None)


@cache
def started_at() -> datetime:
    """Give the time that the run takes for now."""
    from dbt.tracking import User

    # This is where dbt takes it from, so templates find the kind of time zone that they know.
    now: datetime = User(None).run_started_at
    return now


@contextmanager
def one_invocation() -> Iterator[None]:
    """Fix `run_started_at`, `invocation_id` and the time at which a microbatch model ends."""
    started_at.cache_clear()
    fixed = {"run_started_at": started_at(), "invocation_id": str(uuid4())}

    def fixed_builtins(generate_builtins: Any, context: Any) -> Any:
        return generate_builtins(context) | fixed

    def fixed_end(initialize: Any, builder: Any, *arguments: Any, **keywords: Any) -> None:
        initialize(builder, *arguments, **keywords)
        builder.default_end_time = started_at()

    with (
        patches.INVOCATION_BUILTINS.around(fixed_builtins),
        patches.MICROBATCH_END.around(fixed_end),
    ):
        yield


@contextmanager
def at_instant(
    instant: datetime,
    manager: type,
    pin: Callable[[str, str], str],
    is_pinned: Callable[[str], bool],
    note_reader: Callable[[str], None],
) -> Iterator[None]:
    """Have models and snapshots read this instant. Tests and hooks keep the clock.

    `pin` rewrites some SQL of a node's, and `is_pinned` says whether the node's query is to be
    rewritten. `note_reader` learns of each node whose template asks Jinja for the time.
    """
    later = {}
    if instant > started_at():
        later = {"run_started_at": instant, "invocation_id": str(uuid4())}

    def render(
        compile_code: Any, compiler: Any, node: Any, manifest: Any, extra: Any = None
    ) -> Any:
        if not _has_query(node):
            return compile_code(compiler, node, manifest, extra)

        def now() -> datetime:
            note_reader(node.unique_id)
            return instant

        token = _RENDERING.set(node.unique_id)
        try:
            return compile_code(
                compiler, node, manifest, {**(extra or {}), **later, "modules": _modules(now)}
            )
        finally:
            _RENDERING.reset(token)

    def send(execute: Any, connections: Any, sql: str, *more: Any, **named: Any) -> Any:
        if node_id := _RENDERING.get():
            sql = pin(node_id, sql)
        return execute(connections, sql, *more, **named)

    def compile_and_pin(compile_node: Any, *arguments: Any, **keywords: Any) -> Any:
        # By now the ephemeral parents are inlined. Their own SQL, which tests get, stays as it is.
        node = compile_node(*arguments, **keywords)
        if _has_query(node) and is_pinned(node.unique_id):
            node.compiled_code = pin(node.unique_id, node.compiled_code)
        return node

    def call(call_macro: Any, generator: Any, /, *arguments: Any, **keywords: Any) -> Any:
        result = call_macro(generator, *arguments, **keywords)
        # Only a first run is stamped with the instant. A later one would give a row's new version
        # the `dbt_scd_id` of its old one.
        if generator.macro.name == "build_snapshot_table":
            return pin(generator.context["model"]["unique_id"], result)
        return result

    with (
        patches.RENDER_NODE.around(render),
        patches.EXECUTE.around(send, manager),
        patches.COMPILE_NODE.around(compile_and_pin),
        patches.CALL_MACRO.around(call),
    ):
        yield


def _has_query(node: Any) -> bool:
    return node.resource_type in ("model", "snapshot") and node.language == "sql"


def _modules(now: Callable[[], datetime]) -> dict[str, Any]:
    """Give Jinja's `modules` with another clock. Its values are of the usual types."""
    from dbt.context.base import get_context_modules

    class PinnedDatetime(datetime):
        def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
            return datetime(*arguments, **keywords)

        @classmethod
        def now(cls, tz: tzinfo | None = None) -> Any:
            local = now().astimezone(tz)
            return local if tz else local.replace(tzinfo=None)

        @classmethod
        def utcnow(cls) -> Any:
            return cls.now(timezone.utc).replace(tzinfo=None)

        @classmethod
        def today(cls) -> Any:
            return cls.now()

    class PinnedDate(date):
        def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
            return date(*arguments, **keywords)

        @classmethod
        def today(cls) -> Any:
            return PinnedDatetime.now().date()

    modules: dict[str, Any] = get_context_modules()
    modules["datetime"] |= {"datetime": PinnedDatetime, "date": PinnedDate}
    return modules
