"""The parses of one run, with the profile and the variables that they are made with."""

import hashlib
import json
import pickle
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ciguard.dbt.cache import CachedResult
from ciguard.dbt.core.installation import start_adapter
from ciguard.dbt.core.parse_cache import ParseCache, StoredParse
from ciguard.dbt.core.parse_errors import MissingVariableError, ProfileError
from ciguard.dbt.core.parser import Checkout, Parsed, parse, restore
from ciguard.dbt.core.profiles_yml import require_usable, write_stand_in
from ciguard.dbt.core.runner import Runner, environment
from ciguard.dbt.core.speedups import lasting_objects
from ciguard.dbt.core.variables import watch_reads
from ciguard.dbt.env_vars import named_by, named_in, placeholders_for
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.profile import Profile
from ciguard.model.project import Project
from ciguard.workspace.export import export_commit, export_index
from ciguard.workspace.exported_packages import provide_packages
from ciguard.workspace.git import Tree
from ciguard.workspace.limits import check_files
from ciguard.workspace.packages import require_installed
from ciguard.workspace.workspace import Workspace


class Parses:
    """Makes each parse when it is first asked for, and keeps the base's between runs."""

    def __init__(
        self,
        workspace: Workspace,
        runner: Runner,
        profile: Profile,
        offline: bool,
        exits: ExitStack,
    ) -> None:
        self.workspace = workspace
        self.runner = runner
        self.offline = offline
        self.users_profile = profile
        # This is the user's profile, or a stand-in for it.
        self.profile = profile
        self.placeholders: list[str] = []
        # Once `base_project` has given none, this says why.
        self.base_problem: str | None = None
        # Whether each parse is a full one, which replaces those that are cached.
        self.renews_cache = False
        self.reads = exits.enter_context(watch_reads())
        self._exits = exits
        if not offline:
            require_usable(profile)
        if not self._is_complete(profile) and offline:
            self._use_stand_in()
        if self.profile.adapter:
            start_adapter(self.profile.adapter)

    @cached_property
    def head_files(self) -> Checkout:
        repository = self.workspace.repository
        if not self.workspace.options.staged:
            return Checkout(repository.working_tree(), self.workspace.project_dir)
        return self.with_packages(export_index(repository, self.runner.scratch / "index"), False)

    @cached_property
    def base_files(self) -> Checkout:
        repository, commit = self.workspace.repository, self.workspace.base.commit
        checkout = self.with_packages(
            export_commit(repository, commit, self.runner.scratch / "base")
        )
        if not (checkout.project_dir / "dbt_project.yml").is_file():
            raise ParseError("it has no dbt project in this folder", None)
        return checkout

    def with_packages(self, tree: Tree, is_base: bool = True) -> Checkout:
        """Make exported files ready for a parse."""
        workspace = self.workspace
        project_dir = tree.root / workspace.directory
        provide_packages(
            project_dir, workspace.project_dir, workspace.cache_dir, workspace.options.vars
        )
        return Checkout(tree, project_dir, is_base)

    @cached_property
    def head(self) -> Parsed:
        require_installed(self.workspace.project_dir)
        check_files(self.head_files.tree.root, self.head_files.project_dir, self._new_paths())
        self.runner.progress.phase("Parsing the project")
        return self.parse(self.head_files)

    def forget_head(self) -> None:
        vars(self).pop("head", None)

    def _new_paths(self) -> Collection[str]:
        """The changed paths, or all where there is no base, as `compile` and `site` allow."""
        if not self.workspace.options.all:
            with suppress(CiguardError):
                return self.workspace.changes.paths
        return self.head_files.tree.paths

    @property
    def has_base(self) -> bool:
        return not self.workspace.options.all and not self.base_problem

    @cached_property
    def base(self) -> Parsed:
        if self.stored_base:
            restored = restore(self.runner, self.base_files, self.profile, self.stored_base)
            return restored or self.parse(self.base_files)
        self.runner.progress.phase("Parsing the project as it was before the change")
        base = self.parse(self.base_files)
        self.store(StoredParse.of(base.project, base.manifest), self.variables(base.project))
        return base

    @cached_property
    def stored_base(self) -> StoredParse | None:
        """Where this will do, it is quicker to get than a restored parse."""
        stored: StoredParse | None = self.load()
        return stored

    def base_project(self) -> Project | None:
        # This raises if the base is missing, which the user should hear before a long parse.
        _ = self.workspace.base
        _ = self.head.project
        placeholders = len(self.placeholders)
        try:
            base = (self.stored_base or self.base).project
        except (ParseError, MissingVariableError) as error:
            base, self.base_problem = None, error.message
        if len(self.placeholders) > placeholders:
            # Only the base needed the new placeholders, but the head may read those variables too,
            # with a default.
            self.forget_head()
        return base

    def load(self, target: str | None = None) -> Any:
        """Give what an earlier run has stored of the base, or None."""
        entry = self._base_entry(target)
        content = entry.read()
        if not content:
            return None
        self.reads.otherwise.update(entry.variables)
        with lasting_objects():
            return pickle.loads(content)

    def store(self, value: object, variables: set[str], target: str | None = None) -> None:
        if not self.reads.clock:
            self._base_entry(target).write(pickle.dumps(value), variables)

    def _base_entry(self, target: str | None) -> CachedResult:
        """The cache's entry for the base's parse, or for the places that a target gives it."""
        inputs = (self.workspace.base.commit, self.profile.stand_in, target)
        return CachedResult(self.workspace, self.users_profile, "base", *inputs)

    def variables(self, *projects: Project | None) -> set[str]:
        """The names of the environment's variables that the run so far and these sides need."""
        names = self.reads.by_project | self.reads.otherwise
        for project in filter(None, projects):
            names |= project.env_vars.keys() | named_by(project)
        return names

    def connection_only(self) -> Parsed:
        """Parse the profile with an empty project, for commands that must work on a broken one."""
        folder = self.runner.scratch / "empty"
        folder.mkdir(exist_ok=True)
        profile = self.profile.name
        project = {"name": "ciguard", "version": "1.0", "config-version": 2, "profile": profile}
        (folder / "dbt_project.yml").write_text(json.dumps(project))
        return self.parse(Checkout(Tree(folder, ()), folder), cached=False)

    def parse(self, checkout: Checkout, target: str | None = None, cached: bool = True) -> Parsed:
        """Parse one side. Raise ParseError where the project is at fault, else CiguardError.

        Offline, a profile or a variable that is missing is made up, and the parse is tried again.
        """
        try:
            return self._parse(
                checkout, self.profile.for_target(target or self.profile.target), cached
            )
        except ProfileError:
            if not self.offline or self.profile.stand_in:
                raise
            self._use_stand_in()
        except MissingVariableError as error:
            if not self.offline or error.name in self.placeholders:
                raise
            self._use_placeholders(checkout, error.name)
        return self.parse(checkout, target, cached)

    def parse_anyhow(self, checkout: Checkout, target: str) -> Parsed:
        """Parse for another target, with a stand-in where the profile's own does not render."""
        profile = self.users_profile.for_target(target)
        if self._is_complete(profile) and profile.adapter == self.profile.adapter:
            with suppress(ProfileError):
                return self._parse(checkout, profile)
        profile, folder = replace(profile, adapters={}), self.runner.scratch / "other_profile"
        profile = write_stand_in(profile, self.profile.adapter, folder, keeps_names=True)
        return self._parse(checkout, profile)

    def _parse(self, checkout: Checkout, profile: Profile, cached: bool = True) -> Parsed:
        cache = self.cache_for(checkout, profile) if cached else None
        if cache and self.renews_cache:
            cache.clear()
        return parse(self.runner, checkout, profile, self.reads, cache)

    def cache_for(self, checkout: Checkout, profile: Profile) -> ParseCache:
        """Give the cache of dbt's parses for this profile.

        Each target has its own. The vars stay out of its name, from which they could be guessed.
        """
        key = repr((profile.name, profile.target, profile.stand_in))
        name = hashlib.md5(key.encode(), usedforsecurity=False).hexdigest()[:12]
        return ParseCache.of_side(self.workspace.cache_dir / "parse" / name, checkout.is_base)

    def _is_complete(self, profile: Profile) -> bool:
        # Whether the target's variables are set decides between the profile and a stand-in.
        self.reads.otherwise |= named_in(str(profile.output))
        return bool(profile.output) and not placeholders_for(str(profile.output))

    def _use_stand_in(self) -> None:
        adapter = self.workspace.settings.adapter
        self.profile = write_stand_in(self.profile, adapter, self.runner.scratch / "profile")

    def _use_placeholders(self, checkout: Checkout, missing: str) -> None:
        """Set all the variables that the project lacks, since each parse reports only one."""
        values = {missing: "1"}
        for path, text in checkout.tree.texts(checkout.project_dir, (".sql", ".yml", ".yaml")):
            if Path(path).name != "profiles.yml":
                values |= placeholders_for(text)
        self.placeholders += values
        self._exits.enter_context(environment(values))
