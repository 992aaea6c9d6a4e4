"""Has the user's dbt parse one side, or take up a parse that was stored."""

from dataclasses import dataclass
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
from ciguard.dbt.core.installation import installed_version
from ciguard.dbt.core.parse_cache import ParseCache, StoredParse
from ciguard.dbt.core.parse_errors import parse_failure
from ciguard.dbt.core.partial_parsing import safe_partial_parsing
from ciguard.dbt.core.runner import Runner
from ciguard.dbt.core.speedups import lasting_objects
from ciguard.dbt.core.variables import VariableReads
from ciguard.dbt.load.manifest import Installation, to_project
from ciguard.dbt.load.production_manifest import Written, written_fields
from ciguard.model.errors import ParseError
from ciguard.model.profile import Profile
from ciguard.model.project import Location, Project
from ciguard.workspace.git import Tree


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
    stored: StoredParse | None = None

    @property
    def config(self) -> Any:
        return self.adapter.config

    @cached_property
    def project(self) -> Project:
        if self.stored:
            return self.stored.project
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

    @property
    def written(self) -> Written:
        return written_fields(self.manifest)


def parse(
    runner: Runner, side: Checkout, profile: Profile, reads: VariableReads, cache: ParseCache | None
) -> Parsed:
    """Raise ParseError where the project is at fault, and else CiguardError."""
    logged: list[str] = []

    def listen(event: Any) -> None:
        if event.info.name == "SemanticValidationFailure" and event.info.level == "error":
            logged.append(event.info.msg)

    command = ["parse"]
    if installed_version() >= (1, 12):
        # A project's `flags` can ask for the v2 parser, which bypasses all the patches.
        command.append("--no-use-v2-parser")
    with safe_partial_parsing(reads, cache):
        result = runner.invoke(command, side.project_dir, profile, listener=listen)
    if not result.success:
        raise parse_failure(result.exception, side.tree, side.project_dir, runner.secrets, logged)
    # Another project's manifest may change at any time, as the clock does.
    reads.clock |= bool(result.result.external_node_unique_ids)
    return Parsed(side, profile, result.result, _adapter(runner, result.result))


def restore(runner: Runner, side: Checkout, profile: Profile, stored: StoredParse) -> Parsed | None:
    """Bring back a stored parse. Given a manifest, `dbt parse` only reads the settings."""
    manifest = stored.manifest()
    if not runner.invoke(["parse"], side.project_dir, profile, manifest=manifest).success:
        return None
    return Parsed(side, profile, manifest, _adapter(runner, manifest), stored)


def _adapter(runner: Runner, manifest: Any) -> Any:
    """Give the adapter of dbt's last command, set to write into the scratch folder."""
    adapter = running_adapter(manifest.metadata.adapter_type)
    adapter.config.target_path = str(runner.scratch / "target")
    return adapter


def _refuse_cycles(project: Project) -> None:
    """Raise ParseError for refs that form a cycle, which dbt finds only once it runs."""
    parents = {node.id: node.parents for node in project.nodes.values()}
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        nodes = [project.nodes[node_id] for node_id in error.args[1]]
        cycle = " -> ".join(node.name for node in nodes)
        raise ParseError(f"These refs form a cycle: {cycle}.", Location(nodes[0].path)) from None
