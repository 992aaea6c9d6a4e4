"""Makes all of one run's dbt commands look like a single invocation, at a single instant.

A run builds the two sides in several commands. If each had its own `run_started_at`, every model
that stores it would differ from the base's.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, timezone, tzinfo
from functools import cache
from typing import Any
from uuid import uuid4

from ciguard.dbt.core import patches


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

    with patches.JINJA_BUILTINS.around(fixed_builtins), patches.MICROBATCH_END.around(fixed_end):
        yield


def modules_with(now: Callable[[], datetime]) -> dict[str, Any]:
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
