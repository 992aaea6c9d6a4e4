"""Whether a change may alter what another target's parse finds, or what a selector chooses."""

import re
from collections.abc import Iterator, Mapping
from operator import attrgetter

from ciguard.jinja.reads import refs_in
from ciguard.model.gaps import Why
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project

_TARGET = re.compile(r"\btarget\b")
_outline = attrgetter("path", "parents", "config", "tags", "relation", "properties")


def is_restructured(change: Change) -> bool:
    """Whether a node, a ref or a config came, went or changed."""
    head, base = change.head, change.base
    if base is None or head.packages != base.packages or head.other_entries != base.other_entries:
        return True
    return _nodes_differ(head.nodes, base.nodes) or _nodes_differ(head.disabled, base.disabled)


def may_parse_otherwise(change: Change) -> bool:
    """Whether the change may break a parse for another target, although this one's passes."""
    if change.base is None or is_restructured(change):
        return True
    if any(gap.check == "target" or gap.why is Why.DISABLED_HERE for gap in change.plan.unchecked):
        return True
    edited = set(_texts(change.head)) ^ set(_texts(change.base))
    return any(_TARGET.search(text) for text in edited)


def reads_target(project: Project) -> bool:
    return any(map(_TARGET.search, (repr(project.packages), *_texts(project))))


def _nodes_differ(now: Mapping[str, Node], before: Mapping[str, Node]) -> bool:
    if now.keys() != before.keys():
        return True
    for key, node in now.items():
        old = before[key]
        if _outline(node) != _outline(old) or set(node.refs) != set(old.refs):
            return True
        # dbt's parse does not see a ref in a branch that this target skips, but the text has it.
        if node.code != old.code and set(refs_in(node.code)) != set(refs_in(old.code)):
            return True
    return False


def _texts(project: Project) -> Iterator[str]:
    for node in (*project.nodes.values(), *project.disabled.values()):
        yield node.code
    for macro in project.user_macros:
        yield macro.code
    yield from project.yaml_files.values()
    yield from project.analyses.values()
