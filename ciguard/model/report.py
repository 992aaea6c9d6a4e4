"""What a run has to say, as plain data. Every output format is a view of one Report."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ciguard.model.diff import Diff, DiffCost
from ciguard.model.gaps import Gap
from ciguard.model.wording import joined, some

Severity = Literal["error", "warning"]
Action = Literal["build", "parent", "review"]
Result = Literal["pass", "fail", "skipped", "recorded", "reused", "spared"]
Status = Literal["pass", "fail", "error"]
Cure = Literal["full refresh", "migration", "prior run"]


@dataclass(frozen=True)
class LeftBehind:
    """A relation that stays in production although no node builds it any more."""

    node: str
    relation: str


@dataclass(frozen=True)
class History:
    """The rows that a table has gathered over many runs, and that no node carries on."""

    node: str
    relation: str
    # It is a snapshot's, or that of a model with `full_refresh: false`, and must never be lost.
    protected: bool
    # The id of the node that takes over in another table, and so starts without these rows.
    successor: str | None = None
    # The id of the node whose next run replaces the table.
    replaced_by: str | None = None


@dataclass(frozen=True)
class Deploy:
    # The ids of the nodes that need a full refresh.
    full_refresh: tuple[str, ...] = ()
    left_behind: tuple[LeftBehind, ...] = ()
    # The shell command that makes the full refresh.
    command: str | None = None
    # The ids of the nodes whose old relation no full refresh can or may replace.
    migration: tuple[str, ...] = ()
    # The target whose names `left_behind` has, where production's own are not known.
    target: str | None = None
    # What must come before `command` and the usual run: the ordinary run of a node whose new
    # columns the refresh or a unit test reads.
    run_first: str | None = None
    # A protected one is never in `left_behind`, which lists what may be dropped.
    histories: tuple[History, ...] = ()


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    message: str
    fix: str
    node: str | None = None
    column: str | None = None
    test: str | None = None
    path: str | None = None
    line: int | None = None
    # What mends an `incremental-break` in production. It is None where only a fix does.
    cure: Cure | None = None


@dataclass(frozen=True)
class Unchecked:
    """A gap in words."""

    node: str | None
    # One word: build, tests, columns, lint, hook, grants, lineage, incremental, target, cost...
    check: str
    reason: str

    @classmethod
    def each_once(cls, gaps: Iterable[Gap]) -> tuple["Unchecked", ...]:
        return tuple(dict.fromkeys(cls(gap.node, gap.check, gap.reason) for gap in gaps))


@dataclass(frozen=True)
class Waiver:
    rule: str
    node: str
    column: str | None
    reason: str


@dataclass(frozen=True)
class Removed:
    id: str
    name: str
    path: str
    renamed_to: str | None = None


@dataclass(frozen=True)
class ColumnChange:
    node: str
    column: str
    change: Literal["added", "removed", "renamed", "retyped"]
    # The old and the new name (renamed) or type (retyped).
    before: str | None = None
    after: str | None = None
    # The rename is a guess: the lineage does not show that both are one column of a parent.
    guessed: bool = False


@dataclass(frozen=True)
class Edit:
    """One thing that the author did, which completes "You ..."."""

    verb: str
    what: str
    path: str | None = None


def edits_in_words(edits: Iterable[Edit]) -> str:
    """Say what was done, as in "changed the macro `cents` (macros/money.sql)"."""
    by_verb: dict[str, list[str]] = {}
    for edit in edits:
        place = f" ({edit.path})" if edit.path else ""
        by_verb.setdefault(edit.verb, []).append(edit.what + place)
    clauses = []
    for verb, things in by_verb.items():
        clauses.append(f"{verb} {joined(things) if len(things) <= 3 else some(things, 2)}")
    return " and ".join(clauses)


@dataclass(frozen=True)
class NodeReport:
    id: str
    name: str
    kind: str
    path: str
    action: Action
    reasons: tuple[str, ...]
    result: Result | None = None
    # Its parents, as far as they are in the report.
    parents: tuple[str, ...] = ()
    # The node itself differs, and is not merely downstream of one that does.
    changed: bool = False
    # The change may alter its result. That holds for a `parent` only if an option left it out.
    affected: bool = False
    # It is an ephemeral model, and so has no rows of its own.
    ephemeral: bool = False
    # What selects exactly this node in plain dbt.
    selector: str | None = None
    seconds: float | None = None
    bytes_billed: int | None = None
    cost: float | None = None
    # The id of the failed node or test that kept it from running.
    skipped_for: str | None = None
    # Those of its reasons that are a changed macro or var.
    shared_code: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()
    # A hash of its own code, macros, vars and config, if it is among the origins of a diff.
    code_digest: str | None = None


@dataclass(frozen=True)
class ExposureReport:
    id: str
    name: str
    type: str
    owner: str | None
    # The ids of the nodes that it reads.
    parents: tuple[str, ...] = ()


@dataclass(frozen=True)
class KeptSandbox:
    name: str
    # Those that hold the head's tables.
    schemas: tuple[str, ...]


@dataclass(frozen=True)
class RunError:
    message: str
    fix: str


@dataclass(frozen=True)
class Report:
    command: str
    # The dbt project's folder; empty when it is the repository's root.
    directory: str = ""
    # The ref and the commit that the head was compared with; None with --all.
    base: str | None = None
    base_commit: str | None = None
    target: str | None = None
    # With --sample, the length of the window, such as `7 days`, unless no input has one.
    sample: str | None = None
    # Parents come before their children.
    nodes: tuple[NodeReport, ...] = ()
    # Root causes come first.
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    removed: tuple[Removed, ...] = ()
    exposures: tuple[ExposureReport, ...] = ()
    column_changes: tuple[ColumnChange, ...] = ()
    # Parents come before their children. What was not compared is in `unchecked`.
    diffs: tuple[Diff, ...] = ()
    diff_cost: DiffCost | None = None
    sandbox: KeptSandbox | None = None
    deploy: Deploy = field(default_factory=Deploy)
    waivers: tuple[Waiver, ...] = ()
    # Sentences that a reviewer should see, such as a change to ciguard.yml.
    notices: tuple[str, ...] = ()
    # Old findings that do not count against this change.
    debt: int = 0
    # What each rule among the findings asks for, in one line.
    rule_titles: Mapping[str, str] = field(default_factory=dict)
    error: RunError | None = None

    @property
    def status(self) -> Status:
        if self.error:
            return "error"
        return "fail" if any(finding.severity == "error" for finding in self.findings) else "pass"

    @property
    def exit_status(self) -> int:
        return {"pass": 0, "fail": 1, "error": 2}[self.status]
