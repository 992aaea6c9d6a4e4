"""Builds the base's version of what a change affects, for its columns or for its rows."""

from collections.abc import Callable, Collection, Iterable, Mapping, Set
from contextlib import suppress

from ciguard.backend.protocol import Form, Side
from ciguard.model.errors import RenderError
from ciguard.model.facts import CompiledModel, Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import ancestors_first, in_order, reachable, with_ancestors
from ciguard.model.plan import Plan
from ciguard.model.project import Relation
from ciguard.model.run import Run
from ciguard.model.views import same_as_view
from ciguard.run import blame
from ciguard.run.placement import BasePlacement
from ciguard.run.production import Production


def why_failed(side: Side, run: Run, attempt: str, among: Set[str] | None = None) -> Gap | None:
    """Say what failed first in a run, or first of these nodes. `attempt` leads the node's name."""
    if run.hook_error:
        return Why.ATTEMPT_HOOK_FAILED.gap(attempt=attempt)
    for node_id in in_order(side.project, run.outcomes):
        node = side.project.nodes[node_id]
        if run.passed(node_id) or (among is not None and node_id not in among):
            continue
        if refused := run.incidents.refused.get(node_id):
            return Why.ATTEMPT_STOPPED.gap(attempt=attempt, name=node.name, what=refused.what)
        cause, _ = blame.cause_and_location(side, node, run)
        return Why.ATTEMPT_FAILED.gap(attempt=attempt, name=node.name, error=blame.clause(cause))
    return None


