"""Causes are planted in generated tables, and the explanation has to name them."""

import os
import random
from dataclasses import replace

import pytest

from ciguard.columns.masking import without_sensitive_sums
from ciguard.columns.tracing import trace
from ciguard.diff.comparison import compare
from ciguard.diff.dealt_keys import see_through_key
from ciguard.diff.disclosure import Disclosure, written_literals
from ciguard.diff.explanation import explained, survey
from ciguard.model.diff import Diff, Group, IgnoredColumn, RowCounts, Transition, Where
from ciguard.model.settings import Settings
from ciguard.reports.data_summary import breakdown, diff_sentence
from tests.diff.sides import model, project
from tests.rules import sketch
from tests.rules.test_data import BASE, EDIT, MARKED

SEEDS = int(os.environ.get("CIGUARD_TEST_SEEDS", "5"))
NOTHING = Disclosure()
KEY = ("id",)


def lot(name, size):
    """SQL for a number below `size` that looks random, and is the same in every run."""
    terms = [f"ascii(substr(md5('{name}' || n), {at}, 1)) * {37**at % 9973}" for at in range(1, 7)]
    return f"(({' + '.join(terms)}) % 9973 % {size})"


def orders(count, seed=0):
    return f"""select n as id, 'm' || {lot(f"m{seed}", 5)} as method,
        {lot(f"z{seed}", 12)} as zone, {lot(f"c{seed}", 200)} as customer_id,
        date '2024-01-01' + cast({lot(f"d{seed}", 300)} as integer) as ordered_on,
        case when {lot(f"n{seed}", 5)} > 0 then 'note ' || n end as note,
        {lot(f"g{seed}", 2)} = 0 as is_gift, {lot(f"r{seed}", 1000)} as chance,
        10 + n % 90 as amount from generate_series(1, {count}) as numbers (n)"""


def sides(db, count, seed=0):
    """A function that gives the pair for a change to some rows."""
    db.table("orders", orders(count, seed))
    columns = "id, method, zone, customer_id, ordered_on, note, is_gift"

    def pair(rows, how="changed", **options):
        every = f"select {columns}, amount from orders"
        fewer = f"{every} where not coalesce({rows}, false)"
        changed = f"select {columns}, case when {rows} then 0 else amount end as amount from orders"
        queries = {"changed": (every, changed), "removed": (every, fewer), "added": (fewer, every)}
        return db.pair(*queries[how], **{"key": KEY, **options})

    return pair


def explain(db, pair, by=(), literals=()):
    diff = compare(pair, db.query).diff
    pair, diff = see_through_key(pair, diff, db.query)
    disclosure = Disclosure(frozenset(by), frozenset(literals))
    db.statements.clear()
    db.fetched = []

    def query(sql):
        db.fetched += (found := db.query(sql))
        return found

    found = survey(pair, diff, by, disclosure, query)
    assert len(db.statements) <= 2
    return explained(found, disclosure, by)


def test_planted_causes_are_named_and_random_rows_are_not_explained(db):
    db.is_guarded = False
    named, invented = [], []
    for seed in range(SEEDS):
        dice = random.Random(seed)
        pair = sides(db, dice.choice([120, 400, 1500]), seed)
        start = f"date '2024-01-01' + {dice.randrange(20, 200)}"
        causes = [
            ("method", f"method = 'm{dice.randrange(5)}'"),
            ("method", f"method = 'm{dice.randrange(5)}' and chance < 700"),
            ("zone", f"zone in {tuple(dice.sample(range(12), dice.randint(2, 4)))}"),
            ("ordered_on", f"ordered_on {dice.choice('<>')} {start}"),
            ("ordered_on", f"ordered_on between {start} and {start} + 45"),
            ("note", f"note is {dice.choice(['null', 'not null'])}"),
            (None, f"chance < {dice.choice([10, 30])} or id = 7"),
            (None, f"chance < {dice.choice([100, 500, 900])}"),
        ]
        for column, rows in causes:
            how, key = dice.choice(["changed", "removed", "added"]), dice.choice([KEY, None])
            where = explain(db, pair(rows, how, key=key)).where
            if column:
                named.append((where and where.column == column, seed, rows, how, key))
            elif where:
                invented.append((seed, rows, where))
        # A join loses its match in one zone.
        joined = """select id, orders.zone, method, name from orders {} join (select n as zone,
            'Zone ' || n as name from generate_series(0, 11) as numbers (n) where n <> {}) as zones
            on zones.zone = orders.zone"""
        lost = joined.format(dice.choice(["left", "inner"]), dice.randrange(12))
        where = explain(db, db.pair(joined.format("left", -1), lost, key=KEY)).where
        named.append((where and where.column in ("zone", "name"), seed, lost))

    missed = [case for case in named if not case[0]]
    assert len(missed) <= len(named) / 10, missed
    assert invented == []


