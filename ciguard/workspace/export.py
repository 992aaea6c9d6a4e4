"""Writes a commit's files, or the staged ones, into an empty folder."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from ciguard.model.errors import CiguardError
from ciguard.workspace.git import SCRATCH_CONFIG, Repository, Tree

# An export is whole, and neither needs git-lfs nor lets it download.
EXPORT_CONFIG = (
    "core.sparseCheckout=false",
    "filter.lfs.process=",
    "filter.lfs.smudge=",
    "filter.lfs.clean=",
    "filter.lfs.required=false",
)


def export_commit(repository: Repository, commit: str, destination: Path) -> Tree:
    with repository.scratch_index(copy=False) as index:
        command = ("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
        return _check_out(repository, command, index, destination.absolute())


def export_index(repository: Repository, destination: Path) -> Tree:
    if repository.listing("ls-files", "-z", "--unmerged"):
        raise CiguardError(
            "The index has unresolved conflicts.", "Resolve them, and `git add` the files."
        )
    with repository.scratch_index(copy=True) as index:
        command = ("checkout-index", "--all", "--force")
        return _check_out(repository, command, index, destination.absolute())


def _check_out(
    repository: Repository, command: Sequence[str], index: Path, destination: Path
) -> Tree:
    """Run a git command that writes an index into the folder, and export its submodules too."""
    destination.mkdir(parents=True, exist_ok=True)
    env = {
        "GIT_DIR": str(repository.git_dir),
        "GIT_WORK_TREE": str(destination),
        "GIT_INDEX_FILE": str(index),
    }
    Repository(destination).run(*command, config=SCRATCH_CONFIG + EXPORT_CONFIG, env=env)
    _fill_large_files(repository, index, destination)
    listed, submodules = repository.entries(index)
    files = [path for path in listed if os.path.lexists(f"{destination}/{path}")]
    for path, commit in submodules.items():
        # A submodule whose commit is not here stays empty, so all that it holds counts as new.
        submodule = repository.submodule(path)
        if submodule and submodule.resolve(commit):
            inner = export_commit(submodule, commit, destination / path)
            files += [f"{path}/{file}" for file in inner.paths]
    return Tree(destination, sorted(files))


def _fill_large_files(repository: Repository, index: Path, destination: Path) -> None:
    """Put the content that git-lfs has already downloaded in place of its pointers."""
    store = repository.root / repository.text("rev-parse", "--git-common-dir") / "lfs" / "objects"
    if not store.is_dir():
        return
    for path in repository.listing("ls-files", "-z", ":(attr:filter=lfs)", index=index):
        file = destination / path
        pointer = file.is_file() and re.search(rb"\noid sha256:(\w+)", file.read_bytes())
        if not pointer:
            continue
        oid = pointer[1].decode()
        content = store / oid[:2] / oid[2:4] / oid
        if content.is_file():
            file.unlink()
            shutil.copyfile(content, file)
