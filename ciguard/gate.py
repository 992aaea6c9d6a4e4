"""The gate's steps. Each returns what it learned, and the commands pick from the one list."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ciguard.backend.protocol import Backend, StoppedRun
from ciguard.columns.masking import without_sensitive_sums
from ciguard.columns.tracing import trace, traced_nodes
from ciguard.columns.unnamed import without_values
from ciguard.deploy.relations import Relations
from ciguard.lint import changed_files
from ciguard.model.facts import Facts
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.reasons import Because
from ciguard.model.report import Report
from ciguard.receipts.replay import replay
from ciguard.receipts.verification import missing_receipts
from ciguard.receipts.workspace_receipts import WorkspaceReceipts
from ciguard.redaction.pivots import Pivots
from ciguard.reports.assembly import make_report
from ciguard.rules.built_in.data import data_changed
from ciguard.rules.built_in.sql_text import lint_rule
from ciguard.rules.inspection import to_inspect_if_spared
from ciguard.rules.scope import applies
from ciguard.run import rehearsal
from ciguard.run.builder import Builder, StoppedBuild
from ciguard.run.opening import open_builder
from ciguard.run.reader import open_reader
from ciguard.run.weakened import run_old_tests
from ciguard.selection.planner import make_plan
from ciguard.workspace.workspace import Workspace


def find_change(backend: Backend, workspace: Workspace) -> Change:
    """Raises ParseError where the head does not parse."""
    options = workspace.options
    base = None if options.all else backend.base()
    head = backend.head()
    plan = make_plan(
        head,
        base,
        renames=workspace.changes.renames if base else {},
        models=options.models,
        excluded=backend.select(options.exclude),
        excluded_by_settings=backend.select(workspace.settings.exclude, on_any_target=True),
        with_graph_readers=workspace.settings.graph_readers,
        depth=options.depth,
        without_base=Because.ALL_GIVEN if options.all else Because.NO_BASE,
    )
    return Change(head, base, plan)


@dataclass(frozen=True)
class Task:
    """What a command wants the steps to work on."""

    to_build: Collection[str] = ()
    # These are built only if the kept sandbox no longer has them.
    passed_before: Collection[str] = ()
    # The nodes whose columns and SQL are needed, although they need no build.
    to_inspect: Collection[str] = ()
    # Whether to learn the lineage of all that was compiled, and not only what the rules ask for.
    whole_lineage: bool = False
    # Whether a template that queries is linted with its parents where they exist, outside a build.
    locate_parents: bool = True
    receipts: WorkspaceReceipts | None = None
    # Whether the data is compared whatever the settings say, and the base's tables are kept too.
    keeps_base: bool = False


Step = Callable[["Gate"], Facts]


@dataclass
class Gate:
    """One change on its way through the steps."""

    workspace: Workspace
    progress: Progress
    backend: Backend
    change: Change
    task: Task = field(default_factory=Task)
    # All that the steps have learned so far.
    facts: Facts = field(default_factory=Facts)
    # It is there inside `on_warehouse`.
    builder: Builder | None = None

    def take(self, *chosen: Step) -> None:
        """Take these steps, in the order of STEPS. A stop keeps what had passed."""
        for step in sorted(chosen, key=STEPS.index):
            try:
                self.facts.add(step(self))
            except StoppedBuild as stopped:
                self.facts.add(stopped.learned)
                raise stopped.cause from None
            except StoppedRun as stopped:
                raise stopped.cause from None

    @contextmanager
    def on_warehouse(self, keep: bool = False) -> Iterator[None]:
        """For the steps that need a sandbox. With `keep`, it is the branch's own, and stays."""
        opening = open_builder(
            self.backend, self.workspace, self.progress, self.change, keep, self.task.keeps_base
        )
        try:
            with opening as (self.builder, closing):
                yield
        finally:
            self.builder = None
        self.facts.add(closing)

    def report(self, command: str) -> Report:
        """The rules' verdict on what is known."""
        self.take(name_left_behind)
        facts = self.facts
        # The analyst runs `diff` to see the data.
        if command != "diff":
            facts = without_values(self.change, facts, self.workspace.settings)
        return make_report(command, self.workspace, self.change, facts, self.backend.caveats())


