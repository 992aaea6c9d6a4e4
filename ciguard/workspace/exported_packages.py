"""Installs the dbt packages of an exported tree, such as the base's."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from ciguard.model.errors import ParseError
from ciguard.workspace import package_files, packages
from ciguard.workspace.git import open_repository
from ciguard.workspace.package_files import DECLARATION_FILES, LOCK_FILE, PROJECT_FILE
from ciguard.workspace.packages import file_hashes, pins, third_party

_DEPS_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "DBT_LOG_FORMAT": "json",
    "DBT_LOG_LEVEL": "error",
}
_CREDENTIALS_IN_URL = re.compile(r"(?<=://)[^\s/]+(?=@)|(?<=\w\?)[\w-]+=[^\s'\"]+")
DEPS_SECONDS = 600


def provide_packages(
    exported: Path, head: Path, cache_dir: Path, cli_vars: str | None = None
) -> None:
    """Give an exported project the packages that its own files ask for.

    `exported` and `head` are the folders of the two projects. It raises ParseError where the
    packages cannot be had.
    """
    if not (exported / PROJECT_FILE).is_file():
        return
    install_dir = _private_install_dir(exported)
    for link in install_dir.glob("*"):
        # `dbt deps` makes absolute links. If one was committed, it leads to the head's code.
        if link.is_symlink() and link.readlink().is_absolute():
            link.unlink()
    local = _local_sources(exported, head)
    if _same_third_party(exported, head):
        others = third_party(head)
    elif not pins(package_files.declared(exported)):
        others = {}
    else:
        others = third_party(exported) or _download(exported, cache_dir, cli_vars)
        _refuse_old_head(head, others)
    for name, source in (others | local).items():
        link = install_dir / name
        if not os.path.lexists(link):
            install_dir.mkdir(parents=True, exist_ok=True)
            _link(link, source)


def _same_third_party(exported: Path, head: Path) -> bool:
    """Tell whether the head's third-party packages will do for the exported project.

    Without a lock file, as where git ignores it, whatever the head resolved will do.
    """
    locked = pins(package_files.locked(exported))
    if locked and locked != pins(package_files.locked(head)):
        return False
    return pins(package_files.declared(exported)) == pins(package_files.declared(head))


def _refuse_old_head(head: Path, base_packages: dict[str, Path]) -> None:
    """Refuse a head that asks for other packages than the base, but still has the base's.

    An upgrade that was never installed would look like no change at all.
    """
    installed = third_party(head)
    if not installed or installed.keys() != base_packages.keys():
        return
    installed_at = package_files.install_dir(head).stat().st_mtime
    files = [head / name for name in (*DECLARATION_FILES, LOCK_FILE)]
    if not any(file.exists() and file.stat().st_mtime > installed_at for file in files):
        return
    if all(file_hashes(installed[name]) == file_hashes(base_packages[name]) for name in installed):
        raise packages.stale_error(head)


def _private_install_dir(exported: Path) -> Path:
    """Give the export's install folder, and move it into the export if it lies outside.

    A folder outside would be the head's, and must not be written.
    """
    if not package_files.install_dir(exported).resolve().is_relative_to(exported.resolve()):
        if (exported / "dbt_packages").is_symlink():
            (exported / "dbt_packages").unlink()
        file = exported / PROJECT_FILE
        content = re.sub(rb"(?m)^[\"']?packages-install-path\b.*", b"", file.read_bytes())
        file.unlink()  # It may be a link too.
        file.write_bytes(content)
    install_dir = package_files.install_dir(exported)
    if not install_dir.resolve().is_relative_to(exported.resolve()):
        raise ParseError(f"Its packages would be installed outside it, in {install_dir}.", None)
    return install_dir


def _local_sources(exported: Path, head: Path) -> dict[str, Path]:
    """Give the folder of each `local:` package: this tree's own version, if git keeps one."""
    entries = [entry for entry in package_files.declared(exported) if "local" in entry]
    if not entries:
        return {}
    repository = open_repository(head)
    sources = {}
    for entry in entries:
        source = package_files.local_path(head, entry)
        if source.is_relative_to(repository.root):
            own = Path(os.path.normpath(exported / os.path.relpath(source, head)))
            if (own / PROJECT_FILE).is_file() or not repository.ignores(str(source)):
                source = own
        name = package_files.project_name(source)
        if name is None or not name.isidentifier():
            raise ParseError(f"Its local package {entry['local']} is missing or malformed.", None)
        sources[name] = source
    return sources


def _download(exported: Path, cache_dir: Path, cli_vars: str | None) -> dict[str, Path]:
    """Give the project's third-party packages from the cache, which `dbt deps` fills once."""
    store = cache_dir / "packages" / _download_key(exported, cli_vars)
    store.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{store}.lock"):
        if not store.exists():
            with tempfile.TemporaryDirectory(dir=store.parent) as scratch:
                _run_deps(exported, scratch, cli_vars)
                fresh = Path(scratch, "packages")
                fresh.mkdir()
                for name, path in third_party(exported).items():
                    # A clone's settings can hold the token that fetched it.
                    without_git = shutil.ignore_patterns(".git")
                    shutil.copytree(path, fresh / name, symlinks=True, ignore=without_git)
                fresh.rename(store)
            shutil.rmtree(package_files.install_dir(exported))
    return {path.name: path for path in store.iterdir()}


def _download_key(exported: Path, cli_vars: str | None) -> str:
    entries = package_files.declared(exported)
    written = [entry.get("revision", entry.get("version")) for entry in entries]
    versions = list(map(package_files.rendered_value, written))
    vars_read = cli_vars if re.search(r"\bvar\(", repr(entries)) else None
    inputs = (packages.third_party_key(exported), versions, vars_read)
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]


def _run_deps(project_dir: Path, scratch: str, cli_vars: str | None) -> None:
    command = [sys.executable, "-c", "from dbt.cli.main import cli; cli()", "deps"]
    command += ["--project-dir", str(project_dir), "--log-path", scratch, "--no-use-colors"]
    if cli_vars:
        command += ["--vars", cli_vars]
    try:
        deps = subprocess.run(
            command,
            cwd=scratch,
            env={**os.environ, **_DEPS_VARIABLES},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=DEPS_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ParseError(f"`dbt deps` did not end in {DEPS_SECONDS} seconds.", None) from None
    if deps.returncode:
        raise ParseError(f"`dbt deps` failed: {_cause(deps.stdout, deps.stderr)}", None)


def _cause(log: bytes, stderr: bytes) -> str:
    """Give the first error in dbt's log, or else the end of what Python printed as it stopped."""
    text = stderr.decode(errors="replace").strip().rpartition("\n")[2]
    for line in log.decode(errors="replace").splitlines():
        if line.startswith("{"):
            text = json.loads(line)["info"]["msg"].removeprefix("Encountered an error:")
            break
    # A token may stand in the package's address, whatever its variable is called.
    text = _CREDENTIALS_IN_URL.sub("*****", text)
    return " ".join(text.split()).removeprefix("Internal Error ")


def _link(link: Path, source: Path) -> None:
    try:
        link.symlink_to(source.absolute(), target_is_directory=True)
    except OSError:  # Windows allows links only to some users.
        shutil.copytree(source, link, ignore=shutil.ignore_patterns(*packages.NOT_RESOURCES))
