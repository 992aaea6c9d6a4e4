"""Finds the commit that a change is compared with."""

import difflib
import os
import re
from dataclasses import dataclass

from ciguard.model.errors import CiguardError
from ciguard.workspace.ci import NOTHING, refs_named_by_ci
from ciguard.workspace.git import GitError, Repository

# Each fetch adds this many commits to a shallow clone. The last is git's number for all.
DEEPENING = (1, 50, 1000, 2**30)


@dataclass(frozen=True)
class Base:
    ref: str
    # The merge base of the head and the ref.
    commit: str


def find_base(repository: Repository, option: str | None, setting: str | None) -> Base:
    """Find the base that the option, CI or the setting names, or else the default branch."""
    head = repository.resolve("HEAD")
    if head is None:
        raise CiguardError(
            "This branch has no commit yet, so there is nothing to compare with.",
            "Commit the project first, or check all of it with --all.",
        )
    remote = repository.remote() or "origin"
    usual = _spellings(setting, remote) if setting else _default_branches(repository, remote)
    if option:
        refs = _spellings(option, remote)
    else:
        refs = refs_named_by_ci(repository, head, remote, usual) or usual
    for ref in refs:
        if base := _base_from(repository, ref, remote, head):
            return base
    raise _no_such_base(repository, refs, option or setting)


def _spellings(ref: str, remote: str) -> list[str]:
    """Give the ref and its remote twin. A clone made by CI has `origin/main`, but no `main`."""
    if ref.startswith(f"{remote}/"):
        return [ref]
    return [ref, f"{remote}/{ref}"]


def _default_branches(repository: Repository, remote: str) -> list[str]:
    recorded = repository.default_branch(remote)
    guesses = [f"{remote}/main", "main", f"{remote}/master", "master"]
    if recorded:
        return [recorded, *guesses]
    return guesses


def _base_from(repository: Repository, ref: str, remote: str, head: str) -> Base | None:
    """Give the base that this ref leads to, or None if there is no such ref."""
    if ref == NOTHING:
        return Base(ref, repository.empty_tree())
    merge_base = _merge_base(repository, ref)
    if merge_base is None and repository.is_shallow():
        if os.environ.get("CIGUARD_DEEPEN") == "1":
            merge_base = _deepen(repository, ref, remote, head)
        elif _is_commit_id(ref) or repository.resolve(ref):
            raise _too_shallow(ref)
    if merge_base:
        return Base(ref, merge_base)
    if repository.resolve(ref):
        raise CiguardError(
            f"This branch shares no history with {ref}.",
            "Name the branch that it will be merged into with --base, or use --all.",
        )
    return None


def _merge_base(repository: Repository, ref: str) -> str | None:
    commit = repository.resolve(ref)
    if commit is None:
        return None
    return repository.merge_base(commit)


def _is_commit_id(ref: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", ref) is not None


def _deepen(repository: Repository, ref: str, remote: str, head: str) -> str | None:
    """Fetch more and more of a shallow clone, and give the merge base once it is there."""
    refspecs = [head]
    if _is_commit_id(ref):
        refspecs.append(ref)
    elif ref.startswith(f"{remote}/"):
        branch = ref.removeprefix(f"{remote}/")
        refspecs.append(f"+refs/heads/{branch}:refs/remotes/{ref}")
    elif not repository.resolve(ref.partition("~")[0].partition("^")[0]):
        return None
    for commits in DEEPENING:
        for refspec in refspecs:
            try:
                repository.deepen(remote, refspec, commits)
            except GitError as error:
                if not re.search("couldn't find remote ref|not our ref|unadvertised", error.said):
                    raise _too_shallow(ref, f" Fetching more failed: {error.said}") from None
                if refspec != head:
                    return None
            if merge_base := _merge_base(repository, ref):
                return merge_base
    return None


def _too_shallow(ref: str, detail: str = "") -> CiguardError:
    return CiguardError(
        f"This is a shallow clone, and it lacks the commit where the change left {ref}.{detail}",
        "Fetch the history: `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`. "
        "In GitHub Actions set `fetch-depth: 0`, and in GitLab `GIT_DEPTH: 0`.",
    )


def _no_such_base(repository: Repository, refs: list[str], named: str | None) -> CiguardError:
    if repository.is_shallow():
        return _too_shallow(named or refs[0])
    if named not in refs:
        return CiguardError(
            f"There is no branch to compare with: none of {', '.join(refs)} exists.",
            "Name it with --base, or with `base:` in ciguard.yml.",
        )
    nearest = difflib.get_close_matches(refs[0], repository.branches(), n=1)
    hint = f"Did you mean {nearest[0]}? Otherwise run" if nearest else "Run"
    return CiguardError(
        f"{named}, which was named to compare with, is not a branch, tag or commit of this "
        "repository.",
        f"{hint} `git fetch`, or correct --base or `base:` in ciguard.yml.",
    )
