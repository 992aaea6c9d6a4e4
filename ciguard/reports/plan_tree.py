"""`ciguard plan` in the terminal: what would be built, as a tree under what changed."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from ciguard.model.report import NodeReport, Report
from ciguard.model.wording import count
from ciguard.reports.lines import line
from ciguard.reports.summary import is_test, own_tests, with_action

# Below this depth the tree stops moving right. Each reason still names the parent.
DEEPEST = 8


def sections(report: Report) -> Iterator[list[Text]]:
    built = []
    tests_of: Counter[str] = Counter()
    for node in with_action(report.nodes, "build"):
        if is_test(node):
            tests_of.update(node.parents)
        else:
            built.append(node)
    if built:
        yield [line(("Build", "bold")), *_tree(built, tests_of)]
    parents = with_action(report.nodes, "parent")
    lists = {
        "Run these tests": with_action(own_tests(report), "build"),
        "Build first, unchanged": [node for node in parents if not node.affected],
        "Build first, without checking": [node for node in parents if node.affected],
        "Review, without building": with_action(report.nodes, "review"),
    }
    for title, nodes in lists.items():
        if nodes:
            yield [line((title, "bold")), *(_entry(node, "  ") for node in nodes)]


def _tree(nodes: list[NodeReport], tests_of: Counter[str]) -> Iterator[Text]:
    roots, children = _branches(nodes)
    stack = [(root, "  ", "  ", 0) for root in reversed(roots)]
    while stack:
        node, branch, trunk, depth = stack.pop()
        yield _entry(node, branch, tests_of[node.id])
        for index, child in enumerate(reversed(children[node.id])):
            if depth == DEEPEST:
                stack.append((child, trunk + "┊  ", trunk, depth))
            elif index == 0:
                stack.append((child, trunk + "└─ ", trunk + "   ", depth + 1))
            else:
                stack.append((child, trunk + "├─ ", trunk + "│  ", depth + 1))


def _branches(nodes: list[NodeReport]) -> tuple[list[NodeReport], dict[str, list[NodeReport]]]:
    """Return the tree's roots, and the children of each node.

    What changed is a root. Every other node hangs once, under its first affected parent.
    """
    roots: list[NodeReport] = []
    children: dict[str, list[NodeReport]] = {}
    for node in nodes:
        affected_parents = [parent for parent in node.parents if parent in children]
        if node.changed or not affected_parents:
            roots.append(node)
        else:
            children[affected_parents[0]].append(node)
        children[node.id] = []
    return roots, children


def _entry(node: NodeReport, indent: str, tests: int = 0) -> Text:
    notes = []
    if node.kind != "model" and not is_test(node):
        notes.append(node.kind)
    if tests:
        notes.append(count(tests, "test"))
    aside = ""
    if notes:
        aside = f"({', '.join(notes)})"
    reasons = "; ".join(node.reasons)
    if node.changed:
        return line((node.name, "bold cyan"), (aside, "dim"), reasons, indent=indent)
    return line(node.name, (aside, "dim"), (reasons, "dim"), indent=indent)
