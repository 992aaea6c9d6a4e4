"""`check --keep`: the steps of `test`, with the ledger and the receipts stored in the sandbox.

The record is written before anything is dropped or built, and then holds only what is reused.
What the run adds is entered at its very end, so a run that stops leaves nothing to distrust.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, partial

from ciguard import __version__
from ciguard.columns.sensitivity import column_marks, mark
from ciguard.columns.unnamed import has_unnamed, without_values
from ciguard.deploy.needs import NodeDeploy
from ciguard.diff.keys import choose_key
from ciguard.model.digest import digest
from ciguard.model.facts import Columns, CompiledModel
from ciguard.model.project import Relation
from ciguard.model.report import KeptSandbox, Report
from ciguard.model.sandbox import NamedSandbox
from ciguard.model.wording import count
from ciguard.receipts.coverage import Coverage, Needs
from ciguard.receipts.receipt import Receipt
from ciguard.receipts.recording import earned
from ciguard.receipts.replay import replay
from ciguard.receipts.reuse import (
    BothSides,
    Entry,
    Record,
    decode,
    encode,
    findings_hold,
    still_holding,
)
from ciguard.rules.built_in.data import data_changed
from ciguard.rules.catalog import ALWAYS
from ciguard.rules.judge import judge
from ciguard.run.building import build
from ciguard.run.cleanup import detach_views, sandboxes
from ciguard.run.ledger import Ledger
from ciguard.run.placement import place_for_head
from ciguard.run.sharing import share
from ciguard.run.state import RunState
from ciguard.warehouses.protocol import copy_name

# Every run leaves these undone in the same way. A node with any other gap is run again.
_NEVER_CHECKED = frozenset(
    {"grants", "constraints", "hook", "export", "format", "catalog", "materialization"}
    | {"statement", "production", "cost"}
)
_CHECKED_BY_EVERY_RUN = frozenset({"lint", "expressions"})
# The clocks of two machines may differ by this many seconds.
_CLOCK_SKEW = 300


class Keeper:
    # Each `build` starts a new one.
    _ledger: Ledger

    def __init__(self, state: RunState, sandbox: NamedSandbox) -> None:
        assert state.kept is not None
        self._state = state
        self._schemas = state.kept
        self._sandbox = sandbox
        self._warehouse = state.connection.warehouse
        database = self._warehouse.database
        self._table = Relation(database, sandbox.record_schema, sandbox.record_table)
        self._started = time.time()
        self._graph = BothSides(state.change)
        self._needs = Needs(state.change, frozenset(), state.settings, state.options)
        self._context = _context(state)
        self._listing = cache(partial(self._warehouse.relations, database))
        self._schemas.ensure(self._table.schema)
        # Once a build has begun, this is only the part that is reused.
        self._reused = decode(self._warehouse.read_text(self._table))
        self._due: set[str] = set()
        self._base_tables: set[str] = set()
        self._failed: set[str] = set()
        self._suspects: set[str] = set()

    def build(self) -> set[str]:
        """Reuse what still holds, build the other nodes, and give those."""
        state = self._state
        self._due = self._reuse()
        build(state, self._due)
        # What the base builds from here on are stand-ins, which have only its columns.
        self._base_tables = set(state.base.copies) if self._has_base else set()
        return self._due

    def suspects_reused_tables(self) -> bool:
        """Whether a failure lies below a reused table, which the next `build` will not reuse."""
        self._restore_sql()
        self._failed = self._find_failed()
        entries = self._reused.entries
        involved = self._graph.above(self._failed) & entries.keys()
        self._suspects = {node_id for node_id in involved if entries[node_id].has_tables}
        return bool(self._suspects)

    def keep(self) -> KeptSandbox:
        """Record what later runs may reuse, and let the readers in."""
        schemas = self._write_record()
        share(self._state)
        self._state.facts.notices[:0] = self._notices(schemas)
        return KeptSandbox(self._sandbox.token, schemas)

    @property
    def _has_base(self) -> bool:
        return bool(self._state.change.base and self._graph.built)

    def _reuse(self) -> set[str]:
        """Take in what still holds, drop all else, and give the nodes that are due."""
        state, graph, record = self._state, self._graph, self._reused
        self._listing.cache_clear()
        coverage = Coverage(self._needs, record.receipts)
        stale = set(self._suspects)
        for node_id in record.entries.keys() & graph.ids:
            if not self._holds(node_id, record.entries[node_id], coverage.held.get(node_id)):
                stale.add(node_id)
        holding = still_holding(graph, record.entries, stale, coverage)
        entries = {node_id: record.entries[node_id] for node_id in graph.ids if node_id in holding}
        receipts = {}
        for node_id in holding & coverage.held.keys():
            held = coverage.held[node_id]
            tests = {test_id: key for test_id, key in held.tests.items() if test_id in holding}
            receipts[held.node] = replace(held, tests=tests)
        # What was left undone of the whole project, or of a source, bears on what is reused.
        concerned = {None, *graph.above(holding)} if holding else set()
        gaps = [gap for gap in record.gaps if gap.node in concerned]
        self._reused = Record(entries, tuple(receipts.values()), tuple(gaps))
        self._warehouse.write_text(self._table, encode(self._reused))
        self._drop_all_but(self._places(entries))

        due = set(graph.built - holding)
        learned = replay(coverage, due)
        # The record has these whole, and a receipt only what may be committed.
        learned.failures = [found for entry in entries.values() for found in entry.findings]
        learned.unchecked = [*gaps, *(gap for gap in learned.unchecked if gap.node in due)]
        # The base's form of a weakened test is run again, since it may have changed by itself.
        for node_id, stored in learned.deploy.items():
            learned.deploy[node_id] = replace(NodeDeploy.of(stored), old_tests=()).stored()
        state.facts.add(learned)
        self._ledger = Ledger(None, state.change.head, self._warehouse, state.head.sandbox_place)
        tables = [node_id for node_id in entries if entries[node_id].has_table]
        self._ledger.enter({node_id: state.plan.fingerprints[node_id] for node_id in tables})
        state.ledger = self._ledger
        for node_id, entry in entries.items():
            receipt = coverage.held.get(node_id)
            is_excused = receipt is not None and node_id in receipt.base_alone
            self._restore(node_id, entry, is_spared=is_excused and entry.old_rows is None)
        # A template that queries is linted, and must then find its parents.
        place_for_head(state, state.head, [each for each in entries if each in state.plan.querying])
        return due

    def _holds(self, node_id: str, entry: Entry, receipt: Receipt | None) -> bool:
        age = self._started - entry.since
        if not (self._state.settings.reuse and -_CLOCK_SKEW < age < self._state.settings.reuse):
            return False
        own = receipt if receipt and receipt.node == node_id else None
        compared = own.head.columns if own and own.diff else None
        if entry.stamp != self._stamp(node_id, compared):
            return False
        if entry.findings and not findings_hold(self._graph, self._needs, node_id, entry, receipt):
            return False
        # A view goes with what it reads, and BigQuery lets tables expire.
        places = self._places({node_id: entry})
        return all(place.identifier.lower() in self._listing(place.schema) for place in places)

    def _stamp(self, node_id: str, compared: Columns | None) -> str:
        """A new test may give the `compared` columns another key."""
        head = self._state.change.head
        key = choose_key(head, head.nodes[node_id], compared) if compared else None
        return self._graph.stamp(node_id, digest([self._context, key]))

    def _restore(self, node_id: str, entry: Entry, is_spared: bool) -> None:
        """Put the run in the state in which the node's build would have left it."""
        state, facts = self._state, self._state.facts
        if is_spared:
            facts.results[node_id] = "spared"
            facts.spared.add(node_id)
        if entry.needed_by:
            facts.results[node_id] = "recorded"
            facts.parents[node_id] = entry.needed_by
        if entry.old_rows is not None:
            facts.old_failures[node_id] = entry.old_rows
        if entry.is_otherwise_same:
            facts.otherwise_same.add(node_id)
        if entry.is_unsparable:
            state.spare_nothing_below(node_id)
        if entry.has_table:
            state.head.read_at(node_id, state.head.sandbox_place(node_id))
        old = self._graph.old(node_id)
        if old and entry.has_base_table:
            place = state.base.copies[old.id] = state.base.side.sandbox_place(old.id)
            state.base.side.read_at(old.id, place)
        if entry.has_table and (entry.has_base_table or old is None):
            state.paired.add(node_id)

    def _restore_sql(self) -> None:
        """Only the rules read it. Any earlier, its lineage would be traced without its parents."""
        facts = self._state.facts
        for node_id, entry in self._reused.entries.items():
            if entry.sql:
                facts.compiled.setdefault(node_id, CompiledModel(entry.sql, {}))
            if entry.base_sql:
                facts.base_compiled.setdefault(node_id, CompiledModel(entry.base_sql, {}))

    def _find_failed(self) -> set[str]:
        """The nodes and the tests with an error that their rows may have caused."""
        state = self._state
        facts = without_values(state.change, state.facts, state.settings)
        findings = judge(state.change, facts, state.settings).findings
        rules = {*ALWAYS, "data-jump", *(finding.rule for finding in facts.failures)}
        findings = [finding for finding in findings if finding.rule in rules]
        if state.options.expect_same:
            findings += data_changed(state.change, facts)
        failed = {node_id for node_id, result in facts.results.items() if result == "fail"}
        for finding in findings:
            if finding.severity == "error":
                named = list(filter(None, (finding.test, finding.node)))
                # Without a node, a hook of the project has failed, which bears on all of them.
                failed.update(named or self._graph.ids)
        return failed & set(self._graph.ids)

    def _write_record(self) -> tuple[str, ...]:
        """Enter what later runs may reuse, and give the schemas that have the head's tables."""
        state, graph, facts = self._state, self._graph, self._state.facts
        if self._has_base:
            stand_ins = state.base.copies.keys() - self._base_tables
            self._warehouse.drop_relations([state.base.copies[each] for each in stand_ins])
        # A kill between two copies leaves one side's view live, which no record may vouch for.
        detach_views(self._warehouse, sandboxes(self._warehouse)[self._sandbox])
        self._listing.cache_clear()
        refused = self._never_reused()
        receipts = []
        for receipt in earned(self._needs, facts, self._due, self._failed, None):
            # Two runs do not give their unnamed columns the same numbers.
            if has_unnamed(receipt.head.columns) or has_unnamed(receipt.base.columns):
                refused.add(receipt.node)
            else:
                receipts.append(replace(receipt, diff=facts.diffs.get(receipt.node)))
        entries: dict[str, Entry] = {}
        for node_id in graph.ids:
            entry = self._entry(node_id, entries)
            if node_id in refused or self._is_pinned(node_id, entry):
                # No stamp matches this, so nothing below the node is reused either.
                entries[node_id] = replace(entry, stamp="")
            elif node_id in graph.built or entry.has_tables:
                entries[node_id] = entry
        gaps = dict.fromkeys(gap for gap in facts.unchecked if gap.check in _NEVER_CHECKED)
        record = Record(entries, (*receipts, *self._reused.receipts), tuple(gaps))
        if not self._may_be_reused():
            record = Record()
        self._warehouse.write_text(self._table, encode(record))
        held = [node_id for node_id in entries if entries[node_id].has_table]
        return tuple(sorted({state.head.sandbox_place(node_id).schema for node_id in held}))

    def _never_reused(self) -> set[str]:
        """The nodes that have failed, that vary by themselves, or that were not wholly checked."""
        state, graph, facts = self._state, self._graph, self._state.facts
        refused = {*self._failed, *state.varying, *state.refreshed}
        refused.update(each for each in facts.results if facts.results[each] == "skipped")
        for gap in facts.unchecked:
            if gap.check not in _NEVER_CHECKED | _CHECKED_BY_EVERY_RUN:
                refused.update([gap.node] if gap.node else graph.ids)
        return refused

    def _entry(self, node_id: str, above: Mapping[str, Entry]) -> Entry:
        state, facts, old = self._state, self._state.facts, self._graph.old(node_id)
        earlier = [self._reused.entries.get(node_id), *map(above.get, self._graph.above([node_id]))]
        findings = [found for found in facts.failures if (found.test or found.node) == node_id]
        sql, base_sql = facts.compiled.get(node_id), facts.base_compiled.get(node_id)
        has_base_table = old is not None and old.has_rows and old.id in self._base_tables
        compared = facts.columns.get(node_id) if node_id in facts.diffs else None
        return Entry(
            stamp=self._stamp(node_id, compared),
            since=min([self._started, *(entry.since for entry in earlier if entry)]),
            has_table=node_id in state.nodes and self._ledger.holds(node_id),
            has_base_table=has_base_table,
            is_base_stored=has_base_table and state.base.form == "stored",
            is_unsparable=node_id in state.unsparable,
            is_otherwise_same=node_id in facts.otherwise_same,
            needed_by=facts.parents.get(node_id),
            findings=tuple(dict.fromkeys(findings)),
            old_rows=facts.old_failures.get(node_id),
            sql=sql.sql if sql else None,
            base_sql=base_sql.sql if base_sql else None,
        )

    def _is_pinned(self, node_id: str, entry: Entry) -> bool:
        state, old = self._state, self._graph.old(node_id)
        if entry.has_table and not self._ledger.has_current(node_id, state.plan.fingerprints):
            return True
        return old is not None and old.id in state.base.pinned

    def _may_be_reused(self) -> bool:
        """No ledger tells when a function, or a table that a hook has made, is out of date."""
        state, change = self._state, self._state.change
        if state.options.sample or state.plan.prepares_differently:
            return False
        if state.settings.hooks == "all" and state.head.has_end_hooks():
            return False
        known = set()
        for node_id in self._graph.ids:
            for node in filter(None, (change.head.nodes.get(node_id), self._graph.old(node_id))):
                if node.kind == "function":
                    return False
                known.add((node.relation.identifier if node.relation else node.name).lower())
        for schema in sandboxes(self._warehouse)[self._sandbox]:
            for name in self._listing(schema).keys() - known:
                if not name.startswith("ciguard_") and "__dbt_" not in name:
                    return False
        return True

    def _places(self, entries: Mapping[str, Entry]) -> list[Relation]:
        places = []
        for node_id, entry in entries.items():
            node, old = self._state.nodes.get(node_id), self._graph.old(node_id)
            if node and entry.has_table:
                places.append(self._state.head.sandbox_place(node_id))
            if old and entry.has_base_table:
                places.append(self._state.base.side.sandbox_place(old.id))
        return places

    def _drop_all_but(self, places: Collection[Relation]) -> None:
        state, warehouse = self._state, self._warehouse
        tests = [each for each in self._reused.entries if each.startswith("test.")]
        stored_failures = [state.head.sandbox_place(each) for each in tests if each in state.nodes]
        wanted = set()
        for place in (*places, *stored_failures):
            wanted.add((place.schema, place.identifier.lower()))
            wanted.add((place.schema, copy_name(place.identifier)))
        for schema in map(str.lower, sandboxes(warehouse)[self._sandbox]):
            if schema == self._table.schema:
                continue
            if not places:
                warehouse.drop_schema(schema)
                continue
            unwanted = []
            for name in self._listing(schema):
                if (schema, name) not in wanted and not name.startswith("ciguard_used_"):
                    unwanted.append(Relation(warehouse.database, schema, name))
            warehouse.drop_relations(unwanted)
        self._schemas.made[:] = [self._table.schema]

    def _notices(self, schemas: Collection[str]) -> list[str]:
        notices = []
        if schemas:
            notices.append(f"You can query this change's tables in {', '.join(schemas)}.")
        if entries := self._reused.entries.values():
            minutes = int(self._started - min(entry.since for entry in entries)) // 60 + 1
            age = count(minutes, "minute") if minutes <= 120 else count(minutes // 60 + 1, "hour")
            notices.append(f"What was reused from earlier pushes is at most {age} old.")
        return notices


def _context(state: RunState) -> str:
    """A hash of all that is no node's own, and bears on what a run finds or may show."""
    settings, options, change = state.settings, state.options, state.change
    marks = []
    for project in filter(None, (change.head, change.base)):
        for node in project.nodes.values():
            whole = mark(node.meta, settings.sensitive_key)
            if columns := column_marks(node, settings.sensitive_key) or whole:
                marks.append([node.id, whole, columns])
    return digest(
        [
            __version__,
            change.head.target,
            state.connection.warehouse.session(),
            replace(settings, base=None, rules={}, plugins=(), reuse=0),
            replace(
                options,
                base=None,
                project_dir=None,
                profiles_dir=None,
                state=None,
                threads=None,
                verbose=False,
                keep=None,
            ),
            options.state is None,
            state.base.form if change.base and change.plan.to_build else None,
            sorted(marks, key=repr),
        ]
    )


def with_sandbox(report: Report, sandbox: KeptSandbox) -> Report:
    """To the steps and the rules, what is reused is as good as recorded."""
    nodes = []
    for node in report.nodes:
        nodes.append(replace(node, result="reused") if node.result == "recorded" else node)
    return replace(report, nodes=tuple(nodes), sandbox=sandbox)
