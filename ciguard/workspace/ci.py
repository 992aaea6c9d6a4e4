"""Reads from GitHub's or GitLab's environment what a change should be compared with.

Each function gives refs in the order in which to try them. `usual` are the refs that would be
tried outside CI.
"""

import json
import os
from pathlib import Path
from typing import Any

from ciguard.model.errors import CiguardError
from ciguard.workspace.git import Repository

# This stands in for a ref where nothing came before, as on a repository's first push.
NOTHING = "an empty repository"


def refs_named_by_ci(repository: Repository, head: str, remote: str, usual: list[str]) -> list[str]:
    """Give the refs for the event that started this job. Outside CI there are none."""
    if refs := _github(repository, head, remote, usual):
        return refs
    return _gitlab(remote, usual)


def _github(repository: Repository, head: str, remote: str, usual: list[str]) -> list[str]:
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
    refs = []
    branch = os.environ.get("GITHUB_BASE_REF") or base.get("ref")
    if branch:
        refs.append(f"{remote}/{branch}")
    if base.get("sha"):
        refs.append(base["sha"])
    return refs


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
    if forced:
        return fallbacks
    return previous + fallbacks
