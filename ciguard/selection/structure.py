"""Whether a change may alter what another target's parse finds, or what a selector chooses."""

import re
from collections.abc import Iterator

from ciguard.jinja.reads import refs_in
from ciguard.model.gaps import Why
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project

_TARGET = re.compile(r"\btarget\b")


def is_restructured(change: Change) -> bool:
    """Whether a node, a ref or a config came, went or changed."""
    head, base = change.head, change.base
    return base is None or _structure(head) != _structure(base)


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


def _structure(project: Project) -> object:
    nodes = {key: _outline(node) for key, node in project.nodes.items()}
    disabled = {key: _outline(node) for key, node in project.disabled.items()}
    return nodes, disabled, project.packages, project.other_entries


def _outline(node: Node) -> object:
    """dbt's parse does not see a ref in a branch that this target skips, but the text has it."""
    refs = set(node.refs), set(refs_in(node.code))
    return node.path, node.parents, refs, node.config, node.tags, node.relation, node.properties


def _texts(project: Project) -> Iterator[str]:
    for node in (*project.nodes.values(), *project.disabled.values()):
        yield node.code
    for macro in project.user_macros:
        yield macro.code
    yield from project.yaml_files.values()
    yield from project.analyses.values()