@pytest.mark.parametrize(
    ("rows", "by", "literals", "clause"),
    [
        ("method = 'm1'", (), ["m1"], "all where `method` is 'm1'"),
        ("method = 'm1'", ["method"], (), "all where `method` is 'm1'"),
        ("method = 'm1'", (), ["M1", "m"], "all in 1 of the 5 values of `method`"),
        ("method in ('m1', 'm2')", (), ["m1"], "all in 2 of the 5 values of `method`"),
        ("method = 'm1' or id < 3", (), ["m1"], "99% where `method` is 'm1'"),
        ("note is null", (), (), "all where `note` is null"),
        ("ordered_on > '2024-09-20'", (), (), "all in the newest 13% of `ordered_on`"),
        (
            "ordered_on between '2024-03-01' and '2024-03-31'",
            ["ordered_on"],
            (),
            "all where `ordered_on` is from '2024-03-01' to '2024-03-31'",
        ),
        (
            "ordered_on between '2024-03-01' and '2024-03-31' or id < 5",
            ["ordered_on"],
            (),
            "96% where `ordered_on` is from '2024-03-01' to '2024-03-31'",
        ),
        ("ordered_on > '2024-09-20' or id < 5", (), (), "97% in the newest 13% of `ordered_on`"),
    ],
)
def test_a_value_shows_only_if_it_is_written_or_asked_for(db, rows, by, literals, clause):
    diff = explain(db, sides(db, 900)(rows), by, literals)

    assert diff_sentence(diff).endswith(f", {clause}")
    texts = {cell for row in db.fetched for cell in row if isinstance(cell, str)}
    assert by or texts <= set(literals)


def test_a_sensitive_or_a_rare_value_never_shows(db):
    pair = sides(db, 900)

    secret = explain(db, pair("method = 'm1'", sensitive={"method"}), ["method"], ["m1"])
    assert (secret.where.column, secret.where.values, secret.groups) == ("method", None, ())
    assert "m1" not in str(db.fetched)

    rare = explain(db, pair("customer_id = 7"), ["customer_id"])
    assert 2 < rare.rows.changed < 10
    assert (rare.where.column, rare.where.values, rare.groups) == ("customer_id", None, ())


@pytest.mark.parametrize("key", [KEY, None])
def test_a_sample_chooses_the_column_of_a_large_table(db, monkeypatch, key):
    monkeypatch.setattr("ciguard.diff.buckets.SAMPLE_ROWS", 100)
    monkeypatch.setattr("ciguard.diff.explanation.SAMPLE_ROWS", 100)
    pair = sides(db, 1500)

    for rows, column in (("zone = 3", "zone"), ("method > 'm1'", "method")):
        [(share,)] = db.run(f"select avg(case when {rows} then 1.0 else 0 end) from orders")
        where = explain(db, pair(rows, key=key)).where
        assert where == Where(column, None, 1.0, float(f"{share:.2g}"))
        assert len(db.statements) == 2


@pytest.mark.parametrize("key", [KEY, None])
def test_the_groups_whose_sums_moved_most_come_first(db, key):
    table = """select n as id, 's' || n % 4 as shop, {} as amount
        from generate_series(1, 80) as numbers (n)"""
    changed = table.format("case when n % 4 = 1 then 11 when n % 8 = 2 then 20 else 10 end")

    diff = explain(db, db.pair(table.format(10), changed, key=key), ["shop"])

    assert diff.groups == (
        Group("shop", "s2", 20, 10, "amount", 0.5),
        Group("shop", "s1", 20, 20, "amount", 0.1),
    )
    assert breakdown(diff)[0].startswith("by `shop`: 's2' differs in 10 of 20 rows, `amount` +50%;")


def test_a_column_that_gives_no_groups_says_why(db):
    table = """select n as id, cast(1 as float8) as rate, 1 as skipped, 1 as pay, {} as amount
        from generate_series(1, 20) as numbers (n)"""
    options = {"ignored": (IgnoredColumn("skipped", ""),), "sensitive": {"pay"}}
    pair = db.pair(table.format(1), table.format("1 as fresh, 2"), key=KEY, **options)

    diff = explain(db, pair, ["rate", "skipped", "fresh", "pay"])

    assert [hint.removeprefix("Its rows are not grouped by ") for hint in diff.hints] == [
        "`rate`, because it holds floats or nested values.",
        "`skipped`, because it is new, or was left out of the comparison.",
        "`fresh`, because it is new, or was left out of the comparison.",
        "`pay`, because the column may be sensitive.",
    ]


