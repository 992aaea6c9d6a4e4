"""Every scenario of the two fixtures, each planned from real dbt parses."""

import re
from dataclasses import replace

import pytest

from ciguard.model.settings import Options
from ciguard.selection.planner import make_plan
from ciguard.selection.receipt_keys import receipt_keys
from ciguard.shortcuts.idle import active_paths
from ciguard.workspace.workspace import open_workspace
from tests.selection.harness import FIXTURES, DoesNotParse, load_scenarios, short_name

# Another target could name or materialize more nodes through the edited macro.
COARSER_KEYS = ("generate-schema-name", "materialization-body", "builtin-macro-override")


def scenarios(fixture):
    return pytest.mark.parametrize(
        "scenario", load_scenarios(fixture), ids=lambda each: each["name"]
    )


def names(head, plan, action="build", tests=False):
    return {
        short_name(step.id)
        for step in plan.nodes.values()
        if step.action == action and head.nodes[step.id].is_test == tests
    }


def assert_hashes_follow_the_plan(head, base, plan, same_result=(), keys_change=False):
    """A node's fingerprint differs just when it is affected, and then its receipt key does too."""
    common = head.nodes.keys() & base.nodes.keys()
    new, old = make_plan(head, None).fingerprints, make_plan(base, None).fingerprints
    differing = {each for each in common if new[each] != old[each]}
    built = {each for each in common.intersection(plan.to_build) if not head.nodes[each].is_test}
    expected = {each for each in built if short_name(each) not in same_result}
    assert {each for each in differing if head.nodes[each].kind != "source"} <= set(plan.to_build)
    assert expected <= differing
    new, old = receipt_keys(head, common), receipt_keys(base, common)
    new_keys = {each for each in common if new[each] != old[each]}
    assert differing <= new_keys
    if not keys_change:
        assert new_keys == differing


@scenarios("selection")
def test_misses_nothing_and_builds_nothing_needless(selection, scenario):
    if scenario.get("expect_error"):
        with pytest.raises(DoesNotParse):
            selection.sides(scenario)
        return
    head, base = selection.sides(scenario)
    plan = make_plan(head, base)
    assert names(head, plan) == set(scenario["must"])
    assert names(head, plan, tests=True) >= set(scenario["must_tests"])
    if not scenario["must"]:
        assert names(head, plan, tests=True) == set(scenario["must_tests"])
    assert all(step.reasons for step in plan.nodes.values())
    assert_hashes_follow_the_plan(
        head,
        base,
        plan,
        same_result=scenario["must"] if scenario["name"] == "persisted-doc-block" else (),
        keys_change=scenario["name"] in COARSER_KEYS,
    )


@pytest.mark.parametrize("fixture", ["selection", "corners"])
def test_no_scenario_is_taken_for_a_change_to_idle_files(make_repo, fixture):
    repo = make_repo(FIXTURES / fixture / "project", directory="dbt")
    workspace = open_workspace(Options(project_dir=repo / "dbt"))
    paths = {f"dbt/{edit['path']}" for each in load_scenarios(fixture) for edit in each["edits"]}
    assert set(active_paths(workspace, paths)) == paths


def test_every_query_can_be_commented_and_reformatted_at_no_cost(selection):
    def reformatted(node):
        if node.language != "sql" or not node.code or node.path == node.yaml_path:
            return node
        code = re.sub(r"\b(select|from|where|as|group by)\b", lambda m: m[0].upper(), node.code)
        return replace(node, code="/* It's tidy. */\n" + code.replace("\n", "\n\n\t") + "\n-- End.")

    base = selection.side([]).project
    head = replace(base, nodes={key: reformatted(node) for key, node in base.nodes.items()})
    assert sum(head.nodes[key] != node for key, node in base.nodes.items()) >= 20
    assert make_plan(head, base).to_build == []
    assert receipt_keys(head, head.nodes) == receipt_keys(base, base.nodes)


@scenarios("corners")
def test_corner(corners, scenario):
    head, base = corners.sides(scenario)
    plan = make_plan(head, base, renames=scenario.get("git_renames", {}))
    everything = {
        short_name(n.id) for n in head.nodes.values() if n.kind != "source" and not n.test
    }
    builds = scenario.get("builds", [])
    assert names(head, plan) == (everything if builds == "everything" else set(builds))
    if "tests" in scenario or not builds:
        assert names(head, plan, tests=True) == set(scenario.get("tests", ()))
    assert names(head, plan, "review") == set(scenario.get("reviews", ()))
    reasons = {
        short_name(step.id): [reason.text for reason in step.reasons]
        for step in plan.nodes.values()
    }
    for name, expected in scenario.get("says", {}).items():
        assert reasons[name] == expected
    unchecked = [[each.node and short_name(each.node), each.check] for each in plan.unchecked]
    assert unchecked == scenario.get("unchecked", [])
    removed = {e.name: e.renamed_to and short_name(e.renamed_to) for e in plan.removed}
    assert removed == scenario.get("removed", {})
    if "edited" in scenario:
        assert set(map(short_name, plan.edited)) == set(scenario["edited"])
    if "exposures" in scenario:
        assert list(map(short_name, plan.exposures)) == scenario["exposures"]
    if not scenario.get("reads_the_clock"):
        alone, coarse = scenario.get("alone", ()), scenario.get("coarser_keys", False)
        assert_hashes_follow_the_plan(head, base, plan, alone, coarse)
