"""Parses the base and the head with the user's dbt."""

import hashlib
import json
import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from ciguard.dbt.core.adapters import (
    builtin_packages,
    dispatch_prefixes,
    enforced_constraints,
    running_adapter,
)
from ciguard.dbt.core.installation import installed_version, start_adapter
from ciguard.dbt.core.parse_cache import ParseCache, StoredParse
from ciguard.dbt.core.parse_errors import MissingVariableError, ProfileError, parse_failure
from ciguard.dbt.core.partial_parsing import safe_partial_parsing
from ciguard.dbt.core.profiles_yml import require_usable, write_stand_in
from ciguard.dbt.core.runner import Runner, environment
from ciguard.dbt.core.speedups import lasting_objects
from ciguard.dbt.core.variables import watch_reads
from ciguard.dbt.env_vars import named_in, placeholders_for
from ciguard.dbt.load.manifest import Installation, to_project
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.profile import Profile
from ciguard.model.project import Location, Project
from ciguard.workspace.export import export_commit, export_index
from ciguard.workspace.exported_packages import provide_packages
from ciguard.workspace.git import Tree
from ciguard.workspace.workspace import Workspace

_MATCHES_NOTHING = re.compile("does not match any|No nodes selected")


@dataclass(frozen=True)
class Checkout:
    """One side's files."""

    tree: Tree
    project_dir: Path
    is_base: bool = False


@dataclass(frozen=True)
class Parsed:
    """One side as dbt has it. Nothing changes the manifest: runs get copies of its nodes."""

    checkout: Checkout
    profile: Profile
    manifest: Any
    adapter: Any
    known_project: Project | None = None

    @property
    def config(self) -> Any:
        return self.adapter.config

    @cached_property
    def project(self) -> Project:
        if self.known_project:
            return self.known_project
        side = self.checkout
        adapter = self.adapter.type()
        dbt = Installation(
            installed_version(),
            builtin_packages(adapter),
            dispatch_prefixes(adapter),
            enforced_constraints(self.adapter),
        )
        with lasting_objects():
            project = to_project(self.manifest, self.config, side.tree, side.project_dir, dbt)
        _refuse_cycles(project)
        return project


