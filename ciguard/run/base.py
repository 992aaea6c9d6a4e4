"""Builds the base's version of what a change affects, for its rows or only for its columns.

Where rows are compared, each side comes from its own code, and both from inputs of one age.
A renamed node has another id in the base. Every id here is the head's, but a `base_id`.
"""

from collections.abc import Collection, Mapping, Set
from contextlib import nullcontext, suppress

from ciguard.backend.protocol import Form, Side
from ciguard.diff.comparison import can_compare
from ciguard.model.errors import RenderError
from ciguard.model.facts import CompiledModel, Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import ancestors_first, in_order, reachable, with_ancestors
from ciguard.model.project import Node, same_as_view
from ciguard.model.run import Run
from ciguard.run import blame
from ciguard.run.placement import place_for_head, place_for_stage
from ciguard.run.stages import runnable
from ciguard.run.state import RunState, Stage

# Views of the base give its columns at once, so they get this long even after `diff.timeout`.
_SECONDS_FOR_COLUMNS = 60


def obstacle(state: RunState) -> Gap | None:
    """Why no node of the base can be held against the head's, if that is so."""
    head, base = state.change.head, state.change.base
    assert base is not None
    if state.options.empty:
        return Why.EMPTY_RUN.gap()
    if not can_compare(head.adapter):
        return Why.NO_DIALECT.gap(adapter=head.adapter)
    if state.options.sample:
        for node_id, base_id in state.plan.base_ids.items():
            node, old = head.nodes[node_id], base.nodes[base_id]
            if node.config.get("event_time") != old.config.get("event_time"):
                return Why.EVENT_TIME_EDITED.gap(name=node.name)
    # One process runs both sides, and Python loads a module only once.
    if head.plugin_files != base.plugin_files:
        return Why.PLUGIN_EDITED.gap()
    modules = {path for path in state.changed_paths if path.endswith(".py")}
    if modules and state.reads_any(modules - {node.path for node in head.nodes.values()}):
        return Why.MODULE_EDITED.gap()
    if state.plan.prepares_differently:
        if state.settings.hooks == "all":
            return Why.START_FOR_HEAD_ALONE.gap()
        if any(gap.why is Why.START_HOOK_SKIPPED for gap in state.facts.unchecked):
            return Why.START_EDITED.gap()
    return None


def build_both_sides(state: RunState, base_ids: Mapping[str, str]) -> tuple[Side, dict[str, Gap]]:
    """Give the side on which to read the head's nodes, and why any cannot be had on both.

    `base_ids` has the base's id of each node, by the head's.
    """
    head, problems = _fresh_head(state, base_ids)
    wanted = {node_id: base_ids[node_id] for node_id in base_ids if node_id not in problems}
    return head, problems | build_base_rows(state, wanted)


def _fresh_head(state: RunState, ids: Collection[str]) -> tuple[Side, dict[str, Gap]]:
    """A table that `test` kept from an earlier run stems from older inputs than the base's.

    Such a table, and all that was built on it, is built once more in an area of its own,
    unless the base's table was kept with it.
    """
    current = state.built_now | state.paired
    stale: dict[str, Node] = {}
    for node in map(state.nodes.__getitem__, state.unshared_ancestry(ids)):
        is_kept = node.has_rows and node.id not in current
        if is_kept or not stale.keys().isdisjoint(node.parents):
            stale[node.id] = node
    if not stale:
        return state.head, {}
    side = state.head.fork(state.for_comparing, "fresh")
    for node_id, place in state.fresh_places.items():
        if node_id in state.refreshed or not side.place(node_id):
            side.read_at(node_id, place)
    due = [each for each in stale if stale[each].has_rows and each not in state.refreshed]
    due = [*place_for_head(state, side, due), *due]
    fresh = Stage(side)
    run = fresh.build(due)
    state.allowance.builds += len(due)
    state.refreshed.update(fresh.copies)
    for node_id in state.nodes.keys() - fresh.failed:
        if read_at := side.place(node_id):
            state.fresh_places[node_id] = read_at
    if failure := why_failed(side, run, "a second build of"):
        return side, {node_id: failure for node_id in stale if node_id in ids}
    return side, {}


def build_base_rows(state: RunState, base_ids: Mapping[str, str]) -> dict[str, Gap]:
    """Build these nodes as they really are, or a test's parents. Give why any of them failed."""
    base = state.base
    unshared = {node_id for node_id in state.affected if not state.is_shared(node_id)}
    due = [base_id for base_id in base_ids.values() if base_id not in base.copies]
    run = _build(state, due, unshared, base.form)
    state.allowance.builds += len(run.outcomes)
    problems, root = {}, state.head.files.root.as_posix()
    for node_id, base_id in base_ids.items():
        old = base.side.project.nodes[base_id]
        needed = with_ancestors(base.side.project, [base_id])
        if problem := why_failed(base.side, run, "main's build of", needed):
            problems[node_id] = problem
        elif state.base_has_own_files and any(root in base.side.own_sql(each) for each in needed):
            problems[node_id] = Why.ABSOLUTE_PATH.gap()
        elif old.is_test:
            continue
        elif node_id not in state.facts.base_columns:
            problems[node_id] = Why.NO_BASE_COLUMNS.gap()
        elif not old.is_ephemeral:
            base.side.read_at(base_id, base.side.sandbox_place(base_id))
        elif state.options.sample:
            problems[node_id] = Why.EPHEMERAL_UNSAMPLED.gap()
        elif base.form == "stored":
            problems[node_id] = Why.WAS_EPHEMERAL.gap()
    return problems


