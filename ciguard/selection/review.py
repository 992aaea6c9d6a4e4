"""The nodes whose result is the same, but whose docs, tests or text must be looked at again."""

from collections import defaultdict
from collections.abc import Iterator

from ciguard.model.project import Node
from ciguard.model.reasons import Because, Reason
from ciguard.model.waivers import waived_rules, written_waivers
from ciguard.model.wording import listing
from ciguard.selection.differences import Differences
from ciguard.selection.properties import enforces_contract, stored_descriptions
from ciguard.selection.refs import REFABLE_KINDS

_DRIFT_RULES = ("column-stale", "column-unlisted", "column-mistyped")


def reviews(differences: Differences) -> dict[str, list[Reason]]:
    """Give the ids of the user's own nodes that need a review, each with the reasons."""
    head = differences.head
    found: dict[str, list[Reason]] = defaultdict(list)
    for node_id in differences.different:
        node = head.nodes[node_id]
        old = differences.old(node)
        # A singular test has a file of its own, which is linted.
        if old and (not node.is_test or node.path != node.yaml_path):
            found[node_id].extend(_differences(node, old))
    for (node_id, verb), tests in sorted(_test_changes(differences).items()):
        noun = "test" if len(tests) == 1 else "tests"
        found[node_id].append(Because.OWN_TESTS.reason(noun=noun, names=listing(tests), verb=verb))
    for node_id in differences.different & differences.base.nodes.keys():
        node = head.nodes[node_id]
        if not found.get(node_id) and not node.is_test:
            found[node_id] = list(_other_differences(node, differences.base.nodes[node_id]))
    return {node_id: why for node_id, why in found.items() if why and head.nodes[node_id].owned}


def _differences(node: Node, old: Node) -> Iterator[Reason]:
    if node.path != old.path:
        yield Because.MOVED.reason(path=old.path)
    elif node.yaml_path != old.yaml_path:
        if not node.yaml_path:
            yield Because.ENTRY_GONE.reason()
        elif not old.yaml_path:
            yield Because.ENTRY_NEW.reason()
        else:
            yield Because.ENTRY_MOVED.reason()
    if node.text_hash != old.text_hash:
        yield Because.TEXT.reason()
    if _descriptions(node) != _descriptions(old):
        yield Because.DOCUMENTATION.reason()
    if written_waivers(node) != written_waivers(old):
        yield Because.WAIVERS.reason()
    elif node.meta != old.meta:
        yield Because.META.reason()
    elif node.tags != old.tags:
        yield Because.TAGS.reason()


def _other_differences(node: Node, old: Node) -> Iterator[Reason]:
    """Yield a vaguer reason, for a node that has no more exact one."""
    if (node.entry, node.columns) != (old.entry, old.columns):
        yield Because.ENTRY.reason()
    elif node.has_freshness != old.has_freshness or node.properties != old.properties:
        yield Because.PROPERTIES.reason()


def _descriptions(node: Node) -> list[str]:
    of_columns = sorted(f"{column.name}: {column.description}" for column in node.columns)
    return [text.replace("\r\n", "\n") for text in (node.description, *of_columns)]


def _test_changes(differences: Differences) -> dict[tuple[str, str], list[str]]:
    """Name the tests that came or went, by the id of the tested node and by what happened."""
    head = differences.head
    found = defaultdict(list)
    for node, verb in _added_and_removed(differences):
        if node.test is None:
            continue
        for old_id in node.test.subjects:
            subject_id = differences.renames.new_ids.get(old_id, old_id)
            if subject_id in head.nodes:
                found[subject_id, verb].append(node.name)
    # A singular test stops being a node's own when it stops reading that node.
    for node_id in differences.different:
        node = head.nodes[node_id]
        old = differences.old(node)
        if old and old.test and node.test:
            for subject_id in set(old.test.subjects) - set(node.test.subjects):
                if subject_id in head.nodes:
                    found[subject_id, "removed"].append(node.name)
    return found


def _added_and_removed(differences: Differences) -> Iterator[tuple[Node, str]]:
    """Yield each node that the change adds, disables or removes, with the verb that says so."""
    head, base, renames = differences.head, differences.base, differences.renames
    for node_id in differences.different:
        if node_id not in renames.base_ids:
            yield head.nodes[node_id], "added"
    for node_id in base.nodes.keys() - head.nodes.keys() - renames.new_ids.keys():
        if node_id in head.disabled:
            yield base.nodes[node_id], "disabled"
        else:
            yield base.nodes[node_id], "removed"
    for node_id in base.disabled.keys() - head.disabled.keys() - head.nodes.keys():
        yield base.disabled[node_id], "removed"


def documentation_changes(differences: Differences, node: Node) -> list[Reason]:
    """List the reasons to build this node alone, though its result is the same."""
    old = differences.old(node)
    if old is None or node.kind not in REFABLE_KINDS:
        return []
    why = []
    if node.owned and _column_names(node) != _column_names(old):
        why.append(Because.LISTED_COLUMNS.reason())
    elif node.owned and _has_other_types(node, old):
        why.append(Because.LISTED_TYPE.reason())
    elif node.owned and _drift_waivers(old) - _drift_waivers(node):
        why.append(Because.WAIVER_GONE.reason())
    if (node.description, node.columns) != (old.description, old.columns):
        stored = stored_descriptions(node, differences.head_analyzer.analysis(node))
        if stored != stored_descriptions(old, differences.base_analyzer.analysis(old)):
            why.append(Because.STORED_DESCRIPTION.reason())
    return why


def _column_names(node: Node) -> set[str]:
    return {column.name for column in node.columns}


def _has_other_types(node: Node, old: Node) -> bool:
    """Say whether the YAML names a new type. Under a contract, that is a change in any case."""
    return not enforces_contract(node) and bool(_column_types(node) - _column_types(old))


def _column_types(node: Node) -> set[tuple[str, str]]:
    return {(column.name, column.data_type.lower()) for column in node.columns if column.data_type}


def _drift_waivers(node: Node) -> set[tuple[str | None, str]]:
    """Give the column and rule of each waiver whose findings only a build can show."""
    return {(column, rule) for column, rule in waived_rules(node) if rule in _DRIFT_RULES}
