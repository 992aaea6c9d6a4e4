"""The nodes that may differ from the base's, found without parsing their Jinja."""

import re
from collections.abc import Iterator
from typing import Any

from ciguard.jinja.dependencies import Item
from ciguard.model.project import Project
from ciguard.selection.analysis import Analyzer
from ciguard.selection.refs import lookup_name, required_ids
from ciguard.selection.written_config import HOOKS, folder_configs

# No word boundary comes first, because in a repr a line break before the word is a letter.
_VAR = re.compile(r"var\b")
_GRAPH = re.compile(r"\bgraph\b")


def raw_differences(head: Project, base: Project) -> set[str]:
    """Give the ids of the head's nodes that are new, or unlike the base's in any way at all."""
    edited_files = {path for path, _ in head.yaml_files.items() - base.yaml_files.items()}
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
    if _settings(head) != _settings(base):
        for node in head.nodes.values():
            if repr(folder_configs(head, node)) != repr(folder_configs(base, node)):
                found.add(node.id)
    changed = _changed_vars(head_analyzer, base_analyzer)
    if changed:
        found.update(_reading_vars_in_yaml(head))
    for macro_id in head.macros.keys() | base.macros.keys():
        if head.macros.get(macro_id) != base.macros.get(macro_id):
            changed.add(Item("macro", macro_id))
    if not changed and not _mentions_graph(head):
        return found
    # While names mean the same, so does the route to the first changed item, and one side tells.
    analyzers = [head_analyzer]
    if _known_names(head_analyzer) != _known_names(base_analyzer):
        analyzers.append(base_analyzer)
    for analyzer in analyzers:
        others = [node for node in head.nodes.values() if node.id not in found]
        found.update(analyzer.reaching(others, changed))
    return found


def _settings(project: Project) -> str:
    return repr([package.settings for package in project.packages.values()])


def _known_names(analyzer: Analyzer) -> tuple[Any, ...]:
    """Give the macros and vars that exist. A package's text also decides which vars it may read."""
    project = analyzer.project
    own = {name for name, package in project.packages.items() if package.origin == "own"}
    foreign = [macro for macro in project.macros.values() if macro.package not in own]
    return project.macros.keys(), foreign, [values.keys() for values in _vars_by_package(analyzer)]


def _vars_by_package(analyzer: Analyzer) -> list[dict[str, Any]]:
    packages = analyzer.project.packages.values()
    return [analyzer.walker(each.name).context.vars for each in packages if each.origin != "dbt"]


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
    if not names:
        return set()
    ids = {node.id for node in head.nodes.values() if lookup_name(node) in names}
    return {node.id for node in head.nodes.values() if not ids.isdisjoint(required_ids(node))}


def _changed_vars(head_analyzer: Analyzer, base_analyzer: Analyzer) -> set[Item]:
    """Give the vars whose value or data files differ, as any package sees them."""
    head, base = head_analyzer.project, base_analyzer.project
    changed = set()
    now, before = _vars_by_package(head_analyzer), _vars_by_package(base_analyzer)
    for new, old in zip(now, before, strict=True):
        for name in new.keys() | old.keys():
            same_value = name in new and name in old and repr(new[name]) == repr(old[name])
            if not same_value or head.var_files.get(name) != base.var_files.get(name):
                changed.add(Item("var", name))
    return changed


def _reading_vars_in_yaml(project: Project) -> Iterator[str]:
    """Yield the nodes whose folder's config or whose entry, or its subject's, names `var`."""
    by_entry = {node.id for node in project.nodes.values() if _VAR.search(repr(node.entry))}
    in_settings = _VAR.search(_settings(project))
    for node in project.nodes.values():
        by_folder = in_settings and _VAR.search(repr(folder_configs(project, node)))
        if by_folder or not by_entry.isdisjoint((node.id, *node.subjects)):
            yield node.id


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
        if node.test:
            yield repr(node.test.arguments)
        for key in HOOKS:
            for hook in node.config.get(key, ()):
                yield hook["sql"]
