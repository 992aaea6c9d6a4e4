"""Excuses a model that reads another without `ref`, and so finds it on neither side."""

import re

from ciguard.backend.protocol import Form
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Why
from ciguard.model.graph import inlined_parents, reachable
from ciguard.model.project import Node, Project
from ciguard.model.run import Run
from ciguard.run.base import build_base_aside
from ciguard.run.state import RunState

_RULES = ("build-failed", "test-failed")
_MISSING = re.compile(r"does not exist|not found|cannot be found|must be qualified", re.IGNORECASE)


def excuse_sibling_readers(state: RunState, run: Run) -> None:
    """In production it finds the table that an earlier run has left, which a sandbox lacks."""
    facts = state.facts
    for failure in [each for each in facts.failures if each.rule in _RULES]:
        node_id = failure.test or failure.node or ""
        if node_id not in run.outcomes:
            continue
        if sibling := _missed_on_both_sides(state, node_id, run.outcomes[node_id].message):
            facts.failures.remove(failure)
            facts.results[node_id] = "skipped"
            gap = Why.READS_WITHOUT_REF.gap(node_id, name=sibling.name)
            if failure.test:
                run.set_aside.add(node_id)
                gap = gap.at(node_id, "tests")
            facts.unchecked.append(gap)


def excuse_ephemeral_reader(state: RunState, node_id: str, error: RenderError) -> bool:
    """The same for an ephemeral model, whose SQL fails only when its columns are read."""
    sibling = _missed_on_both_sides(state, node_id, _whole_text(error))
    if sibling:
        state.facts.results[node_id] = "skipped"
        state.facts.unchecked.append(Why.READS_WITHOUT_REF.gap(node_id, name=sibling.name))
    return sibling is not None


def list_below_sibling_readers(state: RunState) -> None:
    facts, children = state.facts, state.change.head.children
    for gap in [gap for gap in facts.unchecked if gap.why is Why.READS_WITHOUT_REF]:
        reader = state.nodes[gap.node or ""]
        for node_id in sorted(reachable(children[reader.id], children.__getitem__)):
            if facts.results.get(node_id) == "skipped":
                check = "tests" if state.nodes[node_id].is_test else "build"
                below = Why.BELOW_READ_WITHOUT_REF.gap(name=reader.name)
                facts.unchecked.append(below.at(node_id, check))


def _missed_on_both_sides(state: RunState, node_id: str, message: str) -> Node | None:
    """The sibling that the head's error names, if the base's node fails for want of it too."""
    base = state.change.base
    if base is None or node_id not in state.plan.base_ids:
        return None
    sibling = _missing_sibling(state.change.head, node_id, message)
    # Where the change moves the sibling, production will miss it too.
    if sibling is None or sibling.relation != _relation(base, sibling.id):
        return None
    old = base.nodes[state.plan.base_ids[node_id]]
    on_base = _missing_sibling(base, old.id, _error_on_base(state, old))
    return sibling if on_base and on_base.id == sibling.id else None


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


def _relation(project: Project, node_id: str) -> object:
    return project.nodes[node_id].relation if node_id in project.nodes else None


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
