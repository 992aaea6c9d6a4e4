"""Where each dbt package's files are, in the repository and on disk, and whose they are."""

import posixpath
from pathlib import Path
from typing import Any, Literal

from ciguard.workspace.package_files import local_packages, project_name


class Layout:
    def __init__(self, config: Any, root: Path, project_dir: Path, builtin: list[str]) -> None:
        self.root = root.resolve()
        project_dir = project_dir.resolve()
        self.directory = self._relative(project_dir)
        self.builtin = builtin
        self.projects: dict[str, Any] = {}
        for name, project in config.load_dependencies().items():
            # dbt-loom lists the other projects here too, although none of their files is read.
            if hasattr(project, "project_root"):
                self.projects[str(name)] = project
        self._own = {config.project_name: self.directory} | self._local(config, project_dir)
        self.own_folders = list(self._own.values())
        installed = Path(config.packages_install_path)
        # An absolute path would make the two sides, and two machines, differ.
        self._installed = "dbt_packages" if installed.is_absolute() else installed.as_posix()

    def origin(self, package: str) -> Literal["own", "third-party", "dbt"]:
        if package in self._own:
            return "own"
        return "dbt" if package in self.builtin else "third-party"

    def path(self, package: str, file: str) -> str:
        """Give the repository's path for a path inside a package."""
        folder = self._own.get(package)
        if folder is None:
            name = Path(self.projects[package].project_root).name
            folder = posixpath.join(self.directory, self._installed, name)
        return posixpath.normpath(posixpath.join(folder, file.replace("\\", "/")))

    def path_of(self, file_id: str) -> str:
        """Give the repository's path for dbt's `package://path`."""
        return self.path(*file_id.split("://", 1))

    def on_disk(self, package: str, file: str) -> Path:
        """Give the place on disk of a package's file.

        Nodes have a `root_path`, but after a partial parse it may be another tree's.
        """
        if package in self._own:
            return self.root / self.path(package, file)
        return Path(self.projects[package].project_root, file)

    def _local(self, config: Any, project_dir: Path) -> dict[str, str]:
        """Give the folders of the `local:` packages that lie in this repository."""
        folders = {
            name: Path(project.project_root).resolve() for name, project in self.projects.items()
        }
        # dbt links to a local package, but copies it where it may not make links.
        for folder in local_packages(project_dir):
            name = project_name(folder)
            if name in folders:
                folders[name] = folder.resolve()
        installed = (project_dir / config.packages_install_path).resolve()
        local = {}
        for name, folder in folders.items():
            if name in self.builtin or not folder.is_relative_to(self.root):
                continue
            is_cached = ".ciguard" in folder.relative_to(self.root).parts
            if not is_cached and not folder.is_relative_to(installed):
                local[name] = self._relative(folder)
        return local

    def _relative(self, folder: Path) -> str:
        return "/".join(folder.relative_to(self.root).parts)
