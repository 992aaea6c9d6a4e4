"""The table of what ciguard replaces in dbt."""

import json

import jinja2
import pytest

from ciguard.dbt.core.installation import installed_version
from ciguard.dbt.core.patches import Patch
from ciguard.dbt.core.runner import _jinja
from ciguard.dbt.core.speedups import quick_commands
from ciguard.model.errors import CiguardError

needs_common = pytest.mark.skipif(installed_version() < (1, 8), reason="dbt 1.8 added dbt-common")


class Manager:
    def send(self, sql):
        return sql


class OwnManager(Manager):
    pass


def test_a_patch_lasts_for_its_block_and_leaves_an_inherited_method_inherited():
    patch = Patch("the manager", "send", "To shout.")
    with patch.around(lambda send, manager, sql: send(manager, sql).upper(), OwnManager):
        assert (OwnManager().send("a"), Manager().send("a")) == ("A", "a")
    assert "send" not in vars(OwnManager)


@pytest.mark.parametrize("owner", ["json", "json:NoSuchClass", "no_such_module"])
def test_a_patch_whose_target_is_missing_stops_the_run(owner):
    missing = pytest.raises(CiguardError, match="has no `renamed`")
    with missing, Patch(owner, "renamed", "To test.").wrapped(lambda original: original):
        pass


def test_a_patch_for_a_later_dbt_is_not_applied():
    with Patch("json", "renamed", "To test.", since=(9, 0)).wrapped(lambda original: original):
        assert not hasattr(json, "renamed")


def test_a_patch_that_only_saves_time_is_left_out_where_it_does_not_fit():
    with Patch("json", "renamed", "To test.", optional=True).wrapped(lambda original: original):
        assert not hasattr(json, "renamed")
    with Patch("json", "dumps", "To test.", optional=True).wrapped(lambda _: len):
        assert json.dumps is len


def rendered(template, **options):
    return _jinja().get_environment(**options).from_string(template).render({})


@needs_common
def test_a_template_is_compiled_once_for_each_kind_of_environment():
    plain, native = (_jinja().get_environment(native=native) for native in (False, True))
    whole = _jinja().get_environment()
    whole.keep_trailing_newline = True
    with quick_commands():
        assert plain.compile("{{ 1 }}") is _jinja().get_environment().compile("{{ 1 }}")
        assert plain.compile("{{ 1 }}") is not native.compile("{{ 1 }}")
        assert [each.from_string("a\n").render({}) for each in (plain, whole)] == ["a", "a\n"]


@needs_common
def test_what_a_parse_forgives_in_a_template_still_fails_in_a_build():
    template = "select {{ {'eu': {'rate': 2} }['us']['rate'] }} 1"
    with quick_commands():
        assert rendered(template, capture_macros=True) == "select  1"
        with pytest.raises(jinja2.UndefinedError):
            rendered(template)


@needs_common
def test_only_debug_events_that_nobody_follows_are_left_out():
    from dbt.adapters.events.types import ConnectionUsed, SQLQuery
    from dbt.events import types
    from dbt_common.events.base_types import EventLevel
    from dbt_common.events.event_manager import EventManager

    manager, heard = EventManager(), []
    manager.callbacks.append(lambda event: heard.append(event.info.name))
    # These give a node its outcome and its error, and a unit test its comparison.
    followed = [SQLQuery, types.NodeStart, types.NodeFinished, types.CatchableExceptionOnRun]
    followed += [types.GenericExceptionOnRun, types.InternalErrorOnRun]
    shown = [types.JinjaLogInfo, types.NothingToDo, types.MainEncounteredError]
    with quick_commands():
        for kind in (*followed, *shown, ConnectionUsed):
            manager.fire_event(kind())
        manager.fire_event(e=types.JinjaLogDebug(), level=None)
        manager.fire_event(types.LogTestResult(), EventLevel.ERROR)
        manager.fire_event(e=types.LogModelResult(), level=EventLevel.INFO)
    raised = [types.LogTestResult, types.LogModelResult]
    assert heard == [kind.__name__ for kind in (*followed, *shown, *raised)]
