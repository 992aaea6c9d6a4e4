"""The CI files that `init` writes."""

import json
import re
from dataclasses import dataclass
from importlib import metadata
from importlib.resources import files
from typing import Literal

from ciguard.backend.entry import supported_dbt
from ciguard.scaffold.writer import Writer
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


@dataclass(frozen=True)
class Remote:
    """A repository on GitHub and a ref in it."""

    repository: str = SOURCE
    ref: str = "main"


def write_job(
    writer: Writer,
    workspace: Workspace,
    adapter: str,
    command: JobCommand,
    provider: Provider,
) -> None:
    texts = ci_files(provider, command, workspace.directory, adapter, _base_branch(workspace))
    is_new = False
    for path, text in texts.items():
        if writer.create(writer.root / path, text):
            is_new = True
    if is_new:
        writer.remarks.append(f"CI runs `ciguard {command}`. The choice:\n{_TRADE_OFF}")
        writer.next_steps += next_steps()
        if provider == "gitlab":
            _include_in_gitlab(writer, workspace.directory)
        if command == "check":
            writer.next_steps.append(
                "Give the CI job a profiles.yml and the variables that it reads."
            )
    else:
        writer.remarks.append(
            f"The CI job is as it was. To choose again, delete {', '.join(texts)}:\n{_TRADE_OFF}"
        )


def _base_branch(workspace: Workspace) -> str | None:
    """The branch that the settings name, or else the remote's default one."""
    remote = workspace.repository.remote() or "origin"
    ref = workspace.settings.base or workspace.repository.default_branch(remote)
    return ref.removeprefix(f"{remote}/") if ref else None


def _include_in_gitlab(writer: Writer, directory: str) -> None:
    if not writer.create(writer.root / GITLAB_ROOT_FILE, gitlab_root_file(directory)):
        writer.next_steps.append(
            f"Add the new file in .gitlab/ to the `include:` list of {GITLAB_ROOT_FILE}. Its "
            "jobs run only in pipelines that have a job of yours, unless you do as its top says."
        )


def guess_provider(workspace: Workspace) -> Provider:
    repository = workspace.repository
    url = repository.remote_url()
    if url and "gitlab" in url.lower():
        return "gitlab"
    if (repository.root / GITLAB_ROOT_FILE).exists():
        return "gitlab"
    return "github"


def ci_files(
    provider: Provider, command: JobCommand, directory: str, adapter: str, base: str | None = None
) -> dict[str, str]:
    """Return the text of each CI file, by its path in the repository.

    `base` is the branch that changes are merged into, where that is known.
    """
    name = _job_name(directory)
    text = _render(
        provider,
        name=name,
        command=command,
        directory=directory,
        adapter=adapter,
        base=base,
        python=_GITLAB_PYTHON,
        dbt=supported_dbt(_GITLAB_PYTHON),
        origin=installed_from(),
        placeholder=SOURCE,
    )
    return {f"{_FOLDERS[provider]}/{name}.yml": text}


def gitlab_root_file(directory: str) -> str:
    """Return a .gitlab-ci.yml for a repository that has no other job for ciguard's to join."""
    return _render("gitlab-root", name=_job_name(directory))


def _job_name(directory: str) -> str:
    """A second project in the repository gets a job and a file of its own."""
    return "-".join(["ciguard", *re.findall(r"\w+", directory, re.ASCII)])


def _render(template: str, **values: object) -> str:
    from jinja2 import Environment, StrictUndefined

    # GitHub's own expressions use Jinja's usual braces.
    environment = Environment(
        variable_start_string="<<",
        variable_end_string=">>",
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["scalar"] = _scalar
    source = files("ciguard.scaffold") / "templates" / f"{template}.yml.jinja"
    return environment.from_string(source.read_text(encoding="utf-8")).render(values)


def next_steps() -> list[str]:
    """List what is left to do by hand once the files are written."""
    if installed_from().repository == SOURCE:
        return [f"In the CI file, replace {SOURCE} with the repository that hosts ciguard."]
    return []


def installed_from() -> Remote:
    """Return the repository and the commit that pip recorded for a `git+https://` install."""
    text = metadata.distribution("dbt-ciguard").read_text("direct_url.json")
    if not text:
        return Remote()
    record = json.loads(text)
    match = _GITHUB_URL.search(record.get("url", ""))
    if match and "vcs_info" in record:
        return Remote(match[1], record["vcs_info"]["commit_id"])
    return Remote()


def _scalar(text: str) -> str:
    """Quote a text so that YAML reads it back as it is, even a folder named `on` or `2024`."""
    return json.dumps(text, ensure_ascii=False)
