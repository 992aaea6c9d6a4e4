"""dbt, set up for one run: the profile, both sides' parses, and sessions on the warehouse."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from ciguard.engine.installation import dbt_version
from ciguard.engine.packages import require_installed
from ciguard.engine.parse_errors import MissingVariableError
from ciguard.engine.parser import Checkout, Parsed, Parser, select
from ciguard.engine.profile import find_profile
from ciguard.engine.runner import Runner
from ciguard.engine.secrets import Secrets
from ciguard.errors import ParseError
from ciguard.git import Tree
from ciguard.progress import Progress
from ciguard.project import Project, Relation
from ciguard.workspace import Workspace


class Engine:
    def __init__(
        self, workspace: Workspace, runner: Runner, parser: Parser, offline: bool = False
    ) -> None:
        self.workspace = workspace
        self.runner = runner
        self.parser = parser
        self.offline = offline
        # Why there is no base, once `base_project` has said so.
        self.base_problem: str | None = None
        self._head_places: dict[str, dict[str, Relation]] = {}

    @property
    def progress(self) -> Progress:
        return self.runner.progress

    @cached_property
    def head(self) -> Parsed:
        require_installed(self.workspace.project_dir)
        self.progress.stage("Parsing the project")
        return self.parser.parse(self.parser.head)

    @cached_property
    def base(self) -> Parsed:
        self.progress.stage("Parsing the base")
        return self.parser.parse(self.parser.base)

    def connection_only(self) -> Parsed:
        """The profile with a project of no nodes, for commands that must work on a broken one."""
        folder = self.runner.scratch / "empty"
        folder.mkdir(exist_ok=True)
        project = {"name": "ciguard", "version": "1.0", "config-version": 2}
        content = json.dumps({**project, "profile": self.parser.profile.name})
        (folder / "dbt_project.yml").write_text(content)
        return self.parser.parse(Checkout(Tree(folder, ()), folder), cached=False)

    def projects(self) -> tuple[Project, Project | None]:
        """The head, and the base unless everything counts as new."""
        require_installed(self.workspace.project_dir)
        base = self._base_project()
        placeholders = len(self.parser.placeholders)
        head = self.head.project
        if base and len(self.parser.placeholders) > placeholders:
            # Only the head needed them, but the base may read them too, with a default.
            del self.base
            base = self._base_project()
        return head, base

    def _base_project(self) -> Project | None:
        if self.workspace.options.all:
            return None
        try:
            return self.base.project
        except (ParseError, MissingVariableError) as error:
            self.base_problem = error.message
            return None

    def production_places(self, target: str) -> dict[str, Relation]:
        """Where another target has each relation. Production runs the base, if there is one."""
        if self.workspace.options.all or self.base_problem:
            return self.head_places(target)
        return self._places(self.parser.base, target)

    def head_places(self, target: str) -> dict[str, Relation]:
        if target not in self._head_places:
            self._head_places[target] = self._places(self.parser.head, target)
        return self._head_places[target]

    def _places(self, checkout: Checkout, target: str) -> dict[str, Relation]:
        self.progress.stage(f"Finding the relations of {target}")
        manifest = self.parser.parse(checkout, target).manifest
        return {
            node_id: Relation(node.database, node.schema, node.identifier)
            for node_id, node in {**manifest.nodes, **manifest.sources}.items()
            if node.relation_name and node.resource_type != "test"
        }

    def select(self, selectors: tuple[str, ...]) -> set[str]:
        return {node for each in selectors for node in select(self.runner, self.head, each)}


@contextmanager
def open_engine(
    workspace: Workspace, progress: Progress, offline: bool = False
) -> Iterator[Engine]:
    """An offline engine never connects, and does without a profile or its variables."""
    dbt_version()
    profile = find_profile(workspace)
    with ExitStack() as exits:
        scratch = exits.enter_context(tempfile.TemporaryDirectory(prefix="ciguard-"))
        secrets = Secrets(list(profile.outputs.values()))
        runner = Runner(workspace.options, secrets, progress, Path(scratch).resolve())
        parser = Parser(workspace, runner, profile, offline, exits)
        # Paths in profiles and sources are relative to where dbt is run: the project's folder.
        exits.callback(os.chdir, Path.cwd())
        os.chdir(workspace.project_dir)
        yield Engine(workspace, runner, parser, offline)
