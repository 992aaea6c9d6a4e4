"""The nodes that may differ from the base's, found without parsing their Jinja."""

import re
from collections.abc import Iterator
from typing import Any

from ciguard.changes.side import Side
from ciguard.project import Node, Project

_GRAPH = re.compile(r"\bgraph\b")


def raw_differences(head: Project, base: Project) -> set[str]:
    """Ids of the head's nodes that are new, or unlike the base's in any way at all."""
    edited_files = {
        path for path, text in head.yaml_files.items() if base.yaml_files.get(path) != text
    }

    def differs(node: Node, old: Node | None) -> bool:
        # == is blind to the order of keys and takes true for 1, while Jinja is not.
        return node != old or (node.yaml_path in edited_files and repr(node) != repr(old))

    return {node.id for node in head.nodes.values() if differs(node, base.nodes.get(node.id))}


def suspects(head: Side, base: Side, different: set[str]) -> set[str]:
    """`different`, and the nodes that a change elsewhere may have reached."""
    new, old = head.project, base.project
    if _settings(new) != _settings(old):
        return set(new.nodes)
    macros = {
        macro_id
        for macro_id in new.macros.keys() | old.macros.keys()
        if new.macros.get(macro_id) != old.macros.get(macro_id)
    }
    # A generic test's config is written in the entry of the node that it tests.
    found = different | {
        test.id
        for node_id in different & old.nodes.keys()
        if new.nodes[node_id].entry != old.nodes[node_id].entry
        for test in new.tests_of(node_id)
    }
    if macros or any(_GRAPH.search(text) for text in _texts(new) if "graph" in text):
        for node in new.nodes.values():
            if node.id not in found and _may_reach(head, base, node, macros):
                found.add(node.id)
    return found


def _may_reach(head: Side, base: Side, node: Node, macros: set[str]) -> bool:
    for side in (head, base) if macros else (head,):
        reach = side.skimmed(node)
        if not macros.isdisjoint(reach.named("macro")) or reach.taken_from("graph"):
            return True
    return False


def _settings(project: Project) -> tuple[Any, ...]:
    return repr(project.packages), project.dispatch_order, project.var_files, project.cli_vars


def _texts(project: Project) -> Iterator[str]:
    yield repr(project.packages)
    for macro in project.macros.values():
        if project.packages[macro.package].origin != "dbt":
            yield macro.code
    for node in project.nodes.values():
        yield node.code
        yield from (hook["sql"] for hook in node.config.get("pre-hook", ()))
        yield from (hook["sql"] for hook in node.config.get("post-hook", ()))
