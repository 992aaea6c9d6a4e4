"""The CI files that `init` writes."""

import json
import re
from importlib import metadata
from typing import Literal

from ciguard.backend.entry import supported_dbt
from ciguard.scaffold.writer import Writer, render
from ciguard.workspace.git import Repository
from ciguard.workspace.workspace import Workspace

Provider = Literal["github", "gitlab"]
# The CI job runs one of these.
JobCommand = Literal["check", "verify"]

# This stands in for the repository that hosts ciguard, where the installation does not name it.
SOURCE = "OWNER/ciguard"
GITLAB_ROOT_FILE = ".gitlab-ci.yml"
_FOLDERS = {"github": ".github/workflows", "gitlab": ".gitlab"}
_GITLAB_PYTHON = (3, 12)
_GITHUB_URL = re.compile(r"github\.com[/:]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")
_TRADE_OFF = """\
  --ci check   builds and tests the change in CI itself, but needs warehouse credentials
               there, and pays for a second build. What `ciguard test` records stays out of git.
  --ci verify  needs no credentials and builds nothing, but trusts the results that `ciguard test`
               records in git. That catches forgetting, but not cheating."""


def write_job(
    writer: Writer,
    workspace: Workspace,
    adapter: str,
    asked: JobCommand | None,
    provider: Provider | None,
) -> None:
    command, provider = asked or "check", provider or _likely_provider(workspace.repository)
    path, text = job_file(provider, command, workspace.directory, adapter, _base_branch(workspace))
    if not writer.create(writer.root / path, text):
        if asked:
            writer.remarks.append(f"The CI job is as it was. For --ci to count, delete {path}.")
        return
    writer.remarks.append(f"CI runs `ciguard {command}`. The choice:\n{_TRADE_OFF}")
    if _installed_from() is None:
        writer.next_steps.append(
            f"In the CI file, replace {SOURCE} with the repository that hosts ciguard."
        )
    root_file = writer.root / GITLAB_ROOT_FILE
    if provider == "gitlab" and not writer.create(root_file, gitlab_root_file(workspace.directory)):
        writer.next_steps.append(
            f"Add the new file in .gitlab/ to the `include:` list of {GITLAB_ROOT_FILE}. Its "
            "jobs run only in pipelines that have a job of yours, unless you do as its top says."
        )
    if command == "check":
        writer.next_steps.append("Give the CI job a profiles.yml and the variables that it reads.")


def job_file(
    provider: Provider, command: JobCommand, directory: str, adapter: str, base: str | None = None
) -> tuple[str, str]:
    """Return the job's path and text. `base` is the branch that changes go into, if known."""
    name = _job_name(directory)
    text = render(
        f"{provider}.yml",
        name=name,
        command=command,
        directory=directory,
        adapter=adapter,
        base=base,
        python=_GITLAB_PYTHON,
        dbt=supported_dbt(_GITLAB_PYTHON),
        origin=_installed_from(),
        placeholder=f"{SOURCE}@main",
    )
    return f"{_FOLDERS[provider]}/{name}.yml", text


def gitlab_root_file(directory: str) -> str:
    """Return a .gitlab-ci.yml for a repository that has no other job for ciguard's to join."""
    return render("gitlab-root.yml", name=_job_name(directory))


def _likely_provider(repository: Repository) -> Provider:
    names_gitlab = "gitlab" in (repository.remote_url() or "").lower()
    if names_gitlab or (repository.root / GITLAB_ROOT_FILE).exists():
        return "gitlab"
    return "github"


def _base_branch(workspace: Workspace) -> str | None:
    """The branch that the settings name, or else the remote's default one."""
    remote = workspace.repository.remote()
    ref = workspace.settings.base or workspace.repository.default_branch(remote)
    return ref.removeprefix(f"{remote}/") if ref else None


def _job_name(directory: str) -> str:
    """A second project in the repository gets a job and a file of its own."""
    return "-".join(["ciguard", *re.findall(r"\w+", directory, re.ASCII)])


def _installed_from() -> str | None:
    """Return `owner/repository@commit`, if pip has installed ciguard from GitHub."""
    record = json.loads(metadata.distribution("dbt-ciguard").read_text("direct_url.json") or "{}")
    match = _GITHUB_URL.search(record.get("url", ""))
    if match and "vcs_info" in record:
        return f"{match[1]}@{record['vcs_info']['commit_id']}"
    return None
