"""Runs a changed `on-run-start` over what the base's has made, with the models that use that."""

from collections.abc import Collection
from dataclasses import replace

from ciguard.deploy.in_place import has_hooks
from ciguard.deploy.needs import Break, NodeDeploy, break_finding
from ciguard.model.gaps import Why
from ciguard.model.project import Node
from ciguard.run import blame
from ciguard.run.pairs import words_of
from ciguard.run.rehearsal_runs import Failure
from ciguard.run.stages import base_stage, head_stage, with_parents
from ciguard.run.state import RunState, Stage


def rehearse_start_hooks(state: RunState, passed: Collection[str]) -> None:
    """Only definitions matter here, so the models are built without rows."""
    names = state.head.made_by_hooks()
    if not (state.plan.prepares_differently and names) or state.settings.hooks == "all":
        return

    def may_use_them(node: Node) -> bool:
        return has_hooks(node) or any(map(words_of(state.head, node).names, names))

    nodes = map(state.nodes.__getitem__, passed)
    models = [node for node in nodes if node.kind == "model" and node.language == "sql"]
    # dbt runs no hook without a node.
    ids = [node.id for node in filter(may_use_them, models)] or [node.id for node in models[:1]]
    if not state.settings.rehearse:
        state.facts.unchecked += map(Why.REHEARSE_OFF.gap, ids)
        return
    if not ids:
        return
    state.progress.phase("Rehearsing on-run-start")
    base, head = base_stage(state), head_stage(state, "hooked")
    base_ids = [state.plan.base_ids[each] for each in ids if each in state.plan.base_ids]
    if not base_ids:
        base_ids = [node.id for node in base.side.project.nodes.values() if node.has_rows][:1]
    before, *after = _runs(state, "hooks", (base, base_ids), (head, ids), (head, ids))
    if before.run.hook_error:
        state.facts.unchecked.append(Why.NO_OLD_HOOKS.gap())
    elif failure := next(filter(_has_failed, after), None):
        if failure is not after[0]:
            _, again = _runs(state, "hookstwice", (base, base_ids), (base, base_ids))
            if again.run.hook_error:
                return
        _report(state, failure, head, ids)


def _runs(state: RunState, area: str, *steps: tuple[Stage, list[str]]) -> list[Failure]:
    """Each step begins with its side's hooks, which find only what the steps before have made."""
    runs: list[Failure] = []
    for stage, ids in steps:
        ready = with_parents(state, stage, ids)
        side = stage.side.fork(state.scratch, area)
        side.start_over(after=runs[-1].side if runs else None)
        runs.append(Failure(side, side.build(ready, "empty")))
    return runs


def _has_failed(step: Failure) -> bool:
    outcomes = step.run.outcomes.values()
    return bool(step.run.hook_error) or any(outcome.result == "fail" for outcome in outcomes)


def _report(state: RunState, failure: Failure, head: Stage, ids: list[str]) -> None:
    side, run = failure
    if run.hook_error:
        finding = blame.hook_failure(side, run.hook_error, run)
        message = f"{finding.message.rstrip('.')}. It does so on what an earlier run has made."
        fix = "Have the hook drop or alter what production already has, before it defines it anew."
        finding = replace(finding, rule="incremental-break", message=message, fix=fix)
        state.facts.failures.append(finding)
        return
    # A model may also fail for want of rows, or on any second run. The hooks are not to blame then.
    _, own = _runs(state, "hooksown", (head, ids), (head, ids))
    for node in map(state.nodes.__getitem__, ids):
        if run.passed(node.id):
            continue
        if not own.run.passed(node.id):
            state.facts.unchecked.append(Why.NO_FIRST_RUN.gap(node.id))
        elif run.outcomes[node.id].result == "fail":
            broken = Break("fails after hooks", "migration")
            cause = blame.what_went_wrong(side, node, run)
            state.facts.failures.append(break_finding(node, broken, cause))
            NodeDeploy(breaks=(broken,)).add_to(state.facts, node.id)
