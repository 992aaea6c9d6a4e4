"""Runs a changed `on-run-start` over what the base's has made, with the models that use that."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from ciguard.backend.protocol import Form, Side
from ciguard.deploy.in_place import hooks_of
from ciguard.deploy.needs import Break, Harm, NodeDeploy, break_finding
from ciguard.deploy.relations import STORED_QUERIES, is_dropped_with_a_parent
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import with_descendants
from ciguard.model.project import Node, Relation
from ciguard.run import blame
from ciguard.run.pairs import words_of
from ciguard.run.stages import Attempt, attempt, base_stage, head_stage, with_parents
from ciguard.run.state import RunState, Stage
from ciguard.run.tracks import AgainstFresh

# The side whose hooks run first, the models that are built then, and their form.
_Step = tuple[Stage, list[str], Form]


def rehearse_start_hooks(state: RunState, passed: Collection[str]) -> None:
    names = state.head.made_by_hooks()
    if not (state.plan.prepares_differently and names) or state.settings.hooks == "all":
        return
    nodes = map(state.nodes.__getitem__, passed)
    models = [node for node in nodes if node.kind == "model" and node.language == "sql"]
    readers = [node for node in models if any(map(words_of(state.head, node).names, names))]
    users = [node for node in models if hooks_of(node) or node in readers]
    # dbt runs no hook without a node.
    ids = [node.id for node in users or models[:1]]
    if not state.settings.rehearse:
        state.facts.unchecked += map(Why.REHEARSE_OFF.gap, ids)
    elif ids:
        state.progress.phase("Rehearsing on-run-start")
        _Rehearsal(state, ids).run(readers)


class _Rehearsal:
    """It has the three tracks of `tracks.py`, and all models of a track share its hooks."""

    def __init__(self, state: RunState, ids: list[str]) -> None:
        self._state = state
        self._ids = ids
        base = base_stage(state)
        base_ids = [state.plan.base_ids[each] for each in ids if each in state.plan.base_ids]
        if not base_ids:
            base_ids = [node.id for node in base.side.project.nodes.values() if node.has_rows][:1]
        self._head = head_stage(state, "hooked")
        self._old: _Step = (base, base_ids, "empty")
        self._new: _Step = (self._head, ids, "empty")

    def run(self, readers: list[Node]) -> None:
        before, first, second = self._runs("hooks", self._old, self._new, self._new)
        if before.run.hook_error:
            self._state.facts.unchecked.append(Why.NO_OLD_HOOKS.gap())
        elif first.run.hook_error:
            self._report_hook(first)
        elif not second.run.hook_error:
            failures = second.failures(self._ids) | first.failures(self._ids)
            self._report_models(failures)
            self._compare([node for node in readers if node.id not in failures], second.side)
        elif not self._twice().run.hook_error:
            self._report_hook(second)

    def _runs(self, area: str, *steps: _Step, after: Side | None = None) -> list[Attempt]:
        """Each step begins with its side's hooks, which find only what the steps before made."""
        runs = []
        for stage, ids, form in steps:
            ready = with_parents(self._state, stage, ids)
            side = stage.side.fork(self._state.scratch, area)
            side.start_over(after)
            runs.append(Attempt(side, side.build(ready, form)))
            after = side
        return runs

    def _twice(self) -> Attempt:
        return self._runs("hookstwice", self._old, self._old)[1]

    def _report_hook(self, failure: Attempt) -> None:
        finding = blame.hook_failure(failure.side, failure.run)
        message = f"{finding.message.rstrip('.')}. It does so on what an earlier run has made."
        fix = "Have the hook drop or alter what production already has, before it defines it anew."
        finding = replace(finding, rule="incremental-break", message=message, fix=fix)
        self._state.facts.failures.append(finding)

    def _report_models(self, failures: dict[str, Attempt]) -> None:
        """A model may also fail for want of rows, or on any second run, whatever the hooks do."""
        if not failures:
            return
        state = self._state
        [once] = self._runs("hooksown", self._new)
        without_hooks = once.side.fork(state.scratch, "hooksown").build(self._ids, "empty")
        [own] = self._runs("hooksown", self._new, after=once.side)
        undone = []
        for node_id, failure in failures.items():
            if own.run.passed(node_id):
                self._report(node_id, "fails after hooks", failure)
            elif not (once.run.passed(node_id) and without_hooks.passed(node_id)):
                state.facts.unchecked.append(Why.NO_FIRST_RUN.gap(node_id))
            elif not self._goes_with_a_parent(state.nodes[node_id]):
                undone.append(node_id)
        on_base = self._twice().failures(self._old[1]) if undone else {}
        for node_id in undone:
            if state.plan.base_ids.get(node_id) not in on_base:
                self._report(node_id, "undone by hooks", failures[node_id])

    def _goes_with_a_parent(self, node: Node) -> bool:
        """dbt misses no view that a parent's run would drop, but no parent is run here."""
        is_view = node.materialized in ("view", *STORED_QUERIES)
        return is_view and is_dropped_with_a_parent(self._state.change.head, node)

    def _compare(self, readers: list[Node], after: Side) -> None:
        """An old definition may outlast a hook, as under `if not exists`, and show only in rows."""
        state = self._state
        # One that keeps rows has been left an empty table here.
        ids = [node.id for node in readers if not node.keeps_rows]
        if not ids or state.options.empty:
            return
        [old] = self._runs("hooks", (self._head, ids, "real"), after=after)
        suspects = []
        for node_id in ids:
            if isinstance(is_unlike := self._is_unlike_fresh(old, node_id), Gap):
                self._list(node_id, is_unlike)
            elif is_unlike:
                suspects.append(node_id)
        if not suspects:
            return
        # A model may differ after any run, as one does that reads the hooks' log.
        _, own = self._runs("hooksrows", self._new, (self._head, ids, "real"))
        differing = []
        for node_id in suspects:
            if self._is_unlike_fresh(own, node_id):
                self._list(node_id, Why.FRESH_BUILDS_DIFFER.gap())
            elif old.run.passed(node_id):
                self._report(node_id, "differs after hooks")
                differing.append(node_id)
            else:
                self._report(node_id, "fails after hooks", old)
        self._build_below({node_id: old.side.sandbox_place(node_id) for node_id in differing})

    def _build_below(self, differing: Mapping[str, Relation]) -> None:
        state = self._state
        below = with_descendants(state.change.head, differing) - set(self._ids)
        if ids := [each for each in sorted(below) if state.facts.results.get(each) == "pass"]:
            step = attempt(state, self._head, "hooksbelow", ids, instead=differing)
            for node_id in step.failures(ids):
                if not step.is_over_budget(node_id):
                    self._report(node_id, "fails after hooks", step)

    def _is_unlike_fresh(self, step: Attempt, node_id: str) -> bool | Gap:
        if step.failures([node_id]) and not step.is_over_budget(node_id):
            return True
        if obstacle := step.obstacle(node_id, Why.NO_PARENT):
            return obstacle
        held = AgainstFresh(self._state, self._state.head, step.side, self._state.nodes[node_id])
        if any(held.column_losses()):
            return True
        rows = held.rows()
        return rows if isinstance(rows, Gap) else rows.differing > 0

    def _list(self, node_id: str, obstacle: Gap) -> None:
        gap = Why.RERUN_NOT_COMPARED.gap(node_id, obstacle=obstacle.reason)
        self._state.facts.unchecked.append(gap)

    def _report(self, node_id: str, harm: Harm, failure: Attempt | None = None) -> None:
        node, facts = self._state.nodes[node_id], self._state.facts
        broken = Break(harm, None if harm == "undone by hooks" else "migration")
        cause = blame.what_went_wrong(failure.side, node, failure.run) if failure else None
        facts.failures.append(break_finding(node, broken, cause))
        NodeDeploy(breaks=(broken,)).add_to(facts, node_id)
