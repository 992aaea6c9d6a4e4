"""The nodes that the rules must look at although the change builds none of them.

A change can make exposures and the nodes next to it worse, and a rule may need their columns.
"""

from dataclasses import replace

from ciguard.columns.tracing import lineage_scope, sensitive_scope
from ciguard.model.facts import Facts
from ciguard.model.graph import with_ancestors
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project
from ciguard.model.settings import Settings
from ciguard.model.waivers import written_waivers
from ciguard.rules.catalog import rules_in_use
from ciguard.rules.checking import lacks_columns
from ciguard.rules.context import Context, Subject
from ciguard.rules.declaration import Rule
from ciguard.rules.scope import judges


def nodes_to_inspect(change: Change, settings: Settings) -> set[str]:
    """The ids of the nodes that need no build, but whose columns a run must learn."""
    context = Context(change, Facts(), settings)
    nodes = neighbouring_nodes(context)
    for planned in change.plan.nodes.values():
        if planned.action == "review":
            nodes.append(change.head.nodes[planned.id])
    return lineage_scope(change, settings) | _whose_columns_matter(context, nodes)


def to_inspect_if_spared(change: Change, settings: Settings) -> set[str]:
    """The ids of the nodes whose columns a run must learn even if it spares their build."""
    context = Context(change, Facts(), settings)
    nodes = []
    for planned in change.plan.nodes.values():
        if planned.action == "build" and not planned.changed:
            nodes.append(change.head.nodes[planned.id])
    return sensitive_scope(change, settings) | _whose_columns_matter(context, nodes)


def _whose_columns_matter(context: Context, nodes: list[Node]) -> set[str]:
    """Those of these nodes in which the change may have broken a rule that reads their columns.

    An edit of the YAML alone can do that, and so can a new child. Whether a rule reads the columns
    is found out by running it without any.
    """
    head, settings = context.change.head, context.settings
    exposed_anew = _with_other_exposures(context)
    ids = set()
    for rule in rules_in_use(settings).values():
        if not rule.is_public:
            continue
        for node in nodes:
            if not node.owned or not judges(rule, settings, head, node):
                continue
            subject = context.subject(node)
            if not lacks_columns(rule, subject):
                continue
            # The built-in rules for columns read nothing of the YAML.
            may_differ = rule.is_plugin and (node.id in exposed_anew or _is_edited(context, node))
            if may_differ or _has_other_scope(context, node) or _is_newly_asked(rule, subject):
                ids.add(node.id)
    return ids


def _is_newly_asked(rule: Rule, subject: Subject) -> bool:
    """Whether the rule did not ask for the node's columns on the base."""
    return subject.before is None or not lacks_columns(rule, subject.before)


def _is_edited(context: Context, node: Node) -> bool:
    """Whether a node or its tests differ from the base's by more than the layout of its code."""
    if node.id not in context.change.plan.nodes:
        return False
    old = context.base_node(node.id)
    if old is None or context.base is None:
        return True
    if list(context.head.project.tests_of(node.id)) != list(context.base.project.tests_of(old.id)):
        return True
    return node != replace(old, code=node.code, text_hash=node.text_hash)


def _has_other_scope(context: Context, node: Node) -> bool:
    """Whether a node may have come under a rule: by a move, or by the loss of a waiver."""
    old = context.base_node(node.id)
    return old is None or old.path != node.path or written_waivers(old) != written_waivers(node)


def touched_exposures(context: Context) -> list[Node]:
    """The user's exposures that are new or differ, or that read something in the plan."""
    planned = context.change.plan.nodes
    touched = []
    for exposure in context.head.exposures.values():
        differs = exposure != context.base_node(exposure.id)
        if exposure.owned and (differs or not planned.keys().isdisjoint(exposure.parents)):
            touched.append(exposure)
    return touched


def neighbouring_nodes(context: Context) -> list[Node]:
    """The user's unchanged nodes whose parents, children or exposures the change touches."""
    head, base, plan = context.change.head, context.change.base, context.change.plan
    if base is None:
        return []
    base_ids = [plan.base_ids[node_id] for node_id in plan.nodes if node_id in plan.base_ids]
    base_ids += base.nodes.keys() - head.nodes.keys()
    near = _with_other_exposures(context) | (_exposed(base) ^ _exposed(head))
    for project, ids in ((head, list(plan.nodes)), (base, base_ids)):
        for node_id in ids:
            node = project.nodes.get(node_id)
            if node and not node.is_test:
                near.update(node.parents, project.children[node_id])
    return _unchanged_nodes(context, near)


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


def _unchanged_nodes(context: Context, ids: set[str]) -> list[Node]:
    """Those of these nodes that are the user's, and that the plan neither has nor leaves out."""
    head, plan = context.change.head, context.change.plan
    left_out = plan.left_out | {gap.node for gap in plan.unchecked}
    nodes = []
    for node_id in sorted(ids & head.nodes.keys() - plan.nodes.keys() - left_out):
        node = head.nodes[node_id]
        if node.owned and not node.is_test and context.base_node(node_id):
            nodes.append(node)
    return nodes


def _exposed(project: Project) -> set[str]:
    """The ids of all the nodes that feed an exposure."""
    read: set[str] = set()
    for exposure in project.exposures:
        read.update(exposure.parents)
    return with_ancestors(project, read)
