"""`ciguard site`: dbt's documentation as one static file."""

from pathlib import Path

from ciguard.engine.engine import open_engine
from ciguard.engine.site import read_documentation
from ciguard.files import write_atomically
from ciguard.progress import Progress
from ciguard.reports import site_page
from ciguard.reports.escaping import for_log
from ciguard.reports.summary import count, some
from ciguard.workspace import Workspace


def run(workspace: Workspace, progress: Progress, output: Path | None) -> str:
    output = output or workspace.cache_dir / "site" / "index.html"
    if output.is_dir() or not output.suffix:
        output /= "index.html"
    lines = []
    with open_engine(workspace, progress) as engine:
        profile = engine.parser.profile
        target = workspace.settings.defer or profile.target
        if target not in profile.outputs:
            lines.append(f"The profile has no target `{target}`, which `defer` names.")
            target = profile.target
        documentation = read_documentation(engine, target)
    assets = site_page.Assets(workspace.project_dir, documentation.asset_paths)
    page = site_page.render(
        documentation.page, assets.embedded(documentation.manifest), documentation.catalog
    )
    write_atomically(output, page.encode())
    gaps = {
        f"Not built on `{target}`, so without column types": documentation.missing,
        "Without compiled SQL (`ciguard compile` says why)": documentation.uncompiled,
    }
    lines += [
        f"{gap}: {count(len(names), 'node')} ({some(names, 5)})."
        for gap, names in gaps.items()
        if names
    ]
    return for_log("\n".join([*lines, f"Wrote {output}, with the catalog of `{target}`."]))
