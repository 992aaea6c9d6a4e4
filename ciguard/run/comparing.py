"""The data diff: compares what changed with its base, then the children of what differs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

from ciguard.backend.protocol import Side
from ciguard.deploy.relations import Relations, is_protected
from ciguard.diff.comparison import compare, count_rows
from ciguard.diff.options import diff_options
from ciguard.diff.pair import Comparison, NotComparableError, Pair, Query, Table
from ciguard.model.diff import Diff
from ciguard.model.errors import RenderError
from ciguard.model.facts import Facts, Likeness
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order, inlined_parents, table_parents, with_descendants
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.project import Node
from ciguard.model.settings import Settings
from ciguard.run.blame import clause
from ciguard.run.columns import read_columns
from ciguard.run.counterparts import Counterparts
from ciguard.run.pairs import Candidate, candidate, renamed_columns, words_of
from ciguard.run.results import why_not_built
from ciguard.run.second_build import Observed, SecondBuilds
from ciguard.selection.branches import edits_incremental_branch, edits_target_branch


@dataclass
class Comparer:
    """Its methods add what they learn to the facts that they are given."""

    change: Change
    settings: Settings
    progress: Progress
    counterparts: Counterparts
    # Whether `--expect-same` was given.
    expects_same: bool

    def __post_init__(self) -> None:
        self.likenesses = self.counterparts.likenesses
        self.allowance = self.counterparts.allowance
        # What was compared of each node, for a look at its rows.
        self.pairs: dict[str, Pair] = {}
        # The name of the ancestor with `diff: false`, for each node below one.
        self._opted_out_above: dict[str, str] = {}
        self._has_begun = False
        self._second_builds = SecondBuilds(self.counterparts, self.expects_same)
        # The nodes that are not exact, although no difference in their rows is known.
        self._alike: set[str] = set()
        self._is_last_round = False
        head, plan = self.change.head, self.change.plan
        self._comparable = []
        self._edited = set()
        for node in (head.nodes[node_id] for node_id in self.likenesses.affected):
            if node.has_rows and node.id in plan.base_ids and node.id not in plan.left_out:
                self._comparable.append(node.id)
                if any(part.id in plan.requeried for part in (node, *inlined_parents(head, node))):
                    self._edited.add(node.id)

    def compare_built(self, facts: Facts, obstacle: Gap | None) -> None:
        """Settle all that has been built, a level at a time, nearest to the change first."""
        while level := self._next_level(facts, obstacle):
            if not self._has_begun:
                self.progress.phase("Comparing the data with the base's")
                self._has_begun = True
            # The step that reads columns lists those that cannot be read.
            described = read_columns(self.counterparts.head, level, {}, facts.results)
            facts.add(Facts(columns=described.columns, compiled=described.compiled))
            for node_id in level:
                if node_id not in facts.columns:
                    self._leave_out(node_id, Why.NO_COLUMNS.gap(), facts)
            level = [node_id for node_id in level if node_id in facts.columns]
            base_ids = self.change.plan.base_ids
            with self.allowance.spending():
                self._count([node_id for node_id in level if node_id not in base_ids], facts)
                self._compare([node_id for node_id in level if node_id in base_ids], facts)

    def compare_the_rest(self, facts: Facts, obstacle: Gap | None) -> None:
        """Give what is left of the limit to the nodes that were put off."""
        self._is_last_round = True
        self.likenesses.put_off.clear()
        self.compare_built(facts, obstacle)

    def list_unbuilt(self, facts: Facts) -> None:
        """List the nodes that have no rows to compare, since they failed or were skipped."""
        project, planned = self.change.head, self.change.plan.nodes
        reasons = why_not_built(project, in_order(project, facts.results), facts.results)
        for node_id, reason in reasons.items():
            is_open = node_id in planned and self.likenesses.of(node_id) is None
            if is_open and project.nodes[node_id].has_rows:
                self._leave_out(node_id, reason, facts)

    def _next_level(self, facts: Facts, obstacle: Gap | None) -> list[str]:
        """Settle what needs no comparison, and give the nodes that are ready for one."""
        level: list[str] = []
        for node in (self.change.head.nodes[node_id] for node_id in self.likenesses.affected):
            self.likenesses.settle_without_rows(node)
            inherited = self.likenesses.of_parents(node)
            is_built = facts.results.get(node.id) == "pass"
            if self.likenesses.of(node.id) or inherited is None or not is_built:
                continue
            if inherited == "unknown" and not self.change.plan.nodes[node.id].changed:
                self._leave_out(node.id, obstacle or Why.PARENT_NOT_COMPARED.gap(), facts)
            elif reason := obstacle or self._opted_out(node):
                self._leave_out(node.id, reason, facts)
            elif self._can_wait(node):
                self.likenesses.put_off.add(node.id)
                self._alike.add(node.id)
            elif reason := self._admit(node, level):
                self._leave_out(node.id, reason, facts)
            else:
                level.append(node.id)
        return level

    def _can_wait(self, node: Node) -> bool:
        """Whether a node makes way for others, as nothing suggests that its rows differ."""
        if self._is_last_round or node.id in self._edited or node.id not in self._comparable:
            return False
        unsettled = sum(self.likenesses.of(node_id) is None for node_id in self._comparable)
        if self.allowance.has_room(unsettled + len(self.likenesses.put_off)):
            return False
        if self.likenesses.may_spare_below(node.id):
            return False
        parents = set(table_parents(self.change.head, node)) - self._alike
        return all(self.likenesses.of(parent) != "different" for parent in parents)

    def _admit(self, node: Node, admitted: Collection[str]) -> Gap | None:
        """Why the limits have no room for a node. The edited ones have theirs reserved."""
        if node.id not in self._comparable:
            return self.allowance.out_of_time()
        if node.id in self._edited:
            return self.allowance.admit()
        waiting = self._edited.difference(admitted)
        return self.allowance.admit(sum(self.likenesses.of(edited) is None for edited in waiting))

    def _opted_out(self, node: Node) -> Gap | None:
        """Below a node that opts out, a comparison would need that node's base version too."""
        if not diff_options(node).enabled:
            for below in with_descendants(self.change.head, [node.id]):
                self._opted_out_above.setdefault(below, node.name)
            return Why.OPTED_OUT.gap()
        if node.is_semantic:
            return Why.SEMANTIC.gap()
        if name := self._opted_out_above.get(node.id):
            return Why.OPTED_OUT_ABOVE.gap(name=name)
        return None

    def _count(self, ids: Collection[str], facts: Facts) -> None:
        head = self.counterparts.head
        jobs = {}
        for node_id in ids:
            table = Table(head.spelled(node_id), facts.columns[node_id])
            jobs[node_id] = partial(count_rows, node_id, table)
        for node_id, answer in head.run_jobs(jobs).items():
            if isinstance(answer, RenderError):
                self._leave_out(node_id, Why.COUNT_FAILED.gap(error=clause(answer)), facts)
            else:
                facts.diffs[node_id] = answer
                self.likenesses.settle({node_id: "different"})

    def _compare(self, ids: Collection[str], facts: Facts) -> None:
        if not ids:
            return
        base_ids = {node_id: self.change.plan.base_ids[node_id] for node_id in ids}
        prepared = self.counterparts.prepare(base_ids, facts)
        facts.add(self.counterparts.base.learned())
        for node_id, problem in prepared.problems.items():
            self._leave_out(node_id, problem, facts)
        ready = [node_id for node_id in ids if node_id not in prepared.problems]
        candidates = self._candidates(prepared.head, ready, facts)
        jobs = {node_id: partial(_compare, found) for node_id, found in candidates.items()}
        compared = {}
        for node_id, answer in prepared.head.run_jobs(jobs).items():
            if isinstance(answer, RenderError):
                self._leave_out(node_id, Why.COMPARISON_FAILED.gap(error=clause(answer)), facts)
            elif isinstance(answer, NotComparableError):
                # Both sides have the node, so its children can be compared.
                self._leave_out(node_id, answer.gap, facts, "different")
            else:
                compared[node_id] = answer
        observed = self._second_builds.observe(prepared.head, compared, facts)
        for node_id in compared:
            self._conclude(prepared.head, candidates[node_id], observed[node_id], facts)

    def _candidates(
        self, head: Side, ids: Collection[str], facts: Facts
    ) -> Mapping[str, Candidate]:
        renames = renamed_columns(self.change, head, ids, facts, self.settings)
        candidates = {}
        with head.one_connection():
            for node_id in ids:
                node, renamed = self.change.head.nodes[node_id], renames.get(node_id, ())
                try:
                    candidates[node_id] = candidate(
                        self.counterparts, head, node, facts, self.settings, renamed
                    )
                except RenderError as error:
                    self._leave_out(node_id, Why.SQL_UNREADABLE.gap(error=clause(error)), facts)
        return candidates

    def _conclude(self, head: Side, found: Candidate, observed: Observed, facts: Facts) -> None:
        pair, diff = observed.comparison.pair, observed.comparison.diff
        node = self.change.head.nodes[diff.node]
        varies = node.id in self._second_builds.varying
        if varies or not found.may_be_exact:
            self.likenesses.spare_nothing_below([node.id])
        if observed.doubt:
            self._leave_out(node.id, observed.doubt, facts, "different")
            if diff.status == "identical":
                return
        self.pairs[node.id] = pair
        if diff.status == "differs":
            doubt = self.counterparts.mixed_ages(head, node.id)
            if not varies and (hint := self._hint_on_order(head, node, diff, facts)):
                diff = replace(diff, hints=(*diff.hints, hint))
        else:
            doubt = self._doubt_about_sameness(node)
        if doubt:
            self._leave_out(node.id, doubt, facts)
            return
        facts.diffs[node.id] = diff
        self._alike.discard(node.id)
        likeness: Likeness = "close"
        # Only its children would show what other hooks make, or a name in another letter case.
        has_same_names = _names(pair.base) == _names(pair.head)
        if diff.status != "identical" or not has_same_names:
            likeness = "different"
        elif node.id in self.change.plan.reconfigured:
            likeness = "different"
            self._alike.add(node.id)
        elif observed.comparison.is_exact and found.may_be_exact and not varies:
            likeness = "exact"
        self.likenesses.settle({node.id: likeness})

    def _hint_on_order(self, head: Side, node: Node, diff: Diff, facts: Facts) -> str | None:
        """A tie may fall the same way in every build of one query, and another way in another."""
        rows, words = diff.rows, words_of(head, node)
        if rows.base != rows.head:
            has_other_rows_changed = rows.changed or (rows.added and rows.removed)
            if has_other_rows_changed and words.has("row_number"):
                return "It uses `row_number`, so rows that come or go may renumber the others."
            return None
        parents = [facts.diffs[parent] for parent in node.parents if parent in facts.diffs]
        if words.tie and all(parent.status != "differs" for parent in parents):
            return (
                f"It uses `{words.tie}`, so a tie may explain this, unless its `order by` leaves "
                "none."
            )
        return None

    def _doubt_about_sameness(self, node: Node) -> Gap | None:
        """Why equal rows here do not mean that production's will be equal."""
        head, base = self.change.head, self.counterparts.base.side.project
        plan = self.change.plan
        for part in (node, *inlined_parents(head, node)):
            planned = plan.nodes.get(part.id)
            if not (planned and planned.changed and part.id in plan.base_ids):
                continue
            old = base.nodes[plan.base_ids[part.id]]
            if edits_incremental_branch(head, base, part, old):
                return Why.EDIT_IS_INCREMENTAL.gap()
            if edits_target_branch(head, base, part, old):
                return Why.EDIT_IS_FOR_TARGET.gap(target=head.target)
        if is_protected(node) and Relations(self.change).predecessor(node) is None:
            return Why.HISTORY_LEFT.gap()
        if node.keeps_rows and node.config.get("incremental_strategy") == "microbatch":
            return Why.SAME_BATCHES.gap()
        if any(self.likenesses.of(parent) == "unknown" for parent in node.parents):
            return Why.SAME_BELOW_UNKNOWN.gap()
        return None

    def _leave_out(
        self, node_id: str, gap: Gap, facts: Facts, likeness: Likeness = "unknown"
    ) -> None:
        facts.unchecked.append(gap.at(node_id, "data"))
        self.likenesses.settle({node_id: likeness})


def _names(table: Table) -> list[str]:
    return [column.name for column in table.columns]


def _compare(found: Candidate, query: Query) -> Comparison | NotComparableError:
    """A guessed rename counts only if the column's values bear it out."""
    pair = found.pair
    try:
        comparison = compare(pair, query)
        refuted = found.guessed.intersection(column.name for column in comparison.diff.columns)
        if not refuted:
            return comparison
        base_names = {new: old for new, old in pair.base_names.items() if new not in refuted}
        return compare(replace(pair, base_names=base_names), query)
    except NotComparableError as error:
        return error
