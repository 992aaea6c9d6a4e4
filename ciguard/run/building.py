"""Builds and tests the head in waves, so that what follows an identical result is spared."""

from collections.abc import Collection, Set
from dataclasses import dataclass, field

from ciguard.model.errors import CiguardError
from ciguard.model.gaps import Why
from ciguard.model.graph import ancestors_first
from ciguard.model.report import Result
from ciguard.model.run import Run
from ciguard.run.comparing import compare_built, compare_put_off, list_unbuilt
from ciguard.run.failure_location import pointed_at_change
from ciguard.run.few_rows import excuse_failures_without_rows, list_sample, skip_data_tests
from ciguard.run.old_failures import judge_failed_tests
from ciguard.run.placement import kept_copy, place_for_head
from ciguard.run.production import ASSUMED_CURRENT
from ciguard.run.results import record, stop_at_unseen_source
from ciguard.run.siblings import excuse_sibling_readers, list_below_sibling_readers
from ciguard.run.state import RunState


@dataclass
class Wave:
    """All that is sure to be built, which keeps dbt's threads busy, and all that is sure not to."""

    to_build: list[str] = field(default_factory=list)
    # dbt would skip these, because of a failure in an earlier wave.
    skipped: list[str] = field(default_factory=list)
    spared: list[str] = field(default_factory=list)
    # The fate of these hangs on a comparison that is still to come.
    waiting: set[str] = field(default_factory=set)


def build(state: RunState, ids: Collection[str], passed_before: Collection[str] = ()) -> None:
    """Build, test and compare these nodes, with the parents that they need.

    Those that `passed_before` are built only if the kept sandbox no longer has them.
    """
    facts = state.facts
    if state.options.sample and state.change.head.dbt_version < (1, 10):
        raise CiguardError("--sample needs dbt 1.10 or later.", "Leave it out, or upgrade dbt.")
    if state.options.empty:
        skip_data_tests(state, ids)
    pending = {node_id for node_id in ids if node_id not in facts.results}
    if not pending:
        return
    unit_tests: list[str] = []
    is_first = True
    while pending:
        wave = next_wave(state, pending)
        pending = wave.waiting
        due = _place(state, wave, passed_before)
        if is_first:
            _begin(state, {*due, *pending} - facts.parents.keys())
            is_first = False
        # dbt runs a unit test before its model, and would report a broken model as that test.
        unit_tests += [node_id for node_id in due if state.nodes[node_id].kind == "unit_test"]
        due = [node_id for node_id in due if state.nodes[node_id].kind != "unit_test"]
        while due:
            run = _run(state, due)
            # The data comes first, so that a test's run on the base cannot change its verdict.
            compare_built(state)
            judge_failed_tests(state, run)
            excuse_sibling_readers(state, run)
            due = _no_longer_blocked(state, run)
        list_unbuilt(state)
        compare_built(state)
    compare_put_off(state)
    _run_unit_tests(state, unit_tests)
    excuse_failures_without_rows(state, ids)
    list_sample(state)
    list_below_sibling_readers(state)
    _note_production(state)


def next_wave(state: RunState, pending: Set[str]) -> Wave:
    """Decide on all the pending nodes that need not wait for a comparison."""
    blocked = state.blockers()
    wave = Wave()
    ancestry = ancestors_first(pending, lambda node_id: state.nodes[node_id].parents)
    for node in map(state.nodes.__getitem__, ancestry):
        if node.id in pending and node.id in blocked:
            wave.skipped.append(node.id)
        elif not wave.waiting.isdisjoint(node.parents):
            wave.waiting.add(node.id)
        elif node.id not in pending:
            state.settle_without_rows(node)
        elif not state.may_be_spared(node):
            wave.to_build.append(node.id)
        elif state.likeness_of_parents(node) is None:
            wave.waiting.add(node.id)
        else:
            # It is unchanged, and every parent is exact, so it would come out as on the base.
            wave.spared.append(node.id)
            state.facts.spared.add(node.id)
            if not node.is_test:
                state.settle(node.id, "exact")
    wave.waiting &= pending
    # Only nodes in a cycle wait for each other, and dbt must see those to refuse them.
    if wave.waiting == pending:
        return Wave([node_id for node_id in ancestry if node_id in pending])
    return wave


