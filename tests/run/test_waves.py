"""Which nodes each wave builds, spares or skips, given how their parents compared."""

from dataclasses import replace

import pytest

from ciguard.model.project import TestDetails
from ciguard.run.likeness import Likenesses
from ciguard.run.waves import Waves
from tests.run.fake_backend import change, model

CHAIN = [model("a", "id"), model("b", "*", "a"), model("c", "*", "b")]
EDITED = model("a", "id more")


def waves_of(planned, outcomes, failed=()):
    """What each wave builds, and all that is spared or skipped. A node is exact unless told."""
    likenesses = Likenesses(planned, may_spare=True)
    waves = Waves(planned, planned.plan.to_build, likenesses)
    built, spared, skipped, results = [], [], [], {}
    while waves.pending:
        wave = waves.take_next(results)
        built += [wave.to_build] if wave.to_build else []
        spared += wave.spared
        skipped += wave.skipped
        for node_id in wave.to_build:
            results[node_id] = "fail" if node_id in failed else "pass"
            likenesses.settle({node_id: outcomes.get(node_id, "exact")})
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
    test = replace(model("t", "", "a", "c"), kind="test", test=TestDetails(("a",)))
    planned = change([*CHAIN, test], model("a", "id more", materialized=materialized))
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
