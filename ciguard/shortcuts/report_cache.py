"""The last verdicts of `verify`, so that a commit straight after `test` does not wait for dbt."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from ciguard.backend.entry import CachedResult, dbt_2_version, find_profile
from ciguard.lint import sqlfmt
from ciguard.model.report import Report
from ciguard.redaction.secrets import scrub_report
from ciguard.reports import json_report
from ciguard.shortcuts.idle import SETTINGS_FILES, active_paths
from ciguard.workspace import package_files
from ciguard.workspace.files import file_states
from ciguard.workspace.plugin_files import plugin_locations
from ciguard.workspace.workspace import Workspace

_RECEIPTS = ".ciguard/receipts"
_PROJECT_SETTINGS = (
    package_files.PROJECT_FILE,
    ".dbtignore",
    "catalogs.yml",
    "selectors.yml",
    "vars.yml",
)
# These files are often ignored, and their absence from the index changes nothing.
_NOT_FROM_THE_INDEX = re.compile(r"(?:^|/)(?:profiles\.yml|\.env|\.DS_Store)$|\.(?:pyc|swp)$")


class ReportCache:
    """The verdict on the sources as they are when this is made. After an edit it stores none."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._profile = find_profile(workspace)
        self._sources = self._read_sources()

    def recall(self) -> Report | None:
        content = self._entry().read() if self._sources else None
        return json_report.parse(content.decode()) if content else None

    def remember(self, report: Report, variables: Iterable[str]) -> None:
        """Store the report if it is a pass. A failure's advice depends on what is staged."""
        if report.status != "pass" or not self._sources:
            return
        if self._sources == self._read_sources():
            # A cache is a file on disk, so it may hold no secret either.
            content = json.dumps(asdict(scrub_report(report, self._workspace.secrets)))
            self._entry().write(content.encode(), variables)

    def _entry(self) -> CachedResult:
        workspace = self._workspace
        receipts = file_states(workspace.project_dir / _RECEIPTS, workspace.cache_dir / "receipts")
        return CachedResult(workspace, self._profile, "verdicts", self._sources, receipts)

    def _read_sources(self) -> object:
        """Describe the files that the run sees, or return None if two runs cannot be compared."""
        workspace, options = self._workspace, self._workspace.options
        if options.all:
            return None
        inputs = _read_by_tools(workspace)
        if options.staged and not self._index_is_working_tree(inputs):
            return None
        repository = workspace.repository
        paths = repository.changes(workspace.base.commit).paths
        changed = sorted(path for path in active_paths(workspace, paths) if _RECEIPTS not in path)
        changed_files = [repository.root / path for path in changed]
        return (
            workspace.base,
            workspace.settings,
            dbt_2_version(workspace, self._profile),
            (options.models, options.exclude, options.depth),
            changed,
            file_states(*inputs, *changed_files),
        )

    def _index_is_working_tree(self, inputs: list[Path]) -> bool:
        """Tell whether the staged files and those on disk agree in all that bears on a verdict."""
        workspace, repository = self._workspace, self._workspace.repository
        ignored = repository.ignored([*inputs, workspace.project_dir / _RECEIPTS])
        if not all(map(_NOT_FROM_THE_INDEX.search, ignored)):
            return False
        return not any(active_paths(workspace, repository.unstaged()))


def _read_by_tools(workspace: Workspace) -> list[Path]:
    """List the files and folders of dbt, the linters and the plugins, even if git ignores them."""
    project_dir, root = workspace.project_dir, workspace.repository.root
    projects = package_files.with_local_packages(project_dir)
    inputs = [*package_files.resource_dirs(projects), *sqlfmt.tool_files(root, project_dir)]
    inputs += plugin_locations(workspace)
    for folder in projects:
        inputs += [folder / name for name in _PROJECT_SETTINGS]
    above = [folder for folder in project_dir.parents if folder.is_relative_to(root)]
    for folder in (project_dir, *above):
        inputs += [folder / name for name in SETTINGS_FILES]
    return inputs
