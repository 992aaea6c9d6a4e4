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
from ciguard.backend.production_jobs import emptied_selectors, parse_for_production
from ciguard.backend.protocol import Documentation, Files, Side
from ciguard.backend.schemas import Schemas
from ciguard.backend.site_content import read_documentation
from ciguard.dbt.core import dbt_2, patches
from ciguard.dbt.core.adapters import catalogs_registered, load_credentials
from ciguard.dbt.core.env_file import dbt_environment
from ciguard.dbt.core.installation import start_dbt, untested_notice
from ciguard.dbt.core.invocation import one_invocation
from ciguard.dbt.core.parser import Parsed, Parser, select, unusable_selector
from ciguard.dbt.core.profiles_yml import find_profile
from ciguard.dbt.core.runner import Runner, environment
from ciguard.dbt.core.speedups import lasting_objects, quick_commands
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
        self, parses: Parses, runner: Runner, gateway: Gateway, warehouse: Warehouse
    ) -> None:
        self.warehouse = warehouse
        self._parses = parses
        self._runner = runner
        self._gateway = gateway
        self._state = runner.options.state
        self._defer = gateway.workspace.settings.defer

    def head(self, schemas: Schemas | None = None) -> DbtSide:
        return DbtSide(self._parses.head(), self._runner, self._gateway, self.warehouse, schemas)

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
        if self._state:
            places = self._parses.state.relations()
            self._reach_databases({place.database for place in places.values()})
            return places
        target = self._defer
        if not target:
            return None
        if target not in self._parses.head().profile.outputs:
            raise UnreadableError(f"the profile has no target `{target}`")
        if problem := self._gateway.reach(self._credentials(target)):
            raise UnreadableError(f"the target `{target}` is out of reach: {problem}")
        try:
            return self._parses.production_places(target)
        except (CiguardError, ParseError) as error:
            raise UnreadableError(f"the project does not parse for `{target}`: {error}") from None

    def undeployed(self) -> Set[str] | None:
        return self._parses.undeployed()

    def production_place_after_change(self, node_id: str) -> Relation | None:
        if self._defer and self._defer in self._parses.head().profile.outputs:
            with suppress(CiguardError, ParseError):
                return self._parses.head_places(self._defer).get(node_id)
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
            return load_credentials(self._parses.head().config, target)
        except Exception as error:
            cause = tidy(str(error))
            raise UnreadableError(f"the target `{target}` does not render: {cause}") from None

    def _reach_databases(self, databases: set[str | None]) -> None:
        """A manifest names databases, but only the profile knows where a DuckDB file is."""
        wanted = databases - {self.warehouse.database}
        for target in self._parses.head().profile.outputs:
            if not wanted:
                return
            try:
                credentials = self._credentials(target)
            except UnreadableError:
                continue
            if credentials.database in wanted and not self._gateway.reach(credentials):
                wanted.remove(credentials.database)


