"""The gate's work on the warehouse. Each method is given what is known, and returns what is new."""

from collections.abc import Callable, Collection, Mapping, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property

from ciguard.backend.protocol import Connection, Form, Side, StoppedRun
from ciguard.backend.schemas import Schemas
from ciguard.diff.failing_rows import NewRows
from ciguard.model.errors import OutageError, UnreadableError
from ciguard.model.facts import Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.project import Node
from ciguard.model.settings import Options, Settings, compares_data, may_spare
from ciguard.run import empty
from ciguard.run.allowance import Allowance
from ciguard.run.base import BaseBuild
from ciguard.run.causes import pointed_at_change
from ciguard.run.columns import read_columns, read_parents_columns
from ciguard.run.comparing import Comparer
from ciguard.run.counterparts import Counterparts
from ciguard.run.head import HeadBuild
from ciguard.run.ledger import Ledger
from ciguard.run.likeness import Likenesses
from ciguard.run.obstacles import obstacle, reads_any
from ciguard.run.old_failures import rerun_on_base
from ciguard.run.placement import HeadPlacement
from ciguard.run.production import ASSUMED_CURRENT, Production, find_production
from ciguard.run.results import facts_of, why_not_built
from ciguard.run.waves import Waves

# Views of the base give its columns at once, so they get this long even after `diff.timeout`.
_SECONDS_FOR_COLUMNS = 60


class StoppedBuild(BaseException):
    """An interrupt or an outage ended the build. It is no Exception, since an interrupt is none."""

    def __init__(self, cause: BaseException, learned: Facts) -> None:
        self.cause = cause
        # What had passed by then.
        self.learned = learned


