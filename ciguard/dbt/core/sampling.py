"""dbt's sample mode, with one window for all of a run's commands."""

import json
import re
from functools import cache
from typing import Any


@cache
def _window(length: str) -> Any:
    from dbt.event_time.sample_window import SampleWindow

    return SampleWindow.from_relative_string(length)


def sample_argument(length: str) -> str:
    """Given a length such as `7 days`, dbt would end each command's window at its own start."""
    window = _window(length)
    return json.dumps({"start": window.start.isoformat(), "end": window.end.isoformat()})


def in_window(adapter: Any, length: str, column: str) -> str:
    """The condition by which dbt samples an input with this `event_time`."""
    from dbt.adapters.base.relation import EventTimeFilter

    window = _window(length)
    rows = EventTimeFilter(column, window.start, window.end)
    subquery = adapter.Relation.create(identifier="input", event_time_filter=rows)
    return str(subquery.render_event_time_filtered().partition(" where ")[2].rpartition(")")[0])


def window_pattern(adapter: Any, length: str) -> str:
    """A pattern for that condition on any column. It does not match a microbatch model's."""
    return re.escape(in_window(adapter, length, "COLUMN")).replace("COLUMN", "(?:(?!select).)+?")
