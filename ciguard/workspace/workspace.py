"""Where a command runs: the repository, the dbt project in it, its settings and its base."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ciguard.model.errors import CiguardError
from ciguard.model.report import Report
from ciguard.model.settings import Options, Settings
from ciguard.redaction.secrets import Secrets
from ciguard.workspace import package_files
from ciguard.workspace.base_commit import Base, find_base
from ciguard.workspace.git import Changes, Repository, open_repository
from ciguard.workspace.package_files import PROJECT_FILE
from ciguard.workspace.settings_file import read_settings

# Projects in these folders are installed copies, even where git does not ignore them.
INSTALL_FOLDERS = frozenset({"dbt_packages", "dbt_modules", "site-packages", ".ciguard"})


@dataclass(frozen=True)
class Workspace:
    options: Options
    settings: Settings
    repository: Repository
    project_dir: Path
    # This is the user's current folder, which need not be the project's.
    started_in: Path
    secrets: Secrets

    @property
    def directory(self) -> str:
        """The project's folder within the repository; empty when it is the root."""
        return "/".join(self.project_dir.relative_to(self.repository.root).parts)

    @cached_property
    def cache_dir(self) -> Path:
        # What is cached is trusted, so a change must not be able to bring its own.
        folder = f"{self.directory}/.ciguard".lstrip("/")
        for path in self.repository.tracked(folder):
            inside = path.lower().removeprefix(folder.lower()).split("/")[1:]
            if not inside or inside[0] == "cache":
                raise CiguardError(
                    f"git tracks {path}, but ciguard's cache must not come from the repository.",
                    f"Run `git rm -r --cached {folder}/cache`, and delete that folder.",
                )
        return make_cache_dir(self.project_dir)

    @property
    def linked_packages(self) -> list[Path]:
        """The folders that installed packages link to. dbt reads them, declared or not."""
        installed = sorted(package_files.install_dir(self.project_dir).glob("*"))
        return [path.resolve() for path in installed if path.is_symlink()]

    @cached_property
    def base(self) -> Base:
        return find_base(self.repository, self.options.base, self.settings.base)

    @cached_property
    def changes(self) -> Changes:
        """How the head (with --staged, the index) differs from the base."""
        return self.repository.changes(self.base.commit, self.options.staged)

    def blank_report(self, command: str) -> Report:
        """Give a report that names the project's folder and the base, and holds nothing else."""
        if self.options.all:
            return Report(command, self.directory)
        return Report(command, self.directory, self.base.ref, self.base.commit)


def open_workspace(options: Options, secrets: Secrets | None = None) -> Workspace:
    """Find the repository and the project, and read the project's settings."""
    start = (options.project_dir or Path.cwd()).expanduser().resolve()
    if options.project_dir and not (start / PROJECT_FILE).is_file():
        raise CiguardError(
            f"There is no dbt project in {options.project_dir}: it has no {PROJECT_FILE}.",
            f"Set --project-dir or DBT_PROJECT_DIR to the folder that holds {PROJECT_FILE}.",
        )
    repository = open_repository(start)
    project_dir = start if options.project_dir else find_project(repository, start)
    settings = read_settings(repository, project_dir, options.staged)
    return Workspace(options, settings, repository, project_dir, Path.cwd(), secrets or Secrets())


def make_cache_dir(project_dir: Path) -> Path:
    cache_dir = project_dir / ".ciguard" / "cache"
    ignore_file = cache_dir / ".gitignore"
    try:
        cache_dir.mkdir(parents=True, exist_ok=True)
        if not ignore_file.exists() or not ignore_file.stat().st_size:
            ignore_file.write_text("*\n")
    except OSError as error:
        raise CiguardError(
            f"The cache folder {cache_dir} cannot be written: {error.strerror}.",
            "Make the project's folder writable, and remove any file of that name.",
        ) from None
    return cache_dir


def find_project(repository: Repository, start: Path) -> Path:
    """Find the nearest project upwards, or else the only one below."""
    for folder in (start, *start.parents):
        if not folder.is_relative_to(repository.root):
            break
        installed = INSTALL_FOLDERS.intersection(folder.relative_to(repository.root).parts)
        if not installed and (folder / PROJECT_FILE).is_file():
            return folder
    projects = _projects_below(repository, start)
    if len(projects) == 1:
        return projects[0]
    if not projects:
        raise CiguardError(
            f"There is no dbt project here: no {PROJECT_FILE} is in, above or below {start}.",
            "Run ciguard in the project's folder, or name that with --project-dir.",
        )
    names = ", ".join(project.relative_to(start).as_posix() for project in projects)
    raise CiguardError(
        f"There are several dbt projects here: {names}.",
        "Run ciguard in the folder of one, or name it with --project-dir.",
    )


def _projects_below(repository: Repository, start: Path) -> list[Path]:
    """Give the projects under a folder, without those that are packages of the others."""
    folders = []
    for path in repository.working_tree().paths:
        if not path.endswith(PROJECT_FILE):
            continue
        file = Path(path)
        folder = repository.root / file.parent
        is_installed = INSTALL_FOLDERS.intersection(file.parts)
        if file.name == PROJECT_FILE and not is_installed and folder.is_relative_to(start):
            folders.append(folder)
    if len(folders) < 2:
        return folders
    packages = set()
    for folder in folders:
        packages.update(package_files.local_packages(folder))
        install_dir = package_files.install_dir(folder)
        packages.update(other for other in folders if install_dir in other.parents)
    return [folder for folder in folders if folder not in packages]
