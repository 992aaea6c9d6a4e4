"""Finds the commit that a change is compared with, in CI and outside it."""

import difflib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ciguard.model.errors import CiguardError
from ciguard.workspace.git import GitError, Repository

# Each fetch adds this many commits to a shallow clone. The last is git's number for all.
DEEPENING = (1, 50, 1000, 2**30)
# This stands in for a ref where nothing came before, as on a repository's first push.
NOTHING = "an empty repository"
_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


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
    remote = repository.remote()
    if option:
        refs = _spellings(option, remote)
    else:
        usual = _spellings(setting, remote) if setting else _default_branches(repository, remote)
        refs = _github(repository, head, remote, usual) or _gitlab(remote, usual) or usual
    for ref in refs:
        if base := _base_from(repository, ref, remote, head):
            return base
    raise _no_such_base(repository, refs, option or setting)


def _spellings(ref: str, remote: str) -> list[str]:
    """Give the ref and its remote twin. A clone made by CI has `origin/main`, but no `main`."""
    return [ref] if ref.startswith(f"{remote}/") else [ref, f"{remote}/{ref}"]


def _default_branches(repository: Repository, remote: str) -> list[str]:
    recorded = repository.default_branch(remote)
    guesses = [f"{remote}/main", "main", f"{remote}/master", "master"]
    return [recorded, *guesses] if recorded else guesses


def _base_from(repository: Repository, ref: str, remote: str, head: str) -> Base | None:
    """Give the base that this ref leads to, or None if there is no such ref."""
    if ref == NOTHING:
        return Base(ref, repository.empty_tree())
    merge_base = repository.merge_base(ref)
    if merge_base is None and repository.is_shallow():
        if os.environ.get("CIGUARD_DEEPEN") == "1":
            merge_base = _deepen(repository, ref, remote, head)
        elif _COMMIT_ID.fullmatch(ref) or repository.resolve(ref):
            raise _too_shallow(ref)
    if merge_base:
        return Base(ref, merge_base)
    if repository.resolve(ref):
        raise CiguardError(
            f"This branch shares no history with {ref}.",
            "Name the branch that it will be merged into with --base, or use --all.",
        )
    return None


def _deepen(repository: Repository, ref: str, remote: str, head: str) -> str | None:
    """Fetch more and more of a shallow clone, and give the merge base once it is there."""
    refspecs = [head]
    if _COMMIT_ID.fullmatch(ref):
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
            if merge_base := repository.merge_base(ref):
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


def _github(repository: Repository, head: str, remote: str, usual: list[str]) -> list[str]:
    """Give the refs for the event that started this job, in the order in which to try them.

    Outside GitHub there are none. `usual` are those that would be tried outside CI.
    """
    name = os.environ.get("GITHUB_EVENT_NAME")
    if not name:
        return []
    event = _github_event()
    if name.startswith("pull_request"):
        return _pull_request(repository, head, remote, event.get("pull_request", {}))
    if name == "merge_group" and "merge_group" in event:
        return [event["merge_group"]["base_sha"]]
    if name == "push" and "before" in event:
        default = event.get("repository", {}).get("default_branch")
        ref = event.get("ref") or os.environ.get("GITHUB_REF", "")
        branch = ref.removeprefix("refs/heads/")
        return _push(event["before"], bool(event.get("forced")), branch, default, remote, usual)
    return []


def _github_event() -> dict[str, Any]:
    path = os.environ.get("GITHUB_EVENT_PATH")
    if not path:
        return {}
    try:
        return dict(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError) as error:
        raise CiguardError(
            f"GitHub's event file {path} cannot be read: {error}",
            "Make it readable where ciguard runs, or name the branch to compare with in --base.",
        ) from None


def _pull_request(
    repository: Repository, head: str, remote: str, request: dict[str, Any]
) -> list[str]:
    """Give the first parent of GitHub's trial merge, or else the branch to be merged into."""
    parents = repository.parents(head)
    # A workflow may check out the branch itself, whose tip can be a merge too.
    tip = request.get("head", {}).get("sha")
    is_trial_merge = head == os.environ.get("GITHUB_SHA") and head != tip
    if len(parents) == 2 and (parents[1] == tip or is_trial_merge):
        return parents[:1]
    base = request.get("base", {})
    branch = os.environ.get("GITHUB_BASE_REF") or base.get("ref")
    refs = [f"{remote}/{branch}"] if branch else []
    return [*refs, base["sha"]] if base.get("sha") else refs


def _gitlab(remote: str, usual: list[str]) -> list[str]:
    for name in ("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "CI_MERGE_REQUEST_DIFF_BASE_SHA"):
        if commit := os.environ.get(name):
            return [commit]
    before = os.environ.get("CI_COMMIT_BEFORE_SHA")
    if os.environ.get("CI_PIPELINE_SOURCE") != "push" or before is None:
        return []
    branch = os.environ.get("CI_COMMIT_BRANCH", "")
    default = os.environ.get("CI_DEFAULT_BRANCH")
    return _push(before, False, branch, default, remote, usual)


def _push(
    before: str, forced: bool, branch: str, default: str | None, remote: str, usual: list[str]
) -> list[str]:
    """Give the branch's previous tip, and then the refs to try without it.

    A new branch has no previous tip, and a force push may have lost it.
    """
    previous = [before] if before.strip("0") else []
    trunks = [default] if default else ["main", "master"]
    if branch in trunks:
        return [*previous, NOTHING]
    fallbacks = [f"{remote}/{trunk}" for trunk in trunks] + usual
    return fallbacks if forced else previous + fallbacks
