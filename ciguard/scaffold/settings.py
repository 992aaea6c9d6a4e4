"""The first `ciguard.yml` and `.sqlfluff` of a project, which suit the debt that it has."""

from pathlib import Path

from ciguard.backend.entry import find_profile, installed_adapters, open_backend
from ciguard.lint.config import SQLFMT_RULES, Styles
from ciguard.lint.sqlfmt import uses_sqlfmt
from ciguard.model.dialects import sqlfluff_dialect
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.progress import Progress
from ciguard.model.project import Project
from ciguard.model.traits import traits_of
from ciguard.scaffold.writer import Writer, render
from ciguard.workspace.settings_file import SETTINGS_FILE
from ciguard.workspace.workspace import Workspace


def survey(writer: Writer, workspace: Workspace, progress: Progress) -> tuple[str, bool]:
    """Return the adapter, and whether the project has much debt. It need not parse."""
    profile = find_profile(workspace)
    try:
        with open_backend(workspace, progress, offline=True) as backend:
            project = backend.head()
    except (CiguardError, ParseError) as error:
        named = profile.adapter or workspace.settings.adapter
        adapters = [named] if named else installed_adapters()
        if len(adapters) != 1:
            raise
        writer.remarks.append(
            f"The models were not counted, so see whether `enforce` suits them: {error.message}"
        )
        return adapters[0], False
    return project.adapter, _count_models(writer, project)


def _count_models(writer: Writer, project: Project) -> bool:
    """Say how documented and tested the models are, and return whether over a tenth fall short."""
    models = {node.id for node in project.nodes.values() if node.kind == "model" and node.owned}
    if not models:
        writer.remarks.append("The project has no model yet.")
        return False
    described, tested, with_columns = set(), set(), set()
    for node in map(project.nodes.__getitem__, models):
        if node.description.strip():
            described.add(node.id)
        if node.is_ephemeral or any(project.tests_of(node.id)):
            tested.add(node.id)
        if node.columns:
            with_columns.add(node.id)
    lines = [f"Of the project's models ({len(models)}):"]
    for ids, what in (
        (described, "have a description"),
        (tested, "have a test, or need none"),
        (with_columns, "list their columns"),
    ):
        lines.append(f"{len(ids):>6} ({len(ids) * 100 // len(models):>3}%) {what}")
    writer.remarks.append("\n".join(lines))
    in_debt = models - (described & tested & with_columns)
    return len(in_debt) * 10 > len(models)


def write_settings(
    writer: Writer, workspace: Workspace, adapter: str, has_much_debt: bool, receipts: str
) -> None:
    defer = find_profile(workspace).production_target(workspace.settings.defer)
    text = render(
        SETTINGS_FILE,
        adapter=adapter,
        defer=defer,
        enforce="new" if has_much_debt else "changed",
        receipts=receipts,
        bills_by_the_byte=traits_of(adapter).bills_by_the_byte,
    )
    if not writer.create(workspace.project_dir / SETTINGS_FILE, text):
        return
    if has_much_debt:
        writer.remarks.append(
            f"Over a tenth of the models lack docs or tests, so {SETTINGS_FILE} says `enforce: "
            "new`: a change answers only for the faults that it adds."
        )
    if defer:
        writer.remarks.append(
            f"{SETTINGS_FILE} says `defer: {defer}`: unchanged parents are read from that target "
            "instead of being built."
        )


def write_sqlfluff_settings(writer: Writer, workspace: Workspace, adapter: str) -> None:
    styles = Styles(writer.root, workspace.project_dir, adapter)
    any_model = Path(workspace.directory, "model.sql").as_posix()
    if styles.for_file(any_model, "").configured:
        writer.note("kept", "the sqlfluff settings")
        return
    sqlfmt_rules = None
    if uses_sqlfmt(writer.root, workspace.project_dir):
        sqlfmt_rules = SQLFMT_RULES
        writer.remarks.append("The project uses sqlfmt, so ciguard leaves the layout to it.")
    text = render("sqlfluff", dialect=sqlfluff_dialect(adapter), sqlfmt_rules=sqlfmt_rules)
    writer.create(workspace.project_dir / ".sqlfluff", text)
