"""`ciguard init`: write a project's settings, make targets, hook and CI job."""

from ciguard.commands import Output
from ciguard.model.progress import Progress
from ciguard.scaffold import hooks, make, settings
from ciguard.scaffold.ci import JobCommand, Provider, guess_provider, write_job
from ciguard.scaffold.settings import discover
from ciguard.scaffold.writer import Writer
from ciguard.workspace.settings_file import SETTINGS_FILE
from ciguard.workspace.workspace import Workspace


def run(
    workspace: Workspace, progress: Progress, ci: JobCommand | None, provider: Provider | None
) -> Output:
    found = discover(workspace, progress)
    has_style = settings.has_sqlfluff_settings(workspace, found.adapter)
    writer = Writer(workspace.repository.root)
    command = ci or "check"
    receipts = workspace.settings.receipts
    if command == "check" and not (workspace.project_dir / SETTINGS_FILE).exists():
        receipts = "local"
    settings.write_settings(writer, workspace, found, receipts)
    settings.write_receipts_folder(writer, workspace, receipts, command)
    if has_style:
        writer.note("kept", "the sqlfluff settings")
    else:
        settings.write_sqlfluff_settings(writer, workspace.project_dir, found.adapter)
    make.write_targets(writer, workspace.project_dir)
    hooks.write_hook(writer, workspace.directory)
    hooks.note_program(workspace.repository)
    if provider is None:
        provider = guess_provider(workspace)
    write_job(writer, workspace, found.adapter, command, provider)
    writer.next_steps.append("Run `ciguard doctor`, then commit these files.")
    return Output(writer.summary())
