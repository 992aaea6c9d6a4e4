"""What a rule gets to look at: one node as a `Subject`, and the whole change as its `Context`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ciguard.columns.changes import column_changes
from ciguard.columns.drift import Drift, drift_of
from ciguard.columns.masking import base_flow, head_flow
from ciguard.columns.names import find_column, listed_columns
from ciguard.columns.sensitivity import Flow
from ciguard.columns.tracing import exposed_nodes
from ciguard.model.facts import Columns, Facts
from ciguard.model.plan import Change
from ciguard.model.project import Column, Node, Project
from ciguard.model.report import ColumnChange
from ciguard.model.settings import Settings


class SideFacts:
    """The head or the base, with what is worked out once for all its nodes."""

    def __init__(self, context: "Context", project: Project, head_ids: Mapping[str, str]) -> None:
        self.project = project
        self._context = context
        self._head_ids = head_ids

    def head_id(self, node_id: str) -> str:
        """The id that a node of this side has in the head, which differs after a rename."""
        return self._head_ids.get(node_id, node_id)

    @property
    def is_head(self) -> bool:
        return self is self._context.head

    @cached_property
    def flow(self) -> Flow:
        """Where the sensitive columns go on this side."""
        context = self._context
        flow_of = head_flow if self.is_head else base_flow
        return flow_of(context.change, context.facts, context.settings)

    @cached_property
    def exposures(self) -> Mapping[str, Node]:
        """The exposures in the form in which rules judge them, by id."""
        return {exposure.id: exposure.node for exposure in self.project.exposures if exposure.node}

    @cached_property
    def disabled_tests(self) -> Mapping[str, list[Node]]:
        """The disabled tests, by the id of each node that they would test."""
        tests = defaultdict(list)
        for node in self.project.disabled.values():
            if node.test:
                for subject_id in node.test.subjects:
                    tests[subject_id].append(node)
        return tests


class Context:
    """The change that is judged, with the facts about it and the user's settings."""

    def __init__(self, change: Change, facts: Facts, settings: Settings) -> None:
        self.change = change
        self.facts = facts
        self.settings = settings
        self.head = SideFacts(self, change.head, {})
        self.base = SideFacts(self, change.base, change.plan.head_ids) if change.base else None
        self.exposed = exposed_nodes(change, settings)

    @cached_property
    def column_changes(self) -> Mapping[str, list[ColumnChange]]:
        return column_changes(self.change, self.facts)

    @cached_property
    def lost_columns(self) -> Mapping[str, Mapping[str, ColumnChange]]:
        """The columns that each node has lost or renamed, by their old names."""
        lost: dict[str, dict[str, ColumnChange]] = defaultdict(dict)
        for node_id, changes in self.column_changes.items():
            for change in changes:
                if change.change in ("removed", "renamed"):
                    lost[node_id][change.column] = change
        return lost

    def base_node(self, node_id: str) -> Node | None:
        """The base's version of one of the head's nodes, across renames. A new node has none."""
        if self.base is None:
            return None
        base_id = self.change.plan.base_ids.get(node_id, node_id)
        return self.base.project.nodes.get(base_id) or self.base.exposures.get(base_id)

    def is_rebuilt(self, node_id: str) -> bool:
        planned = self.change.plan.nodes.get(node_id)
        return planned is not None and planned.action == "build"

    def knows_base_columns(self, node_id: str) -> bool:
        """Whether a node's columns in the base were read, or must be the same as in the head."""
        return node_id in self.facts.base_columns or not self.is_rebuilt(node_id)

    def subject(self, node: Node) -> "Subject":
        """One of the head's nodes as a rule sees it."""
        columns = self.facts.columns.get(node.id)
        before = None
        base_node = self.base_node(node.id)
        if self.base and base_node:
            # Where the base's columns are unknown, the head's still show what the YAML made worse.
            base_columns = self.facts.base_columns.get(node.id, columns)
            before = Subject(self, self.base, base_node, base_columns, None)
        return Subject(self, self.head, node, columns, before)


@dataclass(frozen=True)
class Subject:
    """One node on one side of the change."""

    context: Context
    side: SideFacts
    node: Node
    # The columns as they were built, or None if they are not known.
    columns: Columns | None
    # The same node in the base. A new node has none, and neither has a node of the base.
    before: "Subject | None"

    @property
    def project(self) -> Project:
        return self.side.project

    @cached_property
    def drift(self) -> Drift:
        if self.columns is None:
            return Drift(listed={}, stale=[], unlisted=[], implied=[])
        return drift_of(self.project.adapter, self.node, self.columns)

    @cached_property
    def _listed_columns(self) -> Mapping[str, Column]:
        return listed_columns(self.project.adapter, self.node)

    def as_in_yaml(self, name: str, quoted: bool) -> str:
        """A column's name as the YAML spells it, if it does. Waivers and lines go by that."""
        column = find_column(self.project.adapter, self._listed_columns, name, quoted)
        return column.name if column else name

    @property
    def compiled_sql(self) -> str | None:
        """The node's SQL as dbt compiled it. The head's stands in where the base's is not known."""
        facts = self.context.facts
        node_id = self.side.head_id(self.node.id)
        if not self.side.is_head and node_id in facts.base_compiled:
            return facts.base_compiled[node_id].sql
        if node_id in facts.compiled:
            return facts.compiled[node_id].sql
        return None

    @property
    def tests(self) -> list[Node]:
        return list(self.project.tests_of(self.node.id))

    @property
    def disabled_tests(self) -> list[Node]:
        return self.side.disabled_tests.get(self.node.id, [])
