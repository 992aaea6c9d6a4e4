"""Which profile and target a run uses, and a stand-in for commands that never connect."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from ciguard.engine.installation import installed_adapters, require_adapter
from ciguard.errors import CiguardError, ParseError
from ciguard.project import Location
from ciguard.workspace import Workspace

REQUIRED_VARIABLE = re.compile(r"""env_var\(\s*(?:var\s*=\s*)?\\?['"]([^'"\\]+)\\?['"]\s*\)""")

_SERVER = {"host": "127.0.0.1", "port": 1, "user": "nobody", "password": "", "dbname": "db"}
_STAND_INS: Mapping[str, Mapping[str, Any]] = {
    "bigquery": {"method": "oauth-secrets", "token": "none", "project": "db"},
    "databricks": {"host": "127.0.0.1", "http_path": "none", "token": "none", "catalog": "db"},
    "duckdb": {"path": "db.duckdb"},
    "snowflake": {"account": "none", "user": "nobody", "password": "none", "database": "db"},
    "spark": {"method": "session", "host": "127.0.0.1"},
    "trino": {"host": "127.0.0.1", "port": 1, "user": "nobody", "database": "db"},
}


@dataclass(frozen=True)
class Profile:
    """A profile as it is written, before dbt renders it."""

    directory: Path
    name: str
    target: str
    outputs: Mapping[str, Any]
    stand_in: bool = False

    @property
    def output(self) -> Mapping[str, Any]:
        output = self.outputs.get(self.target)
        return output if isinstance(output, dict) else {}

    @property
    def adapter(self) -> str:
        return _render(self.output.get("type", ""))

    def for_target(self, target: str) -> "Profile":
        return replace(self, target=target)

    def require_usable(self) -> None:
        file = self.directory / "profiles.yml"
        if not self.outputs:
            raise CiguardError(
                f"There is no dbt profile `{self.name}` "
                + (f"in {file}." if file.is_file() else f"because {file} does not exist."),
                "Add the profile there, or name its folder with --profiles-dir.",
            )
        if not self.output:
            raise CiguardError(
                f"The profile `{self.name}` has no target `{self.target}`.",
                f"Choose one of {', '.join(map(str, self.outputs))} with --target, "
                "or with `target` in ciguard.yml.",
            )
        if self.adapter:
            require_adapter(self.adapter)


def find_profile(workspace: Workspace) -> Profile:
    options = workspace.options
    name = os.environ.get("DBT_PROFILE") or _profile_name(workspace)
    candidates = [workspace.project_dir, Path.cwd()]
    beside = (folder for folder in candidates if (folder / "profiles.yml").is_file())
    directory = (options.profiles_dir or next(beside, Path.home() / ".dbt")).expanduser().resolve()
    written = _mapping(_read_profiles(directory / "profiles.yml").get(name))
    outputs = _mapping(written.get("outputs"))
    preferred = ("ci", "staging") if _in_ci() else ("staging",)
    target = (
        options.target
        or workspace.settings.target
        or next((each for each in preferred if each in outputs), None)
        or _render(written.get("target", "default" if outputs else "ci"))
    )
    return Profile(directory, name, target, outputs)


def write_stand_in(profile: Profile, configured_adapter: str | None, folder: Path) -> Profile:
    """A profile of the same adapter that renders anywhere and leads nowhere."""
    adapter = profile.adapter or configured_adapter or _only_adapter(profile)
    require_adapter(adapter)
    output = {"type": adapter, "schema": "staging", **_STAND_INS.get(adapter, _SERVER)}
    outputs = {profile.target: output}
    folder.mkdir(exist_ok=True)
    content = {profile.name: {"target": profile.target, "outputs": outputs}}
    (folder / "profiles.yml").write_text(json.dumps(content))
    return Profile(folder, profile.name, profile.target, outputs, stand_in=True)


def _only_adapter(profile: Profile) -> str:
    types = {_render(_mapping(output).get("type", "")) for output in profile.outputs.values()}
    adapters = (types - {""}) or set(installed_adapters())
    if "redshift" in adapters and not types:
        adapters.discard("postgres")  # dbt-redshift brings it along.
    if len(adapters) != 1:
        raise CiguardError(
            f"There is no dbt profile `{profile.name}` to say which warehouse this project uses.",
            "Name it in ciguard.yml, for example `adapter: bigquery`.",
        )
    return adapters.pop()


def _in_ci() -> bool:
    return os.environ.get("CI", "").lower() not in ("", "0", "false")


def _profile_name(workspace: Workspace) -> str:
    file = workspace.project_dir / "dbt_project.yml"
    path = file.relative_to(workspace.repository.root).as_posix()
    try:
        name = _mapping(yaml.safe_load(file.read_bytes())).get("profile")
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        message = f"dbt_project.yml is not valid YAML: {problem}."
        raise ParseError(message, Location(path, _line(error))) from None
    except RecursionError:
        raise CiguardError(f"{path} nests too deeply to be read.", "Flatten it.") from None
    if not name:
        raise ParseError("dbt_project.yml names no `profile`.", Location(path, 1))
    return _render(name)


def _read_profiles(file: Path) -> Mapping[str, Any]:
    try:
        return _mapping(yaml.safe_load(file.read_bytes())) if file.is_file() else {}
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a password.
        raise CiguardError(
            f"{file} is not valid YAML near line {_line(error) or 1}.", "Correct that line."
        ) from None


def _line(error: yaml.YAMLError) -> int | None:
    mark = getattr(error, "problem_mark", None)
    return mark.line + 1 if mark else None


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _render(value: Any) -> str:
    """Enough of dbt's rendering for a name. What needs more is left for dbt to report."""
    if "{" not in str(value):
        return str(value)
    from jinja2 import TemplateError
    from jinja2.sandbox import SandboxedEnvironment

    environment = SandboxedEnvironment()
    environment.filters["as_text"] = str
    with suppress(TemplateError):
        return environment.from_string(str(value)).render(
            env_var=lambda var, default="": os.environ.get(var, default)
        )
    return ""