class Parser:
    def __init__(
        self,
        workspace: Workspace,
        runner: Runner,
        profile: Profile,
        offline: bool,
        exits: ExitStack,
    ) -> None:
        self.users_profile = profile
        # This is the user's profile, or a stand-in for it.
        self.profile = profile
        self.placeholders: list[str] = []
        # Whether each parse is a full one, which replaces those that are cached.
        self.renews_cache = False
        self._workspace = workspace
        self._runner = runner
        self._offline = offline
        self._exits = exits
        self.reads = exits.enter_context(watch_reads())
        # Whether the target's variables are set decides between the profile and a stand-in.
        self.reads.by_profile |= named_in(str(profile.output))
        if not offline:
            require_usable(profile)
        elif not profile.output or placeholders_for(str(profile.output)):
            self._use_stand_in()
        if self.profile.adapter:
            start_adapter(self.profile.adapter)

    def has_cached_parse(self) -> bool:
        return bool(self._cache_for(self.head, self.profile).files())

    @cached_property
    def head(self) -> Checkout:
        workspace = self._workspace
        if not workspace.options.staged:
            return Checkout(workspace.repository.working_tree(), workspace.project_dir)
        return self._with_packages(export_index(workspace.repository, self._folder("index")))

    @cached_property
    def base(self) -> Checkout:
        workspace = self._workspace
        tree = export_commit(workspace.repository, workspace.base.commit, self._folder("base"))
        checkout = replace(self._with_packages(tree), is_base=True)
        if not (checkout.project_dir / "dbt_project.yml").is_file():
            raise ParseError("it has no dbt project in this folder", None)
        return checkout

    def parse(self, checkout: Checkout, target: str | None = None, cached: bool = True) -> Parsed:
        """Parse one side. Raise ParseError where the project is at fault, else CiguardError.

        Offline, a profile or a variable that is missing is made up, and the parse is tried again.
        """
        try:
            profile = self.profile.for_target(target) if target else self.profile
            cache = self._cache_for(checkout, profile) if cached else None
            if cache and self.renews_cache:
                cache.clear()
            return self._parse(checkout, profile, cache)
        except ProfileError:
            if not self._offline or self.profile.stand_in:
                raise
            self._use_stand_in()
        except MissingVariableError as error:
            if not self._offline or error.name in self.placeholders:
                raise
            self._use_placeholders(checkout, error.name)
        return self.parse(checkout, target, cached)

    def parse_anyhow(self, checkout: Checkout, target: str) -> Parsed:
        """Parse for another target, with a stand-in where the profile's own does not render."""
        profile = self.users_profile.for_target(target)
        self.reads.by_profile |= named_in(str(profile.output))
        is_complete = profile.output and not placeholders_for(str(profile.output))
        if is_complete and profile.adapter == self.profile.adapter:
            with suppress(ProfileError):
                return self._parse(checkout, profile, self._cache_for(checkout, profile))
        profile, folder = replace(profile, adapters={}), self._folder("other_profile")
        profile = write_stand_in(profile, self.profile.adapter, folder, keeps_names=True)
        return self._parse(checkout, profile, self._cache_for(checkout, profile))

    def _parse(self, checkout: Checkout, profile: Profile, cache: ParseCache | None) -> Parsed:
        logged: list[str] = []

        def listen(event: Any) -> None:
            if event.info.name == "SemanticValidationFailure" and event.info.level == "error":
                logged.append(event.info.msg)

        command = ["parse"]
        if installed_version() >= (1, 12):
            # A project's `flags` can ask for the v2 parser, which bypasses all the patches.
            command.append("--no-use-v2-parser")
        with safe_partial_parsing(self.reads, cache):
            result = self._runner.invoke(command, checkout.project_dir, profile, listener=listen)
        if not result.success:
            secrets = self._runner.secrets
            raise parse_failure(
                result.exception, checkout.tree, checkout.project_dir, secrets, logged
            )
        # Another project's manifest may change at any time, as the clock does.
        self.reads.clock |= bool(result.result.external_node_unique_ids)
        return Parsed(checkout, profile, result.result, self._adapter(result.result))

    def restore(self, checkout: Checkout, stored: StoredParse) -> Parsed:
        """Bring back a stored parse. Given a manifest, `dbt parse` only reads the settings."""
        manifest = stored.manifest()
        result = self._runner.invoke(
            ["parse"], checkout.project_dir, self.profile, manifest=manifest
        )
        if not result.success:
            return self.parse(checkout)
        return Parsed(checkout, self.profile, manifest, self._adapter(manifest), stored.project)

    def _adapter(self, manifest: Any) -> Any:
        """Give the adapter of dbt's last command, set to write into the scratch folder."""
        adapter = running_adapter(manifest.metadata.adapter_type)
        adapter.config.target_path = str(self._runner.scratch / "target")
        return adapter

    def _cache_for(self, checkout: Checkout, profile: Profile) -> ParseCache:
        """Give the cache of dbt's parses for this profile.

        Each target has its own. The vars stay out of its name, from which they could be guessed.
        """
        key = repr((profile.name, profile.target, profile.stand_in))
        name = hashlib.md5(key.encode(), usedforsecurity=False).hexdigest()[:12]
        folder = self._workspace.cache_dir / "parse" / name
        return ParseCache.of_side(folder, checkout.is_base)

    def _folder(self, name: str) -> Path:
        return self._runner.scratch / name

    def _with_packages(self, tree: Tree) -> Checkout:
        workspace = self._workspace
        project_dir = tree.root / workspace.directory
        provide_packages(
            project_dir, workspace.project_dir, workspace.cache_dir, workspace.options.vars
        )
        return Checkout(tree, project_dir)

    def _use_stand_in(self) -> None:
        adapter = self._workspace.settings.adapter
        self.profile = write_stand_in(self.profile, adapter, self._folder("profile"))

    def _use_placeholders(self, checkout: Checkout, missing: str) -> None:
        """Set all the variables that the project lacks, since each parse reports only one."""
        values = {missing: "1"}
        for path, text in checkout.tree.texts(checkout.project_dir, (".sql", ".yml", ".yaml")):
            if Path(path).name != "profiles.yml":
                values |= placeholders_for(text)
        self.placeholders += values
        self._exits.enter_context(environment(values))


def select(runner: Runner, parsed: Parsed, selector: str) -> set[str]:
    """Give the ids that one of dbt's selectors stands for."""
    chosen, cause = choose(runner, parsed, "--select", selector)
    # Under the flag `warn_error`, dbt raises where a selector matches nothing.
    if cause and not _MATCHES_NOTHING.search(cause):
        raise unusable_selector(selector, cause)
    return chosen


def choose(runner: Runner, parsed: Parsed, *options: str) -> tuple[set[str], str]:
    """Give the ids that `dbt ls` lists with these options, and its error if it has one."""
    command = ["ls", *options, "--output", "json", "--output-keys", "unique_id"]
    directory = parsed.checkout.project_dir
    result = runner.invoke(command, directory, parsed.profile, manifest=parsed.manifest)
    chosen = {json.loads(line)["unique_id"] for line in result.result or ()}
    return chosen, str(result.exception or "").strip()


def unusable_selector(selector: str, cause: str) -> CiguardError:
    return CiguardError(
        f"The selector `{selector}` cannot be used: {cause}.",
        "Give --exclude, or `exclude` in ciguard.yml, a selector that `dbt ls --select` takes, "
        "such as tag:nightly.",
    )


def _refuse_cycles(project: Project) -> None:
    """Raise ParseError for refs that form a cycle, which dbt finds only once it runs."""
    parents = {node.id: node.parents for node in project.nodes.values()}
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        nodes = [project.nodes[node_id] for node_id in error.args[1]]
        cycle = " -> ".join(node.name for node in nodes)
        raise ParseError(f"These refs form a cycle: {cycle}.", Location(nodes[0].path)) from None
