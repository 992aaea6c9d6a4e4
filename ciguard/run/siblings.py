"""Excuses a model that reads another without `ref`, and so finds it on neither side."""

import re

from ciguard.backend.protocol import Form
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Why
from ciguard.model.graph import inlined_parents, reachable
from ciguard.model.project import Node, Project
from ciguard.model.run import Run
from ciguard.run.results import failures_by_node, skip
from ciguard.run.stages import build_base_aside
from ciguard.run.state import RunState

_MISSING = re.compile(r"does not exist|not found|cannot be found|must be qualified", re.IGNORECASE)


def excuse_sibling_readers(state: RunState, run: Run) -> None:
    """In production it finds the table that an earlier run has left, which a sandbox lacks."""
    for node_id, failure in failures_by_node(state.facts):
        if node_id in run.outcomes and _excuse(state, node_id, run.outcomes[node_id].message):
            state.facts.failures.remove(failure)
            if failure.test:
                run.set_aside.add(node_id)


def excuse_ephemeral_reader(state: RunState, node_id: str, error: RenderError) -> bool:
    """The same for an ephemeral model, whose SQL fails only when its columns are read."""
    return _excuse(state, node_id, _whole_text(error))


def list_below_sibling_readers(state: RunState) -> None:
    facts, children = state.facts, state.change.head.children
    for gap in [gap for gap in facts.unchecked if gap.why is Why.READS_WITHOUT_REF]:
        reader = state.nodes[gap.node or ""]
        for node_id in sorted(reachable(children[reader.id], children.__getitem__)):
            if facts.results.get(node_id) == "skipped":
                skip(facts, state.nodes[node_id], Why.BELOW_READ_WITHOUT_REF.gap(name=reader.name))


def _excuse(state: RunState, node_id: str, message: str) -> bool:
    """List the node if its error names a sibling, and the base's fails for want of that too."""
    base = state.change.base
    if base is None or node_id not in state.plan.base_ids:
        return False
    sibling = _missing_sibling(state.change.head, node_id, message)
    old_sibling = base.nodes.get(sibling.id) if sibling else None
    # Where the change moves the sibling, production will miss it too.
    if sibling is None or old_sibling is None or sibling.relation != old_sibling.relation:
        return False
    old = state.old(node_id)
    if _missing_sibling(base, old.id, _error_on_base(state, old)) is not old_sibling:
        return False
    skip(state.facts, state.nodes[node_id], Why.READS_WITHOUT_REF.gap(name=sibling.name))
    return True


def _error_on_base(state: RunState, old: Node) -> str:
    # A view that stands in for a model has no post-hook, which may be what reads the sibling.
    form: Form = "empty" if old.config.get("post-hook") else "columns"
    side, run = build_base_aside(state, old.id, form)
    if old.is_ephemeral:
        try:
            side.columns(old.id)
        except RenderError as error:
            return _whole_text(error)
    return run.outcomes[old.id].message if old.id in run.outcomes else ""


def _whole_text(error: RenderError) -> str:
    return error.statement.message if error.statement else str(error)


def _missing_sibling(project: Project, node_id: str, message: str) -> Node | None:
    """The node, other than a parent, whose table the warehouse says that it does not have."""
    words = set()
    for line in filter(_MISSING.search, message.lower().splitlines()):
        words.update(re.findall(r"\w+", line))
    if "column" in words:
        return None
    named = []
    for node in project.nodes.values():
        if node.relation and node.relation.identifier.lower() in words:
            named.append(node)
    # A missing raw table often has the name of a model, such as the one that is made from it.
    reader = project.nodes[node_id]
    for part in (reader, *inlined_parents(project, reader)):
        if any(node.id in part.parents for node in named):
            return None
    below = reachable([node_id], project.children.__getitem__)
    return next((node for node in named if node.has_rows and node.id not in below), None)
