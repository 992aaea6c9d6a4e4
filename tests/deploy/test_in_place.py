"""Which nodes meet an old relation, where the head alone does not tell."""

from dataclasses import replace

import pytest

from ciguard.deploy.in_place import InPlace
from ciguard.model.facts import BuiltColumn, Facts
from tests.run.fake_backend import change, model

SEEDED = [model("log", "id", materialized="incremental"), model("staged", "id")]
HOOKS = {"post-hook": [{"sql": "insert into archive select * from {{ this }}"}]}


def stored(*parents):
    return model("totals", "id", *parents, materialized="materialized_view")


def configured(node, config):
    return replace(node, config=node.config | config)


def on_postgres(base, *edited, facts=None):
    planned = change([*SEEDED, *base], *edited)
    head, old = (replace(side, adapter="postgres") for side in (planned.head, planned.base))
    return InPlace(replace(planned, head=head, base=old), facts or Facts())


@pytest.mark.parametrize(("old_parent", "is_kept"), [("log", True), ("staged", False)])
def test_a_stored_view_goes_only_with_a_parent_that_it_already_reads(old_parent, is_kept):
    joined = stored("log", "staged")
    assert on_postgres([stored(old_parent)], joined).has_new_query(joined) == is_kept


def test_a_parent_in_another_schema_is_a_new_query():
    moved = replace(SEEDED[1], relation=replace(SEEDED[1].relation, schema="moved"))
    assert on_postgres([stored("staged")], moved).has_new_query(stored("staged"))
    assert not on_postgres([stored("log")], SEEDED[0]).has_new_query(stored("log"))


@pytest.mark.parametrize(
    ("old_kind", "child_kind", "is_rehearsed"),
    [("table", "view", True), ("table", "table", False), ("view", "view", False)],
)
def test_a_new_stored_view_is_rehearsed_if_it_takes_views_along(old_kind, child_kind, is_rehearsed):
    base = [
        model("totals", "id", "staged", materialized=old_kind),
        model("report", "id", "totals", materialized=child_kind),
    ]
    assert on_postgres(base, stored("staged")).needs_rehearsal(stored("staged")) == is_rehearsed


@pytest.mark.parametrize(("names", "is_rehearsed"), [(["id"], False), (["id", "day"], True)])
def test_a_hooked_table_is_rehearsed_for_its_parents_new_columns(names, is_rehearsed):
    hooked = configured(model("orders", "*", "staged"), HOOKS)
    facts = Facts()
    facts.base_columns["orders"] = (BuiltColumn("id", "int"),)
    facts.columns["orders"] = tuple(BuiltColumn(name, "int") for name in names)
    assert on_postgres([hooked], SEEDED[1], facts=facts).needs_rehearsal(hooked) == is_rehearsed


@pytest.mark.parametrize(("more", "by_hooks"), [({}, True), ({"begin": "2020-01-01"}, False)])
def test_hooks_explain_other_rows_only_if_nothing_else_changed(more, by_hooks):
    hooked = configured(SEEDED[0], HOOKS | more)
    assert on_postgres([], hooked).differs_by_hooks(hooked) == by_hooks
