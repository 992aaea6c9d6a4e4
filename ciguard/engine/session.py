"""The gate's steps on the warehouse. All that they learn goes into one Facts."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

from ciguard.changes.graph import reachable, with_ancestors
from ciguard.engine import cleanup, failures, results
from ciguard.engine.baseline import Baseline
from ciguard.engine.engine import Engine
from ciguard.engine.outcomes import Run
from ciguard.engine.personal import Ledger, personal_sandbox
from ciguard.engine.placement import Placement
from ciguard.engine.rehearsal import Rehearsal, needs_rehearsal
from ciguard.engine.sandbox import Sandbox, owner_id
from ciguard.engine.schemas import Schemas
from ciguard.engine.stage import Stage, as_views
from ciguard.engine.warehouse import Warehouse
from ciguard.engine.warehouses import open_warehouse
from ciguard.errors import CiguardError, RenderError
from ciguard.facts import Facts
from ciguard.findings import Unchecked
from ciguard.plan import Change


class Session:
    def __init__(
        self,
        engine: Engine,
        change: Change,
        facts: Facts,
        warehouse: Warehouse,
        scratch: Schemas,
        kept: Schemas | None,
    ) -> None:
        self.engine = engine
        self.change = change
        self.facts = facts
        self.head = Stage(engine.head, engine.runner, warehouse, kept or scratch)
        # The nodes and tests that `build` was given.
        self.wanted: list[str] = []
        self._warehouse = warehouse
        self._scratch = scratch
        self._ledger = Ledger(engine, kept.sandbox, self.head) if kept else None
        self._placement = Placement(engine, self.head, change.plan, facts, self._ledger)
        self._rehearsed: set[str] = set()
        self._baseline_read = False

    def build(self, ids: Collection[str]) -> None:
        """Build and test these, and the parents they need. An interrupt keeps what had passed."""
        nodes, options = self.change.head.nodes, self.engine.workspace.options
        self.wanted = self._in_order(ids)
        if options.empty:
            self._leave_out_data_tests()
        ids = [each for each in self.wanted if each not in self.facts.results]
        if not ids:
            return
        parents = self._placement.parents_to_build(ids)
        self.facts.parents.update(parents)
        tests = sum(nodes[each].is_test for each in ids)
        self.engine.progress.planned(len(ids) - tests, tests, len(parents))
        # dbt runs a unit test before its model, and would report a broken model as that test.
        unit_tests = [each for each in ids if nodes[each].kind == "unit_test"]
        others = [*parents, *(each for each in ids if nodes[each].kind != "unit_test")]
        if self._ledger:
            self._ledger.strike(others)
        command = ["build", "--empty"] if options.empty else ["build"]
        self._record(
            self.head.run(others, command, hooks=self._hooks(), progress=self.engine.progress)
        )
        self._run_unit_tests(unit_tests)
        if deferred := len(self._placement.deferred):
            parents_were = (
                "1 unchanged parent was" if deferred == 1 else f"{deferred} unchanged parents were"
            )
            self.facts.notices.append(f"{parents_were} read from production.")

    def read_columns(self) -> None:
        """Of what was built, with its SQL."""
        nodes = self.change.head.nodes
        ids = [each for each in self.wanted if nodes[each].kind in ("model", "seed", "snapshot")]
        reasons = results.why_not_built(
            self.head, self._in_order([*self.facts.parents, *ids]), self.facts
        )
        if self.engine.workspace.options.empty:
            rows_matter = reachable(
                self.change.plan.querying, self.change.head.children.__getitem__
            )
            reasons |= dict.fromkeys(rows_matter, "they depend on rows, and --empty reads none")
        with self._warehouse.connection():
            for node_id in ids:
                if reason := reasons.get(node_id) or self._read(node_id):
                    self.facts.unchecked.append(Unchecked(node_id, "columns", reason))

    def inspect(self, ids: Collection[str]) -> None:
        """The columns and SQL of these nodes, as cheaply as gives the true ones, without tests."""
        for node_id in self.facts.parents.keys() & ids:
            if self.facts.results.get(node_id) == "pass" and (reason := self._read(node_id)):
                self.facts.unchecked.append(Unchecked(node_id, "columns", reason))
        ids = [each for each in self._in_order(ids) if each not in self.facts.results]
        if not ids:
            return
        self.engine.progress.stage("Reading columns")
        ids = self._in_order([*self._placement.parents_to_build(ids), *ids])
        # What `test` keeps must be the real thing, so the views go elsewhere.
        stage = self._restage(self.head, "view") if self._ledger else self.head
        start = self._project_hooks("on-run-start") if not self.wanted else ()
        run = stage.run(ids, prepare=as_views(stage.project), hooks=start)
        if run.interrupted:
            raise KeyboardInterrupt
        seen = Facts(results=dict(self.facts.results))
        results.record(stage, run, seen)
        reasons = results.why_not_built(stage, ids, seen)
        if not self.wanted:
            self.facts.results.update(seen.results)
            self.facts.failures += seen.failures
        self.head.places.update(stage.places)
        for node_id in ids:
            if reason := reasons.get(node_id) or self._read(node_id, stage):
                self.facts.unchecked.append(Unchecked(node_id, "columns", reason))

    def read_parents_columns(self, ids: Collection[str]) -> None:
        """For the lineage of these nodes. A parent that cannot be read stays unknown."""
        nodes, facts = self.change.head.nodes, self.facts
        parents = {
            parent for each in ids if each in facts.compiled for parent in nodes[each].parents
        }
        with self._warehouse.connection():
            for parent in parents - facts.columns.keys():
                with suppress(RenderError):
                    if nodes[parent].kind != "function" and (columns := self.head.columns(parent)):
                        facts.columns[parent] = columns

    def read_base_columns(self) -> None:
        """Of each affected node whose own columns are known."""
        plan = self.change.plan
        built = [each for each in plan.to_build if self.facts.results.get(each) == "pass"]
        if any(each in plan.base_ids and each in self.facts.columns for each in built):
            self.engine.progress.stage("Reading the base's columns")
            self._baseline.read(built)
            self._baseline_read = True

    def rehearse(self) -> None:
        """Run changed incremental models and snapshots once more, over the base's table."""
        ids = self.unrehearsed()
        if not ids:
            return
        self.engine.progress.stage("Rehearsing incremental runs")
        baseline = self._baseline if self._baseline_read else None
        in_base = [each for each in ids if baseline and baseline.is_built(each)]
        rehearsal = Rehearsal(self.change, self.facts, self.head, self._restage)
        rehearsal.run(ids, baseline.stage if baseline else None, in_base)
        self._rehearsed.update(ids)

    def unrehearsed(self) -> list[str]:
        if not self.engine.workspace.settings.rehearse:
            return []
        passed = [each for each in self.wanted if self.facts.results.get(each) == "pass"]
        due = [each for each in passed if needs_rehearsal(self.change, self.facts, each)]
        return [each for each in due if each not in self._rehearsed]

    def renderer(self, node_id: str) -> Callable[[str], str]:
        return self.head.renderer(node_id)

    @cached_property
    def _baseline(self) -> Baseline:
        base = Stage(self.engine.base, self.engine.runner, self._warehouse, self._scratch, "base")
        production = self._placement.production
        return Baseline(self.head, base, self.change.plan, self.facts, production)

    def _restage(self, stage: Stage, area: str) -> Stage:
        again = Stage(stage.parsed, stage.runner, self._warehouse, self._scratch, area)
        again.places.update(stage.places)
        return again

    def _in_order(self, ids: Collection[str]) -> list[str]:
        nodes, chosen = self.change.head.nodes, set(ids)
        return [
            each for each in with_ancestors(ids, lambda key: nodes[key].parents) if each in chosen
        ]

    def _leave_out_data_tests(self) -> None:
        if self.change.head.dbt_version < (1, 8):
            raise CiguardError("--empty needs dbt 1.8 or later.", "Leave it out, or upgrade dbt.")
        for node_id in self.wanted:
            if self.change.head.nodes[node_id].kind == "test":
                self.facts.results[node_id] = "skipped"
                self.facts.unchecked.append(Unchecked(node_id, "tests", "--empty reads no data"))

    def _project_hooks(self, when: str) -> list[str]:
        nodes = self.engine.head.manifest.nodes.values()
        hooks = [each for each in nodes if each.resource_type == "operation"]
        return [each.unique_id for each in hooks if when in each.tags and each.config.enabled]

    def _hooks(self) -> list[str]:
        start, end = self._project_hooks("on-run-start"), self._project_hooks("on-run-end")
        if self._warehouse.guard.run_all_hooks:
            return start + end
        if end:
            self.facts.unchecked.append(Unchecked(None, "hook", "on-run-end hooks were skipped"))
        return start

    def _record(self, run: Run) -> None:
        results.record(self.head, run, self.facts)
        if self._ledger and not self.engine.workspace.options.empty:
            fingerprints = self.change.plan.fingerprints
            self._ledger.enter({k: fingerprints.get(k, "") for k in run.outcomes if run.passed(k)})
        if run.interrupted:
            raise KeyboardInterrupt

    def _run_unit_tests(self, ids: list[str]) -> None:
        nodes, known = self.change.head.nodes, self.facts.results
        for test in (nodes[each] for each in ids):
            needed = (*test.parents, *(test.test.inputs if test.test else ()))
            if any(known.get(each) in ("fail", "skipped") for each in needed):
                known[test.id] = "skipped"
                self.engine.progress.finished(test.name, "skipped", 0.0)
        ready = [each for each in ids if each not in known]
        self._record(self.head.run(ready, ["test"], progress=self.engine.progress))

    def _read(self, node_id: str, stage: Stage | None = None) -> str | None:
        """Why its columns could not be read, if they could not."""
        stage, node = stage or self.head, self.change.head.nodes[node_id]
        if node.kind == "function":
            return None
        try:
            columns = stage.columns(node_id)
            if node.kind != "seed":
                self.facts.compiled[node_id] = stage.compile(node_id)
        except RenderError as error:
            self._blame_unread_ephemeral(stage, node_id, str(error))
            return f"they could not be read: {error}"
        if not columns:
            return "its materialization left no table or view"
        self.facts.columns[node_id] = columns
        return None

    def _blame_unread_ephemeral(self, stage: Stage, node_id: str, message: str) -> None:
        """dbt only compiles an ephemeral model: without a child, nothing else runs its SQL."""
        project, known = self.change.head, self.facts.results
        node = project.nodes[node_id]
        statement = next(iter(self._warehouse.guard.take_incidents().failed.values()), None)
        if node.is_ephemeral and all(
            known.get(each) != "pass" for each in project.children[node_id]
        ):
            known[node_id] = "fail"
            self.facts.failures.append(
                failures.build_failure(stage, node, message, statement, Run())
            )


@contextmanager
def open_session(
    engine: Engine, change: Change, facts: Facts, personal: bool = False
) -> Iterator[Session]:
    """A personal session builds the head in the branch's sandbox, and keeps that."""
    owner = owner_id(engine.workspace.repository.user())
    with ExitStack() as exits:
        warehouse = exits.enter_context(open_warehouse(engine, engine.head))
        scratch = Schemas(warehouse, Sandbox.for_one_run(owner))
        kept = Schemas(warehouse, personal_sandbox(engine)) if personal else None
        engine.progress.stage(f"Connecting to {engine.head.profile.target}")
        for schemas in filter(None, (kept, scratch)):
            exits.enter_context(cleanup.claim(warehouse, schemas.sandbox))
        cleanup.drop_leftovers(warehouse, owner)
        exits.enter_context(cleanup.tidy_afterwards(warehouse, scratch, kept, facts))
        yield Session(engine, change, facts, warehouse, scratch, kept)
        facts.bytes_billed.update(warehouse.bytes_billed())
        facts.unchecked += [Unchecked(k, "cost", why) for k, why in warehouse.unestimated().items()]
