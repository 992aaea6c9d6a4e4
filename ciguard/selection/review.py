"""The nodes whose result is the same, but whose docs, tests or text must be looked at again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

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
    test_names = defaultdict(list)
    for test, subjects, verb in _test_changes(differences):
        for subject_id in head.nodes.keys() & subjects:
            test_names[subject_id, verb].append(test.name)
    for (node_id, verb), tests in sorted(test_names.items()):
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


def _test_changes(differences: Differences) -> Iterator[tuple[Node, Iterable[str], str]]:
    """Yield each node that came or went, with those whose own test it is or was, and the verb."""
    head, base, new_ids = differences.head, differences.base, differences.renames.new_ids

    def whole(test: Node, verb: str) -> tuple[Node, Iterable[str], str]:
        return test, [new_ids.get(subject, subject) for subject in test.subjects], verb

    for node_id in differences.different:
        node = head.nodes[node_id]
        if old := differences.old(node):
            # A singular test stops being a node's own when it stops reading that node.
            yield node, set(old.subjects) - set(node.subjects), "removed"
        else:
            yield whole(node, "added")
    for node_id in base.nodes.keys() - head.nodes.keys() - new_ids.keys():
        yield whole(base.nodes[node_id], "disabled" if node_id in head.disabled else "removed")
    for node_id in base.disabled.keys() - head.disabled.keys() - head.nodes.keys():
        yield whole(base.disabled[node_id], "removed")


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
