"""A difference with a planted cause, which takes every statement that explains one."""

from ciguard.diff.comparison import compare
from ciguard.diff.dealt_keys import see_through_key
from ciguard.diff.disclosure import Disclosure
from ciguard.diff.explanation import explained, survey
from ciguard.model.diff import Transition

# The numbers from 1 to 300, as `n`.
NUMBERS = {
    "bigquery": "unnest(generate_array(1, 300)) as n",
    "databricks": "explode(sequence(1, 300)) as numbers (n)",
    "redshift": "generate_series(1, 300) as numbers (n)",
}
# A quote and a backslash, which each dialect escapes in its own way.
ODD_LITERAL = "it's \\"


def orders(adapter, changed="false", key="n"):
    return f"""select {key} as id, case when mod(n, 5) = 0 then 'web' else 'shop' end as channel,
        date '2024-01-01' + n as ordered_on, mod(n, 7) as zone, mod(n, 2) = 0 as is_gift,
        case when {changed} then 'void' else 'paid' end as status,
        case when {changed} then 0 else 10 end as amount from {NUMBERS[adapter]}"""


def explain(db, changed, key, by):
    pair = db.pair(orders(db.adapter), orders(db.adapter, changed), key=key)
    disclosure = Disclosure(frozenset(by), frozenset({"paid", "void", ODD_LITERAL}))
    found = survey(pair, compare(pair, db.query).diff, by, disclosure, db.query)
    return explained(found, disclosure, by)


def assert_causes_are_found(db, key, monkeypatch):
    in_channel = explain(db, "mod(n, 5) = 0", key, ["channel"])
    assert (in_channel.where.column, in_channel.where.values) == ("channel", ("web",))
    assert [(group.value, group.sum_change) for group in in_channel.groups] == [("web", -1)]
    if key:
        assert in_channel.transitions == (Transition("status", "paid", "void", 60),)

    for module in ("buckets", "explanation"):
        monkeypatch.setattr(f"ciguard.diff.{module}.SAMPLE_ROWS", 29)
    lately = explain(db, "n > 240", key, ["ordered_on"])
    assert (lately.where.column, lately.where.values) == (
        "ordered_on",
        ("2024-08-29", "2024-10-27"),
    )


def assert_a_new_key_is_seen_through(db):
    pair = db.pair(orders(db.adapter), orders(db.adapter, key="301 - n"), key=("id",))
    _, diff = see_through_key(pair, compare(pair, db.query).diff, db.query)
    assert (diff.dealt_key, diff.rows.differing) == (("id",), 0)
