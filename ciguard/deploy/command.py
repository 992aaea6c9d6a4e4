"""The dbt command that fully refreshes some nodes in production, and no others that keep rows."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from ciguard.deploy.relations import REPLACED, STORED_QUERIES, Relations, is_protected
from ciguard.model.facts import Facts
from ciguard.model.graph import in_order, reachable
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project


class Commands(NamedTuple):
    # This is set only where a protected ancestor must take the change before the refresh.
    run_first: str | None
    refresh: str | None


def refresh_commands(change: Change, facts: Facts, to_refresh: Collection[str]) -> Commands:
    """They also build the changed ancestors, which production has only in the old form."""
    head = change.head
    relations = Relations(change)

    def parents_to_deploy(node_id: str) -> list[str]:
        parents = _affected_parents(change, node_id)
        return [parent.id for parent in parents if not _will_do(change, facts, relations, parent)]

    earlier: list[str] = []
    later: list[str] = []
    for stage, nodes in _stages(head, reachable(to_refresh, parents_to_deploy), to_refresh):
        later.append(_command(head, nodes, is_refresh=stage % 2 == 0))
        if any(map(is_protected, nodes)):
            earlier, later = earlier + later, []
    return Commands(" && ".join(earlier) or None, " && ".join(later) or None)


def _stages(
    head: Project, needed: Collection[str], to_refresh: Collection[str]
) -> list[tuple[int, list[Node]]]:
    """The even stages are full refreshes, and the odd ones are ordinary runs."""
    stages: dict[str, int] = {}
    selections = defaultdict(list)
    for node_id in in_order(head, needed):
        node = head.nodes[node_id]
        stage = max((stages[parent] for parent in node.parents if parent in stages), default=-1)
        is_refresh = stage % 2 == 0
        if node_id in to_refresh:
            stage += not is_refresh
        elif node.kind == "source":
            if not stages.keys().isdisjoint(node.parents):
                # dbt does not know that this is its parent's table, and would not wait for it.
                stage = max(stage, 0) + 2
        elif _needs_ordinary_run(node):
            stage += is_refresh
        stages[node_id] = stage
        if node.kind != "source" and not node.is_ephemeral:
            selections[stage].append(node)
    # What needs no particular kind of run goes with the first full refresh.
    if -1 in selections and not any(map(_needs_ordinary_run, selections[-1])):
        selections[0][:0] = selections.pop(-1)
    return sorted(selections.items())


def _needs_ordinary_run(node: Node) -> bool:
    """A custom materialization may keep rows as an incremental model does."""
    return is_protected(node) or (node.materialized or "view") not in REPLACED


def _affected_parents(change: Change, node_id: str) -> list[Node]:
    plan, nodes = change.plan, change.head.nodes
    affected = plan.left_out.union(plan.nodes[node_id].via if node_id in plan.nodes else ())
    return [nodes[parent_id] for parent_id in nodes[node_id].parents if parent_id in affected]


def _will_do(change: Change, facts: Facts, relations: Relations, parent: Node) -> bool:
    """Whether a refresh can read this affected parent as production has it."""
    if parent.materialized in ("view", "ephemeral", *STORED_QUERIES):
        # The refresh of an ancestor may drop a view, and to build one again costs nothing.
        return False
    if is_protected(parent) and parent.keeps_rows:
        # A run would only add rows to it, which the usual run passes on anyway.
        old, columns = relations.predecessor(parent), facts.columns.get(parent.id)
        if old and old.keeps_rows and columns and columns == facts.base_columns.get(parent.id):
            return True
    if parent.id in change.plan.reconfigured:
        return False
    return parent.id in facts.spared or facts.likeness.get(parent.id) in ("exact", "close")


def _command(project: Project, nodes: list[Node], is_refresh: bool) -> str:
    words = ["dbt", "build"]
    if is_refresh:
        words.append("--full-refresh")
    if _has_test_of_other_nodes(project, nodes):
        # Such a test may read a node that only the usual run brings up to date.
        words.append("--indirect-selection=cautious")
    words.append("--select")
    for node in nodes:
        words.append(_selector(project, node))
    return shlex.join(words)


def _has_test_of_other_nodes(project: Project, nodes: list[Node]) -> bool:
    ids = {node.id for node in nodes}
    for node_id in ids:
        for child_id in project.children[node_id]:
            child = project.nodes[child_id]
            if child.is_test and not ids.issuperset(child.parents):
                return True
    return False


def _selector(project: Project, node: Node) -> str:
    """The node's name, unless dbt would take that for a folder, a package or another node too."""
    if re.fullmatch(r"\w+", node.name):
        others = (other for other in project.nodes.values() if other.id != node.id)
        if not any(_may_select(node.name, other) for other in others):
            return node.name
    return exact_selector(node)


def _may_select(name: str, node: Node) -> bool:
    if node.kind == "source":
        return False
    parts = ".".join(node.fqn).split(".")
    if node.is_test:
        return name == parts[-1]
    return name in parts or name == "_".join(parts[-2:])


def exact_selector(node: Node) -> str:
    """What selects exactly this node in plain dbt.

    A name alone also matches a folder of that name, and a file may hold several nodes.
    """
    file = node.path.rpartition("/")[2]
    parts = (f"fqn:{'.'.join(node.fqn)}", f"file:{file}", f"resource_type:{node.kind}")
    # dbt splits a selector at spaces and commas, and a backtick would end a report's code.
    return ",".join(re.sub("[ ,`]", "?", part) for part in parts)
