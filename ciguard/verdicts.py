"""The last verdicts of `verify`, so that a commit straight after `test` does not wait for dbt."""

from collections.abc import Iterable

from ciguard import package_files
from ciguard.cache import Entry, file_states
from ciguard.findings import Report
from ciguard.idle import active_paths
from ciguard.reports import json_report
from ciguard.workspace import Workspace

_RECEIPTS = ".ciguard/receipts"


class Verdict:
    """For the sources as they are now. An edit after this leaves it unable to be stored."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._sources = self._read_sources()

    def recall(self) -> Report | None:
        content = self._entry().read() if self._sources else None
        return json_report.parse(content.decode()) if content else None

    def remember(self, report: Report, variables: Iterable[str]) -> None:
        """Only a pass: a failure's advice depends on what is staged."""
        if report.status == "pass" and self._sources and self._sources == self._read_sources():
            self._entry().write(json_report.render(report).encode(), variables)

    def _entry(self) -> Entry:
        workspace = self._workspace
        receipts = file_states(workspace.project_dir / _RECEIPTS)
        return Entry(workspace, "verdicts", self._sources, receipts)

    def _read_sources(self) -> object:
        """None where there is no telling that two runs see the same files."""
        workspace, options = self._workspace, self._workspace.options
        if options.all or (options.staged and not self._index_is_working_tree()):
            return None
        repository, project_dir = workspace.repository, workspace.project_dir
        paths = repository.changes(workspace.base.commit).paths
        changed = sorted(each for each in active_paths(workspace, paths) if _RECEIPTS not in each)
        projects = (project_dir, *package_files.local_packages(project_dir))
        # Resource folders too: dbt also reads the files that git ignores.
        places = [folder for each in projects for folder in package_files.resource_dirs(each)]
        return (
            workspace.base,
            workspace.settings,
            (options.models, options.exclude, options.depth),
            changed,
            file_states(*places, *(repository.root / each for each in changed)),
        )

    def _index_is_working_tree(self) -> bool:
        unstaged = self._workspace.repository.unstaged()
        return not any(active_paths(self._workspace, unstaged))