def replay_receipts(gate: Gate) -> Facts:
    """What earlier runs learned of the nodes that this one need not look at."""
    task = gate.task
    assert task.receipts
    facts = replay(task.receipts.coverage, {*task.to_build, *task.to_inspect})
    # A column may have been marked as sensitive since the run.
    facts.add(without_sensitive_sums(gate.change, facts, gate.workspace.settings))
    facts.notices += task.receipts.notices()
    return facts


def require_receipts(gate: Gate) -> Facts:
    assert gate.task.receipts
    return Facts(failures=missing_receipts(gate.workspace, gate.task.receipts))


def build(gate: Gate) -> Facts:
    """It compares the data as it goes, since what is identical spares its children."""
    return _builder(gate).build(gate.task.to_build, gate.facts, gate.task.passed_before)


def read_columns(gate: Gate) -> Facts:
    return _builder(gate).read_columns(gate.task.to_build, gate.facts)


def lint(gate: Gate) -> Facts:
    """Inside `on_warehouse`, a template that queries sees what was built."""
    nodes = []
    for node in changed_files.nodes_to_lint(gate.workspace, gate.change):
        if applies(lint_rule, gate.workspace.settings, gate.change.head, node.path):
            nodes.append(node)
    if not nodes:
        return Facts()
    linter = changed_files.ChangeLinter(gate.workspace, gate.progress, gate.backend, gate.change)
    if gate.builder:
        return linter.lint(nodes, gate.builder.head.renderer)
    querying = linter.querying(nodes) if gate.task.locate_parents else ()
    with open_reader(gate.backend, gate.workspace, querying) as reader:
        return linter.lint(nodes, reader.renderer)


def inspect(gate: Gate) -> Facts:
    task = gate.task
    ids = set(task.to_inspect)
    if gate.facts.spared:
        ids |= gate.facts.spared & to_inspect_if_spared(gate.change, gate.workspace.settings)
    return _builder(gate).inspect(ids, gate.facts, is_only_build=not task.to_build)


def read_base_columns(gate: Gate) -> Facts:
    return _builder(gate).read_base_columns(gate.facts)


def read_parents_columns(gate: Gate) -> Facts:
    facts = gate.facts
    if gate.task.whole_lineage:
        return _builder(gate).read_parents_columns(facts.compiled, facts)
    needed = traced_nodes(gate.change, facts, gate.workspace.settings)
    # A name that a pivot has from a parent is no value.
    needed |= Pivots(gate.change.head).reached
    return _builder(gate).read_parents_columns(needed, facts)


def trace_lineage(gate: Gate) -> Facts:
    return trace(gate.change, gate.facts, gate.workspace.settings, gate.task.whole_lineage)


def hide_sensitive_sums(gate: Gate) -> Facts:
    return without_sensitive_sums(gate.change, gate.facts, gate.workspace.settings)


def expect_same(gate: Gate) -> Facts:
    if not gate.workspace.options.expect_same:
        return Facts()
    return Facts(failures=data_changed(gate.change, gate.facts))


def rehearse(gate: Gate) -> Facts:
    return rehearsal.rehearse(_builder(gate), gate.task.to_build, gate.facts)


def run_weakened_tests(gate: Gate) -> Facts:
    return run_old_tests(_builder(gate), gate.facts)


def name_left_behind(gate: Gate) -> Facts:
    """Production's names take a parse, so they are looked up only if a relation is left there."""
    if not Relations(gate.change).leave_anything():
        return Facts()
    return Facts(production_places=dict(gate.backend.production_names()))


def _builder(gate: Gate) -> Builder:
    assert gate.builder, "This step must be taken inside `on_warehouse`."
    return gate.builder


STEPS: tuple[Step, ...] = (
    replay_receipts,
    require_receipts,
    build,
    read_columns,
    lint,
    inspect,
    read_base_columns,
    read_parents_columns,
    trace_lineage,
    hide_sensitive_sums,
    rehearse,
    run_weakened_tests,
    name_left_behind,
    expect_same,
)
# All that a receipt records of a node, beside its result.
DESCRIBING = (
    read_columns,
    inspect,
    read_base_columns,
    read_parents_columns,
    trace_lineage,
    hide_sensitive_sums,
)
