"""Runs the base's form of each weakened test on the head's relations."""

from dataclasses import replace

from ciguard.deploy.needs import NodeDeploy, OldResult, OldTest
from ciguard.deploy.weakening import untried_weakenings
from ciguard.model.facts import Facts
from ciguard.run.builder import Builder
from ciguard.run.rehearsal_stage import head_stage

# A test that warns has found what it looks for, too.
_RESULTS: dict[str, OldResult] = {"pass": "pass", "warn": "fail", "fail": "fail", "error": "error"}


def run_old_tests(builder: Builder, known: Facts) -> Facts:
    """A test that cannot be run gets no result, and the rule then lists it as not checked."""
    learned = Facts()
    due = untried_weakenings(builder.change, known, builder.settings)
    if not due or builder.options.empty:
        return learned
    builder.progress.phase("Running the base's form of the weakened tests")
    head_ids = builder.change.plan.head_ids
    parents = {
        base_id: head_ids[base_id] for weakening in due for base_id in weakening.test.parents
    }
    # What has failed in this run would only fail again.
    wanted = [
        node_id
        for node_id in parents.values()
        if known.results.get(node_id) not in ("fail", "skipped")
    ]
    places = head_stage(builder, known, "tested").places(wanted)
    side = builder.base_build().side.fork(builder.scratch, "weakened")
    if not builder.head.has_run_hooks:
        side.add_hooks(with_end=False)
    for base_id, head_id in parents.items():
        if head_id in places:
            side.read_at(base_id, places[head_id])
    ready = []
    for weakening in due:
        if all(parents[base_id] in places for base_id in weakening.test.parents):
            ready.append(weakening)
    run = side.build([weakening.test.id for weakening in ready])
    for weakening in ready:
        test_id, subject_id = weakening.test.id, weakening.subject.id
        result = _RESULTS.get(run.outcomes[test_id].status)
        if result and test_id not in run.incidents.refused:
            entry = NodeDeploy.of(learned.deploy.get(subject_id) or known.deploy.get(subject_id))
            old_tests = (*entry.old_tests, OldTest(test_id, result))
            learned.deploy[subject_id] = replace(entry, old_tests=old_tests).stored()
    return learned
