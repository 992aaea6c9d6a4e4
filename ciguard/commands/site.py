"""`ciguard site`: dbt's documentation as one static file."""

from pathlib import Path

from ciguard.backend.entry import open_backend
from ciguard.backend.protocol import Backend, Documentation
from ciguard.commands import Output
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.progress import Progress
from ciguard.model.wording import some
from ciguard.reports import site_page
from ciguard.reports.escaping import for_log
from ciguard.workspace.files import write_atomically
from ciguard.workspace.workspace import Workspace


def run(workspace: Workspace, progress: Progress, output: Path | None) -> Output:
    if output is None:
        output = workspace.cache_dir / "site" / "index.html"
    if output.is_dir() or not output.suffix:
        output /= "index.html"
    with open_backend(workspace, progress) as backend:
        documentation, notes = _read(backend, workspace.settings.defer)
    assets = site_page.Assets(workspace.project_dir, documentation.asset_paths)
    manifest = assets.embedded(documentation.manifest)
    page = site_page.render(documentation.page, manifest, documentation.catalog)
    write_atomically(output, page.encode())
    target = documentation.target
    if names := documentation.missing:
        notes.append(f"Not built on `{target}`, so without column types: {some(names, 5)}.")
    if names := documentation.uncompiled:
        notes.append(f"Without compiled SQL (`ciguard compile` says why): {some(names, 5)}.")
    return Output(for_log("\n".join([*notes, f"Wrote {output}, with the catalog of `{target}`."])))


def _read(backend: Backend, defer: str | None) -> tuple[Documentation, list[str]]:
    """Read the documentation with the catalog of the `defer` target.

    Where that cannot be read, the run's own target stands in, and a note says why.
    """
    profile = backend.profile
    notes = []
    if defer and defer not in profile.outputs:
        notes.append(f"The profile has no target `{defer}`, which `defer` names.")
    elif defer and defer != profile.target:
        try:
            return backend.documentation(defer), []
        except (CiguardError, ParseError) as error:
            notes.append(f"The target `{defer}`, which `defer` names, cannot be read: {error}")
    return backend.documentation(profile.target), notes
