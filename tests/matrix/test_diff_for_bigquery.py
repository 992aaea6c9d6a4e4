"""The SQL that ciguard writes for BigQuery, on ZetaSQL."""

from datetime import datetime, timezone

import pytest

from ciguard.diff.comparison import compare
from ciguard.diff.examples import differences_sql, example_rows
from ciguard.diff.failing_rows import NewRows, new_rows
from ciguard.diff.variation import compare_steady
from ciguard.model.diff import RowCounts
from ciguard.model.traits import traits_of
from ciguard.sql.clock import pin_clock
from tests.matrix import data_changes, explanations
from tests.matrix.engines import engine

KEYS = pytest.mark.parametrize("key", [("id",), None], ids=["by key", "whole rows"])
WIDE = "1" + "0" * 37
# The emulator has none of these, or is not exact with them.
MORE_TYPES = {
    "wide": (f"bignumeric '{WIDE}.1'", f"bignumeric '{WIDE}.2'"),
    "cents": ("numeric '0.000000001'", "numeric '0.000000002'"),
    "local": ("datetime '2024-01-01 00:00:00.000001'", "datetime '2024-01-01 00:00:00.000002'"),
    "clock": ("time '01:00:00.000001'", "time '01:00:00.000002'"),
    "span": ("interval 1 month", "interval 30 day"),
    "period": tuple(f"range<date> '[2024-01-01, 2024-01-0{day})'" for day in (2, 3)),
    "lines": tuple(f"[struct('a' as sku, [{price}] as prices)]" for price in ("1.5", "1.6")),
}


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with engine("bigquery", tmp_path_factory.mktemp("zetasql")) as started:
        yield started


def pair_of(db, cases, key):
    sides = (data_changes.select(cases, is_head) for is_head in (False, True))
    return db.pair(*sides, key=key, head_schemas={"ciguard_a": "ciguard_b"})


def orders(count=50, amount="n", more=""):
    return f"select n as id, {amount} as amount{more} from unnest(generate_array(1, {count})) as n"


def steady(db, head, base, head_again, key):
    first = compare(db.pair(base, head, key=key), db.query)
    return compare_steady(first, db.table("again", head_again), {}, db.query)


@KEYS
def test_the_diff_counts_what_changed(db, key):
    pair = pair_of(db, data_changes.changed("bigquery") | MORE_TYPES, key)

    diff = compare(pair, db.query).diff

    assert diff.rows == (RowCounts(12, 12, 0, 0, 12) if key else RowCounts(12, 12, 12, 12))
    listed = {column.name for column in diff.columns}
    assert listed == {"amount", *data_changes.different("bigquery"), *MORE_TYPES}
    assert diff.columns[0].sum_change == 1
    assert len(example_rows(pair, diff, db.query, limit=3).rows) == 3
    assert db.query(f"select count(*) from ({differences_sql(pair, diff)})") == [
        [12 if key else 24]
    ]
    assert new_rows("bigquery", pair.base, pair.head, db.query) == NewRows(12, 12, 12)


@KEYS
def test_noise_and_wider_types_are_no_difference(db, key):
    same = {name: (old, old) for name, (old, _) in MORE_TYPES.items()}
    pair = pair_of(db, same | data_changes.alike("bigquery"), key)
    nested = pair_of(db, data_changes.alike_inside("bigquery"), key)

    assert compare(pair, db.query).diff.status == "reshaped"
    assert compare(nested, db.query).diff.status == "identical"
    assert new_rows("bigquery", pair.base, pair.head, db.query) == NewRows(12, 12, 0)


@KEYS
def test_a_tiny_change_of_a_float_is_measured(db, key):
    diff = db.diff(orders(amount="n * 1.5"), orders(amount="n * 1.5 * 1.0000001"), key=key)

    assert [(column.name, column.largest_change) for column in diff.columns] == [("amount", 1e-7)]


@KEYS
def test_rows_that_arrive_between_two_builds_are_no_difference_and_hide_none(db, key):
    same = steady(db, orders(50), orders(52), orders(53), key)
    changed = steady(db, orders(50, "n * 10"), orders(52), orders(53, "n * 10"), key)

    assert (same.comparison.diff.status, same.rows.rows.differing) == ("identical", 3)
    assert changed.comparison.diff.status == "differs"


@KEYS
def test_columns_that_vary_between_two_builds_are_left_out(db, key):
    def drawn(seed):
        return orders(more=f", n + {seed}.5 as draw, [struct(n + {seed} as x)] as draws")

    found = steady(db, drawn(100), drawn(200), drawn(300), key)

    assert (found.columns, found.comparison.diff.status) == ({"draw", "draws"}, "identical")
    assert found.otherwise_spread == set()


def test_each_pinned_clock_keeps_its_type_and_tells_the_instant(db):
    instant = datetime(2024, 2, 29, 23, 30, 1, 123000, timezone.utc)
    told = set()
    for spelling in traits_of("bigquery").clocks:
        clock = f"{spelling}'Asia/Tokyo')" if spelling.endswith("(") else spelling
        written = f"select {clock} as moment"
        pinned = pin_clock(written, "bigquery", instant)

        assert db.table("pinned", pinned).columns == db.table("written", written).columns
        told.update(*db.run(f"select cast(moment as string) from ({pinned})"))

    assert told == {
        "2024-02-29 23:30:01.123+00",
        *("2024-02-29", "2024-02-29 23:30:01.123", "23:30:01.123"),
        *("2024-03-01", "2024-03-01 08:30:01.123", "08:30:01.123"),
    }


@KEYS
def test_the_rows_that_differ_are_explained(db, key, monkeypatch):
    explanations.assert_causes_are_found(db, key, monkeypatch)


def test_a_key_that_was_dealt_anew_is_seen_through(db):
    explanations.assert_a_new_key_is_seen_through(db)
