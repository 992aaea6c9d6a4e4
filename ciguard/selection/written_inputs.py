"""A node's inputs as the repository spells them. Receipt keys are made of these."""

from collections.abc import Iterable, Set
from functools import cached_property
from typing import Any

from ciguard.canonical.jinja import canonical_value
from ciguard.jinja.dependencies import Item
from ciguard.model.project import FileHash, Node, Project
from ciguard.model.waivers import META_KEY
from ciguard.selection.analysis import Analysis, WrittenAnalyzer
from ciguard.selection.inputs import Inputs, Values
from ciguard.selection.properties import enforces_contract, properties_in_names
from ciguard.selection.resolution import WrittenResolver
from ciguard.selection.written_config import (
    INERT_CONFIG,
    entry_levels,
    unit_test_rows,
    without_prose,
    written_relation,
)


class WrittenInputs(Inputs):
    """Inputs that are coarser than the resolved ones, but the same on every machine and target."""

    def __init__(self, project: Project, ignoring_graph: Set[str] = frozenset()) -> None:
        analyzer = WrittenAnalyzer(project)
        super().__init__(analyzer, WrittenResolver(analyzer), ignoring_graph)

    def _config(self, node: Node, analysis: Analysis) -> Values:
        for key, written_values in analysis.config.items():
            if key not in INERT_CONFIG:
                yield Item("config source", key), [written.value for written in written_values]

    def _particular_values(self, node: Node, analysis: Analysis) -> Values:
        if "contract" in analysis.config or enforces_contract(node):
            yield Item("contract"), _contract(node)
        # A relation's name depends on the target, so what makes the name counts in its stead.
        naming = self.of_dependencies(self.project.name, self.analyzer.naming)
        yield Item("naming"), sorted(naming.items())
        if not node.is_test:
            for name in self._naming_properties:
                yield Item("property", name), self._property_value(node, name, analysis)
        if node.kind == "source":
            yield Item("relation"), canonical_value(written_relation(node))

    @cached_property
    def _naming_properties(self) -> set[str]:
        return properties_in_names(self.project, self.analyzer.naming)

    def _property(self, node: Node, name: str, analysis: Analysis) -> Any:
        if name == "external_location":
            name = "meta"
        values = [level.get(name) for level in entry_levels(node)]
        for written in analysis.config.get(name, ()):
            values.append(written.value)
        return [value for value in without_prose(values, META_KEY) if value]

    def _unit_test_arguments(self, node: Node) -> Any:
        return unit_test_rows(node)

    def _file_hash(self, file: FileHash) -> str:
        return file.portable

    def _graph_nodes(self) -> Iterable[Node]:
        # Another target may enable a node that this one disables.
        return [*self.project.nodes.values(), *self.project.disabled.values()]

    def _graph_links(self, node: Node, analysis: Analysis) -> list[Any]:
        refs = sorted(map(str, analysis.whole.reads.refs))
        return [canonical_value(written_relation(node)), refs]


def _contract(node: Node) -> Any:
    levels = []
    for level in entry_levels(node):
        columns = without_prose(level.get("columns"), "meta", "tags", "config")
        levels.append((columns, level.get("constraints")))
    return levels