class DbtBackend:
    def __init__(self, workspace: Workspace, runner: Runner, parser: Parser, offline: bool) -> None:
        self.profile = parser.users_profile
        self.offline = offline
        self._runner = runner
        self._parser = parser
        self._parses = Parses(workspace, runner, parser)
        self._workspace = workspace
        self._idle_selectors: set[str] = set()

    def head(self, afresh: bool = False) -> Project:
        if afresh:
            self._parses.forget_head()
        return self._parses.head().project

    def base(self) -> Project | None:
        return self._parses.base_project()

    def head_files(self) -> Files:
        return Files(self._parser.head.tree.root, self._parser.head.project_dir)

    def select(self, selectors: Collection[str], on_any_target: bool = False) -> set[str]:
        selected = set()
        for selector in selectors:
            matches = select(self._runner, self._parses.head(), selector)
            if matches:
                selected |= matches
            elif on_any_target and self.head().disabled:
                self._idle_selectors.add(selector)
            else:
                raise unusable_selector(selector, "it matches nothing in the project")
        return selected

    def variables(self, *projects: Project | None) -> set[str] | None:
        if self._parser.reads.clock:
            return None
        return self._parses.variables(*projects)

    def parse_with_dbt_2(self) -> Facts:
        has_base = not self._workspace.options.all and not self._parses.base_problem
        head = self._parses.head()
        return parse_with_dbt_2(self._workspace, self._runner, self._parser, head, has_base)

    def caveats(self) -> Caveats:
        placeholders = tuple(sorted(set(self._parser.placeholders)))
        about_dbt = []
        if untested := untested_notice():
            about_dbt.append(untested)
        if dbt_2.is_required_by(self._workspace.project_dir):
            about_dbt.append("The project requires dbt 2, but ciguard runs it with dbt-core 1.x.")
        for selector in sorted(self._idle_selectors):
            about_dbt.append(
                f"The selector `{selector}` in ciguard.yml matches nothing that this run enables."
            )
        stand_in = self._parser.profile.stand_in
        return Caveats(self._parses.base_problem, stand_in, placeholders, tuple(about_dbt))

    def parse_for_production(self, change: Change) -> Facts:
        return parse_for_production(self._workspace, self._parser, self._parses, change)

    def emptied_selectors(self, change: Change) -> list[Finding]:
        return list(emptied_selectors(self._workspace, self._runner, self._parses, change))

    def production_names(self) -> Mapping[str, Relation]:
        return self._parses.production_names()

    def connect(self, with_project: bool = True) -> AbstractContextManager[DbtConnection]:
        # The parse comes at once, so that `doctor` can tell its failure from the connection's.
        parsed = self._parses.head() if with_project else self._parses.connection_only()
        return self._connection(parsed)

    def documentation(self, target: str) -> Documentation:
        self._runner.progress.phase("Parsing the project")
        parsed = self._parser.parse(self._parser.head, target)
        with self._open_warehouse(parsed) as (gateway, warehouse):
            # To connect to a DuckDB file that is not there would create it, empty.
            is_other_target = target != self.profile.target
            if is_other_target and (problem := gateway.reach(parsed.config.credentials)):
                fix = f"Point the target `{target}` at a database that exists, or change `defer`."
                raise CiguardError(f"{problem}.", fix)
            return read_documentation(parsed, self._runner, gateway, warehouse)

    def renew_cache(self) -> bool:
        # A partial parse is not kept, so an old cache would fall ever further behind the branch.
        self._parser.renews_cache = True
        self.head()
        if not self._parser.has_cached_parse():
            return False
        profile, production = self._parser.profile, self._workspace.settings.defer
        if production and production in profile.outputs and not profile.stand_in:
            self._parses.head_places(production)
        return True

    @contextmanager
    def _connection(self, parsed: Parsed) -> Iterator[DbtConnection]:
        with self._open_warehouse(parsed) as (gateway, warehouse):
            gateway.offline = self.offline
            yield DbtConnection(self._parses, self._runner, gateway, warehouse)

    def _open_warehouse(self, parsed: Parsed) -> AbstractContextManager[tuple[Gateway, Warehouse]]:
        """That of the target for which this was parsed."""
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
        exits.enter_context(_env_file_loaded_once(workspace.project_dir))
        scratch = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="ciguard-")))
        workspace.secrets.learn(list(profile.outputs.values()), workspace.options.vars)
        runner = Runner(
            workspace.options, workspace.secrets, progress, scratch.resolve(), workspace.project_dir
        )
        parser = Parser(workspace, runner, profile, offline, exits)
        yield DbtBackend(workspace, runner, parser, offline)


@contextmanager
def _env_file_loaded_once(project_dir: Path) -> Iterator[None]:
    """dbt would load it for each command, and so bring back the flags that the runner clears."""
    variables = dbt_environment(project_dir)
    unset = {name: text for name, text in variables.items() if name not in os.environ}
    with environment(unset), patches.LOAD_ENV_FILE.around(lambda *_, **__: False):
        yield
