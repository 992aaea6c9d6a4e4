"""The differing rows that an analyst gets to see."""

import pytest

from ciguard.diff.comparison import compare
from ciguard.diff.examples import differences_sql, example_rows
from ciguard.model.diff import ExampleRow, Examples, IgnoredColumn
from ciguard.reports.example_rows import render
from tests.diff.databases import rows

NAMES = "id, email, amount"
BASE = rows(NAMES, "1, 'ann@x', 10", "2, 'bob@x', 20", "3, 'cy@x', 30", "4, 'di@x', 40")
HEAD = rows(NAMES, "1, 'ann@x', 10", "2, 'bob@y', null", "4, 'di@x', 41", "5, 'ed@x', 50")


def compared(db, base=BASE, head=HEAD, **options):
    pair = db.pair(base, head, **options)
    return pair, compare(pair, db.query).diff


def test_a_few_examples_show_each_kind_of_difference(db):
    examples = example_rows(*compared(db, key=("id",)), db.query, limit=3)

    assert render(examples).splitlines() == [
        "          before  after",
        "removed: id = 3",
        "  email   cy@x",
        "  amount  30",
        "changed: id = 2",
        "  email   bob@x   bob@y",
        "  amount  20      null",
        "added: id = 5",
        "  email           ed@x",
        "  amount          50",
    ]


def test_columns_that_are_not_shown_are_counted(db):
    names = "id, a, b, c, d, e, f, g, h"
    kept, gone = ", ".join("1" * 9), ", ".join("2" * 9)
    pair, diff = compared(db, rows(names, kept, gone), rows(names, kept), key=("id",))

    shown = render(example_rows(pair, diff, db.query, limit=1))

    assert shown.endswith("  f  2\nNot shown: 2 other columns.")


def test_the_sql_lists_every_differing_row(db):
    assert sorted(
        db.query(differences_sql(*compared(db, key=("id",)))), key=lambda row: row[1]
    ) == [
        ("changed", 2, "bob@x", "bob@y", 20, None),
        ("removed", 3, "cy@x", None, 30, None),
        ("changed", 4, "di@x", "di@x", 40, 41),
        ("added", 5, None, "ed@x", None, 50),
    ]


def test_without_a_key_whole_rows_are_shown_with_their_copies(db):
    base = rows("x, y", "1, 0.3::float8", "2, 0")
    head = rows("x, y", "1, 0.1::float8 + 0.2", "3, null", "3, null")
    pair, diff = compared(db, base, head)

    removed, added = example_rows(pair, diff, db.query, limit=9).rows

    assert (removed.base[0], removed.head) == ("2", None)
    assert added == ExampleRow((), None, ("3", None), copies=2)
    assert len(db.query(differences_sql(pair, diff))) == 2


@pytest.mark.parametrize("key", [("id",), ("email",), None])
def test_a_sensitive_value_never_leaves_the_warehouse(db, key):
    pair, diff = compared(db, key=key, sensitive={"EMAIL"})
    arrived = db.query(differences_sql(pair, diff))

    def recording(sql):
        found = db.query(sql)
        arrived.extend(found)
        return found

    text = render(example_rows(pair, diff, recording, limit=9))

    assert "***" in text
    assert "@" not in str(arrived)


def test_a_struct_is_masked_for_a_sensitive_field(db):
    select = """select 1 as id, cast('{{"email": "{}"}}' as json) as person"""
    pair, diff = compared(
        db, select.format("a@x"), select.format("b@x"), sensitive={"person.email"}
    )

    assert "@" not in render(example_rows(pair, diff, db.query, limit=9))


def test_there_are_no_examples_without_columns_to_show(db):
    ignored = (IgnoredColumn("x", "it reads the clock"),)
    pair, diff = compared(db, rows("x", "1"), rows("x", "1", "2"), ignored=ignored)

    assert render(example_rows(pair, diff, db.query, limit=9)) == ""
    assert sorted(db.query(differences_sql(pair, diff))) == [("base", 1), ("head", 2)]


def shown(base, head):
    row = ExampleRow(("1",), (base,), (head,))
    return render(Examples("model.shop.orders", ("id",), ("x",), (row,))).splitlines()[2:]


def test_control_characters_are_spelled_out():
    assert shown("a\x1b[2J\n::error", "\u202eb\t") == [r"  x  a\x1b[2J\n::error  '\u202eb\t'"]


def test_null_is_told_from_text():
    assert shown(None, "null") == ["  x  null    'null'"]


def test_long_values_are_shown_where_they_differ():
    assert shown("a" * 99 + "b", "a" * 99 + "c") == ["  x  …aaaaaaaaaab  …aaaaaaaaaac"]
