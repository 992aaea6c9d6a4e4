"""The Side that dbt runs: each command gets a manifest with only the chosen nodes, moved."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from ciguard.backend.forms import ColumnViews, give_form
from ciguard.backend.jobs import run_jobs
from ciguard.backend.pinning import Pinning
from ciguard.backend.protocol import Answer, Files, Form, Job, Side
from ciguard.backend.schemas import Schemas
from ciguard.dbt.core import subset
from ciguard.dbt.core.disarming import disarm, disarmed_parts, leave_catalog, outside_catalog
from ciguard.dbt.core.events import Listener
from ciguard.dbt.core.invocation import started_at
from ciguard.dbt.core.parser import Parsed
from ciguard.dbt.core.runner import (
    Runner,
    compile_node,
    render_end_hook,
    template_renderer,
    working_in,
)
from ciguard.dbt.core.subqueries import fewer_rows, in_window
from ciguard.guard.overlay.sequences import copy_sequence
from ciguard.guard.search_path import can_search_sandbox
from ciguard.model.driver_errors import causes
from ciguard.model.errors import CiguardError, OfflineError, OutageError, RenderError
from ciguard.model.facts import Columns, CompiledModel
from ciguard.model.gaps import Gap, Why
from ciguard.model.progress import Progress
from ciguard.model.project import Node, Relation
from ciguard.model.run import Incidents, Outcome, Run
from ciguard.redaction.explainer import Explainer
from ciguard.warehouses.gateway import Gateway
from ciguard.warehouses.protocol import Warehouse


class DbtSide:
    def __init__(
        self,
        parsed: Parsed,
        runner: Runner,
        gateway: Gateway,
        warehouse: Warehouse,
        schemas: Schemas | None = None,
        area: str = "",
    ) -> None:
        """Without schemas it only reads. Sides that share them need areas of their own."""
        self.project = parsed.project
        self.files = Files(parsed.checkout.tree.root, parsed.checkout.project_dir)
        self.explainer = Explainer(parsed.project, runner.secrets)
        self.overlay = gateway.new_overlay(parsed.project.nodes)
        # Where the relative paths in its SQL start.
        self.folder = runner.folder
        self.has_run_hooks = False
        self.column_views = ColumnViews()
        self._pinning = Pinning(parsed.project, started_at(), self._column_names)
        self._parsed = parsed
        self._runner = runner
        self._gateway = gateway
        self._warehouse = warehouse
        self._schemas = schemas
        self._area = area
        self._places: Mapping[str, Relation] = self.overlay.places
        self._graph = subset.Graph(parsed, self._places)
        self._next_hook_ids: list[str] = []
        self._sql: dict[str, str] = {}
        self._own_sql: dict[str, str] = {}

    def place(self, node_id: str) -> Relation | None:
        return self._places.get(node_id)

    def read_at(self, node_id: str, place: Relation) -> None:
        if self._places.get(node_id) != place:
            self.overlay.move(node_id, place)
            self._graph.forget_nodes()

    def relation(self, node_id: str) -> Relation | None:
        node = self.project.nodes[node_id]
        if node.kind == "source" and node.parents and node.parents[0] in self._places:
            return self._places[node.parents[0]]
        place = self._places.get(node_id, node.relation)
        if place and node.kind == "source":
            return replace(place, quoting=node.properties.get("quoting", {}))
        return place

    def sandbox_place(self, node_id: str) -> Relation:
        assert self._schemas is not None
        node = subset.find_node(self._parsed.manifest, node_id)
        if node.resource_type == "unit_test":
            return self.sandbox_place(node.depends_on.nodes[0])
        real = Relation(node.database, node.schema, node.identifier)
        return self._schemas.place(real, self._area)

    def build(
        self,
        ids: Collection[str],
        form: Form = "real",
        progress: Progress | None = None,
        run: Run | None = None,
    ) -> Run:
        return self._run("build", ids, form, progress or Progress(), run or Run())

    def clear(self, ids: Collection[str]) -> None:
        if self._schemas and self._schemas.sandbox.is_kept:
            self._warehouse.drop_relations([self.sandbox_place(node_id) for node_id in ids])

    def run_unit_tests(self, ids: Collection[str], progress: Progress, run: Run) -> None:
        self._run("test", ids, "real", progress, run)

    def add_hooks(self, with_end: bool) -> None:
        self._next_hook_ids = self._project_hooks("on-run-start")
        if with_end:
            self._next_hook_ids += self._project_hooks("on-run-end")

    def has_end_hooks(self) -> bool:
        return bool(self._project_hooks("on-run-end"))

    def render_end_hook(self, package: str, code: str) -> str:
        manifest = copy.copy(self._parsed.manifest)
        manifest.flat_graph = subset.Graph(self._parsed, {})
        hooks = map(manifest.nodes.get, self._project_hooks("on-run-end"))
        hook = copy.deepcopy(next(hook for hook in hooks if hook.package_name == package))
        hook.raw_code = code
        try:
            return render_end_hook(self._parsed.config, manifest, hook)
        except Exception as error:
            raise RenderError(str(error)) from error

    def left_undone(self, node_id: str) -> list[Gap]:
        dbt_node = subset.find_node(self._parsed.manifest, node_id)
        keep_grants = self._gateway.guard.run_all_hooks
        node = self.project.nodes[node_id]
        undone = list(disarmed_parts(node, dbt_node, self.project.adapter, keep_grants))
        is_stored = node.has_rows and node.materialized != "view"
        if is_stored and (catalog := outside_catalog(dbt_node, self._parsed.adapter)):
            undone.append(Why.OUTSIDE_CATALOG.gap(node_id, catalog=catalog))
        return undone

    def own_sql(self, node_id: str) -> str:
        return self._own_sql.get(node_id, "")

    def compile(self, node_id: str) -> CompiledModel:
        if node_id not in self._sql:
            manifest, node = self._alone(node_id)
            with self._rendering(node_id):
                compile_node(self._parsed.config, manifest, node)
            self._remember_sql(manifest)
        parents = {}
        for parent in self.project.nodes[node_id].parents:
            if relation := self._as_read(parent):
                parents[parent] = relation
        return CompiledModel(self._sql[node_id], parents)

    def compile_instead(self, node_id: str, template: str) -> str:
        manifest, node = self._alone(node_id)
        node.raw_code = template
        with self._rendering(node_id):
            compile_node(self._parsed.config, manifest, node)
        return str(node.compiled_code)

    def renderer(self, node_id: str) -> Callable[[str], str]:
        manifest, node = self._alone(node_id)
        with self._rendering(node_id):
            render_as_node = template_renderer(self._parsed.config, manifest, node)

        def render(template: str) -> str:
            with self._rendering(node_id):
                return render_as_node(template)

        return render

    def columns(self, node_id: str) -> Columns:
        node = self.project.nodes[node_id]
        if node.is_ephemeral:
            return self.query_columns(node_id, self.compile(node_id).sql)
        if _is_file(node):
            return self.query_columns(node_id)
        relation = self.relation(node_id)
        with self._rendering(node_id):
            return self._warehouse.columns(relation) if relation else ()

    def query_columns(self, node_id: str, sql: str | None = None) -> Columns:
        if sql is None:
            sql = f"select * from {self.spelled(node_id)}"
        with self._rendering(node_id, sql):
            return self._warehouse.query_columns(sql)

    def spelled(self, node_id: str) -> str:
        if self.project.nodes[node_id].is_ephemeral:
            manifest, node = self._alone(node_id)
            with self._rendering(node_id), self._pinned():
                compile_node(self._parsed.config, manifest, node)
                pinned = self._pinning.pin(node_id, node.compiled_code)
            self._remember_sql(manifest)
            return f"(\n{pinned}\n)"
        if _is_file(self.project.nodes[node_id]):
            return str(subset.find_node(self._parsed.manifest, node_id).relation_name)
        relation = self.relation(node_id)
        assert relation
        table = str(self._gateway.running.relation(relation))
        return self._gateway.all_rows(self.project.nodes[node_id], table)

    def sampled(self, node_id: str) -> str:
        length, config = self._runner.options.sample or "", self.project.nodes[node_id].config
        condition = in_window(self._gateway.adapter, length, config["event_time"])
        return f"{self.spelled(node_id)} as sampled where {condition}"

    def run_jobs(self, jobs: Mapping[str, Job[Answer]]) -> dict[str, Answer | RenderError]:
        threads = self._runner.options.threads or self._parsed.config.threads
        with working_in(self.folder), self._overlaid():
            return run_jobs(self._gateway, jobs, threads, self._explain)

    def one_connection(self) -> AbstractContextManager[None]:
        return self._gateway.connected()

    def fork(self, scratch: Schemas, area: str, days_later: int = 0) -> "DbtSide":
        fork = DbtSide(self._parsed, self._runner, self._gateway, self._warehouse, scratch, area)
        fork.folder = self.folder
        fork.column_views = self.column_views
        instant = self._pinning.instant + timedelta(days=days_later)
        fork._pinning = Pinning(self.project, instant, fork._column_names)
        fork._read_as(self)
        fork.overlay.inherit(self.overlay)
        return fork

    def made_by_hooks(self) -> set[str]:
        return {made.real.identifier for made in self.overlay.made.values()}

    def start_over(self, after: Side | None) -> None:
        self.overlay.made = dict(after.overlay.made) if isinstance(after, DbtSide) else {}
        self.overlay.inherited.clear()
        self.add_hooks(with_end=False)

    def absorb(self, fork: Side) -> None:
        assert isinstance(fork, DbtSide)
        self._read_as(fork)
        self.overlay.made.update(fork.overlay.made)

    def _read_as(self, other: "DbtSide") -> None:
        for node_id, place in other._places.items():
            self.read_at(node_id, place)

    def _run(
        self, command: str, ids: Collection[str], form: Form, progress: Progress, run: Run
    ) -> Run:
        """Move these nodes into the sandbox, and have dbt run them and nothing else."""
        empty = [node_id for node_id in ids if self.project.nodes[node_id].is_empty]
        run.outcomes.update(dict.fromkeys(empty, Outcome("skipped", "its file is empty")))
        # The order stays as it is, since it becomes that of dbt's manifest.
        ids = dict.fromkeys(node_id for node_id in ids if node_id not in empty)
        if not ids:
            return run
        guard = self._gateway.guard
        hook_ids, self._next_hook_ids = self._next_hook_ids, []
        self.has_run_hooks |= bool(hook_ids)
        manifest = None
        try:
            manifest = self._prepare(ids, form, hook_ids)
            guard.take_incidents()
            run.incidents = guard.incidents
            listener = Listener(run, self.project, ids, progress)
            with self._gateway.noticing_outages():
                result = self._invoke(command, manifest, listener)
        except (KeyboardInterrupt, OutageError):
            run.forget_failures()
            raise
        finally:
            run.incidents = guard.take_incidents()
            for name, failed in run.incidents.failed.items():
                run.incidents.failed[name] = self._pinning.failure_as_written(failed)
            run.pinned = self._pinning.holding_instant(ids)
            run.has_cascaded = self.overlay.has_cascaded
            if manifest:
                self._remember_sql(manifest)
        listener.account_for_all(result, bool(hook_ids), self.explainer.outside_nodes)
        return run

    def _project_hooks(self, when: str) -> list[str]:
        nodes = self._parsed.manifest.nodes.values()
        hooks = [node for node in nodes if node.resource_type == "operation"]
        return [hook.unique_id for hook in hooks if when in hook.tags and hook.config.enabled]

    def _prepare(self, ids: Collection[str], form: Form, hook_ids: Collection[str]) -> Any:
        """Make the schemas that these nodes need, and the manifest that builds them there."""
        self._move_in(ids)
        self.column_views.forget(ids, self._places)
        views: set[str] = set()
        if form in ("columns", "unenforced"):
            views = self.column_views.choose(self.project, ids, self._places)
        manifest = self._subset(ids, hook_ids)
        guard, adapter = self._gateway.guard, self.project.adapter
        for node_id in ids:
            node = subset.find_node(manifest, node_id)
            give_form(node, self.project.nodes[node_id], form, adapter, as_view=node_id in views)
            leave_catalog(node, self._parsed.adapter)
            disarm(node, adapter, guard.run_all_hooks)
            # Python models and API calls may get past the guard, so their place must be right.
            is_inside = guard.inside(getattr(node, "database", None), node.schema)
            if not (is_inside or node.is_ephemeral_model):
                raise CiguardError(
                    f"{node_id} could not be moved into a temporary schema, so nothing was built.",
                    "This is a fault in ciguard: please report it.",
                )
        self._make_room(with_hooks=bool(hook_ids))
        return manifest

    def _invoke(self, command: str, manifest: Any, listener: Listener) -> Any:
        arguments = [command, "--select", f"tag:{subset.TAG}"]
        with self._overlaid(), ExitStack() as exits:
            if command == "build":
                options, adapter = self._runner.options, self._gateway.adapter
                arguments += exits.enter_context(fewer_rows(options, adapter))
                exits.enter_context(self._pinned())
            return self._runner.invoke(
                arguments,
                self.files.project_dir,
                self._parsed.profile,
                manifest=manifest,
                listener=listener,
                folder=self.folder,
            )

    def _as_read(self, node_id: str) -> Relation | None:
        """An ephemeral model is read from a CTE."""
        if not self.project.nodes[node_id].is_ephemeral:
            return self.relation(node_id)
        node = self._parsed.manifest.nodes[node_id]
        name = node.identifier if self.project.dbt_version >= (1, 9) else node.name
        return Relation(None, "", self._gateway.adapter.Relation.add_ephemeral_prefix(name))

    @contextmanager
    def _rendering(self, node_id: str, sql: str = "") -> Iterator[None]:
        """Around a call into dbt between its commands. Raises RenderError or OutageError."""
        gateway = self._gateway
        gateway.guard.take_incidents()
        try:
            with (
                gateway.noticing_outages(),
                working_in(self.folder),
                self._overlaid(),
                gateway.connected(node_id),
            ):
                yield
        except OutageError:
            raise
        except Exception as error:
            if any(isinstance(cause, OfflineError) for cause in causes(error)):
                raise OfflineError from error
            incidents = gateway.guard.take_incidents()
            message = self._explain(node_id, error, sql, incidents)
            raise RenderError(message, next(iter(incidents.failed.values()), None)) from error

    def _explain(self, node_id: str, error: Exception, sql: str, incidents: Incidents) -> str:
        # It is not in dbt's log, since no command of dbt's is running.
        self._runner.show_if_verbose(str(error))
        return self.explainer.raised(node_id, error, sql, incidents)

    def _column_names(self, node_id: str) -> list[str]:
        """Unlike `columns`, this uses the connection that dbt has opened for the thread."""
        relation = self.relation(node_id)
        if relation is None or self.project.nodes[node_id].kind == "function":
            return []
        return self._gateway.running.column_names(relation)

    def _pinned(self) -> AbstractContextManager[None]:
        return self._pinning.applied(type(self._gateway.adapter.connections))

    def _overlaid(self) -> AbstractContextManager[None]:
        return self._gateway.interception.overlaid(self.overlay)

    def _make_room(self, with_hooks: bool) -> None:
        """A schema for what belongs to no node: what `on-run-start` makes, and sequences."""
        assert self._schemas is not None
        gateway, overlay = self._gateway, self.overlay
        with gateway.housekeeping("prepare its temporary schema"):
            overlay.is_searched = can_search_sandbox(overlay, gateway.enforcer)
            sequences = gateway.enforcer.sequences()
            if not (with_hooks or sequences):
                return
            overlay.start_home = home = self._schemas.place(overlay.target, self._area)
            self._schemas.ensure(home.schema)
            for sequence in sequences:
                copy_sequence(overlay, gateway.enforcer, home, sequence)

    def _move_in(self, ids: Iterable[str]) -> None:
        assert self._schemas is not None
        nodes = self.project.nodes
        for node_id in ids:
            moving = [] if nodes[node_id].is_ephemeral else [node_id]
            moving += [parent for parent in nodes[node_id].parents if _is_loaded(nodes[parent])]
            for moved_id in moving:
                place = self.sandbox_place(moved_id)
                self.read_at(moved_id, place)
                dbt_node = subset.find_node(self._parsed.manifest, moved_id)
                if dbt_node.resource_type != "test" or dbt_node.is_relational:
                    self._schemas.ensure(place.schema)
            self._sql.pop(node_id, None)

    def _alone(self, node_id: str) -> tuple[Any, Any]:
        """Give a manifest in which a node can be compiled, and its copy of that node."""
        manifest = self._subset({node_id})
        return manifest, subset.find_node(manifest, node_id)

    def _subset(self, ids: Collection[str], hook_ids: Collection[str] = ()) -> Any:
        # A source that names a node's table goes where that node has gone.
        for source_id in self._parsed.manifest.sources:
            source = self.project.nodes.get(source_id)
            if source and source.parents and source.parents[0] in self._places:
                self.read_at(source_id, self._places[source.parents[0]])
        return subset.subset(self._parsed, ids, self._places, self._graph, hook_ids)

    def _remember_sql(self, manifest: Any) -> None:
        for node_id, node in manifest.nodes.items():
            if sql := getattr(node, "compiled_code", None):
                sql = self._pinning.as_written(sql)
                self._sql.setdefault(node_id, sql)
                self._own_sql[node_id] = getattr(node, "_pre_injected_sql", None) or sql


def _is_file(node: Node) -> bool:
    """dbt-duckdb reads such a source from a file, wherever its schema is."""
    return node.kind == "source" and "external_location" in f"{node.meta}{node.config}"


def _is_loaded(node: Node) -> bool:
    """dbt-duckdb writes such a source's table itself."""
    return node.kind == "source" and ("plugin" in node.meta or "plugin" in node.config)
