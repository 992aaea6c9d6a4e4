"""What a rule gets to look at."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ciguard.docs.columns import Drift, compare
from ciguard.facts import Columns, Facts
from ciguard.plan import Change
from ciguard.project import Node, Project
from ciguard.settings import RuleSettings, Settings


class Side:
    """The head or the base, with what is worked out once for all its nodes."""

    def __init__(self, project: Project) -> None:
        self.project = project

    @cached_property
    def disabled_tests(self) -> Mapping[str, list[Node]]:
        tests = defaultdict(list)
        for node in self.project.disabled.values():
            for subject in node.test.subjects if node.test else ():
                tests[subject].append(node)
        return tests


class Case:
    """One change before the rules."""

    def __init__(self, change: Change, facts: Facts, settings: Settings) -> None:
        self.change = change
        self.facts = facts
        self.settings = settings
        self.head = Side(change.head)
        self.base = Side(change.base) if change.base else None

    def base_node(self, node_id: str) -> Node | None:
        base_id = self.change.plan.base_ids.get(node_id, node_id)
        return self.base.project.nodes.get(base_id) if self.base else None

    def is_rebuilt(self, node_id: str) -> bool:
        step = self.change.plan.steps.get(node_id)
        return step is not None and step.action == "build"

    def knows_base_columns(self, node_id: str) -> bool:
        return node_id in self.facts.base_columns or not self.is_rebuilt(node_id)

    def subject(self, node: Node) -> "Subject":
        columns = self.facts.columns.get(node.id)
        before = None
        if self.base and (base_node := self.base_node(node.id)):
            # Where the base's columns are unknown, the head's still show what the YAML made worse.
            base_columns = self.facts.base_columns.get(node.id, columns)
            before = Subject(self, self.base, base_node, base_columns, None)
        return Subject(self, self.head, node, columns, before)


@dataclass(frozen=True)
class Subject:
    """One node on one side of the change."""

    case: Case
    side: Side
    node: Node
    # As built. None when they are not known.
    columns: Columns | None
    # The same node in the base. None for a new node, and for the base's own.
    before: "Subject | None"

    @property
    def project(self) -> Project:
        return self.side.project

    @cached_property
    def drift(self) -> Drift:
        if self.columns is None:
            return Drift({}, [], [])
        return compare(self.project.adapter, self.node, self.columns)

    @property
    def tests(self) -> list[Node]:
        return list(self.project.tests_of(self.node.id))

    @property
    def disabled_tests(self) -> list[Node]:
        return self.side.disabled_tests.get(self.node.id, [])

    def options(self, rule: str) -> Mapping[str, Any]:
        return self.case.settings.rules.get(rule, RuleSettings()).options