class BaseBuild:
    """A renamed node has another id in the base. Every id here is the head's, but a `base_id`."""

    def __init__(
        self,
        head: Side,
        base: Side,
        plan: Plan,
        production: Callable[[], Production | None],
        form_for_rows: Form = "real",
        has_own_files: bool = False,
    ) -> None:
        self.side = base
        self.form_for_rows = form_for_rows
        # How many builds it has begun.
        self.builds = 0
        # Whether its data files differ from the head's, so that only its own build may read them.
        self.has_own_files = has_own_files
        self._head = head
        self._plan = plan
        self._known = Facts()
        self._learned = Facts()
        self._head_copies: dict[str, Relation] = {}
        self._placement = BasePlacement(base, production, self._head_copies)
        # The nodes whose columns need no further try.
        self._tried: set[str] = set()

    def build_rows(
        self,
        wanted: Mapping[str, str],
        unshared: Set[str],
        known: Facts,
        other_copies: Mapping[str, Relation],
    ) -> dict[str, Gap]:
        """Build these nodes as they really are, or a test's parents. Give why any of them failed.

        `wanted` has the base's id of each. It reads the head's copy of each parent that is not
        `unshared`, or one of `other_copies`.
        """
        base_ids = self._plan.base_ids
        self._follow_head(known, other_copies)
        self._set_differing(unshared)
        shared = base_ids.keys() - unshared
        self._placement.shared_base_ids = {base_ids[node_id] for node_id in shared}
        due = [base_id for base_id in wanted.values() if not self.has_built(base_id)]
        run = self._build(due, self.form_for_rows)
        problems = {}
        for node_id, base_id in wanted.items():
            old = self.side.project.nodes[base_id]
            needed = with_ancestors(self.side.project, [base_id])
            if problem := why_failed(self.side, run, "the base's build of", needed):
                problems[node_id] = problem
            elif self._reads_the_heads_files(needed):
                problems[node_id] = Why.ABSOLUTE_PATH.gap()
            elif old.is_test:
                continue
            elif node_id not in self._learned.base_columns:
                problems[node_id] = Why.NO_BASE_COLUMNS.gap()
            elif not old.is_ephemeral:
                self.side.read_at(base_id, self.side.sandbox_place(base_id))
            elif self.form_for_rows == "stored":
                problems[node_id] = Why.WAS_EPHEMERAL.gap()
        return problems

    def read_columns(self, ids: Collection[str], known: Facts) -> Facts:
        """Build what changed, as views, and go on to its children only while columns differ."""
        self._follow_head(known, {})
        self._placement.shared_base_ids = frozenset()
        ids = [node_id for node_id in ids if self._is_comparable(node_id)]
        scope = self._affected_ancestry(ids)
        # Until something is built, all that the change affects may differ.
        self._set_differing(scope)
        wave = self._untried(filter(self._may_differ_itself, scope)) or self._next_wave(scope)
        while wave:
            self._build([self._plan.base_ids[node_id] for node_id in wave], "columns")
            wave = self._next_wave(scope)
        # A node that no wave has come to has the same code, and parents with the same columns.
        for node_id in ids:
            if node_id not in self._tried:
                self._learned.base_columns[node_id] = known.columns[node_id]
        return self.learned()

    def learned(self) -> Facts:
        """All that its builds have shown so far."""
        facts = Facts()
        facts.add(self._learned)
        return facts

    def has_built(self, base_id: str) -> bool:
        return base_id in self._placement.built

    def _follow_head(self, known: Facts, other_copies: Mapping[str, Relation]) -> None:
        """Take note of what the head has by now."""
        self._known = known
        self._head_copies.clear()
        for node_id, base_id in self._plan.base_ids.items():
            place = self._head.place(node_id) or other_copies.get(node_id)
            if place and known.results.get(node_id) not in ("fail", "skipped"):
                self._head_copies[base_id] = place

    def _reads_the_heads_files(self, base_ids: Set[str]) -> bool:
        if not self.has_own_files:
            return False
        root = self._head.files.root.as_posix()
        return any(root in self.side.own_sql(base_id) for base_id in base_ids)

    def _next_wave(self, scope: list[str]) -> list[str]:
        """The untried children of the nodes whose columns differ."""
        differing = {node_id for node_id in self._tried if not self._has_same_columns(node_id)}
        self._set_differing(reachable(differing, self._head.project.children.__getitem__))
        return self._untried(self._next_below(differing, scope))

    def _is_comparable(self, node_id: str) -> bool:
        return node_id in self._plan.base_ids and node_id in self._known.columns

    def _affected_ancestry(self, ids: Collection[str]) -> list[str]:
        """These nodes and those of their ancestors that the change affects, parents first."""
        plan, nodes = self._plan, self._head.project.nodes
        # A source is only ever reviewed, but a change passes through it.
        passed_through = [parent for step in plan.nodes.values() for parent in step.via]
        affected = plan.left_out.union(plan.to_build, passed_through) - self._known.spared
        ancestry = ancestors_first(ids, lambda node_id: nodes[node_id].parents)
        return [node_id for node_id in ancestry if node_id in affected]

    def _set_differing(self, ids: Collection[str]) -> None:
        """Say which nodes may differ between the sides, for which no other copy will do."""
        base_ids = self._plan.base_ids
        self._placement.differing_base_ids = {
            base_ids[node_id] for node_id in ids if node_id in base_ids
        }

    def _untried(self, ids: Iterable[str]) -> list[str]:
        in_base = [node_id for node_id in ids if node_id in self._plan.base_ids]
        return [node_id for node_id in in_base if node_id not in self._tried]

    def _may_differ_itself(self, node_id: str) -> bool:
        """A node that reads rows while it compiles may take its columns from them."""
        step = self._plan.nodes.get(node_id)
        return step is None or step.changed or node_id in self._plan.querying

    def _has_same_columns(self, node_id: str) -> bool:
        if self._known.likeness.get(node_id) in ("exact", "close"):
            return True
        before = self._learned.base_columns.get(node_id, self._known.base_columns.get(node_id))
        return before is not None and before == self._known.columns.get(node_id)

    def _next_below(self, differing: Set[str], scope: list[str]) -> list[str]:
        """The children of these nodes. A view is free, so what is below one comes at once too."""
        nodes = self._head.project.nodes
        through = set(differing)
        below = []
        for node_id in scope:
            node = nodes[node_id]
            if node_id not in self._tried and not through.isdisjoint(node.parents):
                below.append(node_id)
                if same_as_view(node) or node.is_ephemeral:
                    through.add(node_id)
        return below

    def _build(self, base_ids: list[str], form: Form) -> Run:
        base_ids = [*self._placement.parents_to_build(base_ids), *base_ids]
        nodes = [self.side.project.nodes[base_id] for base_id in base_ids]
        nodes = [node for node in nodes if not node.is_test]
        runnable = [node.id for node in nodes if node.kind != "source" and not node.is_ephemeral]
        self.builds += len(runnable)
        self.side.clear(runnable)
        run = self.side.build(runnable, form)
        self._placement.built.update(filter(run.passed, runnable))
        with self.side.one_connection():
            for node in nodes:
                node_id = self._plan.head_ids.get(node.id)
                is_there = node.id not in runnable or run.passed(node.id)
                # What fails with its rows may still give its columns, as a view.
                if node_id and (is_there or form == "columns"):
                    self._tried.add(node_id)
                if node_id and is_there:
                    with suppress(RenderError):
                        self._describe(node_id, node.id)
        return run

    def _describe(self, node_id: str, base_id: str) -> None:
        kind = self.side.project.nodes[base_id].kind
        if kind != "function" and (columns := self.side.columns(base_id)):
            self._learned.base_columns[node_id] = columns
        if kind in ("model", "snapshot"):
            compiled = self.side.compile(base_id)
            parents = {}
            for parent, relation in compiled.parents.items():
                parents[self._plan.head_ids.get(parent, parent)] = relation
            self._learned.base_compiled[node_id] = CompiledModel(compiled.sql, parents)
