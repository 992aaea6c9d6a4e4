"""Cutting a text into pieces, whose text it is, and the proof that the guard sees it."""

from types import SimpleNamespace

import pytest

from ciguard.dbt.core.callers import Caller
from ciguard.guard.guard import Guard, is_written_by
from ciguard.guard.interception import Interception, require_interception
from ciguard.guard.statements.pieces import pieces_of
from ciguard.model.errors import CiguardError


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("postgres", "/* a; */ select ';'; -- b;\nselect 2;", ["/* a; */ select ';'", "select 2;"]),
        ("postgres", "begin; select 1; commit", ["begin", "select 1", "commit"]),
        (
            "postgres",
            "create function f() begin atomic select 1; end; select 2",
            ["create function f() begin atomic select 1; end", "select 2"],
        ),
        ("bigquery", "if x then delete a.b; end if; select 1", None),
        ("snowflake", "declare x int; begin delete from a.b; end", None),
        ("snowflake", "show tables ->> select * from $1", None),
    ],
)
def test_a_text_is_cut_only_where_its_parts_can_stand_alone(dialect, sql, expected):
    assert [piece.text() for piece in pieces_of(sql, dialect)] == (expected or [sql])


@pytest.mark.parametrize(
    ("written", "sent", "is_users"),
    [
        ("\n  tidy prod.a\n", "tidy prod.a", True),
        ("set x = 1; tidy prod.a;", "tidy   prod.a", True),
        ("select 'a' as b", "exec('create thing t as select ''a'' as b')", True),
        ("vacuum", "vacuum", True),
        ("select 1 as id", "tidy sandbox.id", False),
        ("orders", "tidy sandbox.orders", False),
    ],
)
def test_a_statement_is_the_users_if_they_wrote_any_of_it(written, sent, is_users):
    caller = Caller(False, False, False, (), (written,))
    assert is_written_by(caller, sent, "snowflake") == is_users


def test_an_adapter_that_goes_past_the_guard_is_refused():
    interception = Interception(SimpleNamespace(guard=Guard("odd", "db", set(), False)), None)
    sent = []

    def watched(sql):
        return interception.send(sql, "ciguard", sent.append, is_bound=False)

    require_interception(SimpleNamespace(execute=watched))
    assert sent == []
    with pytest.raises(CiguardError, match="cannot watch the statements of the odd adapter"):
        require_interception(SimpleNamespace(execute=sent.append, type=lambda: "odd"))