def why_failed(side: Side, run: Run, attempt: str, among: Set[str] | None = None) -> Gap | None:
    """Say what failed first in a run, or first of these nodes. `attempt` leads the node's name."""
    if run.hook_error:
        return Why.ATTEMPT_HOOK_FAILED.gap(attempt=attempt)
    tried = run.outcomes.keys() if among is None else run.outcomes.keys() & among
    failed = in_order(side.project, [node_id for node_id in tried if not run.passed(node_id)])
    if not failed:
        return None
    node = side.project.nodes[failed[0]]
    if refused := run.incidents.refused.get(node.id):
        return Why.ATTEMPT_STOPPED.gap(attempt=attempt, name=node.name, what=refused.what)
    cause, _ = blame.cause_and_location(side, node, run)
    return Why.ATTEMPT_FAILED.gap(attempt=attempt, name=node.name, error=blame.clause(cause))


def read_base_columns(state: RunState) -> None:
    """Those of each planned node that was built, and whose own columns are known."""
    facts = state.facts
    ids = []
    for node_id in state.plan.to_build:
        is_built = facts.results.get(node_id) == "pass" and node_id not in facts.spared
        if is_built and node_id in state.plan.base_ids and node_id in facts.columns:
            ids.append(node_id)
    if facts.base_columns.keys() >= set(ids):
        return
    state.progress.phase("Reading the columns as they were before the change")
    with state.allowance.spending(_SECONDS_FOR_COLUMNS) if state.compares else nullcontext():
        tried = _follow_columns(state, ids)
    # A node that was not tried has the same code, and parents with the same columns.
    for node_id in set(ids) - tried:
        facts.base_columns[node_id] = facts.columns[node_id]


def _follow_columns(state: RunState, ids: Collection[str]) -> set[str]:
    """Build what changed, as views, and go on to its children only while their columns differ."""
    plan, children = state.plan, state.change.head.children
    differing: Set[str] = state.altered | set(ids)
    ancestry = ancestors_first(ids, lambda node_id: state.nodes[node_id].parents)
    scope = [node_id for node_id in ancestry if node_id in differing]
    tried = {plan.head_ids[base_id] for base_id in state.base.copies.keys() & plan.head_ids.keys()}
    # A node that reads rows while it compiles may take its columns from them.
    wave = []
    for node_id in scope:
        if node_id not in plan.nodes or state.is_changed(node_id) or node_id in plan.querying:
            wave.append(node_id)
    while True:
        due = [plan.base_ids[each] for each in wave if each in plan.base_ids and each not in tried]
        run = _build(state, due, differing, "columns")
        tried.update(plan.head_ids[each] for each in {*due, *run.outcomes} & plan.head_ids.keys())
        reshaped = {node_id for node_id in tried if not _has_same_columns(state.facts, node_id)}
        differing = reachable(reshaped, children.__getitem__)
        wave = _next_below(state, reshaped, [node_id for node_id in scope if node_id not in tried])
        if plan.base_ids.keys().isdisjoint(wave):
            return tried


def _has_same_columns(facts: Facts, node_id: str) -> bool:
    if facts.likeness.get(node_id) in ("exact", "close"):
        return True
    before = facts.base_columns.get(node_id)
    return before is not None and before == facts.columns.get(node_id)


def _next_below(state: RunState, reshaped: Set[str], untried: list[str]) -> list[str]:
    """The children of these nodes. A view is free, so what is below one comes at once too."""
    through = set(reshaped)
    below = []
    for node in map(state.nodes.__getitem__, untried):
        if not through.isdisjoint(node.parents):
            below.append(node.id)
            if same_as_view(node) or node.is_ephemeral:
                through.add(node.id)
    return below


def _build(state: RunState, base_ids: list[str], differing: Set[str], form: Form) -> Run:
    base = state.base
    base_ids = [*place_for_stage(state, base, base_ids, differing), *base_ids]
    nodes = [base.side.project.nodes[base_id] for base_id in base_ids]
    nodes = [node for node in nodes if not node.is_test]
    due = runnable(nodes)
    run = base.build(due, form)
    with base.side.one_connection():
        for node in nodes:
            if node.id in state.plan.head_ids and (node.id not in due or run.passed(node.id)):
                with suppress(RenderError):
                    _describe(state, node)
    return run


def _describe(state: RunState, old: Node) -> None:
    side, head_ids = state.base.side, state.plan.head_ids
    if old.kind != "function" and (columns := side.columns(old.id)):
        state.facts.base_columns[head_ids[old.id]] = columns
    if old.kind in ("model", "snapshot"):
        compiled = side.compile(old.id)
        parents = {head_ids.get(each, each): place for each, place in compiled.parents.items()}
        state.facts.base_compiled[head_ids[old.id]] = CompiledModel(compiled.sql, parents)
