"""Splits a build into waves, so that what follows an identical result need not be built."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field
from typing import Literal

from ciguard.model.graph import ancestors_first, reachable
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project
from ciguard.model.report import Result
from ciguard.run.likeness import Likenesses

Fate = Literal["build", "spare", "wait"]


@dataclass
class Wave:
    to_build: list[str] = field(default_factory=list)
    spared: list[str] = field(default_factory=list)
    # dbt would skip these, because of a failure in an earlier wave.
    skipped: list[str] = field(default_factory=list)


class Waves:
    """Each wave has all that is sure to be built, which keeps dbt's threads busy."""

    def __init__(self, change: Change, due: Collection[str], likenesses: Likenesses) -> None:
        self.pending = set(due)
        self._change = change
        self._likenesses = likenesses
        nodes = change.head.nodes
        self._ancestry = ancestors_first(due, lambda node_id: nodes[node_id].parents)
        self._spared: set[str] = set()

    def take_next(self, results: Mapping[str, Result]) -> Wave:
        """Decide on all the pending nodes that need not wait for a comparison."""
        project = self._change.head
        blocked = blocked_by_failures(project, results)
        wave = Wave()
        waiting: set[str] = set()
        for node in (project.nodes[node_id] for node_id in self._ancestry):
            is_pending = node.id in self.pending
            if is_pending and node.id in blocked:
                wave.skipped.append(node.id)
            elif not waiting.isdisjoint(node.parents):
                waiting.add(node.id)
            elif not is_pending:
                self._likenesses.settle_without_rows(node)
            elif (fate := self._fate(node)) == "build":
                wave.to_build.append(node.id)
            elif fate == "wait":
                waiting.add(node.id)
            else:
                wave.spared.append(node.id)
                self._spared.add(node.id)
                self._likenesses.settle({node.id: "exact"})
        # Only nodes in a cycle wait for each other, and dbt must see those to refuse them.
        if self.pending <= waiting:
            wave.to_build = [node_id for node_id in self._ancestry if node_id in self.pending]
            waiting.clear()
        self.pending &= waiting
        return wave

    def _fate(self, node: Node) -> Fate:
        may_be_spared = self._may_spare_test if node.is_test else self._likenesses.may_be_spared
        if not may_be_spared(node):
            return "build"
        if self._likenesses.of_parents(node) is None:
            return "wait"
        return "spare"

    def _may_spare_test(self, test: Node) -> bool:
        """A test whose parents were all built runs with them, since that costs no other build."""
        planned = self._change.plan.nodes[test.id]
        if planned.changed or self._spared.isdisjoint(test.parents):
            return False
        if self._likenesses.inlines_a_change(test):
            return False
        return all(self._likenesses.of(parent) in ("exact", None) for parent in test.parents)


def blocked_by_failures(project: Project, results: Mapping[str, Result]) -> Set[str]:
    """What `dbt build` skips: all below a failed node, or below every parent of a failed test."""
    children = project.children.__getitem__
    first_blocked: set[str] = set()
    for node_id, result in results.items():
        node = project.nodes[node_id]
        if node.kind == "test" and result == "fail" and node.parents:
            below_each = [reachable(children(parent), children) for parent in node.parents]
            below_all = set.intersection(*below_each)
            first_blocked.update(below for below in below_all if not project.nodes[below].is_test)
        elif result in ("fail", "skipped") and not node.is_empty:
            first_blocked.update(children(node_id))
    return reachable(first_blocked, children)
