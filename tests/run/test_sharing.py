"""Which of the affected models `readers` may query."""

from dataclasses import replace

import pytest

from ciguard.model.facts import BuiltColumn, Facts
from ciguard.model.gaps import Why
from ciguard.model.project import Column, Macro, Package
from ciguard.run.sharing import readers_by_node
from tests.run.fake_backend import FakeConnection, change, model

PLAIN = model("a", "id")
MACRO = Macro(
    "macro.shop.lock",
    "lock",
    "shop",
    "{% macro lock() %}alter table {{ this }} enable row level security{% endmacro %}",
)


def configured(**config):
    return replace(PLAIN, config={**PLAIN.config, **config})


def hooked(sql):
    return configured(**{"post-hook": [{"sql": sql}]})


def readable(old, new, gaps=(), end_hooks=()):
    """`b` and `c` read `a`, which is edited unless `new` is None, and `other` stands apart."""
    edited = [model("b", "*", "a"), model("c", "*", "a"), model("other", "id")]
    planned = change([old, model("b", "id", "a")], *filter(None, [new]), *edited)
    shared = {
        "macros": {MACRO.id: MACRO},
        "packages": {"shop": Package("shop", "own", {"on-run-end": end_hooks})},
    }
    planned = replace(
        planned, head=replace(planned.head, **shared), base=replace(planned.base, **shared)
    )
    built = planned.plan.to_build
    facts = Facts(results=dict.fromkeys(built, "pass"), unchecked=list(gaps))
    facts.columns.update(dict.fromkeys(built, (BuiltColumn("id", "integer"),)))
    connection = FakeConnection(planned)
    connection.warehouse.read_privilege = "select"
    state = connection.state(facts, readers=("bi",))
    state.ledger, state.built_now = object(), set(built)
    return {node_id for node_id, roles in readers_by_node(state).items() if roles == ["bi"]}


@pytest.mark.parametrize(
    "protected",
    [
        replace(PLAIN, columns=(Column("id", extra={"policy_tags": ["tag"]}),)),
        replace(PLAIN, columns=(Column("id", extra={"column_mask": {"function": "f"}}),)),
        replace(PLAIN, columns=(Column("id", meta={"masking_policy": "p"}),)),
        configured(row_filter={"function": "f"}),
        configured(row_access_policy="p on (id)"),
        configured(grants={"select": ["finance"]}),
        configured(grants={"select": []}),
        hooked("alter table {{ this }} enable row level security"),
        hooked("{{ lock() }}"),
    ],
)
def test_nothing_is_shared_at_or_below_what_either_side_protects(protected):
    for old, new in ((PLAIN, protected), (protected, PLAIN), (protected, None)):
        assert readable(old, new) == {"other"}


@pytest.mark.parametrize(
    "node", [PLAIN, configured(grants={"+select": ["BI"]}), hooked("analyze {{ this }}")]
)
def test_what_protects_nothing_is_shared(node):
    assert readable(node, node, end_hooks=["analyze"]) == {"a", "b", "c", "other"}


def test_a_hook_that_has_not_run_may_protect():
    node = hooked("call tidy()")
    assert readable(node, node, [Why.HOOK_SKIPPED.gap("a")]) == {"other"}
    assert readable(node, None) == readable(node, PLAIN) == {"other"}
    assert readable(PLAIN, PLAIN, end_hooks=["revoke select on a from bi"]) == set()
