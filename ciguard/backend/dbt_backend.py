"""The Backend that drives the user's dbt in this process."""

import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from ciguard.backend.dbt_connection import DbtConnection
from ciguard.backend.parses import Parses
from ciguard.backend.protocol import Documentation, Files
from ciguard.backend.site_content import read_documentation
from ciguard.dbt.core import dbt_2, patches
from ciguard.dbt.core.env_file import dbt_environment
from ciguard.dbt.core.installation import start_dbt, untested_notice
from ciguard.dbt.core.invocation import one_invocation
from ciguard.dbt.core.parser import Parsed, Parser, select, unusable_selector
from ciguard.dbt.core.profiles_yml import find_profile
from ciguard.dbt.core.runner import Runner, environment
from ciguard.dbt.core.speedups import quick_commands, rare_collections
from ciguard.dbt.core.table_catalogs import catalogs_registered
from ciguard.model.errors import CiguardError
from ciguard.model.facts import Caveats
from ciguard.model.progress import Progress
from ciguard.model.project import Project, Relation
from ciguard.warehouses.gateway import Gateway, open_warehouse
from ciguard.warehouses.protocol import Warehouse
from ciguard.workspace.workspace import Workspace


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

    def caveats(self) -> Caveats:
        placeholders = tuple(sorted(set(self._parser.placeholders)))
        about_dbt = []
        if untested := untested_notice():
            about_dbt.append(untested)
        if dbt_2.is_required_by(self._workspace.project_dir):
            about_dbt.append("The project requires dbt 2, but was checked with dbt-core 1.x.")
        for selector in sorted(self._idle_selectors):
            about_dbt.append(
                f"The selector `{selector}` in ciguard.yml matches no node that this run enables."
            )
        stand_in = self._parser.profile.stand_in
        return Caveats(self._parses.base_problem, stand_in, placeholders, tuple(about_dbt))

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
        exits.enter_context(rare_collections())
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
