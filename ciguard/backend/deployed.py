"""What production runs and where, as far as that is known without a connection."""

from collections.abc import Mapping
from contextlib import suppress

from ciguard.backend.parses import Parses
from ciguard.dbt.core.parser import Checkout, Parser
from ciguard.dbt.core.runner import Runner
from ciguard.dbt.core.stand_in import placeholders_for
from ciguard.model.errors import CiguardError, ParseError, UnreadableError
from ciguard.model.project import Project, Relation
from ciguard.selection.planner import make_plan
from ciguard.workspace.export import export_commit
from ciguard.workspace.exported_packages import provide_packages
from ciguard.workspace.workspace import Workspace


def production_names(workspace: Workspace, parses: Parses) -> Mapping[str, Relation]:
    """Where production has the base's nodes. It is empty where that cannot be told."""
    if workspace.options.state:
        return parses.state.relations()
    target = workspace.settings.defer
    output = parses.head().profile.outputs.get(target or "")
    # A placeholder for one of the target's variables could end up in a name.
    if target and output and not placeholders_for(str(output)):
        with suppress(CiguardError, ParseError):
            return parses.production_places(target)
    return {}


def undeployed(
    workspace: Workspace, runner: Runner, parser: Parser, parses: Parses
) -> set[str] | None:
    """The ids of the base's nodes whose own inputs are not those that production has run.

    None means that nothing says what it runs. Raises UnreadableError.
    """
    state, ref = workspace.options.state, workspace.settings.deployed
    if not state and not ref:
        return None
    has_base = not workspace.options.all and not parses.base_problem
    parsed = parses.base if has_base else parses.head()
    if state:
        return parses.state.other_code(parsed.project, parsed.manifest)
    assert ref
    return _changed_since(ref, parsed.project, workspace, runner, parser)


def _changed_since(
    ref: str, project: Project, workspace: Workspace, runner: Runner, parser: Parser
) -> set[str]:
    commit = _resolve(workspace, ref)
    if not workspace.options.all and commit == workspace.base.commit:
        return set()
    runner.progress.phase("Parsing the deployed commit")
    tree = export_commit(workspace.repository, commit, runner.scratch / "deployed")
    project_dir = tree.root / workspace.directory
    if not (project_dir / "dbt_project.yml").is_file():
        raise UnreadableError(f"the deployed commit `{ref}` has no dbt project in this folder")
    try:
        provide_packages(
            project_dir, workspace.project_dir, workspace.cache_dir, workspace.options.vars
        )
        deployed = parser.parse(Checkout(tree, project_dir, is_base=True)).project
    except (CiguardError, ParseError) as error:
        raise UnreadableError(f"the deployed commit `{ref}` does not parse: {error}") from None
    return {node.id for node in make_plan(project, deployed).nodes.values() if node.changed}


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
