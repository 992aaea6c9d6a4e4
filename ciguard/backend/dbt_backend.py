"""The Backend that drives the user's dbt in this process, and the Connection that it makes."""

import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ciguard.backend.dbt_2_parse import parse_with_dbt_2
from ciguard.backend.dbt_side import DbtSide
from ciguard.backend.parses import Parses
from ciguard.backend.production import ProductionParses
from ciguard.backend.protocol import Documentation, Files, Side
from ciguard.backend.schemas import Schemas
from ciguard.backend.selectors import emptied_selectors, select
from ciguard.backend.site_content import read_documentation
from ciguard.dbt.core import dbt_2, patches
from ciguard.dbt.core.adapters import catalogs_registered, load_credentials
from ciguard.dbt.core.env_file import dbt_environment
from ciguard.dbt.core.installation import start_dbt, untested_notice
from ciguard.dbt.core.invocation import one_invocation
from ciguard.dbt.core.parser import Parsed
from ciguard.dbt.core.profiles_yml import find_profile
from ciguard.dbt.core.runner import Runner, environment
from ciguard.dbt.core.speedups import lasting_objects, quick_commands
from ciguard.dbt.core.subset import Graph
from ciguard.model.errors import CiguardError, ParseError, UnreadableError
from ciguard.model.facts import Caveats, Facts
from ciguard.model.gaps import Why
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.project import Project, Relation
from ciguard.model.report import Finding
from ciguard.redaction.messages import tidy
from ciguard.warehouses.gateway import Gateway, open_warehouse
from ciguard.warehouses.protocol import Warehouse
from ciguard.workspace.workspace import Workspace


class DbtConnection:
    def __init__(
        self, parses: Parses, production: ProductionParses, gateway: Gateway, warehouse: Warehouse
    ) -> None:
        self.warehouse = warehouse
        self._parses = parses
        self._production = production
        self._runner = parses.runner
        self._gateway = gateway
        self._defer = gateway.workspace.settings.defer

    def head(self, schemas: Schemas | None = None) -> DbtSide:
        return DbtSide(self._parses.head, self._runner, self._gateway, self.warehouse, schemas)

    def base(self, schemas: Schemas, head: Side, own_files: bool, own_hooks: bool) -> DbtSide:
        assert isinstance(head, DbtSide)
        parsed = self._parses.base
        base = DbtSide(parsed, self._runner, self._gateway, self.warehouse, schemas, "base")
        base.column_views = head.column_views
        if own_files:
            base.folder = parsed.checkout.project_dir
        # The base's models call the base's functions, which its own hooks make over the head's.
        base.overlay.inherit(head.overlay, only_types=own_hooks)
        if (own_hooks or head.overlay.routines()) and not self._gateway.guard.run_all_hooks:
            base.add_hooks(with_end=False)
        return base

    def rationed(self, seconds: float, message: str) -> AbstractContextManager[None]:
        return self._gateway.rationed(seconds, message)

    @contextmanager
    def hooks_guarded(self) -> Iterator[None]:
        guard = self._gateway.guard
        before, guard.run_all_hooks = guard.run_all_hooks, False
        try:
            yield
        finally:
            guard.run_all_hooks = before

    def rationed_bytes(self) -> int | None:
        return self._gateway.rationed_bytes()

    def production_places(self) -> Mapping[str, Relation] | None:
        if self._runner.options.state:
            places = self._production.state.relations()
            self._reach_databases({place.database for place in places.values()})
            return places
        target = self._defer
        if not target:
            return None
        if target not in self._parses.head.profile.outputs:
            raise UnreadableError(f"the profile has no target `{target}`")
        if problem := self._gateway.reach(self._credentials(target)):
            raise UnreadableError(f"the target `{target}` is out of reach: {problem}")
        try:
            return self._production.places(target)
        except (CiguardError, ParseError) as error:
            raise UnreadableError(f"the project does not parse for `{target}`: {error}") from None

    def undeployed(self) -> Set[str] | None:
        return self._production.undeployed()

    def production_place_after_change(self, node_id: str) -> Relation | None:
        if self._defer and self._defer in self._parses.head.profile.outputs:
            with suppress(CiguardError, ParseError):
                return self._production.head_places(self._defer).get(node_id)
        return None

    def stay_offline(self) -> None:
        self._gateway.offline = True

    def bill(self) -> Facts:
        facts = Facts(bytes_billed=self._gateway.bytes_billed())
        facts.notices += self._gateway.cost_notices()
        for node_id, reason in self._gateway.unestimated().items():
            facts.unchecked.append(Why.NOT_ESTIMATED.gap(node_id, error=reason))
        return facts

    def _credentials(self, target: str) -> Any:
        try:
            return load_credentials(self._parses.head.config, target)
        except Exception as error:
            cause = tidy(str(error))
            raise UnreadableError(f"the target `{target}` does not render: {cause}") from None

    def _reach_databases(self, databases: set[str | None]) -> None:
        """A manifest names databases, but only the profile knows where a DuckDB file is."""
        wanted = databases - {self.warehouse.database}
        for target in self._parses.head.profile.outputs:
            if not wanted:
                return
            try:
                credentials = self._credentials(target)
            except UnreadableError:
                continue
            if credentials.database in wanted and not self._gateway.reach(credentials):
                wanted.remove(credentials.database)


