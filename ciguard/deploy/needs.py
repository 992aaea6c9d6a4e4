"""What a run has learned of each node's deploy, and the findings and the section made of it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from ciguard.deploy.command import deploy_commands
from ciguard.deploy.relations import Relations, relation_name
from ciguard.model.diff import RowCounts
from ciguard.model.facts import Facts
from ciguard.model.graph import in_order
from ciguard.model.plan import Change
from ciguard.model.project import Node
from ciguard.model.report import Cure, Deploy, Finding, LeftBehind, Severity
from ciguard.model.restoring import restore
from ciguard.model.wording import count, joined

OldResult = Literal["pass", "fail", "error"]
Harm = Literal[
    "run fails",
    "test fails",
    "child fails",
    "unit test fails",
    "fails after hooks",
    "differs after hooks",
    "undone by hooks",
    "fails on the base",
    "column missing",
    "column kept",
    "column lost",
    "column emptied",
    "old type",
    "columns swapped",
    "old query",
    "old rows",
    "rows missing",
    "rows repeated",
    "rule missing",
    "rule kept",
    "rule repeated",
    "rerun",
    "appends",
]
# What happens, for the harms that are errors and for those that are warnings.
_ERRORS: dict[Harm, str] = {
    "run fails": "{name} builds once, but its next run fails",
    "test fails": "{name} builds once, but after its next run the test {detail} fails",
    "child fails": "{name} builds once, but after its next run {detail} does not build",
    "unit test fails": "`dbt build` runs the unit test {detail} before {name}, and it fails on "
    "what production has",
    "fails after hooks": "{name} fails on what main's `on-run-start` has made in production",
    "undone by hooks": "{name} builds once, but fails once `on-run-start` has run again",
    "rerun": "With no new rows in its sources, another run of {name} {detail}",
}
_WARNINGS: dict[Harm, str] = {
    "differs after hooks": "{name} gives other columns or rows on what main's `on-run-start` has "
    "made in production",
    "fails on the base": "A second run of {name} fails, as it does on main",
    "column missing": "The next run of {name} silently leaves out the new column `{column}`",
    "column kept": "The next run of {name} keeps the removed column `{column}`",
    "column lost": "The next run of {name} silently leaves out `{column}`, or keeps its old type",
    "column emptied": "The next run of {name} adds the renamed column `{column}` as a new one, "
    "which is null in the old rows",
    "old type": "The next run of {name} casts `{column}` back to {detail}, which may fail or "
    "change values",
    "columns swapped": "The next run of {name} loads its columns by their old positions",
    "old query": "dbt only refreshes {name}, so production would never apply its new query",
    "old rows": "The change alters rows that {name} already has, so production will mix both "
    "definitions",
    "rows missing": "The next run of {name} does not add all the rows that a fresh build has",
    "rows repeated": "The next run of {name} does not recognize rows that it already has, and "
    "adds them again",
    "rule missing": "Production's next runs of {name} leave it without its {detail}",
    "rule kept": "Production's next runs of {name} leave it with the removed {detail}",
    "rule repeated": "Production's next runs of {name} give it another {detail}",
    "appends": "{name} has neither a unique_key nor an is_incremental() filter, so with no new "
    "rows in its sources, another run {detail}",
}
_OTHER_WAYS: dict[Harm, str] = {
    "run fails": "Keep the columns that the table has",
    "column missing": "Set on_schema_change to sync_all_columns in its config",
    "old type": "Set on_schema_change to sync_all_columns in its config",
}
_NO_CURE = "A full refresh is no cure, so the rule cannot be waived for this."


@dataclass(frozen=True)
class Break:
    """One thing that goes wrong when a node runs over its old relation. It holds only names."""

    harm: Harm
    # This is None where the node goes wrong over a new relation of its own too.
    cure: Cure | None
    column: str | None = None
    # The name of the test or the child that fails, the type that is kept, or a kind of index.
    detail: str | None = None
    # What a run without new rows does to a fresh build.
    rows: RowCounts | None = None


@dataclass(frozen=True)
class OldTest:
    """How the base's form of a weakened test does on the head."""

    # This is the test's id in the base.
    test: str
    result: OldResult


@dataclass(frozen=True)
class NodeDeploy:
    """An entry of `Facts.deploy`, which a receipt keeps as it is."""

    breaks: tuple[Break, ...] = ()
    old_tests: tuple[OldTest, ...] = ()
    # Its next run may not give what a fresh build gives, so what reads it must be tried on that.
    is_unlike_fresh: bool = False

    @classmethod
    def of(cls, stored: Mapping[str, Any] | None) -> "NodeDeploy":
        entry: NodeDeploy = restore(cls, stored or {})
        return entry

    def add_to(self, facts: Facts, node_id: str) -> None:
        known = NodeDeploy.of(facts.deploy.get(node_id))
        breaks, old_tests = known.breaks + self.breaks, known.old_tests + self.old_tests
        facts.deploy[node_id] = replace(known, breaks=breaks, old_tests=old_tests).stored()

    def result_of(self, test_id: str) -> OldResult | None:
        return next((old.result for old in self.old_tests if old.test == test_id), None)

    def stored(self) -> dict[str, Any]:
        stored = {}
        for name, value in asdict(self).items():
            if value:
                stored[name] = list(value) if isinstance(value, tuple) else value
        return stored


