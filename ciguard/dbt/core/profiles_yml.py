"""Finds the profile and the target that a run uses, and renders their names as dbt does."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ciguard.dbt.core.env_file import dbt_environment, dbt_option
from ciguard.dbt.core.installation import installed_adapters, require_adapter, start_dbt
from ciguard.dbt.env_vars import name_and_default
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.profile import NoSuchTargetError, Profile
from ciguard.model.project import Location
from ciguard.model.traits import traits_of
from ciguard.workspace.workspace import Workspace
from ciguard.yaml.loading import TooMuchYaml, UnreadableYaml, load_yaml

_SERVER = {"host": "127.0.0.1", "port": 1, "user": "nobody", "password": "", "dbname": "db"}
_NAMES = ("schema", "database", "dbname", "project", "catalog")


def find_profile(workspace: Workspace) -> Profile:
    """Find the profile, which may be missing. If it is there but lacks the target, raise."""
    options = workspace.options
    variables = dbt_environment(workspace.project_dir)
    directory = _profiles_dir(workspace, variables)
    named_target = options.target or dbt_option("TARGET", variables) or workspace.settings.target

    def rendered(value: Any) -> str:
        return _render(value, variables, options.vars)

    try:
        name = dbt_option("PROFILE", variables) or rendered(_profile_name(workspace))
    except _RenderingError as problem:
        return Profile(directory, "unknown", named_target or "ci", {}, problem=problem)
    written = _mapping(_read_profiles(directory / "profiles.yml").get(name))
    outputs = _mapping(written.get("outputs"))
    adapters = {}
    for target, output in outputs.items():
        # dbt reports a type that does not render, for the one target that it uses.
        with suppress(_RenderingError):
            adapters[target] = rendered(_mapping(output).get("type", ""))
    profile = Profile(directory, name, "ci", outputs, adapters=adapters)
    chosen = named_target or _preferred_target(outputs)
    if not chosen:
        default = "default" if outputs else "ci"
        try:
            chosen = rendered(written.get("target", default))
        except _RenderingError as problem:
            return replace(profile, problem=problem)
    profile = profile.for_target(chosen)
    if profile.outputs and not profile.output:
        raise NoSuchTargetError(
            f"The profile `{profile.name}` has no target `{profile.target}`.",
            f"Choose one of {', '.join(map(str, profile.outputs))} with --target, "
            "or with `target` in ciguard.yml.",
        )
    return profile


def require_usable(profile: Profile) -> None:
    """Raise CiguardError unless dbt can connect with this profile and target."""
    file = profile.directory / "profiles.yml"
    if profile.problem:
        raise profile.problem
    if not profile.outputs:
        where = f"in {file}" if file.is_file() else f"because {file} does not exist"
        raise CiguardError(
            f"There is no dbt profile `{profile.name}` {where}.",
            "Add the profile there, or name its folder with --profiles-dir.",
        )
    if profile.adapter:
        require_adapter(profile.adapter)


def _profiles_dir(workspace: Workspace, variables: Mapping[str, str]) -> Path:
    if workspace.options.profiles_dir:
        return workspace.options.profiles_dir.expanduser().resolve()
    # The command line has read the environment already, so a value here is from `.env`.
    if named := dbt_option("PROFILES_DIR", variables):
        return (workspace.project_dir / Path(named).expanduser()).resolve()
    for folder in (workspace.project_dir, workspace.started_in):
        if (folder / "profiles.yml").is_file():
            return folder.resolve()
    return (Path.home() / ".dbt").resolve()


def _preferred_target(outputs: Mapping[str, Any]) -> str | None:
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    if in_ci and "ci" in outputs:
        return "ci"
    return "staging" if "staging" in outputs else None


def _profile_name(workspace: Workspace) -> Any:
    file = workspace.project_dir / "dbt_project.yml"
    path = file.relative_to(workspace.repository.root).as_posix()
    try:
        name = _mapping(load_yaml(file.read_bytes())).get("profile")
    except TooMuchYaml as error:
        raise CiguardError(f"{path} {error.problem}.", error.fix) from None
    except UnreadableYaml as error:
        message = f"dbt_project.yml {error.with_cause}."
        raise ParseError(message, Location(path, error.line)) from None
    if not name:
        raise ParseError("dbt_project.yml names no `profile`.", Location(path, 1))
    return name


def _read_profiles(file: Path) -> Mapping[str, Any]:
    if not file.is_file():
        return {}
    try:
        return _mapping(load_yaml(file.read_bytes()))
    except UnreadableYaml as error:
        near = f" near line {error.line}" if error.line else ""
        raise CiguardError(f"{file} {error.problem}{near}.", error.fix) from None


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


class _RenderingError(CiguardError):
    """A name does not render here, as where a variable is not set."""


def _render(value: Any, variables: Mapping[str, str], cli_vars: str | None) -> str:
    """Render a value with dbt's own renderer for profiles, or raise _RenderingError."""
    text = str(value)
    if "{" not in text:
        return text
    # This is by far the most usual template. To start dbt for it would slow runs that need no dbt.
    if arguments := name_and_default(text):
        return variables.get(*arguments)
    start_dbt()
    from dbt.config.renderer import ProfileRenderer

    if find_spec("dbt_common"):  # From dbt 1.8 on, this is where env_var() looks.
        from dbt_common.context import set_invocation_context

        set_invocation_context(variables)
    renderer = ProfileRenderer(_parse_vars(cli_vars))
    try:
        return str(renderer.render_value(text))
    except Exception as error:
        cause = " ".join(str(getattr(error, "msg", error)).split())
        # dbt goes on to list the value of every var, and those may be secret.
        cause = cause.partition("Vars supplied to")[0].rstrip(": ")
        raise _RenderingError(
            f"The dbt profile cannot be chosen: {cause}",
            "Set the variable that it needs, or correct that template.",
        ) from None


