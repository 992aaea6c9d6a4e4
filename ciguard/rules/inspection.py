"""The nodes that the rules must look at although the change builds none of them.

A change can make exposures and the nodes next to it worse, and a rule may need their columns.
"""

from collections.abc import Iterator
from dataclasses import replace

from ciguard.columns.tracing import lineage_scope, sensitive_scope
from ciguard.model.facts import Facts
from ciguard.model.graph import with_ancestors
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project
from ciguard.model.settings import Settings
from ciguard.model.waivers import written_waivers
from ciguard.rules.catalog import active_rules
from ciguard.rules.checking import judges, lacks_columns
from ciguard.rules.context import Context, Subject


def nodes_to_inspect(change: Change, settings: Settings) -> set[str]:
    """The ids of the nodes that need no build, but whose columns a run must learn."""
    ids = [planned.id for planned in change.plan.nodes.values() if planned.action == "review"]
    context = Context(change, Facts(), settings)
    ids += neighbours(context)
    return lineage_scope(change, settings) | _whose_columns_matter(context, ids)


def to_inspect_if_spared(change: Change, settings: Settings) -> set[str]:
    """The ids of the nodes whose columns a run must learn even if it spares their build."""
    ids = [node_id for node_id in change.plan.to_build if not change.plan.nodes[node_id].changed]
    context = Context(change, Facts(), settings)
    return sensitive_scope(change, settings) | _whose_columns_matter(context, ids)


def _whose_columns_matter(context: Context, ids: list[str]) -> set[str]:
    """Those of these nodes in which the change may have broken a rule that reads their columns.

    An edit of the YAML alone can do that, and so can a new child. Whether a rule reads the columns
    is found out by running it without any.
    """
    exposed_anew = _with_other_exposures(context)
    found = set()
    for rule in active_rules(context.settings):
        if not rule.is_public:
            continue
        for node_id in ids:
            subject = Subject(context.head, context.change.head.nodes[node_id])
            node, before = subject.node, subject.before
            if not node.owned or not judges(rule, subject) or not lacks_columns(rule, subject):
                continue
            if before is None:
                found.add(node_id)
                continue
            # The built-in rules for columns read nothing of the YAML.
            may_differ = rule.is_plugin and (node_id in exposed_anew or _is_edited(subject, before))
            if may_differ or _has_other_scope(node, before.node) or not lacks_columns(rule, before):
                found.add(node_id)
    return found


def _is_edited(now: Subject, before: Subject) -> bool:
    """Whether a node or its tests differ from the base's by more than the layout of its code."""
    node = now.node
    if node.id not in now.context.change.plan.nodes:
        return False
    old = replace(before.node, code=node.code, text_hash=node.text_hash)
    return node != old or now.tests != before.tests


def _has_other_scope(node: Node, old: Node) -> bool:
    """Whether a node may have come under a rule: by a move, or by the loss of a waiver."""
    return old.path != node.path or written_waivers(old) != written_waivers(node)


def touched_exposures(context: Context) -> list[Node]:
    """The user's exposures that are new or differ, or that read something in the plan."""
    planned = context.change.plan.nodes
    touched = []
    for exposure in context.head.exposures.values():
        differs = exposure != context.base_node(exposure.id)
        if exposure.owned and (differs or not planned.keys().isdisjoint(exposure.parents)):
            touched.append(exposure)
    return touched


def neighbours(context: Context) -> Iterator[str]:
    """The user's unchanged nodes whose parents, children or exposures the change touches."""
    head, base, plan = context.change.head, context.change.base, context.change.plan
    if base is None:
        return
    base_ids = [plan.base_ids[node_id] for node_id in plan.nodes if node_id in plan.base_ids]
    base_ids += base.nodes.keys() - head.nodes.keys()
    near = _with_other_exposures(context) | (_exposed(base) ^ _exposed(head))
    for project, ids in ((head, list(plan.nodes)), (base, base_ids)):
        for node_id in ids:
            node = project.nodes.get(node_id)
            if node and not node.is_test:
                near.update(node.parents, project.children[node_id])
    left_out = plan.left_out | {gap.node for gap in plan.unchecked}
    for node_id in sorted(near & head.nodes.keys() - plan.nodes.keys() - left_out):
        node = head.nodes[node_id]
        if node.owned and not node.is_test and context.base_node(node_id):
            yield node_id


def _with_other_exposures(context: Context) -> set[str]:
    """The ids of the nodes that an exposure reads which the change adds, edits or removes."""
    if context.base is None:
        return set()
    before, now = context.base.exposures, context.head.exposures
    ids: set[str] = set()
    for exposure in (*before.values(), *now.values()):
        if before.get(exposure.id) != now.get(exposure.id):
            ids.update(exposure.parents)
    return ids


def _exposed(project: Project) -> set[str]:
    """The ids of all the nodes that feed an exposure."""
    read: set[str] = set()
    for exposure in project.exposures:
        read.update(exposure.parents)
    return with_ancestors(project, read)
