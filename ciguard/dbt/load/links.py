"""The edges that dbt does not record: what tests are about, and what is read without a `ref`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from ciguard.jinja.definitions import CALL, Definitions
from ciguard.jinja.parsing import without_comments
from ciguard.jinja.reads import refs_in
from ciguard.model.graph import reachable
from ciguard.model.project import Macro, Node, Relation, TestDetails
from ciguard.selection.refs import REFABLE_KINDS, RefIndex, lookup_name, table_name

_SCHEMA = r"(?:\b(?:target|this)\.schema\b|\bgenerate_schema_name\b)"
_USES_SCHEMA = re.compile(_SCHEMA)
# This finds the name in `{{ target.schema }}_marts.orders`, with or without quotes.
_NAME_IN_SQL = re.compile(rf"""{_SCHEMA}[^{{}}]*\}}\}}(?:_(\w+))?["`]?\.["`]?(\w+)""")
# This finds the name in `target.schema ~ '.orders'`.
_NAME_IN_JINJA = re.compile(rf"""{_SCHEMA}\s*[~+]\s*["'](?:_(\w+))?\.(\w+)""")
_LOOKS_UP = re.compile(
    r"get_relation|list_relations|load_relation|Relation\.create|get_tables_by|information_schema"
    r"|\bpg_(?:tables|views|class)\b|\bduckdb_(?:tables|views|columns)\b",
    re.IGNORECASE,
)
# A pattern needs two letters in a row, or `%` alone would match every node.
_NAME_OR_PATTERN = re.compile(r"""["']([\w%]*[^\W_]{2}[\w%]*)["']""")


def link(
    nodes: Mapping[str, Node], disabled: Mapping[str, Node], own_macros: Iterable[Macro]
) -> tuple[dict[str, Node], dict[str, Node]]:
    """Give the enabled and the disabled nodes again, with all their edges.

    Enabled nodes then have only enabled nodes as parents.
    """
    disabled = _qualified(disabled, among=[*nodes.values(), *disabled.values()])
    nodes = _qualified(nodes, among=nodes.values())
    linked = dict(nodes)
    for node in nodes.values():
        # dbt also lists parents that are no nodes, such as metrics.
        parents = tuple(parent for parent in node.parents if parent in nodes)
        if parents != node.parents:
            linked[node.id] = replace(node, parents=parents)
    _link_sources(linked)
    _link_lookups(linked, own_macros)
    index = RefIndex([*nodes.values(), *disabled.values()])

    def with_subjects(group: Mapping[str, Node]) -> dict[str, Node]:
        return {key: _with_subjects(node, linked, index) for key, node in group.items()}

    return with_subjects(linked), with_subjects(disabled)


def _qualified(nodes: Mapping[str, Node], among: Iterable[Node]) -> dict[str, Node]:
    """Put the package before the name of each node that has a namesake in another package."""
    packages = defaultdict(set)
    for node in among:
        packages[lookup_name(node)].add(node.package)
    named = dict(nodes)
    for key, node in nodes.items():
        if len(packages[lookup_name(node)]) > 1:
            named[key] = replace(node, name=f"{node.package}.{node.name}", qualified=True)
    return named


def _link_sources(nodes: dict[str, Node]) -> None:
    """Make each source a child of the nodes that build its table."""
    builders = defaultdict(list)
    for node in nodes.values():
        if node.relation and node.kind in REFABLE_KINDS:
            builders[_table_key(node.relation)].append(node.id)
    for node_id, node in sorted(nodes.items()):
        if node.kind == "source" and node.relation:
            _add_parents(nodes, node_id, builders.get(_table_key(node.relation), ()))


def _link_lookups(nodes: dict[str, Node], own_macros: Iterable[Macro]) -> None:
    """Make each of the user's nodes a child of those that it reads without a `ref`."""
    lookups = Lookups(nodes.values(), list(own_macros))
    for node_id, node in sorted(nodes.items()):
        is_generic = node.kind == "unit_test" or (node.test and node.test.generic)
        if node.owned and not is_generic:
            _add_parents(nodes, node_id, lookups.found_by(node))


def _add_parents(nodes: dict[str, Node], node_id: str, candidates: Iterable[str]) -> None:
    """Give a node those of the candidates as parents that make no cycle.

    What is built from the node itself can only be read as the last run left it, as when a model
    reads its own output through a source.
    """
    for candidate in candidates:
        if node_id not in reachable([candidate], lambda child: nodes[child].parents):
            parents = tuple(sorted({*nodes[node_id].parents, candidate}))
            nodes[node_id] = replace(nodes[node_id], parents=parents)


def _table_key(relation: Relation) -> tuple[str, ...]:
    parts = relation.database or "", relation.schema, relation.identifier
    return tuple(part.strip('"`').casefold() for part in parts)


def _with_subjects(node: Node, nodes: Mapping[str, Node], index: RefIndex) -> Node:
    """Give a test again, with the nodes that it is about. Any other node stays as it is."""
    test = node.test
    if test is None:
        return node
    if test.subjects:
        subjects = _own_subject(node, test, nodes, index)
    elif node.kind == "unit_test":
        return replace(node, test=_unit_test(node, test, nodes, index))
    elif test.generic:
        named = _named(str(test.arguments.get("model", "")), index)
        subjects = tuple(node_id for node_id in named if node_id in node.parents) or named
    else:
        # dbt does not resolve the refs of a disabled test.
        subjects = node.parents or _named(node.code, index)
    if subjects == test.subjects:
        return node
    return replace(node, test=replace(test, subjects=subjects))


def _own_subject(
    node: Node, test: TestDetails, nodes: Mapping[str, Node], index: RefIndex
) -> tuple[str, ...]:
    """Choose a generic test's subject among the nodes that have its name.

    Some versions of dbt attach a generic test by name alone, and so to a namesake.
    """
    namesake_ids = index.namesakes(test.subjects[0])
    namesakes = [nodes[node_id] for node_id in namesake_ids if node_id in nodes]
    for namesake in namesakes:
        if namesake.yaml_path == node.path:
            return (namesake.id,)
    # Where its own model is disabled, dbt may still run the test on the one that stands in.
    for namesake in namesakes:
        if namesake.id in node.parents:
            return (namesake.id,)
    return test.subjects


def _unit_test(
    node: Node, test: TestDetails, nodes: Mapping[str, Node], index: RefIndex
) -> TestDetails:
    """Complete a unit test with its model, and with the inputs that it gives or the model reads."""
    subjects = node.parents or _named(f"ref('{test.arguments['model']}')", index)
    given = " ".join(mock["input"] for mock in test.arguments["given"])
    inputs = set(_named(given, index))
    for subject in subjects:
        if subject in nodes:
            inputs.update(nodes[subject].parents)
    return replace(test, subjects=subjects, inputs=tuple(sorted(nodes.keys() & inputs)))


def _named(text: str, index: RefIndex) -> tuple[str, ...]:
    """Give the ids of the nodes that the refs and sources in a text can mean."""
    ids: set[str] = set()
    for ref in refs_in(text):
        ids.update(index.resolve(ref))
    return tuple(sorted(ids))


class Lookups:
    """Finds the nodes whose tables some code names or looks up in the target's schema.

    Only the text is read, so the answer is the same on every target. A wrong guess costs a build.
    """

    def __init__(self, nodes: Iterable[Node], own_macros: Collection[Macro]) -> None:
        self._by_name: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.relation and node.kind in REFABLE_KINDS:
                self._by_name[table_name(node).lower()].append(node)
        self._macros = Definitions(own_macros, CALL)
        self._has_schema_macros = any(_USES_SCHEMA.search(macro.code) for macro in own_macros)

    def found_by(self, node: Node) -> set[str]:
        """Give the ids of the other nodes that the node, or a macro it calls, names or looks up."""
        if not (self._has_schema_macros or _USES_SCHEMA.search(node.code)):
            return set()
        text = without_comments(self._macros.joined_with(node.code))
        if not _USES_SCHEMA.search(text):
            return set()
        found = list(self._named(text))
        if _LOOKS_UP.search(text):
            found.extend(self._looked_up(text))
        return {other.id for other in found} - {node.id}

    def _named(self, text: str) -> Iterator[Node]:
        """Yield the nodes whose names the text puts right after the schema."""
        for suffix, name in (*_NAME_IN_SQL.findall(text), *_NAME_IN_JINJA.findall(text)):
            for node in self._by_name.get(name.lower(), ()):
                # A schema with another suffix, as in `{{ target.schema }}_raw`, is not the node's.
                if not suffix or suffix == node.config.get("schema"):
                    yield node

    def _looked_up(self, text: str) -> Iterator[Node]:
        """Yield the nodes whose names equal or match a string in the text."""
        ending = "%" if "_by_prefix" in text else ""
        for literal in set(_NAME_OR_PATTERN.findall(text)):
            pattern = (literal.lower() + ending).replace("%", "*")
            if "*" not in pattern:
                yield from self._by_name.get(pattern, ())
                continue
            for name, nodes in self._by_name.items():
                if fnmatchcase(name, pattern):
                    yield from nodes
