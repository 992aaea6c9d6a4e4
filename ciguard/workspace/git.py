"""The only module that runs git. Nothing here changes the user's index or working tree."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ciguard.model.errors import CiguardError

# Git sets these for a hook. They would aim every later command at the commit being made.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX")
# A scratch index must leave nothing in the repository and wake nobody.
SCRATCH_CONFIG = ("core.splitIndex=false", "core.fsmonitor=false", f"core.hooksPath={os.devnull}")
SUBMODULE_MODE = "160000"
LINK_MODE = "120000"
# `git ls-files -v` gives this tag to a tracked file whose edits git notices.
WATCHED_TAG = "H"


class GitError(CiguardError):
    """A git command failed. The message is git's own."""

    def __init__(self, said: str) -> None:
        super().__init__(f"git failed: {said}", "Mend what git names, until `git status` works.")
        self.said = said


@dataclass(frozen=True)
class Tree:
    """A folder that holds one version of the repository."""

    root: Path
    # These are the files that git knows of or would add, those of submodules included.
    paths: Sequence[str]

    def texts(self, folder: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        """Yield the path and the text of each such file in a folder. A dead link is no file."""
        for path in self.paths:
            file = self.root / path
            if path.endswith(suffixes) and file.is_relative_to(folder) and file.is_file():
                yield path, file.read_text(encoding="utf-8", errors="replace")


@dataclass(frozen=True)
class Changes:
    paths: set[str] = field(default_factory=set)
    # Each new path maps to the old one.
    renames: dict[str, str] = field(default_factory=dict)


def open_repository(folder: Path) -> "Repository":
    """Open the repository that holds this folder."""
    if not shutil.which("git"):
        raise CiguardError("git is not installed, or not on PATH.", "Install git.")
    hook_index = os.environ.get("GIT_INDEX_FILE")
    # A hook's variables leave the whole process, since dbt runs git too when it installs packages.
    for name in HOOK_VARIABLES:
        os.environ.pop(name, None)
    try:
        root = Path(Repository(folder).text("rev-parse", "--show-toplevel"))
    except GitError as error:
        if advice := re.search(r"git config --global --add safe\.directory .*", error.said):
            raise CiguardError(
                f"git does not trust the repository at {folder}, which belongs to another user.",
                f"If you trust it, run: {advice[0]}",
            ) from None
        if "not a git repository" in error.said or "must be run in a work tree" in error.said:
            raise CiguardError(
                f"{folder} is not in a git repository's working tree.",
                "Run ciguard in a clone of your dbt project, or run `git init` and commit it.",
            ) from None
        raise
    return Repository(root, hook_index)


class Repository:
    def __init__(self, root: Path, hook_index: str | None = None) -> None:
        self.root = root
        self._hook_index = hook_index

    def run(
        self, *arguments: str, config: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> bytes:
        from git import Git  # Importing GitPython fails where git is missing.

        settings = []
        for setting in config:
            settings += ["-c", setting]
        status, output, said = Git(self.root).execute(
            ["git", *settings, *arguments],
            env={"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **(env or {})},
            with_extended_output=True,
            with_exceptions=False,
            stdout_as_string=False,
            strip_newline_in_stdout=False,
        )
        if status:
            raise GitError(said.strip())
        return bytes(output)

    def text(self, *arguments: str) -> str:
        return os.fsdecode(self.run(*arguments)).removesuffix("\n")

    def _answer(self, *arguments: str) -> str | None:
        """Run a command that says "there is none" by failing, and give None in that case."""
        try:
            return self.text(*arguments) or None
        except GitError:
            return None

    def listing(self, *arguments: str, index: Path | None = None) -> list[str]:
        """Run a command that was given `-z`, and give the entries that it prints."""
        env = {"GIT_INDEX_FILE": str(index or self._index)}
        return os.fsdecode(self.run(*arguments, config=SCRATCH_CONFIG, env=env)).split("\0")[:-1]

    @cached_property
    def git_dir(self) -> Path:
        return Path(self.text("rev-parse", "--absolute-git-dir"))

    @cached_property
    def _index(self) -> Path:
        """The index of the commit being made: `git commit -a` hands its hooks another one."""
        hook_index = (self.root / (self._hook_index or "")).resolve()
        return hook_index if hook_index.parent == self.git_dir else self.git_dir / "index"

    @contextmanager
    def scratch_index(self, copy: bool) -> Iterator[Path]:
        """Give a temporary index, which is empty or a copy of the user's."""
        with tempfile.TemporaryDirectory(prefix="ciguard-") as folder:
            index = Path(folder, "index")
            if copy and self._index.exists():
                shutil.copy2(self._index, index)  # Git compares files' times with the index's.
            yield index

    def version(self) -> str:
        return self.text("--version")

    def branch(self) -> str | None:
        ref = self._answer("symbolic-ref", "--quiet", "HEAD")
        return ref.removeprefix("refs/heads/") if ref else None

    def user(self) -> str:
        """Give the user's email address, or "" where git has not been told it, as in CI."""
        return self._answer("config", "user.email") or ""

    def remote(self) -> str:
        """Give `origin`, unless the clone has only remotes of other names."""
        names = self.text("remote").splitlines()
        return names[0] if names and "origin" not in names else "origin"

    def remote_url(self) -> str | None:
        return self._answer("remote", "get-url", self.remote())

    def default_branch(self, remote: str) -> str | None:
        """Give the remote's default branch, such as `origin/main`, if the clone has recorded it."""
        return self._answer("symbolic-ref", "--quiet", "--short", f"refs/remotes/{remote}/HEAD")

    def branches(self) -> list[str]:
        listing = ("for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/remotes")
        return self.text(*listing).splitlines()

    def resolve(self, ref: str) -> str | None:
        """Give the commit that a ref names, or None if it names none."""
        if ref.startswith("-"):
            return None
        return self._answer("rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}")

    def parents(self, commit: str) -> list[str]:
        """Give the parents that a commit records, even where a shallow clone lacks them."""
        header = self.text("cat-file", "commit", commit).partition("\n\n")[0]
        return re.findall(r"^parent (\w+)$", header, re.MULTILINE)

    def merge_base(self, ref: str) -> str | None:
        """Find where the head left this ref's history. A merge in progress counts as made."""
        merging = self.git_dir / "MERGE_HEAD"
        incoming = merging.read_text(encoding="utf-8").split() if merging.exists() else []
        return self._answer("merge-base", "--", f"{ref}^{{commit}}", "HEAD", *incoming)

    def empty_tree(self) -> str:
        """Give the id of the empty tree, which stands for a commit before the first."""
        return self.text("hash-object", "-t", "tree", os.devnull)

    def is_shallow(self) -> bool:
        return self.text("rev-parse", "--is-shallow-repository") == "true"

    def deepen(self, remote: str, refspec: str, commits: int) -> None:
        depth = [f"--deepen={commits}"] if self.is_shallow() else []
        self.run("fetch", "--no-tags", "--no-recurse-submodules", *depth, "--", remote, refspec)

    def tracked(self, path: str) -> list[str]:
        """List the index's entries at or under this path, in any letter case."""
        return self.listing("ls-files", "-z", "--", f":(icase,literal){path}")

    def ignores(self, path: str) -> bool:
        return self._answer("check-ignore", "--", path) is not None

    def read(self, commit: str, path: str) -> bytes | None:
        """Read a file as it was committed, or as it is staged if `commit` is empty."""
        try:
            env = {"GIT_INDEX_FILE": str(self._index)}
            return self.run("cat-file", "blob", f"{commit}:{path}", env=env)
        except GitError:
            pass
        for folder in map(Path.as_posix, Path(path).parents[:-1]):
            submodule = self.submodule(folder)
            if submodule and (pinned := self._answer("rev-parse", f"{commit}:{folder}")):
                return submodule.read(pinned, path.removeprefix(f"{folder}/"))
        return None

    def files_in(self, commit: str, folder: str) -> list[str]:
        """List what a commit has directly in a folder."""
        return self.listing("ls-tree", "-z", "--name-only", commit, "--", f"{folder}/")

    def unstaged(self) -> list[str]:
        """List the files that the index lacks, has in another version, or does not watch."""
        with self.scratch_index(copy=True) as index:
            options = ("--name-only", "--no-renames", "--ignore-submodules=none")
            differing = self.listing("diff", "-z", *options, index=index)
        tagged = self.listing("ls-files", "-z", "-v", "--cached", "--others", "--exclude-standard")
        for entry in tagged:
            tag, _, path = entry.partition(" ")
            if tag != WATCHED_TAG:
                differing.append(path)
        return differing

    def ignored(self, folders: Sequence[Path]) -> list[str]:
        """List the files in these folders that git neither tracks nor would add."""
        specs = []
        for folder in folders:
            if folder.is_relative_to(self.root):
                specs.append(f":(literal){folder.relative_to(self.root).as_posix()}")
        options = ("--others", "--ignored", "--exclude-standard")
        return self.listing("ls-files", "-z", *options, "--", *specs)

    def links(self, folders: Sequence[str]) -> list[str]:
        """List the symbolic links that the index has in these folders."""
        specs = [] if "." in folders else [f":(literal){folder}" for folder in folders]
        entries = self.listing("ls-files", "-z", "--stage", "--", *specs)
        return [entry.partition("\t")[2] for entry in entries if entry.startswith(LINK_MODE)]

    def search(self, pattern: str, folders: Sequence[str], suffixes: Sequence[str]) -> set[str]:
        """Give what a regular expression matches in the tracked files of these kinds."""
        specs = []
        for folder in folders:
            start = "" if folder == "." else f"{glob.escape(folder)}/"
            specs += [f"{start}*.{suffix}" for suffix in suffixes]
        plain = ("--no-line-number", "--no-column", "--no-color")
        matches = self._answer("grep", "-IhoE", *plain, pattern, "--", *specs)
        return set((matches or "").splitlines())

    def submodules(self) -> list[str]:
        if not (self.root / ".gitmodules").exists():
            return []
        _files, submodules = self.entries()
        return list(submodules)

    def checked_out_submodules(self) -> list[str]:
        return list(filter(self.submodule, self.submodules()))

    def submodule(self, path: str) -> "Repository | None":
        return Repository(self.root / path) if (self.root / path / ".git").exists() else None

    def entries(self, index: Path | None = None) -> tuple[list[str], dict[str, str]]:
        """Give an index's files, and the commit of each of its submodules."""
        files: dict[str, str] = {}
        submodules: dict[str, str] = {}
        for entry in self.listing("ls-files", "-z", "--stage", index=index):
            details, path = entry.split("\t", 1)
            mode, commit, _stage = details.split()
            if mode == SUBMODULE_MODE:
                submodules[path] = commit
            else:
                files[path] = commit
        return list(files), submodules

    def _untracked(self) -> list[str]:
        return self.listing("ls-files", "-z", "--others", "--exclude-standard")

    def working_tree(self) -> Tree:
        tracked, submodules = self.entries()
        # A listed name that ends with a slash is another repository.
        listed = tracked + [path for path in self._untracked() if not path.endswith("/")]
        files = [path for path in listed if os.path.lexists(f"{self.root}/{path}")]
        for path in submodules:
            if submodule := self.submodule(path):
                files += [f"{path}/{file}" for file in submodule.working_tree().paths]
        return Tree(self.root, sorted(files))

    def changes(self, commit: str, staged: bool = False) -> Changes:
        """Find how the working tree, or the index, differs from a commit."""
        untracked = [] if staged else self._untracked()
        with self.scratch_index(copy=True) as index:
            changes = self._diff(commit, staged, index)
            if untracked and any(not (self.root / path).exists() for path in changes.paths):
                # A file moved without `git mv` is a rename too. Some paths cannot be added, such
                # as an empty repository, and only their renames are lost.
                with suppress(GitError):
                    self.listing("add", "--intent-to-add", "--ignore-errors", ".", index=index)
                changes = self._diff(commit, staged, index)
        changes.paths.update(path.rstrip("/") for path in untracked)
        for path in list(changes.paths):
            self._add_submodule_changes(changes, commit, path)
        return changes

    def _add_submodule_changes(self, changes: Changes, commit: str, path: str) -> None:
        """If the path is a submodule, add how it differs from the version that the commit pins."""
        submodule = self.submodule(path)
        if submodule is None:
            return
        pinned = self._answer("rev-parse", "--verify", f"{commit}:{path}")
        if not pinned or not submodule.resolve(pinned):
            return
        inner = submodule.changes(pinned)
        changes.paths.update(f"{path}/{file}" for file in inner.paths)
        for new, old in inner.renames.items():
            changes.renames[f"{path}/{new}"] = f"{path}/{old}"

    def _diff(self, commit: str, staged: bool, index: Path) -> Changes:
        options = ["--name-status", "--find-renames", "-l0", "--ignore-submodules=none"]
        if staged:
            options.append("--cached")
        fields = iter(self.listing("diff", "-z", *options, commit, "--", index=index))
        changes = Changes()
        for status in fields:
            old = next(fields)
            changes.paths.add(old)
            if status.startswith("R"):
                new = next(fields)
                changes.paths.add(new)
                changes.renames[new] = old
        return changes
