"""Builds a node once more, to tell what varies by itself from what the change does.

The head is built before the base and again after it, so that even a row which arrives in a source
meanwhile shows between its two builds.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from functools import partial

from ciguard.backend.protocol import Side
from ciguard.diff.pair import Comparison, NotComparableError, Query, Table
from ciguard.diff.variation import Steady, compare_steady
from ciguard.model.diff import Diff
from ciguard.model.errors import RenderError
from ciguard.model.facts import Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import inlined_parents, reachable, table_parents
from ciguard.model.project import Node
from ciguard.model.wording import listing
from ciguard.run.counterparts import Counterparts
from ciguard.run.pairs import renamed_schemas, words_of
from ciguard.run.unedited import unedited_columns

# Where no verdict hangs on it, a second build may take this long.
_CHEAP_SECONDS = 60
_NOT_BUILT_AGAIN = "A second build, which would show what varies by itself, could not be had."


@dataclass(frozen=True)
class Observed:
    comparison: Comparison
    # Why the node cannot be called identical, even if all that holds still is equal.
    doubt: Gap | None = None


@dataclass
class SecondBuilds:
    counterparts: Counterparts
    # Whether `--expect-same` was given.
    expects_same: bool
    # The nodes whose two builds differ.
    varying: set[str] = field(default_factory=set)

    def observe(
        self, head: Side, compared: Mapping[str, Comparison], facts: Facts
    ) -> dict[str, Observed]:
        """What holds of each comparison, once the nodes that call for it are built again."""
        nodes = head.project.nodes
        observed = {node_id: Observed(first) for node_id, first in compared.items()}
        due = []
        for node_id, first in compared.items():
            if self._is_due(head, nodes[node_id], first.diff, facts):
                due.append(node_id)
        if not due:
            return observed
        second, built = self.counterparts.build_again(head, due)
        jobs = {}
        for node_id in built.intersection(due):
            try:
                table = Table(second.spelled(node_id), second.columns(node_id))
            except RenderError:
                continue
            first = compared[node_id]
            schemas = {}
            if first.pair.head_schemas:
                schemas = renamed_schemas(head, second, {other: other for other in built})
            jobs[node_id] = partial(_compare_steady, first, table, schemas)
        answers = head.run_jobs(jobs)
        for node_id in due:
            answer, first = answers.get(node_id), compared[node_id]
            if isinstance(answer, Steady):
                observed[node_id] = self._judge(head, nodes[node_id], answer, facts)
            elif isinstance(answer, NotComparableError):
                self.varying.add(node_id)
                doubt = Why.VARIES.gap(cause=self._cause(head, nodes[node_id]))
                observed[node_id] = Observed(_as_identical(first), doubt)
            elif first.diff.status == "differs":
                observed[node_id] = Observed(_with_hint(first, _NOT_BUILT_AGAIN))
        return observed

    def _is_due(self, head: Side, node: Node, diff: Diff, facts: Facts) -> bool:
        if node.kind == "seed":
            return False
        differs = diff.status == "differs"
        if self.expects_same and diff.status != "identical":
            return True
        # Such a difference leads to the advice to refresh, which discards a history.
        if differs and node.materialized == "incremental":
            return True
        to_build = self.counterparts.to_build_again([node.id])
        if sum(facts.seconds.get(node_id, 0) for node_id in to_build) >= _CHEAP_SECONDS:
            return False
        if differs and self._varying_parents(head, node):
            return True
        planned = self.counterparts.change.plan.nodes
        parts = (node, *inlined_parents(head.project, node))
        is_edited = any(part.id in planned and planned[part.id].changed for part in parts)
        if differs and is_edited and node.materialized != "view":
            return True
        return self._chance(head, node) is not None

    def _judge(self, head: Side, node: Node, steady: Steady, facts: Facts) -> Observed:
        comparison = steady.comparison
        if not steady.varies:
            return Observed(comparison)
        self.varying.add(node.id)
        if steady.has_other_shape and comparison.is_reordered:
            return Observed(_as_identical(comparison), Why.COLUMNS_MOVE.gap())
        cause = self._cause(head, node, steady.rows)
        doubt = None
        if steady.rows:
            rows = steady.rows.rows
            count = rows.differing if steady.rows.key else max(rows.added or 0, rows.removed or 0)
            found = "1 row" if count == 1 else f"{count:,} rows"
            doubt = Why.ROWS_VARY.gap(count=found, cause=cause)
            fate = "Those were set aside." if steady.rows.key else "Those count here too."
            hint = f"Two builds of it differ in {found}, {cause}. {fate}"
            comparison = _with_hint(comparison, hint)
        excused: Set[str] = set()
        if steady.columns:
            alike = steady.columns - steady.otherwise_spread
            excused = unedited_columns(self.counterparts, head, node, alike, facts)
        if edited := steady.columns - excused:
            names = listing(f"`{name}`" for name in edited)
            doubt = Why.COLUMNS_VARY.gap(columns=names, cause=cause)
            ignored = [column for column in comparison.diff.ignored if column.name not in edited]
            comparison = replace(comparison, diff=replace(comparison.diff, ignored=tuple(ignored)))
        elif comparison.diff.status == "differs":
            doubt = None
        return Observed(comparison, doubt)

    def _cause(self, head: Side, node: Node, rows: Diff | None = None) -> str:
        if parents := self._varying_parents(head, node):
            return f"as it reads {listing(parents)}, whose builds differ too"
        if chance := self._chance(head, node):
            return f"probably because of `{chance}`"
        is_resized = rows is not None and rows.rows.base != rows.rows.head
        if not is_resized and (tie := words_of(head, node).tie):
            return f"probably because of a tie in `{tie}`"
        if is_resized:
            return "probably because a source is being loaded"
        return "perhaps because a source is being loaded, or a function reads the clock"

    def _varying_parents(self, head: Side, node: Node) -> list[str]:
        parents = self.varying.intersection(table_parents(head.project, node))
        return [head.project.nodes[parent_id].name for parent_id in parents]

    def _chance(self, head: Side, node: Node) -> str | None:
        """The function of chance that the node calls, or that a view which it reads does."""
        nodes = head.project.nodes

        def evaluated_parents(child_id: str) -> list[str]:
            parents = map(nodes.__getitem__, nodes[child_id].parents)
            evaluated = ("view", "ephemeral", "function")
            return [parent.id for parent in parents if parent.materialized in evaluated]

        for part_id in sorted(reachable([node.id], evaluated_parents)):
            if chance := words_of(head, nodes[part_id]).chance:
                return chance
        return None


def _compare_steady(
    first: Comparison, second_build: Table, schemas: Mapping[str, str], query: Query
) -> Steady | NotComparableError:
    try:
        return compare_steady(first, second_build, schemas, query)
    except NotComparableError as error:
        return error


def _with_hint(comparison: Comparison, hint: str) -> Comparison:
    diff = replace(comparison.diff, hints=(*comparison.diff.hints, hint))
    return replace(comparison, diff=diff)


def _as_identical(comparison: Comparison) -> Comparison:
    """No difference stands. With its doubt, such a node is listed as not compared."""
    return replace(comparison, diff=replace(comparison.diff, status="identical"))