def _parse_vars(cli_vars: str | None) -> dict[str, Any]:
    with suppress(UnreadableYaml):
        if isinstance(parsed := load_yaml(cli_vars or "{}"), dict):
            return parsed
    raise CiguardError("--vars is not a YAML mapping.", "Write it as --vars '{name: value}'.")


def write_stand_in(
    profile: Profile, configured_adapter: str | None, folder: Path, keeps_names: bool = False
) -> Profile:
    """For a command that never connects: the same adapter, in a profile that leads nowhere.

    With `keeps_names`, it has the target's own schema and database, where those are plain text.
    """
    adapter = profile.adapter or configured_adapter or _only_adapter(profile)
    require_adapter(adapter)
    settings = traits_of(adapter).placeholder_profile or _SERVER
    output = {"type": adapter, "schema": "staging", **settings}
    for key, written in profile.output.items() if keeps_names else ():
        name = "schema" if key == "dataset" else key
        if name in _NAMES and name in output and "{" not in str(written):
            output[name] = str(written)
    outputs = {profile.target: output}
    folder.mkdir(exist_ok=True)
    content = {profile.name: {"target": profile.target, "outputs": outputs}}
    (folder / "profiles.yml").write_text(json.dumps(content))
    adapters = {profile.target: adapter}
    return Profile(folder, profile.name, profile.target, outputs, stand_in=True, adapters=adapters)


def _only_adapter(profile: Profile) -> str:
    """Give the one adapter that the profile's other targets use, or that is installed."""
    adapters = set(profile.adapters.values()) - {""}
    if not adapters:
        adapters = set(installed_adapters())
        if "redshift" in adapters:
            adapters.discard("postgres")  # dbt-redshift brings it along.
    if len(adapters) != 1:
        raise CiguardError(
            f"There is no dbt profile `{profile.name}` to say which warehouse this project uses.",
            "Name it in ciguard.yml, for example `adapter: bigquery`.",
        )
    return adapters.pop()
