"""Builds nodes apart from the change's own build, with the parents that they need."""

from collections.abc import Collection

from ciguard.backend.protocol import Form, Side
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order, reachable
from ciguard.model.project import Project
from ciguard.model.run import Run
from ciguard.run.placement import place_for_stage
from ciguard.run.state import RunState, Stage


def head_stage(state: RunState, area: str) -> Stage:
    side = state.head.fork(state.scratch, area)
    if not state.head.has_run_hooks:
        side.add_hooks(with_end=False)
    return Stage(side)


def base_stage(state: RunState) -> Stage:
    """It reads the head's copy of what the change leaves as it is. Other parents are views."""
    side = state.base.side.fork(state.scratch, "before")
    return Stage(side, "columns", copies=dict(state.base.copies))


def with_parents(state: RunState, stage: Stage, ids: Collection[str]) -> list[str]:
    """Those of these nodes whose parents can be read, once the missing ones are built."""
    missing = place_for_stage(state, stage, ids, state.unspared)
    stage.build([node_id for node_id in missing if node_id not in stage.failed])
    blocked = reachable(stage.failed, stage.side.project.children.__getitem__)
    return [node_id for node_id in ids if node_id not in blocked]


def build_apart(
    state: RunState, stage: Stage, area: str, ids: Collection[str], form: Form = "real"
) -> dict[str, Side | Gap]:
    """Build each node afresh from the stage's copies, and give where it is, or why it is not."""
    built: dict[str, Side | Gap] = {}
    for level in in_levels(stage.side.project, ids):
        ready = with_parents(state, stage, level)
        side = stage.side.fork(state.scratch, area)
        run = side.build(ready, form)
        for node_id in level:
            why = Why.OVER_BUDGET if is_over_budget(run, node_id) else Why.NO_FIRST_RUN
            built[node_id] = side if run.passed(node_id) else why.gap()
    return built


def is_over_budget(run: Run, node_id: str) -> bool:
    refused = run.incidents.refused.get(node_id)
    return refused is not None and refused.rule == "over-budget"


def in_levels(project: Project, ids: Collection[str]) -> list[list[str]]:
    """Sort nodes into groups, in none of which one is built from another."""
    levels = []
    pending = in_order(project, ids)
    while pending:
        children = [child for node_id in pending for child in project.children[node_id]]
        later = reachable(children, project.children.__getitem__)
        levels.append([node_id for node_id in pending if node_id not in later])
        pending = [node_id for node_id in pending if node_id in later]
    return levels
