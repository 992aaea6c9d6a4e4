from unittest.mock import MagicMock

import pytest

from ciguard.warehouses.snowflake import sessions as snowflake_sessions
from ciguard.warehouses.snowflake.sessions import Session, Sessions

BACK_HOME = ['use database "CI"', 'use schema "my ""own"""']


def session():
    return Session(MagicMock(warehouse="W", database="CI", schema='my "own"'))


def sent(session):
    return [call.args[0] for call in session.handle.cursor().execute.call_args_list]


@pytest.mark.parametrize(
    ("sql", "has_failed", "undoing"),
    [
        ("select 'use role a'; create or replace transient table a.temp as select 1", False, []),
        ("begin; merge into a using b on true when matched then delete; commit;", False, []),
        (
            "begin; merge into a using b on true when matched then delete; commit;",
            True,
            ["rollback"],
        ),
        ("alter session set query_tag = 'x'; alter session unset query_tag", False, []),
        ("create or replace temporary view ci.a.b__dbt_tmp as (select 1)", False, []),
        ("/* dbt */ USE WAREHOUSE big", False, ['use warehouse "W"']),
        ("create schema if not exists ci.box", False, BACK_HOME),
        ("use analytics", False, BACK_HOME),
    ],
)
def test_a_session_is_handed_on_as_a_login_gives_it(sql, has_failed, undoing):
    sessions, used = Sessions(), session()
    used.note(sql, has_failed)

    sessions.give_back(used)

    assert (sessions.take(), sessions.take()) == (used, None)
    assert sent(used) == undoing


@pytest.mark.parametrize(
    "sql",
    [
        "select 1; set cutoff = 1",
        "alter session set timezone = 'UTC'",
        "alter session set query_tag = 'x', week_start = 1",
        "use role other",
        "use secondary roles none",
        "create temp table picked as select 1",
        "create or replace secure temporary function f() returns int as '1'",
        "begin let x := 1; end",
        "with p as procedure () returns int language python as $$ $$ call p()",
    ],
)
def test_a_session_that_cannot_be_made_as_new_is_closed(sql):
    sessions, used = Sessions(), session()
    used.note(sql, has_failed=False)

    sessions.give_back(used)

    assert sessions.take() is None
    used.handle.close.assert_called_once()


def test_a_session_that_ended_while_it_was_idle_is_not_handed_on(monkeypatch):
    monkeypatch.setattr(snowflake_sessions, "_SURELY_ALIVE_SECONDS", 0)
    sessions, alive, ended = Sessions(), session(), session()
    ended.handle.cursor().execute.side_effect = RuntimeError("Session no longer exists.")
    sessions.give_back(alive)
    sessions.give_back(ended)

    assert (sessions.take(), sessions.take()) == (alive, None)