def _place(state: RunState, wave: Wave, passed_before: Collection[str]) -> list[str]:
    """Settle what needs no build, find the parents of the rest, and give all that must run."""
    _set_aside(state, wave.skipped, "skipped")
    _set_aside(state, wave.spared, "spared")
    if state.ledger:
        state.ledger.strike_outdated(wave.spared, state.plan.fingerprints)
    parents = place_for_head(state, state.head, wave.to_build)
    state.facts.parents.update(parents)
    due = [*parents, *wave.to_build]
    for node_id in wave.to_build:
        if node_id in passed_before and (place := kept_copy(state, node_id, set(due) - {node_id})):
            state.head.read_at(node_id, place)
            state.facts.results[node_id] = "pass"
            due.remove(node_id)
    return due


def _set_aside(state: RunState, ids: Collection[str], result: Result) -> None:
    for node_id in ids:
        state.facts.results[node_id] = result
        state.progress.finished(state.nodes[node_id].name, result, 0.0)


def _begin(state: RunState, ids: Collection[str]) -> None:
    tests = sum(state.nodes[node_id].is_test for node_id in ids)
    state.progress.planned(len(ids) - tests, tests, len(state.facts.parents))
    runs_all_hooks = state.settings.hooks == "all"
    # The kept sandbox may leave nothing to build, and then the unit tests get the hooks.
    state.head.add_hooks(with_end=runs_all_hooks)
    if not runs_all_hooks and state.head.has_end_hooks():
        state.facts.unchecked.append(Why.END_HOOKS_SKIPPED.gap())


def _run(state: RunState, ids: Collection[str]) -> Run:
    """Even after an interrupt or an outage, what had passed is recorded."""
    if state.ledger:
        state.ledger.strike(ids)
    run = Run()
    try:
        state.head.build(ids, "real", state.progress, run)
    finally:
        for failure in record(state.facts, state.head, run):
            # A failed test gets its finding once it is known whether the base fails it too.
            if failure.test not in run.failed_tests:
                state.facts.failures.append(pointed_at_change(failure, state.change))
        passed = list(filter(run.passed, run.outcomes))
        state.built_now.update(passed)
        if state.ledger:
            fingerprints = {} if run.has_cascaded else state.plan.fingerprints
            entries = {node_id: fingerprints.get(node_id, "") for node_id in passed}
            # What holds this run's instant must not serve a later run.
            state.ledger.enter(entries | dict.fromkeys(run.pinned.intersection(passed), ""))
    stop_at_unseen_source(state, run)
    return run


def _no_longer_blocked(state: RunState, run: Run) -> list[str]:
    """What dbt skipped in this run, and would not skip now that some tests are excused."""
    results = state.facts.results
    if all(results[test_id] == "fail" for test_id in (*run.failed_tests, *run.set_aside)):
        return []
    skipped = []
    for node_id, outcome in run.outcomes.items():
        cannot_run = state.nodes[node_id].is_empty or node_id in run.set_aside
        if outcome.result == "skipped" and not cannot_run:
            skipped.append(node_id)
    blocked = state.blockers(without=set(skipped))
    return [node_id for node_id in skipped if node_id not in blocked]


def _run_unit_tests(state: RunState, ids: Collection[str]) -> None:
    ready = []
    for test in map(state.nodes.__getitem__, ids):
        needed = (*test.parents, *(test.test.inputs if test.test else ()))
        if any(map(state.is_broken, needed)):
            _set_aside(state, [test.id], "skipped")
        else:
            ready.append(test.id)
    run = Run()
    try:
        state.head.run_unit_tests(ready, state.progress, run)
    finally:
        state.facts.failures += record(state.facts, state.head, run)


def _note_production(state: RunState) -> None:
    if deferred := len(state.deferred):
        were = "1 unchanged parent was" if deferred == 1 else f"{deferred} unchanged parents were"
        state.facts.notices.append(f"{were} read from production.")
        # An older table in production is the explanation to offer where something has failed.
        has_failed = "fail" in state.facts.results.values()
        if has_failed and state.production and state.production.is_assumed_current:
            state.facts.notices.append(ASSUMED_CURRENT)