class DbtBackend:
    def __init__(self, parses: Parses) -> None:
        self.profile = parses.users_profile
        self.offline = parses.offline
        self._parses = parses
        self._production = ProductionParses(parses)
        self._workspace = parses.workspace
        self._idle_selectors: set[str] = set()

    def head(self, afresh: bool = False) -> Project:
        if afresh:
            self._parses.forget_head()
        return self._parses.head.project

    def base(self) -> Project | None:
        return self._parses.base_project()

    def head_files(self) -> Files:
        return Files(self._parses.head_files.tree.root, self._parses.head_files.project_dir)

    def select(self, selectors: Collection[str], on_any_target: bool = False) -> set[str]:
        selected = set()
        for selector in selectors:
            matches = select(self._parses, selector, on_any_target and bool(self.head().disabled))
            selected |= matches
            if not matches:
                self._idle_selectors.add(selector)
        return selected

    def variables(self, *projects: Project | None) -> set[str] | None:
        return None if self._parses.reads.clock else self._parses.variables(*projects)

    def parse_with_dbt_2(self) -> Facts:
        return parse_with_dbt_2(self._parses)

    def caveats(self) -> Caveats:
        placeholders = tuple(sorted(set(self._parses.placeholders)))
        about_dbt = []
        if untested := untested_notice():
            about_dbt.append(untested)
        if dbt_2.is_required_by(self._workspace.project_dir):
            about_dbt.append("The project requires dbt 2, but ciguard runs it with dbt-core 1.x.")
        for selector in sorted(self._idle_selectors):
            about_dbt.append(
                f"The selector `{selector}` in ciguard.yml matches nothing that this run enables."
            )
        stand_in = self._parses.profile.stand_in
        return Caveats(self._parses.base_problem, stand_in, placeholders, tuple(about_dbt))

    def parse_for_production(self, change: Change) -> Facts:
        return self._production.try_parse(change)

    def emptied_selectors(self, change: Change) -> list[Finding]:
        return list(emptied_selectors(self._parses, change))

    def production_names(self) -> Mapping[str, Relation]:
        return self._production.names()

    def connect(self, with_project: bool = True) -> AbstractContextManager[DbtConnection]:
        # The parse comes at once, so that `doctor` can tell its failure from the connection's.
        parsed = self._parses.head if with_project else self._parses.connection_only()
        return self._connection(parsed)

    def documentation(self, target: str) -> Documentation:
        runner = self._parses.runner
        runner.progress.phase("Parsing the project")
        parsed = self._parses.parse(self._parses.head_files, target)
        with self._open_warehouse(parsed) as (gateway, warehouse):
            # To connect to a DuckDB file that is not there would create it, empty.
            is_other_target = target != self.profile.target
            if is_other_target and (problem := gateway.reach(parsed.config.credentials)):
                fix = f"Point the target `{target}` at a database that exists, or change `defer`."
                raise CiguardError(f"{problem}.", fix)
            return read_documentation(parsed, runner, gateway, warehouse)

    def renew_cache(self) -> bool:
        # A partial parse is not kept, so an old cache would fall ever further behind the branch.
        self._parses.renews_cache = True
        self.head()
        profile, production = self._parses.profile, self._workspace.settings.defer
        if not self._parses.cache_for(self._parses.head_files, profile).files():
            return False
        if production and production in profile.outputs and not profile.stand_in:
            self._production.head_places(production)
        return True

    @contextmanager
    def _connection(self, parsed: Parsed) -> Iterator[DbtConnection]:
        with self._open_warehouse(parsed) as (gateway, warehouse):
            gateway.offline = self.offline
            yield DbtConnection(self._parses, self._production, gateway, warehouse)

    def _open_warehouse(self, parsed: Parsed) -> AbstractContextManager[tuple[Gateway, Warehouse]]:
        """That of the target for which this was parsed."""
        # The adapter runs macros that a project may override, and the parse left `graph` empty.
        parsed.manifest.flat_graph = Graph(parsed, {})
        packages = parsed.project.packages.values()
        third_party = {package.name for package in packages if package.origin == "third-party"}
        return open_warehouse(parsed.adapter, self._workspace, third_party)


@contextmanager
def open_dbt(workspace: Workspace, progress: Progress, offline: bool) -> Iterator[DbtBackend]:
    with ExitStack() as exits:
        with lasting_objects():
            start_dbt()
        if untested_notice():
            patches.require_targets()
        if dbt_2.is_required_by(workspace.project_dir):
            exits.enter_context(environment({"DBT_VERSION_CHECK": "false"}))
        exits.enter_context(catalogs_registered())
        exits.enter_context(one_invocation())
        exits.enter_context(quick_commands())
        profile = find_profile(workspace)
        # dbt would load `.env` for each command, and so bring back the flags that are cleared.
        variables = dbt_environment(workspace.project_dir)
        unset = {name: text for name, text in variables.items() if name not in os.environ}
        exits.enter_context(environment(unset))
        exits.enter_context(patches.LOAD_ENV_FILE.around(lambda *_, **__: False))
        scratch = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="ciguard-")))
        workspace.secrets.learn(list(profile.outputs.values()), workspace.options.vars)
        runner = Runner(
            workspace.options, workspace.secrets, progress, scratch.resolve(), workspace.project_dir
        )
        yield DbtBackend(Parses(workspace, runner, profile, offline, exits))
