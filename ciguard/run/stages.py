"""Builds nodes apart from the change's own build, with the parents that they need."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ciguard.backend.protocol import Form, Side
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order, reachable
from ciguard.model.project import Node, Project, Relation
from ciguard.model.run import Run
from ciguard.run.placement import place_for_stage
from ciguard.run.state import RunState, Stage


class Attempt(NamedTuple):
    """A run, and the side that has its results."""

    side: Side
    run: Run

    def failures(self, ids: Iterable[str]) -> dict[str, "Attempt"]:
        """This attempt, for each of these nodes that failed in it and was not merely skipped."""
        outcomes = self.run.outcomes
        return {each: self for each in ids if each in outcomes and outcomes[each].result == "fail"}

    def is_over_budget(self, node_id: str) -> bool:
        refused = self.run.incidents.refused.get(node_id)
        return refused is not None and refused.rule == "over-budget"

    def obstacle(self, node_id: str, why: Why) -> Gap | None:
        """Why the node did not pass: for the reason given, unless the budget is spent."""
        if self.run.passed(node_id):
            return None
        return Why.OVER_BUDGET.gap() if self.is_over_budget(node_id) else why.gap()


def head_stage(state: RunState, area: str) -> Stage:
    return Stage(state.with_hooks(state.head.fork(state.scratch, area)))


def base_stage(state: RunState, area: str = "before", form: Form = "columns") -> Stage:
    """It reads the head's copy of what the change leaves as it is. Other parents get this form."""
    return Stage(state.base.side.fork(state.scratch, area), form, dict(state.base.copies))


def with_parents(state: RunState, stage: Stage, ids: Collection[str]) -> list[str]:
    """Those of these nodes whose parents can be read, once the missing ones are built."""
    missing = place_for_stage(state, stage, ids, state.altered)
    stage.build([node_id for node_id in missing if node_id not in stage.failed])
    blocked = reachable(stage.failed, stage.side.project.children.__getitem__)
    return [node_id for node_id in ids if node_id not in blocked]


def attempt(
    state: RunState,
    stage: Stage,
    area: str,
    ids: Collection[str],
    form: Form = "real",
    instead: Mapping[str, Relation] | None = None,
) -> Attempt:
    """Run nodes over whatever this area has of them. They read the stage's copies, or others."""
    instead = instead or {}
    ready = set(with_parents(state, stage, {*instead, *ids}))
    side = stage.side.fork(state.scratch, area)
    for node_id, place in instead.items():
        side.read_at(node_id, place)
    nodes = [side.project.nodes[node_id] for node_id in ids if node_id in ready]
    return Attempt(side, side.build(runnable(nodes), form))


def runnable(nodes: Iterable[Node]) -> list[str]:
    return [node.id for node in nodes if node.kind != "source" and not node.is_ephemeral]


def build_apart(
    state: RunState, stage: Stage, area: str, ids: Collection[str], form: Form = "real"
) -> dict[str, Side | Gap]:
    """Build each node afresh from the stage's copies, and give where it is, or why it is not."""
    built: dict[str, Side | Gap] = {}
    for level in in_levels(stage.side.project, ids):
        tried = attempt(state, stage, area, level, form)
        for node_id in level:
            built[node_id] = tried.obstacle(node_id, Why.NO_FIRST_RUN) or tried.side
    return built


def build_base_aside(state: RunState, base_id: str, form: Form = "columns") -> Attempt:
    """Build the base's node and what it needs in one run, as views where those will do."""
    stage = base_stage(state, "aside", form)
    ids = list(place_for_stage(state, stage, [base_id], state.altered))
    node = stage.side.project.nodes[base_id]
    if node.has_rows or node.is_test:
        ids.append(base_id)
    return Attempt(stage.side, stage.build(ids))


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