@dataclass
class Builder:
    change: Change
    settings: Settings
    progress: Progress
    connection: Connection
    head: Side
    # For all but the head's own build: the base, rehearsals and views.
    scratch: Schemas
    # Of the kept sandbox, if the head is built there.
    ledger: Ledger | None = None
    options: Options = field(default_factory=Options)
    # The files that the change touches. It is a function because only the base's build asks.
    changed_paths: Callable[[], Set[str]] = frozenset
    # Where the base is built instead of in `scratch`, so that its tables stay.
    kept_for_base: Schemas | None = None

    def __post_init__(self) -> None:
        settings, options = self.settings, self.options
        self.base: BaseBuild | None = None
        self.allowance = Allowance(self.connection, settings, lifts_limit=options.expect_same)
        self._notices: list[str] = []
        self._spared: set[str] = set()
        self._placement = self._placement_for(self.head)
        # The hooks of `on-run-end` must see the whole build, which waves would split.
        ends_with_hooks = settings.hooks == "all" and self.head.has_end_hooks()
        self._likenesses = Likenesses(
            self.change, may_spare(settings, options) and not ends_with_hooks
        )
        self._head_build = HeadBuild(
            self.change, self.head, self._placement, self.progress, self.ledger
        )
        self._counterparts = Counterparts(
            self.change,
            self.head,
            self.kept_for_base or self.scratch,
            self._likenesses,
            self.allowance,
            self._head_build.built_now,
            self.base_build,
            self._placement_for,
        )
        self.comparer: Comparer | None = None
        if self.change.base and compares_data(settings, options):
            self.comparer = Comparer(
                self.change, settings, self.progress, self._counterparts, options.expect_same
            )

    def build(
        self, ids: Collection[str], known: Facts, passed_before: Collection[str] = ()
    ) -> Facts:
        """Build, test and compare these, with the parents that they need. Raises StoppedBuild.

        Those that `passed_before` are built only if the kept sandbox no longer has them.
        """
        project = self.change.head
        wanted = in_order(project, ids)
        learned = empty.without_data_tests(project, wanted) if self.options.empty else Facts()
        settled = known.results.keys() | learned.results.keys()
        due = [node_id for node_id in wanted if node_id not in settled]
        if not due:
            return learned
        # Nothing is assumed of a node whose receipt does not say how it compared.
        for node_id in known.results:
            self._likenesses.settle({node_id: known.likeness.get(node_id, "different")})
        try:
            self._build_in_waves(due, passed_before, learned)
        except StoppedRun as stopped:
            raise StoppedBuild(stopped.cause, learned) from None
        except (KeyboardInterrupt, OutageError) as cause:
            raise StoppedBuild(cause, learned) from None
        finally:
            if self.comparer:
                learned.likeness.update(self._likenesses.settled_among(due))
        empty.excuse_failures(self.shaped_by_rows([*wanted, *learned.parents]), learned)
        for position, failure in enumerate(learned.failures):
            if failure.test not in learned.old_failures:
                learned.failures[position] = pointed_at_change(failure, self.change)
        if deferred := len(self._placement.deferred):
            were = (
                "1 unchanged parent was" if deferred == 1 else f"{deferred} unchanged parents were"
            )
            learned.notices.append(f"{were} read from production.")
            if self.production and self.production.is_assumed_current:
                learned.notices.append(ASSUMED_CURRENT)
        return learned

    def read_columns(self, built: Collection[str], known: Facts) -> Facts:
        """The columns and the SQL of the nodes that `build` was given, and has not spared."""
        project = self.change.head
        ids = []
        for node_id in in_order(project, built):
            if project.nodes[node_id].kind in ("model", "seed", "snapshot"):
                ids.append(node_id)
        unbuilt = why_not_built(project, in_order(project, [*known.parents, *ids]), known.results)
        for node_id in self.shaped_by_rows([*built, *known.parents]):
            unbuilt[node_id] = Why.COLUMNS_WITHOUT_ROWS.gap(node_id)
        unread = [node_id for node_id in ids if node_id not in known.columns]
        unread = [node_id for node_id in unread if node_id not in known.spared]
        return read_columns(self.head, unread, unbuilt, known.results)

    def inspect(self, ids: Collection[str], known: Facts, is_only_build: bool) -> Facts:
        """The columns and SQL of these nodes, as cheaply as gives the true ones, without tests.

        Where it `is_only_build` of the run, its failures count.
        """
        project = self.change.head
        parents = [node_id for node_id in known.parents if known.results.get(node_id) == "pass"]
        built = [node_id for node_id in parents if node_id in ids]
        learned = read_columns(self.head, built, {}, known.results)
        due = []
        for node_id in in_order(project, ids):
            if known.results.get(node_id) in (None, "spared"):
                due.append(node_id)
        if not due:
            return _with_spared_bases(learned, known)
        self.progress.phase("Reading columns")
        due = in_order(project, [*self._placement.parents_to_build(due), *due])
        learned.add(self._take_notes())
        # What `test` keeps must be the real thing, so the views go elsewhere.
        side = self.head.fork(self.scratch, "view") if self.ledger else self.head
        if not self.head.has_run_hooks:
            side.add_hooks(with_end=False)
        seen = facts_of(side, side.build(due, "unenforced"))
        unbuilt = why_not_built(project, due, known.results | seen.results)
        if is_only_build:
            learned.add(Facts(results=seen.results, failures=seen.failures))
        self.head.absorb(side)
        learned.add(read_columns(side, due, unbuilt, known.results | learned.results))
        return _with_spared_bases(learned, known)

    def read_parents_columns(self, ids: Collection[str], known: Facts) -> Facts:
        return _with_spared_bases(read_parents_columns(self.head, ids, known), known)

    def read_base_columns(self, known: Facts) -> Facts:
        """Those of each affected node that was built, and whose own columns are known."""
        plan = self.change.plan
        built = []
        for node_id in plan.to_build:
            if known.results.get(node_id) == "pass" and node_id not in known.spared:
                built.append(node_id)
        comparable = plan.base_ids.keys() & known.columns.keys() & set(built)
        if comparable <= known.base_columns.keys():
            return Facts()
        self.progress.phase("Reading the base's columns")
        rationing: AbstractContextManager[None] = nullcontext()
        if self.comparer:
            rationing = self.allowance.spending(at_least=_SECONDS_FOR_COLUMNS)
        base = self.base_build()
        with rationing:
            learned = base.read_columns(built, known)
        learned.add(self._take_notes())
        return learned

    def base_build(self) -> BaseBuild:
        """The base on the warehouse. The first call may take a parse."""
        if self.base is None:
            plan = self.change.plan
            # The base's copy of the repository lacks the data files that git ignores.
            own_files = reads_any(self.change, self.changed_paths())
            own_hooks = plan.prepares_differently
            schemas = self.kept_for_base or self.scratch
            side = self.connection.base(schemas, self.head, own_files, own_hooks)
            # A view would find the head's files and functions once the comparison reads it.
            is_isolated = own_files or own_hooks or self._reconfigures_hooks()
            form: Form = "stored" if is_isolated else "real"
            production = self.production
            self.base = BaseBuild(self.head, side, plan, lambda: production, form, own_files)
        return self.base

    def shaped_by_rows(self, built: Collection[str]) -> Set[str]:
        return empty.shaped_by_rows(self.change, set(built)) if self.options.empty else frozenset()

    @cached_property
    def production(self) -> Production | None:
        try:
            return find_production(self.connection)
        except UnreadableError as error:
            self._notices.append(f"Unchanged parents were built, because {error}.")
            return None

    def _build_in_waves(
        self, due: list[str], passed_before: Collection[str], learned: Facts
    ) -> None:
        waves = Waves(self.change, due, self._likenesses)
        is_first = True
        while waves.pending:
            wave = waves.take_next(learned.results)
            ids = self._head_build.place(wave, passed_before, learned)
            learned.add(self._take_notes())
            if is_first:
                self._begin({*ids, *waves.pending} - learned.parents.keys(), learned)
                is_first = False
            while ids:
                run = self._head_build.run(ids, learned)
                # The data comes first, so that a test's run on the base cannot change its verdict.
                if self.comparer:
                    self.comparer.compare_built(learned, self._obstacle(learned))
                failed = self._head_build.failed_tests(run, learned)
                self._head_build.excuse_tests(self._rerun_on_base(failed, learned), learned)
                ids = self._head_build.no_longer_blocked(run, learned)
            if self.comparer:
                self.comparer.list_unbuilt(learned)
                self.comparer.compare_built(learned, self._obstacle(learned))
        if self.comparer:
            self.comparer.compare_the_rest(learned, self._obstacle(learned))
        self._head_build.run_unit_tests(learned)

    def _begin(self, ids: Collection[str], learned: Facts) -> None:
        tests = sum(self.change.head.nodes[node_id].is_test for node_id in ids)
        self.progress.planned(len(ids) - tests, tests, len(learned.parents))
        runs_all_hooks = self.settings.hooks == "all"
        # The kept sandbox may leave nothing to build, and then the unit tests get the hooks.
        self.head.add_hooks(with_end=runs_all_hooks)
        if not runs_all_hooks and self.head.has_end_hooks():
            learned.unchecked.append(Why.END_HOOKS_SKIPPED.gap())

    def _rerun_on_base(self, tests: Collection[Node], known: Facts) -> Mapping[str, NewRows | str]:
        is_wanted = tests and self.change.base and self.settings.enforce != "all"
        if not is_wanted or self._obstacle(known):
            return {}
        return rerun_on_base(self._counterparts, tests, known)

    def _obstacle(self, known: Facts) -> Gap | None:
        if self.options.empty:
            return Why.EMPTY_RUN.gap()
        return obstacle(self.change, self.settings, self.changed_paths(), known)

    def _reconfigures_hooks(self) -> bool:
        for project in filter(None, (self.change.head, self.change.base)):
            for node_id in project.nodes.keys() & self.change.plan.reconfigured:
                config = project.nodes[node_id].config
                if any(config.get(key) for key in ("pre-hook", "post-hook", "sql_header")):
                    return True
        return False

    def _placement_for(self, side: Side) -> HeadPlacement:
        plan = self.change.plan
        return HeadPlacement(side, lambda: self.production, plan, self.ledger, self._spared)

    def _take_notes(self) -> Facts:
        """What the search for parents has come across since the last call."""
        notices, self._notices = self._notices, []
        return Facts(unchecked=self._placement.take_unchecked(), notices=notices)


def _with_spared_bases(learned: Facts, known: Facts) -> Facts:
    """A spared node has the base's columns."""
    for node_id in known.spared & learned.columns.keys():
        learned.base_columns[node_id] = learned.columns[node_id]
    return learned
