"""The first `ciguard.yml` and `.sqlfluff` of a project, which suit the debt that it has."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from ciguard.backend.entry import find_profile, installed_adapters, open_backend
from ciguard.lint.config import SQLFMT_RULES, Styles
from ciguard.lint.sqlfmt import uses_sqlfmt
from ciguard.model.dialects import sqlfluff_dialect
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.profile import Profile
from ciguard.model.progress import Progress
from ciguard.model.project import Project
from ciguard.model.traits import traits_of
from ciguard.receipts.store import ATTRIBUTES, ATTRIBUTES_FILE, COMMITTED_FOLDER
from ciguard.scaffold.ci import JobCommand
from ciguard.scaffold.writer import Writer
from ciguard.workspace.settings_file import SETTINGS_FILE
from ciguard.workspace.workspace import Workspace


@dataclass(frozen=True)
class Discovery:
    adapter: str
    production_target: str | None
    # The project is None where it does not parse, and `problem` then says why.
    project: Project | None
    problem: str | None = None


def has_sqlfluff_settings(workspace: Workspace, adapter: str) -> bool:
    styles = Styles(workspace.repository.root, workspace.project_dir, adapter)
    any_model = Path(workspace.directory, "model.sql").as_posix()
    return styles.for_file(any_model, "").configured


def write_sqlfluff_settings(writer: Writer, project_dir: Path, adapter: str) -> None:
    has_sqlfmt = uses_sqlfmt(writer.root, project_dir)
    writer.create(project_dir / ".sqlfluff", sqlfluff_settings(adapter, has_sqlfmt))
    if has_sqlfmt:
        writer.remarks.append("The project uses sqlfmt, so ciguard leaves the layout to it.")


def write_receipts_folder(
    writer: Writer, workspace: Workspace, receipts: str, command: JobCommand
) -> None:
    """Mark committed receipts as generated now, so that no later pull request has to."""
    if receipts == "committed":
        writer.create(workspace.project_dir / COMMITTED_FOLDER / ATTRIBUTES_FILE, ATTRIBUTES)
    elif command == "verify":
        writer.next_steps.append(f"Set `receipts: committed` in {SETTINGS_FILE}: CI needs them.")


def write_settings(writer: Writer, workspace: Workspace, found: Discovery, receipts: str) -> None:
    """Write ciguard.yml, with an `enforce` that suits the project's debt."""
    enforce = "changed"
    if found.project:
        census = take_census(found.project)
        writer.remarks.append(str(census))
        if census.has_much_debt:
            enforce = "new"
    else:
        writer.remarks.append(
            f"The models were not counted, so `enforce` is a guess: {found.problem}"
        )
    text = ciguard_settings(found.adapter, found.production_target, enforce, receipts)
    if not writer.create(workspace.project_dir / SETTINGS_FILE, text):
        return
    if enforce == "new":
        writer.remarks.append(
            f"Over a tenth of the models lack one of these, so {SETTINGS_FILE} says `enforce: "
            "new`: a change answers only for the faults that it adds."
        )
    if found.production_target:
        writer.remarks.append(
            f"{SETTINGS_FILE} says `defer: {found.production_target}`: unchanged parents are read "
            "from that target instead of being built."
        )


def ciguard_settings(
    adapter: str, production_target: str | None, enforce: str, receipts: str
) -> str:
    defer = "# defer: prod\n"
    if production_target:
        defer = _line("defer", production_target)
    sections = [
        "# Lets `plan` and `verify` work where there is no profile.\n" + _line("adapter", adapter),
        f"# Read unchanged parents from this target, instead of building them.\n{defer}",
        "# Where findings that main has too count: in edited models (changed), nowhere (new),\n"
        f"# or in every affected model (all). New findings always count.\nenforce: {enforce}\n",
        "# `ciguard test` records its results. They are `committed` for a CI job that runs\n"
        "# `verify`, and for pull requests from forks. `local` ones serve only the commit hook.\n"
        f"receipts: {receipts}\n",
        "# A statement that runs for longer is cancelled, and fails.\ntimeout: 1 hour\n",
    ]
    if traits_of(adapter).bills_by_the_byte:
        sections.append("# The most that one run may bill.\nbudget: 100 GiB\n")
    sections.append(
        "# `ciguard rules` explains the rules.\n# rules:\n#   column-undescribed: error\n"
    )
    return "\n".join(sections)


def sqlfluff_settings(adapter: str, has_sqlfmt: bool) -> str:
    start = f"[sqlfluff]\ndialect = {sqlfluff_dialect(adapter)}\nrules = core\n"
    if has_sqlfmt:
        return f"{start}# sqlfmt decides these.\nexclude_rules = {SQLFMT_RULES}\n"
    return start + (
        "# Commas may lead, names keep their letter case, and lines may be long.\n"
        "exclude_rules = LT04, CP02\n"
        "max_line_length = 0\n"
    )


def _line(key: str, value: str) -> str:
    return yaml.safe_dump({key: value}, allow_unicode=True)


@dataclass(frozen=True)
class Census:
    """How documented and tested a project is, as far as can be told without a warehouse."""

    models: int
    described: int
    # Ephemeral models need no test, and count as tested.
    tested: int
    with_columns: int
    # A model is in debt if it lacks a description, a test or its columns.
    in_debt: int

    @property
    def has_much_debt(self) -> bool:
        return self.in_debt * 10 > self.models

    def __str__(self) -> str:
        if not self.models:
            return "The project has no model yet."
        counts = {
            "have a description": self.described,
            "have a test, or need none": self.tested,
            "list their columns": self.with_columns,
        }
        lines = [f"Of the project's models ({self.models}):"]
        for what, number in counts.items():
            percent = number * 100 // self.models
            lines.append(f"{number:>6} ({percent:>3}%) {what}")
        return "\n".join(lines)


def take_census(project: Project) -> Census:
    models = described = tested = with_columns = in_debt = 0
    for node in project.nodes.values():
        if node.kind != "model" or not node.owned:
            continue
        is_described = bool(node.description.strip())
        is_tested = node.is_ephemeral or any(project.tests_of(node.id))
        has_columns = bool(node.columns)
        models += 1
        described += is_described
        tested += is_tested
        with_columns += has_columns
        if not (is_described and is_tested and has_columns):
            in_debt += 1
    return Census(models, described, tested, with_columns, in_debt)


def discover(workspace: Workspace, progress: Progress) -> Discovery:
    """Learn what can be learned without a connection, even of a project that does not parse."""
    profile = find_profile(workspace)
    production = profile.production_target(workspace.settings.defer)
    try:
        with open_backend(workspace, progress, offline=True) as backend:
            project = backend.head()
    except (CiguardError, ParseError) as error:
        adapter = _likely_adapter(workspace, profile)
        if adapter is None:
            raise
        return Discovery(adapter, production, None, error.message)
    return Discovery(project.adapter, production, project)


def _likely_adapter(workspace: Workspace, profile: Profile) -> str | None:
    """The adapter that the profile or the settings name, or else the only one installed."""
    if profile.adapter:
        return profile.adapter
    if workspace.settings.adapter:
        return workspace.settings.adapter
    installed = installed_adapters()
    if len(installed) == 1:
        return installed[0]
    return None
