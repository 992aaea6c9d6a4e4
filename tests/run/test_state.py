"""What a run's state says is affected, blocked and shared, and what each wave then builds."""

from dataclasses import replace

import pytest

from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.model.project import TestDetails
from ciguard.model.settings import Options
from ciguard.run.base import obstacle
from ciguard.run.building import next_wave
from tests.run.fake_backend import FakeConnection, change, model

CHAIN = [model("a", "id"), model("b", "*", "a"), model("c", "*", "b")]
EDITED = model("a", "id more")


def state_of(planned, **options):
    return FakeConnection(planned).state(compares=True, **options)


def data_test(*parents):
    return replace(model("t", "", *parents), kind="test", test=TestDetails(parents[:1]))


def waves_of(planned, outcomes, failed=()):
    """What each wave builds, and all that is spared or skipped. A node is exact unless told."""
    state = state_of(planned)
    built, spared, skipped, pending = [], [], [], set(planned.plan.to_build)
    while pending:
        wave = next_wave(state, pending)
        pending = wave.waiting
        built += [wave.to_build] if wave.to_build else []
        spared += wave.spared
        skipped += wave.skipped
        for node_id in wave.to_build:
            state.facts.results[node_id] = "fail" if node_id in failed else "pass"
            state.settle(node_id, outcomes.get(node_id, "exact"))
    return built, spared, skipped


@pytest.mark.parametrize(
    ("likeness", "built", "spared"),
    [
        ("exact", [["a"]], ["b", "c"]),
        ("different", [["a"], ["b"]], ["c"]),
        ("close", [["a"], ["b", "c"]], []),
        ("unknown", [["a"], ["b", "c"]], []),
    ],
)
def test_a_parents_likeness_decides_its_children(likeness, built, spared):
    assert waves_of(change(CHAIN, EDITED), {"a": likeness}) == (built, spared, [])


def test_the_direct_reader_of_a_changed_view_is_built_with_it():
    planned = change(CHAIN, model("a", "id more", materialized="view"))
    assert waves_of(planned, {}) == ([["a", "b"]], ["c"], [])


@pytest.mark.parametrize(("materialized", "is_spared"), [("table", True), ("view", False)])
def test_a_test_that_reads_a_changed_view_runs_beside_a_spared_parent(materialized, is_spared):
    planned = change(
        [*CHAIN, data_test("a", "c")], model("a", "id more", materialized=materialized)
    )
    _, spared, _ = waves_of(planned, {})
    assert ("c" in spared, "t" in spared) == (True, is_spared)


def test_nothing_is_spared_below_another_config():
    planned = change(CHAIN, EDITED)
    planned = replace(planned, plan=replace(planned.plan, reconfigured=frozenset({"a"})))
    assert waves_of(planned, {}) == ([["a", "b", "c"]], [], [])


def test_a_changed_node_waits_for_the_fate_of_its_parent():
    planned = change(CHAIN, EDITED, model("c", "id", "b"))
    assert waves_of(planned, {}) == ([["a"], ["c"]], ["b"], [])


def test_a_failure_skips_what_later_waves_would_build():
    assert waves_of(change(CHAIN, EDITED), {}, failed={"a"}) == ([["a"]], [], ["b", "c"])


def test_a_cycle_is_handed_to_dbt():
    planned = change(CHAIN, model("a", "id", "c"))
    built, spared, _ = waves_of(planned, {})
    assert (sorted(built[0]), spared) == (["a", "b", "c"], [])


def test_what_is_affected_is_neither_a_test_nor_above_the_edit():
    state = state_of(change([*CHAIN, data_test("b")], model("b", "id", "a")))
    assert list(state.affected) == ["b", "c"]
    assert (state.likeness("a"), state.likeness("b")) == ("exact", None)
    state.facts.spared.add("c")
    assert state.altered == {"b"}


@pytest.mark.parametrize(
    ("likeness", "ancestry"), [("exact", ["b"]), ("close", ["a", "b"]), ("different", ["a", "b"])]
)
def test_the_base_reads_the_heads_copy_only_of_what_is_exact(likeness, ancestry):
    state = state_of(change(CHAIN, EDITED))
    state.settle("a", likeness)
    assert state.unshared_ancestry(["b"]) == ancestry


def test_the_base_has_its_own_changed_view_however_alike():
    state = state_of(change(CHAIN, model("a", "id", materialized="view")))
    state.settle("a", "exact")
    assert not state.is_shared("a")


def test_nothing_is_exact_below_what_is_only_close_even_in_a_later_run():
    planned = change(CHAIN, EDITED)
    state = state_of(planned, facts=Facts(results={"a": "recorded"}, likeness={"a": "close"}))
    state.settle("b", "exact")
    assert state.likeness("b") == "close"
    assert not state.may_be_spared(state.nodes["c"])


def test_a_receipt_that_does_not_say_how_its_node_compared_spares_nothing():
    state = state_of(change(CHAIN, EDITED), facts=Facts(results={"a": "recorded"}))
    assert state.likeness("a") == "different"


def test_a_failed_test_blocks_only_what_is_built_from_all_that_it_reads():
    nodes = [*CHAIN, model("other", "id"), model("both", "id", "b", "other")]
    state = state_of(change([*nodes, data_test("a", "other")], EDITED))
    state.facts.results.update(a="pass", t="fail")
    assert state.blockers() == {"both": "t"}
    assert state.blockers(without={"t"}) == {}
    state.facts.results.update(b="fail", c="skipped")
    assert state.blockers() == {"both": "b", "c": "b"}


def test_the_head_has_no_copy_of_what_failed():
    state = state_of(change(CHAIN, EDITED))
    state.head.build(["a", "b"])
    state.facts.results.update(a="pass", b="fail")
    assert [bool(state.head_copy(node_id)) for node_id in "abc"] == [True, False, False]


def test_a_ladder_of_ephemeral_models_is_walked_once():
    """Each rung doubles the paths, so a walk without a memory would never end."""
    nodes, rung = [model("a", "id")], ["a"]
    for level in range(60):
        names = [f"left{level}", f"right{level}"]
        nodes += [model(name, "id", *rung, materialized="ephemeral") for name in names]
        rung = names
    state = state_of(change([*nodes, model("top", "id", *rung)], EDITED))
    assert state.may_be_spared(state.nodes["top"])


def test_a_sample_is_not_compared_with_a_base_that_has_another_event_time():
    timed = replace(CHAIN[0], config={**CHAIN[0].config, "event_time": "seen"})
    state = state_of(change(CHAIN, timed))
    assert obstacle(state) is None
    state.options = Options(sample="7 days")
    assert obstacle(state) == Why.EVENT_TIME_EDITED.gap(name="a")
