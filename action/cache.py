"""Decides which cache a job may read and write. The gate itself decides whether a parse holds."""

import hashlib
import os
import sys
from importlib.metadata import version

import job

from ciguard.dbt.core.parse_cache import PARSE_FILE
from ciguard.workspace.workspace import Workspace


def outputs(workspace: Workspace, run: job.Run) -> dict[str, object]:
    """Return what the steps that restore and save the cache need."""
    # A fork could forge a cache in one commit, and then hide that commit.
    restores = not job.is_from_fork()
    prefix = _prefix(run)
    return {
        "restores-cache": str(restores).lower(),
        "saves-cache": str(restores and _has_own_code(workspace)).lower(),
        # The other entries of the cache folder hold pickles, and serve only one checkout.
        "cache-path": workspace.cache_dir / "parse" / "**" / PARSE_FILE,
        "cache-prefix": prefix,
        "cache-key": f"{prefix}{os.environ['GITHUB_SHA']}-{run.command}",
    }


def _has_own_code(workspace: Workspace) -> bool:
    """Say whether the code that runs belongs to the ref under which GitHub files the cache.

    A job on a comment may check out a pull request, and would write to the main branch's cache.
    """
    if os.environ["GITHUB_EVENT_NAME"] == "pull_request":
        return True
    return workspace.repository.resolve("HEAD") == os.environ["GITHUB_SHA"]


def _prefix(run: job.Run) -> str:
    """Return the start of the key, which keeps apart the runs that cannot share a parse."""
    # The vars stay out of it, since a short secret among them could be guessed from the hash.
    kind = (run.command == "site", run.directory, job.get_input("target"))
    digest = hashlib.sha256(ascii(kind).encode()).hexdigest()[:16]
    return f"ciguard-{sys.platform}-{version('dbt-core')}-{digest}-"
