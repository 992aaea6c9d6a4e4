"""`ciguard docs`: make the YAML match the real columns."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ciguard.backend.entry import open_backend
from ciguard.backend.protocol import Backend
from ciguard.columns.drift import drift_of
from ciguard.columns.tracing import carriers, exposed_nodes, trace
from ciguard.commands import Output
from ciguard.gate import Gate, find_change
from ciguard.model.errors import CiguardError
from ciguard.model.facts import Facts
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.project import Node, Project
from ciguard.model.report import Unchecked
from ciguard.model.settings import Settings
from ciguard.model.wording import listing
from ciguard.reports.escaping import for_log
from ciguard.rules.catalog import RULES
from ciguard.rules.judge import judge
from ciguard.rules.scope import applies
from ciguard.rules.waivers import is_waived
from ciguard.run.base import read_base_columns
from ciguard.run.columns import inspect, read_parents_columns
from ciguard.selection.planner import make_plan
from ciguard.shortcuts.idle import active_paths
from ciguard.sync.advice import Policy, among
from ciguard.sync.entry_places import with_adopted_entries
from ciguard.sync.updates import place, updates
from ciguard.workspace.files import write_atomically
from ciguard.workspace.workspace import Workspace

_NOTHING_COUNTS = "The change leaves nothing to mend. Model names or --all mend older faults too."


def run(workspace: Workspace, progress: Progress, check: bool, prune: bool, types: bool) -> Output:
    # By default, only what counts against the change is mended.
    mends_all = workspace.options.all or bool(workspace.options.models)
    with open_backend(workspace, progress) as backend:
        affected = find_change(backend, workspace)
        change = _with_base(backend, workspace, affected) if workspace.options.all else affected
        change = with_adopted_entries(change)
        ids = _nodes_to_document(workspace, replace(affected, head=change.head))
        facts = Facts()
        if ids:
            facts = _inspect(Gate(workspace, progress, backend, change), ids, mends_all)
    root = workspace.repository.root
    policy = _policy(change.head, workspace.settings, prune)
    if not mends_all:
        policy = replace(policy, counts=among(judge(change, facts, workspace.settings).findings))
    if types:
        # The change has altered these itself, in their code or in their YAML.
        touched = {each for each, node in change.plan.nodes.items() if node.changed or not node.via}
        policy = replace(policy, typed=ids if mends_all else touched)
    found = updates(change.head, facts, ids, policy, partial(_read, root))
    findings = list(facts.failures)
    diffs: list[str] = []
    notices: list[str] = []
    left_over: list[str] = []
    for update in found:
        if check:
            diffs += update.diff()
        elif update.done:
            write_atomically(root / update.path, update.after.encode())
            notices += update.summary()
        findings += update.findings(is_written=not check)
        left_over += update.left_over(is_written=not check)
    report = replace(
        workspace.blank_report("docs"),
        target=change.head.target,
        findings=tuple(findings),
        unchecked=Unchecked.each_once((*affected.plan.unchecked, *facts.unchecked)),
        notices=tuple(notices),
    )
    said = [*notices, *left_over, *_unseen(change.head, facts, report.unchecked)]
    # The diff alone is not escaped, so that git can apply it.
    lines = [*diffs, *map(for_log, said)]
    if not ids:
        lines.append("The change affects no model. `ciguard docs --all` looks at every one.")
    elif not found and ids <= facts.columns.keys():
        lines.append("The YAML matches the columns." if mends_all else _NOTHING_COUNTS)
    return Output("\n".join(lines), report)


def _with_base(backend: Backend, workspace: Workspace, everything: Change) -> Change:
    """Add the base to a change made by --all, if there is one: only a base shows renames."""
    try:
        changes = workspace.changes
        base = backend.base() if any(active_paths(workspace, changes.paths)) else None
    except CiguardError:
        return everything
    if base is None:
        return everything
    return Change(everything.head, base, make_plan(everything.head, base, renames=changes.renames))


def _nodes_to_document(workspace: Workspace, change: Change) -> set[str]:
    """Return the nodes that are affected, or that a new sensitive mark upstream reaches."""
    ids = set(change.plan.nodes)
    if not workspace.options.models:
        ids |= exposed_nodes(change, workspace.settings)
    return {node_id for node_id in ids if _has_columns_to_mend(change.head.nodes[node_id])}


def _has_columns_to_mend(node: Node) -> bool:
    if not node.owned:
        return False
    if node.kind == "seed":
        return bool(node.yaml_path)
    return node.kind in ("model", "snapshot")


def _inspect(gate: Gate, ids: set[str], mends_all: bool) -> Facts:
    """Learn the columns and the SQL of these nodes, and the columns of their parents."""
    head, facts = gate.change.head, gate.facts
    to_inspect = ids | carriers(head, gate.workspace.settings.sensitive_key, ids)
    with gate.on_warehouse() as state:
        inspect(state, to_inspect, is_only_build=True)
        read_parents_columns(state, state.head, set(facts.compiled))
        # The base tells new debt from old, and whether a stale column was renamed.
        if not mends_all or _has_stale_columns(head, ids, facts):
            read_base_columns(state)
    if not mends_all:
        facts.add(trace(gate.change, facts, gate.workspace.settings))
    return facts


def _has_stale_columns(project: Project, ids: set[str], facts: Facts) -> bool:
    for node_id in ids & facts.columns.keys():
        if drift_of(project.adapter, project.nodes[node_id], facts.columns[node_id]).stale:
            return True
    return False


def _policy(project: Project, settings: Settings, prune: bool) -> Policy:
    """Tell the YAML's edits what the settings and the waivers ask for."""

    def is_on(rule: str, node: Node) -> bool:
        return applies(RULES[rule], settings, project, node.path)

    def waived(node: Node, rule: str, column: str | None) -> bool:
        # A team that does not enforce its docs still wants them written, but not its marks.
        unwanted = rule == "sensitive-unmarked" and not is_on(rule, node)
        return unwanted or is_waived(node, rule, column)

    return Policy(settings.sensitive_key, waived, prune, partial(is_on, "yaml-per-model"))


def _read(root: Path, path: str) -> str | None:
    file = root / path
    return file.read_bytes().decode() if file.exists() else None


def _unseen(project: Project, facts: Facts, unchecked: tuple[Unchecked, ...]) -> Iterator[str]:
    """Yield the lines that name the nodes whose columns could not be had, and say why."""
    for failure in facts.failures:
        yield f"{place(failure.path, failure.line)}  {failure.rule}: {failure.message}"
    names_by_reason = defaultdict(list)
    for gap in unchecked:
        node = project.nodes.get(gap.node or "")
        if node and gap.check in ("columns", "build"):
            names_by_reason[gap.reason].append(node.name)
    for reason, names in names_by_reason.items():
        yield f"Not looked at: {listing(names)} ({reason})"
