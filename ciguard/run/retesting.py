"""Runs tests that the change has altered: the new form on old tables, and the old form on new."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from ciguard.deploy.needs import Break, NodeDeploy, OldResult, OldTest, break_finding
from ciguard.deploy.weakening import is_stricter, untried_weakenings
from ciguard.model.gaps import Why
from ciguard.model.project import Relation
from ciguard.run import blame
from ciguard.run.placement import stage_copy
from ciguard.run.reruns import Reruns
from ciguard.run.stages import head_stage, with_parents
from ciguard.run.state import RunState

# A test that warns has found what it looks for, too.
_RESULTS: dict[str, OldResult] = {"pass": "pass", "warn": "fail", "fail": "fail", "error": "error"}


def rehearse_new_tests(state: RunState, built: Collection[str]) -> None:
    """Production's table has been through many runs, so it may fail where a fresh build passes."""
    if state.options.empty or not state.settings.rehearse:
        return
    new_tests = _new_tests(state, built)
    if not new_tests:
        return
    state.progress.phase("Trying the new tests after production's next run")
    nodes, runnable = state.nodes, set().union(*new_tests.values())
    reruns = Reruns(state, head_stage(state, "retested"), "again", runnable)
    reruns.over_own(new_tests, "real")
    reruns.run_readers({})
    for node_id, track in reruns.tracks.items():
        if track.obstacle or node_id in track.failures:
            state.facts.unchecked.append((track.obstacle or Why.RERUN_FAILS.gap()).at(node_id))
        for test_id in sorted(new_tests[node_id] & track.failures.keys()):
            side, run = track.failures[test_id]
            cause = blame.what_went_wrong(side, nodes[test_id], run)
            broken = Break("test fails", None, detail=nodes[test_id].name)
            finding = break_finding(nodes[node_id], broken, cause)
            state.facts.failures.append(replace(finding, test=test_id))


def _new_tests(state: RunState, built: Collection[str]) -> Mapping[str, set[str]]:
    """The new and the stricter tests that have passed on a fresh build, by the node they read."""
    change, head, in_place = state.change, state.head, state.in_place
    new_tests = defaultdict(set)
    for test in map(change.head.nodes.__getitem__, built):
        if test.kind != "test" or not change.plan.nodes[test.id].changed:
            continue
        if state.facts.results.get(test.id) != "pass" or test.id in state.facts.old_failures:
            continue
        for node in map(change.head.nodes.__getitem__, test.parents):
            if not node.keeps_rows or node.language != "sql" or node.id not in change.plan.base_ids:
                continue
            # With `defer`, the test has run on production's own table.
            is_fresh = head.place(node.id) == head.sandbox_place(node.id)
            is_rehearsed = node.id not in state.facts.spared and in_place.needs_rehearsal(node)
            if is_fresh and not is_rehearsed and is_stricter(change, test, node.id):
                new_tests[node.id].add(test.id)
    return new_tests


def run_old_tests(state: RunState) -> None:
    """A test that cannot be run gets no result, and the rule then lists it as not checked."""
    due = untried_weakenings(state.change, state.facts, state.settings)
    if not due or state.options.empty:
        return
    state.progress.phase("Running the weakened tests as they were before the change")
    head_ids = state.plan.head_ids
    parents = {head_ids[base_id] for weakening in due for base_id in weakening.test.parents}
    # What has failed in this run would only fail again.
    places = _places(state, [each for each in sorted(parents) if not state.is_broken(each)])
    side = state.with_hooks(state.base.side.fork(state.scratch, "weakened"))
    for node_id, place in places.items():
        side.read_at(state.plan.base_ids[node_id], place)
    ready = [each for each in due if all(head_ids[read] in places for read in each.test.parents)]
    run = side.build([weakening.test.id for weakening in ready])
    for weakening in ready:
        test_id, subject_id = weakening.test.id, weakening.subject.id
        result = _RESULTS.get(run.outcomes[test_id].status)
        if result and test_id not in run.incidents.refused:
            NodeDeploy(old_tests=(OldTest(test_id, result),)).add_to(state.facts, subject_id)


def _places(state: RunState, ids: Collection[str]) -> dict[str, Relation]:
    """Where these nodes of the head can be read, as far as they can be had."""
    stage = head_stage(state, "tested")
    places = {}
    for node_id in ids:
        is_source = state.nodes[node_id].kind == "source"
        if not is_source and (place := stage_copy(state, stage, state.altered, node_id)):
            stage.side.read_at(node_id, place)
            places[node_id] = place
    ready = with_parents(state, stage, sorted(set(ids) - places.keys()))
    stage.build([node_id for node_id in ready if state.nodes[node_id].kind != "source"])
    for node_id in set(ready) - stage.failed:
        if place := stage.side.relation(node_id):
            places[node_id] = place
    return places
