"""Checks that the head's dbt packages are installed, in the versions that it asks for."""

import hashlib
import os
import re
from pathlib import Path

from ciguard.model.errors import CiguardError
from ciguard.workspace import package_files
from ciguard.workspace.git import Repository
from ciguard.workspace.package_files import PROJECT_FILE, Declaration
from ciguard.workspace.workspace import make_cache_dir

RESOURCE_SUFFIXES = (".sql", ".py", ".yml", ".yaml", ".csv", ".md")
NOT_RESOURCES = (".git", ".ciguard", ".venv", "dbt_packages", "logs", "target")


def require_installed(project_dir: Path) -> None:
    """Refuse packages that are missing, or other than the project's files ask for."""
    for source in package_files.local_packages(project_dir):
        _check_local(project_dir, source)
    wanted = _without_local(package_files.declared(project_dir))
    if not wanted:
        return
    others = third_party(project_dir)
    locked = _without_local(package_files.locked(project_dir))
    for entry in locked:
        name = entry.get("name", "")
        if name not in ("", *others):
            raise _needs_deps(project_dir, f"The package {name} is not installed.")
    if len(others) < len(set(map(_origin, wanted))):
        raise _needs_deps(project_dir, "The project's packages are not installed.")
    if _at_other_revisions(locked, others) or _asked_for_others_before(project_dir):
        raise stale_error(project_dir)


def _without_local(entries: list[Declaration]) -> list[Declaration]:
    return [entry for entry in entries if "local" not in entry]


def _needs_deps(project_dir: Path, message: str) -> CiguardError:
    return CiguardError(message, f"Run `dbt deps` in {project_dir}.")


def stale_error(project_dir: Path) -> CiguardError:
    message = "The installed packages are stale: the project now asks for other versions."
    return _needs_deps(project_dir, message)


def _installed(project_dir: Path) -> dict[str, Path]:
    folders = sorted(package_files.install_dir(project_dir).glob("*"))
    return {folder.name: folder for folder in folders if (folder / PROJECT_FILE).is_file()}


def third_party(project_dir: Path) -> dict[str, Path]:
    """Give the folder of each installed package that is not `local:`, by its name."""
    local = set(map(package_files.project_name, package_files.local_packages(project_dir)))
    return {name: path for name, path in _installed(project_dir).items() if name not in local}


def _origin(entry: Declaration) -> str:
    """Give what identifies a package, whichever version of it is asked for."""
    keys = ("package", "git", "private", "tarball", "subdirectory")
    return " ".join(str(entry.get(key)) for key in keys)


def pins(entries: list[Declaration]) -> list[str]:
    """Give the third-party entries in a form that can be compared.

    They are not rendered, since a token in a URL changes while the package does not. Names are
    left out, since only some versions of dbt record them.
    """
    texts = []
    for entry in _without_local(entries):
        fields = [(str(key), str(value)) for key, value in entry.items() if key != "name"]
        texts.append(repr(sorted(fields)))
    return sorted(texts)


def third_party_key(project_dir: Path) -> str:
    """Give a hash of the third-party packages that the project declares and locks."""
    declared = pins(package_files.declared(project_dir))
    locked = pins(package_files.locked(project_dir))
    return hashlib.sha256(repr((declared, locked)).encode()).hexdigest()[:32]


def _check_local(project_dir: Path, source: Path) -> None:
    """Refuse a `local:` package that is not this checkout's."""
    if not (source / PROJECT_FILE).is_file():
        raise CiguardError(
            f"The local package at {source} is missing: there is no {PROJECT_FILE}.",
            "Correct its `local:` path. For a submodule, run `git submodule update --init`.",
        )
    name = package_files.project_name(source)
    if name is None:
        return  # Its dbt_project.yml is malformed, which dbt will report.
    copy = _installed(project_dir).get(name)
    if copy is None:
        raise _needs_deps(project_dir, f"The local package {name} is not installed.")
    if copy.is_symlink() and copy.resolve() != source.resolve():
        message = f"The local package {name} is installed from {copy.resolve()}, not {source}."
        raise _needs_deps(project_dir, message)
    if not copy.is_symlink() and file_hashes(copy) != file_hashes(source):
        raise _needs_deps(project_dir, f"The installed copy of the package {name} is stale.")


def _at_other_revisions(locked: list[Declaration], installed: dict[str, Path]) -> bool:
    """Tell whether a git package is installed at another commit than the lock file's.

    A git package keeps its clone, unless it is a repository's subdirectory.
    """
    pinned = set()
    for entry in locked:
        revision = str(entry.get("revision"))
        keeps_clone = "git" in entry and not entry.get("subdirectory")
        if keeps_clone and re.fullmatch("[0-9a-f]{40}", revision):
            pinned.add(revision)
    if not pinned:
        return False
    clones = [path for path in installed.values() if (path / ".git").exists()]
    commits = {Repository(path).resolve("HEAD") for path in clones}
    return bool(commits) and None not in commits and not pinned <= commits


def _asked_for_others_before(project_dir: Path) -> bool:
    """Tell whether this installation was first seen with other declarations than today's.

    Packages from the hub do not say their version, so a record keeps what each was installed for.
    """
    status = package_files.install_dir(project_dir).stat()
    installation = f"{status.st_ino}-{status.st_mtime_ns}"
    record = make_cache_dir(project_dir) / "packages" / f"installed-{installation}"
    key = third_party_key(project_dir)
    remembered = record.read_bytes() if record.exists() else b""
    if len(remembered) == len(key):
        return remembered != key.encode()
    record.parent.mkdir(exist_ok=True)
    record.write_text(key)
    return False


def file_hashes(package: Path) -> dict[Path, bytes]:
    """Give a hash of each file that dbt may read in a package, by its path in there."""
    hashes = {}
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = [name for name in subfolders if name not in NOT_RESOURCES]
        for name in names:
            file = Path(folder, name)
            if name.endswith(RESOURCE_SUFFIXES) and file.is_file():
                hashes[file.relative_to(package)] = hashlib.sha256(file.read_bytes()).digest()
    return hashes
