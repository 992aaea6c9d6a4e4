"""One change on its way to a report. Each step adds what it learns to the gate's facts."""

from collections.abc import Collection, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from ciguard.backend.protocol import Backend
from ciguard.columns.masking import without_sensitive_sums
from ciguard.columns.tracing import trace, traced_nodes
from ciguard.columns.unnamed import without_values
from ciguard.deploy.relations import Relations
from ciguard.deploy.weakening import untried_weakenings
from ciguard.lint import changed_files
from ciguard.model.facts import Facts
from ciguard.model.gaps import Why
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.reasons import Because
from ciguard.model.report import Report
from ciguard.model.sandbox import NamedSandbox
from ciguard.receipts.replay import replay
from ciguard.receipts.verification import missing_receipts
from ciguard.receipts.workspace_receipts import WorkspaceReceipts
from ciguard.redaction.pivots import Pivots
from ciguard.reports.assembly import make_report
from ciguard.rules.built_in.data import data_changed, proved_same
from ciguard.rules.built_in.sql_text import lint_rule
from ciguard.rules.catalog import RULES
from ciguard.rules.inspection import to_inspect_if_spared
from ciguard.rules.scope import applies
from ciguard.run.base import read_base_columns
from ciguard.run.columns import inspect, read_columns, read_parents_columns
from ciguard.run.comparing import compare_other_columns
from ciguard.run.end_hooks import has_end_hook_to_parse
from ciguard.run.explaining import explain
from ciguard.run.expressions import untried_expressions
from ciguard.run.opening import open_run
from ciguard.run.reader import open_reader
from ciguard.run.state import RunState
from ciguard.selection.narrowing import with_exceptions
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
    return with_exceptions(Change(head, base, plan), options.excepted, backend.select)


@dataclass
class Gate:
    workspace: Workspace
    progress: Progress
    backend: Backend
    change: Change
    facts: Facts = field(default_factory=Facts)

    def on_warehouse(
        self, keep: bool = False, keeps_base: bool = False, named: NamedSandbox | None = None
    ) -> AbstractContextManager[RunState]:
        """For the steps in `run`. With `keep`, the sandbox is the branch's own, and stays."""
        return open_run(
            self.backend,
            self.workspace,
            self.progress,
            self.change,
            self.facts,
            keep,
            keeps_base,
            named,
        )

    def replay(self, receipts: WorkspaceReceipts, due: Set[str] = frozenset()) -> None:
        """Take in what earlier runs learned of the nodes that are not `due`."""
        self.facts.add(replay(receipts.coverage, due))
        # A column may have been marked as sensitive since the run.
        self.facts.add(without_sensitive_sums(self.change, self.facts, self.workspace.settings))
        self.facts.notices += receipts.notices()

    def require(self, receipts: WorkspaceReceipts) -> None:
        """Refuse what has no receipt, and list what no receipt records."""
        self.facts.failures += missing_receipts(self.workspace, receipts)
        for found in untried_expressions(self.change, self.facts):
            self.facts.unchecked.append(Why.EXPRESSIONS_NOT_RECORDED.gap(name=found.title))

    def look_at_jobs(self) -> Facts:
        """Whether production's jobs still parse and choose nodes. No receipt has these facts."""
        facts = self.backend.parse_for_production(self.change)
        for finding in self.backend.emptied_selectors(self.change):
            rule, path = RULES[finding.rule], finding.path or ""
            if applies(rule, self.workspace.settings, self.change.head, path):
                facts.failures.append(finding)
        return facts

    def has_more_to_try(self) -> bool:
        """Whether the warehouse is needed even if no node is to be built."""
        change, facts = self.change, self.facts
        if untried_expressions(change, facts) or has_end_hook_to_parse(change):
            return True
        return bool(untried_weakenings(change, facts, self.workspace.settings))

    def lint(self, state: RunState | None = None, locate_parents: bool = True) -> Facts:
        """A template that queries sees what the run has built, or else its parents where they are.

        The facts are returned, since lint is no part of a receipt.
        """
        nodes = []
        for node in changed_files.nodes_to_lint(self.workspace, self.change):
            if applies(lint_rule, self.workspace.settings, self.change.head, node.path):
                nodes.append(node)
        if not nodes:
            return Facts()
        linter = changed_files.ChangeLinter(
            self.workspace, self.progress, self.backend, self.change
        )
        if state:
            return linter.lint(nodes, state.head.renderer)
        querying = linter.querying(nodes) if locate_parents else ()
        with open_reader(self.backend, self.workspace, querying) as reader:
            return linter.lint(nodes, reader.renderer)

    def describe(
        self,
        state: RunState,
        built: Collection[str],
        unbuilt: Collection[str] = (),
        whole_lineage: bool = False,
        explains: bool = True,
    ) -> None:
        """Learn all that a receipt records of a node, beside its result: columns and lineage.

        Without `whole_lineage`, only that is traced which the rules ask for. Lineage tells what is
        sensitive, so the differences are explained only now.
        """
        change, facts, settings = self.change, self.facts, self.workspace.settings
        compare_other_columns(state)
        read_columns(state, built)
        to_inspect = set(unbuilt)
        if facts.spared:
            to_inspect |= facts.spared & to_inspect_if_spared(change, settings)
        inspect(state, to_inspect, is_only_build=not built)
        read_base_columns(state)
        traced = set(facts.compiled)
        if not whole_lineage:
            # A name that a pivot has from a parent is no value.
            traced = traced_nodes(change, facts, settings) | Pivots(change.head).reached
        read_parents_columns(state, state.head, traced)
        facts.add(trace(change, facts, settings, whole_lineage))
        facts.add(without_sensitive_sums(change, facts, settings))
        if explains:
            explain(state)

    def expect_same(self) -> None:
        if self.workspace.options.expect_same:
            self.facts.failures += data_changed(self.change, self.facts)
            self.facts.proved_same = proved_same(self.change, self.facts)

    def report(self, command: str) -> Report:
        """The rules' verdict on what is known."""
        facts = self.facts
        # Production's names take a parse, so they are looked up only if a relation is left there.
        if Relations(self.change).leave_anything():
            facts.production_places.update(self.backend.production_names())
        # The analyst runs `diff` to see the data.
        if command != "diff":
            facts = without_values(self.change, facts, self.workspace.settings)
        return make_report(command, self.workspace, self.change, facts, self.backend.caveats())