def test_a_changed_category_has_its_commonest_old_and_new_values(db):
    table = """select n as id, case {} else 'kept' end as status
        from generate_series(1, 99) as numbers (n)"""
    base = table.format("when n <= 30 then 'open' when n <= 45 then null when n < 60 then 'hush'")
    pair = db.pair(base, table.format("when n < 60 then 'new'"), key=KEY)

    diff = explain(db, pair, literals=["open", "new"])

    moves = Transition("status", "open", "new", 30), Transition("status", None, "new", 15)
    assert diff.transitions == moves
    assert breakdown(diff) == [
        "`status` went from 'open' to 'new' in 30 rows; from null to 'new' in 15 rows"
    ]
    assert "hush" not in str(db.fetched)
    assert diff.without_values().transitions == ()


def test_only_whole_strings_of_the_code_its_macros_and_its_yaml_count_as_written():
    code = """select 'it''s', "name", 'a{{ x }}', {{ pay("'card'") }} -- 'remark'"""
    macros = [
        "{% macro pay(kind) %} 'cash' {% endmacro %}",
        "{% macro idle() %} 'no' {% endmacro %}",
    ]
    node = replace(model("orders", code), entry={"values": ["placed"]})

    literals = written_literals(project(node, macros=macros), node)

    assert literals >= {"it's", "card", "cash", "placed"}
    assert literals.isdisjoint({"name", "a", "remark", "no"})


READINGS = """select {} as id, (n - n % 10) / 10 as person, 'k' || n as kind, n * 3 as reading,
    {} + n as visit from generate_series(0, 99) as numbers (n) where {}"""


@pytest.mark.parametrize(
    ("head", "columns", "sentence"),
    [
        (("99 - n", 0, "true"), ["id"], "the key `id` was dealt anew; the 100 rows are otherwise"),
        (("n + 500", 0, "true"), ["id"], "the key `id` was dealt anew; the 100 rows are otherwise"),
        (("99 - n", 7, "true"), ["id", "visit"], "100 of 100 rows replaced; the key `id` was"),
        (("n - 5", 0, "n >= 5"), None, "5 of 100 rows removed; the key `id` was dealt anew"),
        (("n", 7, "true"), ["visit"], "`visit` changed in 100 of 100 rows"),
        (("n", "99 - 2 * n", "true"), ["visit"], "`visit` changed in 100 of 100 rows"),
        (("n", 0, "n < 20"), [], "80 of 100 rows removed"),
    ],
)
def test_a_key_that_was_dealt_anew_is_one_changed_column(db, head, columns, sentence):
    pair = db.pair(READINGS.format("n", 0, "true"), READINGS.format(*head), key=KEY)

    _, diff = see_through_key(pair, compare(pair, db.query).diff, db.query)

    assert diff_sentence(diff).startswith(sentence)
    assert (diff.status, diff.ignored) == ("differs", ())
    assert diff.key == (None if "dealt" in diff_sentence(diff) else KEY)
    assert columns is None or [column.name for column in diff.columns] == columns


def test_columns_of_any_type_and_collation_are_tried_together(db):
    db.run("create type mood as enum ('low', 'high')" if db.adapter == "duckdb" else "select 1")
    own = {
        "duckdb": "cast('low' as mood) as mood, 'a' collate nocase as a, 'b' collate noaccent as b",
        "postgres": "cast('1' as json) as json, point(1, 2) as point, 'b' collate \"POSIX\" as b",
    }
    table = f"""select n as id, {own[db.adapter]}, array[n] as list, cast('x' as bytea) as bytes,
        case when n > 20 then cast(n as float8) end as rate, {{}} as amount
        from generate_series(1, 60) as numbers (n)"""
    pair = db.pair(table.format(1), table.format("case when n > 20 then 1 else 2 end"), key=KEY)

    assert diff_sentence(explain(db, pair)).endswith("all where `rate` is null")


def test_an_earlier_result_loses_its_values_once_their_column_is_marked():
    change, settings = sketch.change(*sketch.sides({**BASE, "a.yml": MARKED}, EDIT)), Settings()
    facts = sketch.gather(change, settings)
    facts.add(trace(change, facts, settings))

    for column, values in (("id", ("7",)), ("cost", None)):
        where = Where(column, ("7",), 1.0, 0.5)
        facts.diffs["b"] = Diff("b", "differs", None, RowCounts(20, 10, 0, 10), where=where)
        assert without_sensitive_sums(change, facts, settings).diffs["b"].where.values == values
