"""Gives snapshots the parents that they will have tomorrow, when only the clock has moved."""

import re
from datetime import datetime, timezone

from ciguard.backend.protocol import Side
from ciguard.model.errors import RenderError
from ciguard.model.graph import inlined_parents, reachable
from ciguard.model.project import Node
from ciguard.model.sandbox import Sandbox
from ciguard.run.pairs import words_of
from ciguard.run.stages import with_parents
from ciguard.run.state import RunState, Stage
from ciguard.selection.analysis import Analyzer
from ciguard.sql.clock import pin_clock

_JINJA_CLOCKS = re.compile(r"run_started_at|invocation_id|modules\.datetime")


def a_day_later(
    state: RunState, stage: Stage, area: str, snapshots: list[str]
) -> tuple[Side, list[str]]:
    """A side on which the ancestors that read the clock are new, and the snapshots it can run.

    An incremental one runs over today's build, so it keeps the times of its old rows.
    """
    today, project = stage.side, stage.side.project
    due = with_parents(state, stage, _moving_ancestors(state, today, snapshots))
    kept = Stage(today.fork(state.scratch, area))
    kept.build([node_id for node_id in due if project.nodes[node_id].keeps_rows])
    tomorrow = Stage(today.fork(state.scratch, area, days_later=1), failed=kept.failed)
    tomorrow.build(due)
    blocked = reachable(tomorrow.failed, project.children.__getitem__)
    return tomorrow.side, [node_id for node_id in snapshots if node_id not in blocked]


def _moving_ancestors(state: RunState, side: Side, snapshots: list[str]) -> list[str]:
    """Those that read the clock, and those between them and the snapshots."""
    project = side.project

    def rebuilt_parents(node_id: str) -> list[str]:
        parents = map(project.nodes.__getitem__, project.nodes[node_id].parents)
        return [parent.id for parent in parents if _can_be_rebuilt(state, side, parent)]

    above = reachable(snapshots, rebuilt_parents) - set(snapshots)
    stored = [node_id for node_id in above if project.nodes[node_id].has_rows]
    timed = [node_id for node_id in stored if _reads_clock(side, project.nodes[node_id])]
    moving = reachable(timed, lambda node_id: above.intersection(project.children[node_id]))
    return sorted(moving.intersection(stored))


def _can_be_rebuilt(state: RunState, side: Side, node: Node) -> bool:
    # Chance would give a second build other old rows, which production never gets.
    if node.kind != "model" or (node.keeps_rows and words_of(side, node).chance):
        return False
    # It goes by what the head has in a sandbox, so that both sides rebuild the same ones.
    head_id = state.plan.head_ids.get(node.id, node.id)
    place = state.head.place(head_id) or side.place(node.id)
    is_in_sandbox = bool(place and Sandbox.of_schema(place.schema))
    return node.is_ephemeral or head_id in state.affected or is_in_sandbox


def _reads_clock(side: Side, node: Node) -> bool:
    project, analyzer = side.project, Analyzer(side.project)
    texts = []
    for part in (node, *inlined_parents(project, node)):
        macros = analyzer.analysis(part).body.named("macro")
        texts += [part.code, *(project.macros[macro_id].code for macro_id in macros)]
    if any(map(_JINJA_CLOCKS.search, texts)):
        return True
    try:
        sql = side.compile(node.id).sql
    except RenderError:
        return True
    return pin_clock(sql, project.adapter, datetime.now(timezone.utc)) != sql
