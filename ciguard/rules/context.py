"""What a rule gets to look at: one node as a `Subject`, and the whole change as its `Context`."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import TypeVar

from ciguard.columns.changes import column_changes
from ciguard.columns.drift import Drift, drift_of
from ciguard.columns.masking import base_flow, head_flow
from ciguard.columns.names import find_column, listed_columns
from ciguard.columns.sensitivity import Flow
from ciguard.columns.tracing import exposed_nodes
from ciguard.model.facts import Facts
from ciguard.model.plan import Change
from ciguard.model.project import Column, Node, Project
from ciguard.model.report import ColumnChange
from ciguard.model.settings import Settings
from ciguard.yaml.positions import Positions

_Fact = TypeVar("_Fact")


class SideFacts:
    """The head or the base, with what is worked out once for all its nodes."""

    def __init__(self, context: "Context", project: Project, is_head: bool) -> None:
        self.context = context
        self.project = project
        self.is_head = is_head
        self.positions = Positions(project)
        # The exposures in the form in which rules judge them, by id.
        self.exposures = {each.id: each.node for each in project.exposures if each.node}

    @cached_property
    def flow(self) -> Flow:
        """Where the sensitive columns go on this side."""
        flow_of = head_flow if self.is_head else base_flow
        return flow_of(self.context.change, self.context.facts, self.context.settings)

    @cached_property
    def disabled_tests(self) -> Mapping[str, list[Node]]:
        """The disabled tests, by the id of each node that they would test."""
        tests = defaultdict(list)
        for node in self.project.disabled.values():
            for subject_id in node.subjects:
                tests[subject_id].append(node)
        return tests


class Context:
    """The change that is judged, with the facts about it and the user's settings."""

    def __init__(self, change: Change, facts: Facts, settings: Settings) -> None:
        self.change = change
        self.facts = facts
        self.settings = settings
        self.head = SideFacts(self, change.head, is_head=True)
        self.base = SideFacts(self, change.base, is_head=False) if change.base else None

    @cached_property
    def exposed(self) -> set[str]:
        return exposed_nodes(self.change, self.settings)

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

    def knows_base_columns(self, node_id: str) -> bool:
        """Whether a node's columns in the base were read, or must be the same as in the head."""
        planned = self.change.plan.nodes.get(node_id)
        return node_id in self.facts.base_columns or planned is None or planned.action != "build"

    def debt_counts(self, node_id: str) -> bool:
        """Whether `enforce` makes the change answer for this node's old debt."""
        if node_id in self.facts.proved_same:
            return False
        if self.settings.enforce == "all":
            return node_id in self.change.plan.nodes
        return self.settings.enforce == "changed" and node_id in self.change.plan.edited


class Subject:
    """One node on one side of the change."""

    def __init__(self, side: SideFacts, node: Node) -> None:
        self.side = side
        self.node = node
        self.context = side.context
        self.project = side.project
        facts = side.context.facts
        # The columns as they were built and the SQL as it was compiled, where they are known.
        self.columns = self._fact(facts.columns, facts.base_columns)
        self.compiled = self._fact(facts.compiled, facts.base_compiled)

    def _fact(self, of_head: Mapping[str, _Fact], of_base: Mapping[str, _Fact]) -> _Fact | None:
        """Where the base's is unknown, the head's still shows what the YAML made worse."""
        if self.side.is_head:
            return of_head.get(self.node.id)
        head_id = self.context.change.plan.head_ids.get(self.node.id, self.node.id)
        return of_base.get(head_id, of_head.get(head_id))

    @cached_property
    def before(self) -> "Subject | None":
        """The same node in the base. A new node has none, and neither has a node of the base."""
        base, old = self.context.base, self.context.base_node(self.node.id)
        return Subject(base, old) if base and old and self.side.is_head else None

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
    def tests(self) -> list[Node]:
        return list(self.project.tests_of(self.node.id))

    @property
    def disabled_tests(self) -> list[Node]:
        return self.side.disabled_tests.get(self.node.id, [])
