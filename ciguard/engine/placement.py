"""Decides where a run reads each node that it does not build itself."""

from collections.abc import Collection, Set
from functools import cached_property

from ciguard.changes.graph import reachable
from ciguard.changes.parents import needed_parents
from ciguard.engine.engine import Engine
from ciguard.engine.personal import Ledger
from ciguard.engine.production import Production, UnreadableError, find_production
from ciguard.engine.stage import Stage
from ciguard.facts import Facts
from ciguard.findings import Unchecked
from ciguard.plan import Plan


class Placement:
    def __init__(
        self, engine: Engine, stage: Stage, plan: Plan, facts: Facts, ledger: Ledger | None
    ) -> None:
        self.deferred: set[str] = set()
        self._engine = engine
        self._stage = stage
        self._plan = plan
        self._facts = facts
        self._ledger = ledger
        self._affected = plan.left_out.union(plan.to_build)

    @cached_property
    def production(self) -> Production | None:
        try:
            return find_production(self._engine, self._stage.warehouse)
        except UnreadableError as error:
            self._facts.notices.append(f"Unchanged parents were built, because {error}.")
            return None

    def parents_to_build(self, ids: Collection[str]) -> dict[str, str]:
        """Those that are nowhere to be read. The others get their place on the stage."""
        project = self._stage.project
        # A unit test runs in its model's schema, which must not be production's.
        tested = {
            parent
            for each in ids
            if project.nodes[each].kind == "unit_test"
            for parent in project.nodes[each].parents
        }
        rebuilt = set(ids)

        def available(wanted: Collection[str]) -> Set[str]:
            found = {each for each in wanted if self._find(each, rebuilt, each in tested)}
            rebuilt.update(set(wanted) - found)
            return found

        parents = needed_parents(project, ids, available)
        self._find_sources([*ids, *parents])
        return parents

    def _find(self, node_id: str, rebuilt: Set[str], in_sandbox: bool) -> bool:
        stage = self._stage
        if node_id in stage.places and not (in_sandbox and node_id in self.deferred):
            return True
        if self._ledger and self._ledger.reusable(node_id, self._plan.fingerprints, rebuilt):
            stage.places[node_id] = stage.sandbox_place(node_id)
            return True
        if in_sandbox or node_id in self._affected:
            return False
        if not self.production or not self.production.has(node_id):
            return False
        if difference := self.production.outdated(node_id):
            reason = f"{difference}, unlike the base, so this parent was built and not read there"
            self._facts.unchecked.append(Unchecked(node_id, "production", reason))
            return False
        stage.places[node_id] = self.production.places[node_id]
        self.deferred.add(node_id)
        return True

    def _find_sources(self, ids: Collection[str]) -> None:
        nodes = self._stage.project.nodes
        read = reachable(
            (parent for each in ids for parent in nodes[each].parents),
            lambda each: nodes[each].parents if nodes[each].is_ephemeral else (),
        )
        changed = {each for step in self._plan.steps.values() for each in step.via}
        for node_id in read:
            if nodes[node_id].kind != "source" or nodes[node_id].parents or not self.production:
                continue
            # Production's place for a changed source is the base's, and would hide the edit.
            if node_id not in changed and self.production.has(node_id):
                self._stage.places[node_id] = self.production.places[node_id]
            elif place := self.production.source_after_change(node_id):
                self._stage.places[node_id] = place
