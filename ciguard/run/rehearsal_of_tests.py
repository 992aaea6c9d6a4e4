"""Runs new tests on what a second run leaves of a node that needs no rehearsal of its own."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from ciguard.deploy.breaks import break_finding
from ciguard.deploy.in_place import InPlace
from ciguard.deploy.needs import Break
from ciguard.deploy.weakening import is_stricter
from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.run import blame
from ciguard.run.builder import Builder
from ciguard.run.rehearsal_runs import SecondRun
from ciguard.run.rehearsal_stage import head_stage


def rehearse_new_tests(builder: Builder, built: Collection[str], known: Facts) -> Facts:
    """Production's table has been through many runs, so it may fail where a fresh build passes."""
    learned = Facts()
    if builder.options.empty or not builder.settings.rehearse:
        return learned
    new_tests = _new_tests(builder, built, known)
    if not new_tests:
        return learned
    builder.progress.phase("Rehearsing the new tests")
    nodes = builder.change.head.nodes
    stage = head_stage(builder, known, "retested")
    runnable = set().union(*new_tests.values())
    second_run = SecondRun(stage, stage, "again", runnable, lambda side, node_id: set())
    for node_id, outcome in second_run.run({node_id: node_id for node_id in new_tests}).items():
        if outcome.obstacle or node_id in outcome.failures:
            gap = outcome.obstacle or Why.RERUN_FAILS.gap()
            learned.unchecked.append(gap.at(node_id))
        for test_id in sorted(new_tests[node_id] & outcome.failures.keys()):
            side, run = outcome.failures[test_id]
            cause = blame.what_went_wrong(side, nodes[test_id], run)
            broken = Break("test fails", None, detail=nodes[test_id].name)
            finding = break_finding(nodes[node_id], broken, cause)
            learned.failures.append(replace(finding, test=test_id))
    return learned


def _new_tests(builder: Builder, built: Collection[str], known: Facts) -> Mapping[str, set[str]]:
    """The new and the stricter tests that have passed on a fresh build, by the node they read."""
    change, head = builder.change, builder.head
    in_place = InPlace(change, known)
    new_tests = defaultdict(set)
    for test in map(change.head.nodes.__getitem__, built):
        if test.kind != "test" or not change.plan.nodes[test.id].changed:
            continue
        if known.results.get(test.id) != "pass" or test.id in known.old_failures:
            continue
        for node in map(change.head.nodes.__getitem__, test.parents):
            if not node.keeps_rows or node.language != "sql" or node.id not in change.plan.base_ids:
                continue
            # With `defer`, the test has run on production's own table.
            is_fresh = head.place(node.id) == head.sandbox_place(node.id)
            is_rehearsed = node.id not in known.spared and in_place.needs_rehearsal(node)
            if is_fresh and not is_rehearsed and is_stricter(change, test, node.id):
                new_tests[node.id].add(test.id)
    return new_tests
