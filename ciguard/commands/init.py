"""`ciguard init`: write a project's settings, make targets, hook and CI job."""

from ciguard.commands import Output
from ciguard.model.progress import Progress
from ciguard.receipts.store import ATTRIBUTES, ATTRIBUTES_FILE, COMMITTED_FOLDER
from ciguard.scaffold import hooks, make, settings
from ciguard.scaffold.ci import JobCommand, Provider, write_job
from ciguard.scaffold.writer import Writer
from ciguard.workspace.settings_file import SETTINGS_FILE
from ciguard.workspace.workspace import Workspace


def run(
    workspace: Workspace, progress: Progress, ci: JobCommand | None, provider: Provider | None
) -> Output:
    writer = Writer(workspace.repository.root)
    adapter, has_much_debt = settings.survey(writer, workspace, progress)
    receipts = workspace.settings.receipts
    if ci != "verify" and not (workspace.project_dir / SETTINGS_FILE).exists():
        receipts = "local"
    # This comes first, so that sqlfluff settings which cannot be read stop `init` before it writes.
    settings.write_sqlfluff_settings(writer, workspace, adapter)
    settings.write_settings(writer, workspace, adapter, has_much_debt, receipts)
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
