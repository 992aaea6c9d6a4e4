"""What varies between two builds raises no false alarm, and hides no difference."""

import pytest

from ciguard.diff.comparison import compare
from ciguard.diff.variation import compare_steady
from ciguard.sql.words import Words
from tests.diff.databases import rows

KEYS = pytest.mark.parametrize("key", [("id",), None], ids=["by key", "without a key"])


def orders(count=50, amount="n", more=""):
    return f"select n as id, {amount} as amount{more} from generate_series(1, {count}) as s (n)"


def visits(tie_break, cost="n * 10", more=", n * 7 as day"):
    """Each person has several visits, which every build numbers in another order."""
    return (
        f"select row_number() over (order by n % 2, {tie_break}) as id, n % 2 as person, "
        f"{cost} as cost{more} from generate_series(1, 20) as s (n)"
    )


def steady(db, head, base, head_again, key=None):
    """The builds are given in the order in which a run makes them."""
    first = compare(db.pair(base, head, key=key), db.query)
    return compare_steady(first, db.table("second_rows", head_again), {}, db.query)


@KEYS
def test_a_difference_stands_where_both_builds_agree(db, key):
    found = steady(db, orders(amount="n * 10"), orders(), orders(amount="n * 10"), key)

    assert (found.varies, found.comparison.diff.status) == (False, "differs")


def test_a_key_that_is_unique_only_as_text_does_not_pair_up_the_builds(db):
    base = rows("id, amount", "'0', 1", "'-0', 2")
    head = f"select cast(id as double precision) as id, amount * 10 as amount from ({base}) as old"
    found = steady(db, head, base, head, ("id",))

    assert (found.varies, found.comparison.diff.status) == (False, "differs")


def test_a_key_that_repeats_in_the_second_build_alone_shows_as_varying(db):
    repeated = orders().replace("n as id", "greatest(n, 2) as id")
    found = steady(db, orders(), orders(amount="n * 10"), repeated, ("id",))

    assert (found.varies, found.rows.key) == (True, None)


@KEYS
def test_rows_that_arrive_are_no_difference_and_hide_none(db, key):
    same = steady(db, orders(50), orders(52), orders(53), key)
    changed = steady(db, orders(50, "n * 10"), orders(52), orders(53, "n * 10"), key)

    assert (same.comparison.diff.status, same.rows.rows.differing) == ("identical", 3)
    assert (changed.comparison.diff.status, changed.columns) == ("differs", set())
    if key:
        rows = changed.comparison.diff.rows
        assert (rows.base, rows.head, rows.changed, rows.removed) == (50, 50, 50, 0)


def test_one_changed_row_shows_beside_many_that_vary(db):
    one_more = "case when n = 7 then 0 else n end"
    found = steady(db, orders(50, one_more), orders(70), orders(90, one_more), ("id",))

    assert found.comparison.diff.rows.differing == 1


@KEYS
def test_a_column_is_left_out_only_if_it_varies_in_nearly_every_row(db, key):
    always = orders(more=", random() as draw")
    rarely = orders(more=", case when n < 5 then random() else 0 end as draw")

    assert steady(db, always, always, always, key).columns == {"draw"}
    assert steady(db, always, always, always, key).rows is None
    assert steady(db, rarely, rarely, rarely, key).columns == set()


@KEYS
def test_a_column_that_is_left_out_excuses_no_other(db, key):
    head = orders(amount="n + 1", more=", random() as draw")
    diff = steady(db, head, orders(more=", random() as draw"), head, key).comparison.diff

    assert (diff.status, [column.name for column in diff.columns]) == ("differs", ["amount"])


def test_a_key_from_chance_is_left_out_like_any_column(db):
    drawn = "select md5(random()::text) as id, n as amount from generate_series(1, 20) as s (n)"
    found = steady(db, drawn, drawn, drawn, ("id",))

    assert (found.columns, found.comparison.diff.status) == ({"id"}, "identical")


def test_a_new_column_from_chance_sets_no_row_aside(db):
    head = orders(more=", random() as draw")
    found = steady(db, head, orders(), head, ("id",))

    assert (found.varies, found.comparison.diff.status) == (False, "reshaped")


def test_a_column_of_chance_that_now_repeats_one_value_is_noticed(db):
    head = orders(more=", (select random()) as draw")
    found = steady(db, head, orders(more=", random() as draw"), head, ("id",))

    assert found.otherwise_spread == {"draw"}


def test_only_the_number_of_tied_rows_is_left_out(db):
    def compared(cost):
        builds = visits("n", cost), visits("n % 7, n"), visits("-n", cost)
        return steady(db, *builds, key=("id",))

    assert (compared("n * 10").columns, compared("n * 10").comparison.diff.status) == (
        {"id"},
        "identical",
    )
    assert compared("n * 100").comparison.diff.status == "differs"


def test_of_two_columns_that_may_be_the_one_that_varies_neither_is_excused(db):
    head, again = visits("n", more=""), visits("-n", more="")
    other_cost = visits("n", "n * 100", more="")
    other_ids = head.replace(" as id", " + 100 as id")

    for base in (other_cost, other_ids):
        assert steady(db, head, base, again, ("id",)).comparison.diff.status == "differs"


@pytest.mark.parametrize(
    ("sql", "chance", "tie"),
    [
        ("select RANDOM () from a", "random", None),
        ("select * from a using sample 5", "sample", None),
        ("select STRING_AGG (name, ',') from a", None, "string_agg"),
        ("select distinct\non (id) * from a", None, "distinct on"),
        ("select 'first (a)' as last, random from a -- row_number()", None, None),
    ],
)
def test_words_that_hint_at_chance_or_a_tie(sql, chance, tie):
    words = Words(sql, "duckdb")

    assert (words.chance, words.tie) == (chance, tie)


@pytest.mark.parametrize(
    ("sql", "orders"),
    [
        ("select * from a ORDER BY id desc, f(x) limit 3", ["id desc , f ( x )"]),
        ("with final as (select * from a order by id) select * from final", ["id"]),
        ("select sum(x) over (order by id), list(x order by id) from a", []),
    ],
)
def test_only_the_order_of_a_query_orders_rows(sql, orders):
    assert [" ".join(order) for order in Words(sql, "duckdb").orders] == orders
