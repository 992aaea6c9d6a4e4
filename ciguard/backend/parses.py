"""The parses of one run: the head, the base, both for production's target, and what it runs."""

import json
import pickle
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from ciguard.dbt.cache import CachedResult
from ciguard.dbt.core.parse_cache import StoredParse
from ciguard.dbt.core.parse_errors import MissingVariableError
from ciguard.dbt.core.parser import Checkout, Parsed, Parser
from ciguard.dbt.core.runner import Runner
from ciguard.dbt.core.speedups import lasting_objects
from ciguard.dbt.env_vars import named_in, placeholders_for
from ciguard.dbt.load.production_manifest import ProductionManifest
from ciguard.model.errors import CiguardError, ParseError, UnreadableError
from ciguard.model.project import Project, Relation
from ciguard.selection.planner import make_plan
from ciguard.workspace.export import export_commit
from ciguard.workspace.exported_packages import provide_packages
from ciguard.workspace.git import Tree
from ciguard.workspace.limits import check_files
from ciguard.workspace.packages import require_installed
from ciguard.workspace.workspace import Workspace


class Parses:
    """Makes each parse when it is first asked for, and keeps the base's between runs."""

    def __init__(self, workspace: Workspace, runner: Runner, parser: Parser) -> None:
        # Once `base_project` has given none, this says why.
        self.base_problem: str | None = None
        self._workspace = workspace
        self._runner = runner
        self._parser = parser
        self._head: Parsed | None = None
        self._cached_variables: set[str] = set()
        self._head_places: dict[str, dict[str, Relation]] = {}

    def head(self) -> Parsed:
        if self._head is None:
            require_installed(self._workspace.project_dir)
            checkout = self._parser.head
            check_files(checkout.tree.root, checkout.project_dir, self._new_paths())
            self._runner.progress.phase("Parsing the project")
            self._head = self._parser.parse(checkout)
        return self._head

    def forget_head(self) -> None:
        self._head = None

    def _new_paths(self) -> Collection[str]:
        """The changed paths, or all where there is no base, as `compile` and `site` allow."""
        if not self._workspace.options.all:
            with suppress(CiguardError):
                return self._workspace.changes.paths
        return self._parser.head.tree.paths

    @cached_property
    def base(self) -> Parsed:
        if self._stored_base:
            return self._parser.restore(self._parser.base, self._stored_base)
        self._runner.progress.phase("Parsing the project as it was before the change")
        base = self._parser.parse(self._parser.base)
        stored = StoredParse.of(base.project, base.manifest)
        self._store(self._base_entry(), stored, self.variables(base.project))
        return base

    @cached_property
    def _stored_base(self) -> StoredParse | None:
        stored: StoredParse | None = self._load(self._base_entry())
        return stored

    def _base_entry(self, target: str | None = None) -> CachedResult:
        """The cache's entry for the base's parse, or for the places that a target gives it."""
        inputs = (self._workspace.base.commit, self._parser.profile.stand_in, target)
        return CachedResult(self._workspace, self._parser.users_profile, "base", *inputs)

    def _load(self, entry: CachedResult) -> Any:
        content = entry.read()
        if not content:
            return None
        self._cached_variables.update(entry.variables)
        with lasting_objects():
            return pickle.loads(content)

    def _store(self, entry: CachedResult, value: object, variables: set[str]) -> None:
        if not self._parser.reads.clock:
            entry.write(pickle.dumps(value), variables)

    def variables(self, *projects: Project | None) -> set[str]:
        """The names of the environment's variables that the run so far and these sides need."""
        reads = self._parser.reads
        names = reads.by_project | reads.by_profile | self._cached_variables
        for project in projects:
            if project is None:
                continue
            names |= project.env_vars.keys() | named_in(repr(project.packages))
            for node in project.nodes.values():
                names |= named_in(node.code)
            for macro in project.macros.values():
                names |= named_in(macro.code)
        return names

    def connection_only(self) -> Parsed:
        """Parse the profile with an empty project, for commands that must work on a broken one."""
        folder = self._runner.scratch / "empty"
        folder.mkdir(exist_ok=True)
        profile = self._parser.profile.name
        project = {"name": "ciguard", "version": "1.0", "config-version": 2, "profile": profile}
        (folder / "dbt_project.yml").write_text(json.dumps(project))
        return self._parser.parse(Checkout(Tree(folder, ()), folder), cached=False)

    def base_project(self) -> Project | None:
        # This raises if the base is missing, which the user should hear before a long parse.
        _ = self._workspace.base
        _ = self.head().project
        placeholders = len(self._parser.placeholders)
        base = self._base_unless_broken()
        if len(self._parser.placeholders) > placeholders:
            # Only the base needed the new placeholders, but the head may read those variables too,
            # with a default.
            self.forget_head()
        return base

    def _base_unless_broken(self) -> Project | None:
        try:
            if self._stored_base:
                # The project alone is quicker to get than a restored parse.
                return self._stored_base.project
            return self.base.project
        except (ParseError, MissingVariableError) as error:
            self.base_problem = error.message
            return None

    @cached_property
    def state(self) -> ProductionManifest:
        """Production's manifest, which `--state` names. A large one is slow to read."""
        assert self._workspace.options.state
        with lasting_objects():
            return ProductionManifest(self._workspace.options.state)

    def production_places(self, target: str) -> dict[str, Relation]:
        """Where another target has each relation. Production runs the base, if there is one."""
        if self._workspace.options.all or self.base_problem:
            return self.head_places(target)
        entry = self._base_entry(target)
        places: dict[str, Relation] | None = self._load(entry)
        if places is None:
            parsed = self._parse_for(self._parser.base, target)
            places = _places(parsed)
            self._store(entry, places, self.variables())
        return places

    def head_places(self, target: str) -> dict[str, Relation]:
        """Where another target has each of the head's relations."""
        if target not in self._head_places:
            self._head_places[target] = _places(self._parse_for(self._parser.head, target))
        return self._head_places[target]

    def failure_on(self, target: str, checkout: Checkout) -> ParseError | None:
        """Why a side does not parse for another target. Raises CiguardError if nothing tells."""
        self._runner.progress.phase(f"Parsing for {target}")
        try:
            parsed = self._parser.parse_anyhow(checkout, target)
            # This finds the cycles.
            _ = parsed.project
        except ParseError as error:
            return error
        except MissingVariableError as error:
            self._cached_variables.add(error.name)
            raise
        if not (checkout.is_base or parsed.profile.stand_in):
            self._head_places[target] = _places(parsed)
        return None

    def moved_on(self, target: str, base_ids: Mapping[str, str]) -> dict[str, tuple[Relation, ...]]:
        """The old and the new place of each of these nodes that moves on another target."""
        if target in self._head_places:
            old, new = self.production_places(target), self._head_places[target]
        else:
            # A stand-in's places are never kept, but those of both sides can be compared.
            old = _places(self._parser.parse_anyhow(self._parser.base, target))
            new = _places(self._parser.parse_anyhow(self._parser.head, target))
        moved: dict[str, tuple[Relation, ...]] = {}
        for node_id, base_id in base_ids.items():
            if base_id in old and node_id in new and old[base_id] != new[node_id]:
                moved[node_id] = old[base_id], new[node_id]
        return moved

    def production_names(self) -> Mapping[str, Relation]:
        """Where production has the base's nodes. It is empty where that cannot be told."""
        if self._workspace.options.state:
            return self.state.relations()
        target = self._workspace.settings.defer
        output = self.head().profile.outputs.get(target or "")
        # A placeholder for one of the target's variables could end up in a name.
        if target and output and not placeholders_for(str(output)):
            with suppress(CiguardError, ParseError):
                return self.production_places(target)
        return {}

    def undeployed(self) -> set[str] | None:
        """The ids of the base's nodes whose own inputs are not those that production has run.

        None means that nothing says what it runs. Raises UnreadableError.
        """
        state, ref = self._workspace.options.state, self._workspace.settings.deployed
        if not state and not ref:
            return None
        has_base = not self._workspace.options.all and not self.base_problem
        parsed = self.base if has_base else self.head()
        if state:
            return self.state.other_code(parsed.project, parsed.manifest)
        assert ref
        return self._changed_since(ref, parsed.project)

    def _changed_since(self, ref: str, project: Project) -> set[str]:
        workspace = self._workspace
        commit = _resolve(workspace, ref)
        if not workspace.options.all and commit == workspace.base.commit:
            return set()
        self._runner.progress.phase("Parsing the deployed commit")
        tree = export_commit(workspace.repository, commit, self._runner.scratch / "deployed")
        project_dir = tree.root / workspace.directory
        if not (project_dir / "dbt_project.yml").is_file():
            raise UnreadableError(f"the deployed commit `{ref}` has no dbt project in this folder")
        try:
            provide_packages(
                project_dir, workspace.project_dir, workspace.cache_dir, workspace.options.vars
            )
            deployed = self._parser.parse(Checkout(tree, project_dir, is_base=True)).project
        except (CiguardError, ParseError) as error:
            raise UnreadableError(f"the deployed commit `{ref}` does not parse: {error}") from None
        return {node.id for node in make_plan(project, deployed).nodes.values() if node.changed}

    def _parse_for(self, checkout: Checkout, target: str) -> Parsed:
        self._runner.progress.phase(f"Finding the tables of {target}")
        return self._parser.parse(checkout, target)


def _places(parsed: Parsed) -> dict[str, Relation]:
    places = {}
    for node_id, node in {**parsed.manifest.nodes, **parsed.manifest.sources}.items():
        if node.relation_name and node.resource_type != "test":
            places[node_id] = Relation(node.database, node.schema, node.identifier)
    return places


def _resolve(workspace: Workspace, ref: str) -> str:
    """A clone made by CI has `origin/release`, but no `release`."""
    repository = workspace.repository
    remote = repository.remote() or "origin"
    commit = repository.resolve(ref) or repository.resolve(f"{remote}/{ref}")
    if commit is None:
        raise CiguardError(
            f"`deployed: {ref}` is not a branch, tag or commit of this repository.",
            "Fetch it, as with `git fetch --tags`, or correct `deployed:` in ciguard.yml.",
        )
    return commit
