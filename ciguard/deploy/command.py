"""The dbt commands that production needs. They refresh no node that keeps rows, unless it must."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Set
from typing import NamedTuple

from ciguard.deploy.relations import REPLACED, STORED_QUERIES, Relations, is_protected
from ciguard.model.facts import Facts
from ciguard.model.graph import in_order, reachable, table_parents
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project


class Commands(NamedTuple):
    # This is set where a protected ancestor, or a model with a unit test, must take the change.
    run_first: str | None
    refresh: str | None


def deploy_commands(
    change: Change, facts: Facts, to_refresh: Collection[str], untestable: Set[str] = frozenset()
) -> Commands:
    """They also build the changed ancestors, and the views that they would drop.

    The unit tests of the `untestable` nodes fail until those have run.
    """
    head = change.head
    relations = Relations(change)

    def needed_with(node_id: str) -> list[str]:
        parents = _affected_parents(change, node_id)
        needed = [each.id for each in parents if not _will_do(change, facts, relations, each)]
        if node_id in to_refresh or head.nodes[node_id].materialized in ("table", "view"):
            needed += [view.id for view in relations.dropped_with(head.nodes[node_id])]
        return needed

    earlier: list[str] = []
    later: list[str] = []
    has_refreshed = False
    needed = reachable([*to_refresh, *untestable], needed_with)
    for stage, nodes in _stages(head, needed, to_refresh):
        is_refresh = stage % 2 == 0
        has_refreshed |= is_refresh
        is_untestable = any(node.id in untestable for node in nodes)
        later.append(_command(head, nodes, is_refresh, is_untestable))
        if any(map(is_protected, nodes)) or (is_untestable and not has_refreshed):
            earlier, later = earlier + later, []
    if not to_refresh:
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
        parents = stages.keys() & {*node.parents, *table_parents(head, node)}
        stage = max((stages[parent] for parent in parents), default=-1)
        is_refresh = stage % 2 == 0
        if node_id in to_refresh:
            stage += not is_refresh
        elif node.kind == "source":
            if not stages.keys().isdisjoint(node.parents):
                # dbt does not know that this is its parent's table, and would not wait for it.
                stage = max(stage, 0) + 2
        elif _needs_ordinary_run(node):
            stage += is_refresh
        elif any(head.nodes[each].materialized in STORED_QUERIES for each in parents):
            # dbt does not notice that a refreshed materialized view takes its readers along.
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


def _command(project: Project, nodes: list[Node], is_refresh: bool, is_untestable: bool) -> str:
    only_runs = is_untestable and all(node.kind == "model" for node in nodes)
    words = ["dbt", "run" if only_runs else "build"]
    if is_refresh:
        words.append("--full-refresh")
    if is_untestable and not only_runs:
        words.append("--exclude-resource-type=unit_test")
    if not only_runs and _has_test_of_other_nodes(project, nodes):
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
