"""The nodes that may differ from the base's, found without parsing their Jinja."""

import re
from collections.abc import Iterator
from typing import Any

from ciguard.jinja.dependencies import Item
from ciguard.model.project import Node, Project
from ciguard.selection.analysis import Analyzer
from ciguard.selection.refs import lookup_name, required_ids
from ciguard.selection.written_config import HOOKS, folder_configs

# No word boundary comes first, because in a repr a line break before the word is a letter.
_VAR = re.compile(r"var\b")
_GRAPH = re.compile(r"\bgraph\b")


def raw_differences(head: Project, base: Project) -> set[str]:
    """Give the ids of the head's nodes that are new, or unlike the base's in any way at all."""
    edited_files = set()
    for path, text in head.yaml_files.items():
        if base.yaml_files.get(path) != text:
            edited_files.add(path)
    different = set()
    for node in head.nodes.values():
        old = base.nodes.get(node.id)
        # == is blind to the order of keys and takes true for 1, while Jinja is not.
        if node != old or (node.yaml_path in edited_files and repr(node) != repr(old)):
            different.add(node.id)
    return different


def candidates(head_analyzer: Analyzer, base_analyzer: Analyzer, different: set[str]) -> set[str]:
    """Give the ids in `different`, and those of the nodes that a change elsewhere may affect."""
    head, base = head_analyzer.project, base_analyzer.project
    if _lookup_rules(head) != _lookup_rules(base):
        return set(head.nodes)
    found = set(different)
    found |= _tests_in_edited_entries(head, base, different)
    found |= _readers_of_moved_names(head, base, different)
    changed_vars = _changed_vars(head_analyzer, base_analyzer)
    if changed_vars or repr(head.packages) != repr(base.packages):
        for node in head.nodes.values():
            is_reconfigured = repr(folder_configs(head, node)) != repr(folder_configs(base, node))
            if is_reconfigured or (changed_vars and _yaml_reads_vars(head, node)):
                found.add(node.id)
    changed = changed_vars | _changed_macros(head, base)
    if changed:
        analyzers = [head_analyzer, base_analyzer]
    elif _mentions_graph(head):
        analyzers = [head_analyzer]
    else:
        return found
    for node in head.nodes.values():
        if node.id not in found and _may_depend_on(analyzers, node, changed):
            found.add(node.id)
    return found


def _lookup_rules(project: Project) -> tuple[Any, ...]:
    """Give all that decides which macro or var a name stands for."""
    origins = [(package.name, package.origin) for package in project.packages.values()]
    return project.name, origins, project.dispatch_order, project.cli_vars


def _tests_in_edited_entries(head: Project, base: Project, different: set[str]) -> set[str]:
    """Give the tests of nodes whose YAML entry changed, since it holds those tests' config."""
    found = set()
    for node_id in different & base.nodes.keys():
        if head.nodes[node_id].entry != base.nodes[node_id].entry:
            for test in (*head.tests_of(node_id), *head.diverted_tests.get(node_id, ())):
                found.add(test.id)
    return found


def _readers_of_moved_names(head: Project, base: Project, different: set[str]) -> set[str]:
    """Give the readers of each name that gained or lost a node, or has another latest version."""
    names = set()
    for node_id in different:
        node = head.nodes[node_id]
        if node.version or node_id not in base.nodes:
            names.add(lookup_name(node))
    for node_id in base.nodes.keys() - head.nodes.keys():
        names.add(lookup_name(base.nodes[node_id]))
    ids = {node.id for node in head.nodes.values() if lookup_name(node) in names}
    return {node.id for node in head.nodes.values() if not ids.isdisjoint(required_ids(node))}


def _changed_vars(head_analyzer: Analyzer, base_analyzer: Analyzer) -> set[Item]:
    """Give the vars whose value or data files differ, as any package sees them."""
    head, base = head_analyzer.project, base_analyzer.project
    changed = set()
    for package_name, package in head.packages.items():
        if package.origin == "dbt":
            continue
        new = head_analyzer.walker(package_name).context.vars
        old = base_analyzer.walker(package_name).context.vars
        for name in new.keys() | old.keys():
            same_value = name in new and name in old and repr(new[name]) == repr(old[name])
            if not same_value or head.var_files.get(name) != base.var_files.get(name):
                changed.add(Item("var", name))
    return changed


def _changed_macros(head: Project, base: Project) -> set[Item]:
    changed = set()
    for macro_id in head.macros.keys() | base.macros.keys():
        if head.macros.get(macro_id) != base.macros.get(macro_id):
            changed.add(Item("macro", macro_id))
    return changed


def _may_depend_on(analyzers: list[Analyzer], node: Node, changed: set[Item]) -> bool:
    """Say whether, on any of these sides, the node may use a changed item or read `graph`."""
    for analyzer in analyzers:
        dependencies = analyzer.skimmed(node)
        if not changed.isdisjoint(dependencies.routes) or dependencies.taken_from("graph"):
            return True
    return False


def _yaml_reads_vars(project: Project, node: Node) -> bool:
    entries = [node.entry]
    if node.test:
        for subject_id in node.test.subjects:
            if subject_id in project.nodes:
                entries.append(project.nodes[subject_id].entry)
    text = repr([folder_configs(project, node), entries])
    return _VAR.search(text) is not None


def _mentions_graph(project: Project) -> bool:
    # The plain search comes first because it is much faster than the pattern.
    return any("graph" in text and _GRAPH.search(text) for text in _texts(project))


def _texts(project: Project) -> Iterator[str]:
    """Yield each text that may hold Jinja, except dbt's own macros."""
    yield repr(project.packages)
    for macro in project.user_macros:
        yield macro.code
    for node in project.nodes.values():
        yield node.code
        for key in HOOKS:
            for hook in node.config.get(key, ()):
                yield hook["sql"]
