"""`ciguard init`: write a project's settings, make targets, hook and CI job."""

from pathlib import Path

from ciguard.backend.entry import find_profile, installed_adapters, open_backend
from ciguard.commands import Output
from ciguard.lint.config import SQLFMT_RULES, Styles
from ciguard.model.dialects import sqlfluff_dialect
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.profile import Profile
from ciguard.model.progress import Progress
from ciguard.model.project import Project
from ciguard.model.traits import traits_of
from ciguard.receipts.store import ATTRIBUTES, ATTRIBUTES_FILE, COMMITTED_FOLDER
from ciguard.scaffold import hooks, make
from ciguard.scaffold.ci import JobCommand, Provider, write_job
from ciguard.scaffold.writer import Writer, render
from ciguard.workspace.settings_file import SETTINGS_FILE
from ciguard.workspace.workspace import Workspace


def run(
    workspace: Workspace, progress: Progress, ci: JobCommand | None, provider: Provider | None
) -> Output:
    writer = Writer(workspace.repository.root)
    profile = find_profile(workspace)
    adapter, has_much_debt = _survey(writer, workspace, progress, profile)
    receipts = workspace.settings.receipts
    if ci != "verify" and not (workspace.project_dir / SETTINGS_FILE).exists():
        receipts = "local"
    # This comes first, so that sqlfluff settings which cannot be read stop `init` before it writes.
    _write_sqlfluff_settings(writer, workspace, adapter)
    defer = profile.production_target(workspace.settings.defer)
    text = render(
        SETTINGS_FILE,
        adapter=adapter,
        defer=defer,
        enforce="new" if has_much_debt else "changed",
        receipts=receipts,
        bills_by_the_byte=traits_of(adapter).bills_by_the_byte,
    )
    is_new = writer.create(workspace.project_dir / SETTINGS_FILE, text)
    if is_new and has_much_debt:
        writer.remarks.append(
            f"Over a tenth of the models lack docs or tests, so {SETTINGS_FILE} says `enforce: "
            "new`: a change answers only for the faults that it adds."
        )
    if is_new and defer:
        writer.remarks.append(
            f"{SETTINGS_FILE} says `defer: {defer}`: unchanged parents are read from that target "
            "instead of being built."
        )
    if receipts == "committed":
        # Otherwise the first pull request with a receipt would have to add this file.
        writer.create(workspace.project_dir / COMMITTED_FOLDER / ATTRIBUTES_FILE, ATTRIBUTES)
    elif ci == "verify":
        writer.next_steps.append(f"Set `receipts: committed` in {SETTINGS_FILE}: CI needs them.")
    make.write_targets(writer, workspace.project_dir)
    hooks.write_hook(writer, workspace)
    write_job(writer, workspace, adapter, ci, provider)
    if writer.has_written:
        writer.next_steps.append("Run `ciguard doctor`, then commit these files.")
    return Output(writer.summary())


def _survey(
    writer: Writer, workspace: Workspace, progress: Progress, profile: Profile
) -> tuple[str, bool]:
    """Return the adapter, and whether the project has much debt. It need not parse."""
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
    models = [node for node in project.nodes.values() if node.kind == "model" and node.owned]
    if not models:
        writer.remarks.append("The project has no model yet.")
        return False
    described = {node.id for node in models if node.description.strip()}
    tested = {node.id for node in models if node.is_ephemeral or any(project.tests_of(node.id))}
    with_columns = {node.id for node in models if node.columns}
    lines = [f"Of the project's models ({len(models)}):"]
    for ids, what in (
        (described, "have a description"),
        (tested, "have a test, or need none"),
        (with_columns, "list their columns"),
    ):
        lines.append(f"{len(ids):>6} ({len(ids) * 100 // len(models):>3}%) {what}")
    writer.remarks.append("\n".join(lines))
    in_debt = len(models) - len(described & tested & with_columns)
    return in_debt * 10 > len(models)


def _write_sqlfluff_settings(writer: Writer, workspace: Workspace, adapter: str) -> None:
    styles = Styles(writer.root, workspace.project_dir, adapter)
    any_model = Path(workspace.directory, "model.sql").as_posix()
    if styles.for_file(any_model, "").configured:
        writer.note("kept", "the sqlfluff settings")
        return
    sqlfmt_rules = SQLFMT_RULES if styles.has_sqlfmt else None
    if sqlfmt_rules:
        writer.remarks.append("The project uses sqlfmt, so ciguard leaves the layout to it.")
    text = render("sqlfluff", dialect=sqlfluff_dialect(adapter), sqlfmt_rules=sqlfmt_rules)
    writer.create(workspace.project_dir / ".sqlfluff", text)