def after_the_merge(change: Change, facts: Facts) -> Deploy:
    """A waiver sets a finding aside, but production needs the same with or without it."""
    relations, places = Relations(change), facts.production_places
    histories = sorted(relations.histories(places), key=lambda history: history.node)
    protected = {history.node: history for history in histories if history.protected}
    cures: dict[str, set[Cure | None]] = defaultdict(set)
    untestable = set()
    for node_id, stored in facts.deploy.items():
        for broken in NodeDeploy.of(stored).breaks:
            cures[node_id].add(broken.cure)
            if broken.harm == "unit test fails":
                untestable.add(node_id)
    for history in protected.values():
        if heir := history.successor or history.replaced_by:
            cures[heir].add("migration")
    to_refresh, to_migrate = [], []
    for node_id in in_order(change.head, cures):
        if "migration" in cures[node_id]:
            to_migrate.append(node_id)
        elif "full refresh" in cures[node_id]:
            to_refresh.append(node_id)
    left_behind = []
    for move in relations.moves():
        old = move.old
        if old.id not in protected:
            left_behind.append(LeftBehind(old.id, relation_name(old, places.get(old.id))))
    named = {left.node for left in left_behind} | {history.node for history in histories}
    commands = deploy_commands(change, facts, to_refresh, untestable)
    return Deploy(
        full_refresh=tuple(to_refresh),
        left_behind=tuple(sorted(left_behind, key=lambda left: left.node)),
        command=commands.refresh,
        migration=tuple(to_migrate),
        target=None if named <= places.keys() else change.head.target,
        run_first=commands.run_first,
        histories=tuple(histories),
    )


def break_finding(
    node: Node, broken: Break, cause: str | None = None, line: int | None = None
) -> Finding:
    """The `cause` is the warehouse's message, which a receipt does not keep."""
    wording = _ERRORS.get(broken.harm) or _WARNINGS[broken.harm]
    detail = _what_a_rerun_does(node, broken.rows) if broken.rows else broken.detail
    message = wording.format(name=node.name, column=broken.column, detail=detail)
    if broken.harm == "run fails":
        if node.kind == "seed" and broken.cure == "full refresh":
            message = (
                f"{node.name} needs a full refresh: dbt keeps a seed's old columns and types, "
                "so its next load fails"
            )
        elif broken.cure:
            message = f"{node.name} needs a {broken.cure}: over main's version it fails"
        message += f": {cause}" if cause else "."
    else:
        message += f": {cause.rstrip('.')}." if cause else "."
        if broken.cure:
            message += f" It needs a {broken.cure}."
    severity: Severity = "error" if broken.harm in _ERRORS else "warning"
    return Finding(
        "rerun-changes-rows" if broken.rows else "incremental-break",
        severity,
        message,
        _fix(node, broken),
        node=node.id,
        column=broken.column,
        path=node.path,
        line=line,
        cure=broken.cure,
    )


def _what_a_rerun_does(node: Node, rows: RowCounts) -> str:
    if node.kind == "snapshot":
        return f"a day later adds {count(rows.differing, 'new version')}"
    counts = {"adds": rows.added, "drops": rows.removed, "alters": rows.changed}
    return joined([f"{verb} {count(number, 'row')}" for verb, number in counts.items() if number])


def _fix(node: Node, broken: Break) -> str:
    if broken.rows:
        advice = (
            "Give it a unique_key that is never null, and a filter that leaves out no row which "
            "the rows that it replaces were made from."
        )
        if node.kind == "snapshot":
            advice = (
                "Keep what reads the clock out of check_cols and updated_at, and make sure that "
                "its unique_key is unique and never null."
            )
        return f"{advice} If this is meant, waive the rule, or list the columns in `diff.ignore`."
    if broken.harm == "unit test fails":
        return f"Plan the step under 'After the merge', which runs {node.name} without the test."
    if broken.harm in ("fails after hooks", "differs after hooks"):
        return "Have the hook alter or drop what it made before, or plan a migration."
    if broken.harm == "undone by hooks":
        return f"Have the hook drop nothing that the model depends on. {_NO_CURE}"
    if broken.harm == "rule repeated" and broken.cure is None:
        return "Give it a name and make it only `if not exists`, or declare it in the config."
    if broken.cure is None:
        if not node.keeps_rows or broken.harm in ("rule missing", "rule kept"):
            return (
                "Leave its constraints and indexes unnamed, since the old table holds the name "
                f"while the new one is built, and make its hooks safe to repeat. {_NO_CURE}"
            )
        if broken.harm in ("test fails", "child fails"):
            return f"Check its unique_key, and the filter of its later runs. {_NO_CURE}"
        return f"Correct the part that runs only when the table exists. {_NO_CURE}"
    plan = f"plan a {broken.cure}"
    if node.kind == "function":
        plan = "give it a new name, or drop the old function in production"
    elif node.materialized == "incremental" and broken.harm in _OTHER_WAYS:
        plan = f"{_OTHER_WAYS[broken.harm]}, or {plan}"
    return f"{plan[0].upper()}{plan[1:]}."
