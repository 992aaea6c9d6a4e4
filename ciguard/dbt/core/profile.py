"""Finds the profile and the target that a run uses."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ciguard.dbt.core.env_file import dbt_environment, dbt_option
from ciguard.dbt.core.installation import require_adapter
from ciguard.dbt.core.profile_rendering import RenderingError, render
from ciguard.model.errors import CiguardError, ParseError
from ciguard.model.profile import NoSuchTargetError, Profile
from ciguard.model.project import Location
from ciguard.workspace.workspace import Workspace
from ciguard.yaml.loading import load_yaml


def find_profile(workspace: Workspace) -> Profile:
    """Find the profile, which may be missing. If it is there but lacks the target, raise."""
    options = workspace.options
    variables = dbt_environment(workspace.project_dir)
    directory = _profiles_dir(workspace, variables)
    named_target = options.target or dbt_option("TARGET", variables) or workspace.settings.target

    def rendered(value: Any) -> str:
        return render(value, variables, options.vars)

    name = dbt_option("PROFILE", variables)
    try:
        if not name:
            name = rendered(_profile_name(workspace))
    except RenderingError as problem:
        return Profile(directory, "unknown", named_target or "ci", {}, problem=problem)
    written = _mapping(_read_profiles(directory / "profiles.yml").get(name))
    outputs = _mapping(written.get("outputs"))
    adapters = {}
    for target, output in outputs.items():
        # dbt reports a type that does not render, for the one target that it uses.
        with suppress(RenderingError):
            adapters[target] = rendered(_mapping(output).get("type", ""))
    profile = Profile(directory, name, "ci", outputs, adapters=adapters)
    chosen = named_target or _preferred_target(outputs)
    if not chosen:
        default = "default" if outputs else "ci"
        try:
            chosen = rendered(written.get("target", default))
        except RenderingError as problem:
            return replace(profile, problem=problem)
    profile = profile.for_target(chosen)
    _require_target(profile)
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


def _require_target(profile: Profile) -> None:
    if profile.outputs and not profile.output:
        raise NoSuchTargetError(
            f"The profile `{profile.name}` has no target `{profile.target}`.",
            f"Choose one of {', '.join(map(str, profile.outputs))} with --target, "
            "or with `target` in ciguard.yml.",
        )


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
    if _in_ci() and "ci" in outputs:
        return "ci"
    if "staging" in outputs:
        return "staging"
    return None


def _in_ci() -> bool:
    return os.environ.get("CI", "").lower() not in ("", "0", "false")


def _profile_name(workspace: Workspace) -> Any:
    file = workspace.project_dir / "dbt_project.yml"
    path = file.relative_to(workspace.repository.root).as_posix()
    try:
        name = _mapping(load_yaml(file.read_bytes())).get("profile")
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        message = f"dbt_project.yml is not valid YAML: {problem}."
        raise ParseError(message, Location(path, _line(error))) from None
    except RecursionError:
        raise CiguardError(f"{path} nests too deeply to be read.", "Flatten it.") from None
    if not name:
        raise ParseError("dbt_project.yml names no `profile`.", Location(path, 1))
    return name


def _read_profiles(file: Path) -> Mapping[str, Any]:
    if not file.is_file():
        return {}
    try:
        return _mapping(load_yaml(file.read_bytes()))
    except yaml.reader.ReaderError:
        raise CiguardError(f"{file} is not UTF-8 text.", "Save it as UTF-8.") from None
    except ValueError:
        raise CiguardError(
            f"{file} has a value that YAML takes for a date, but which is none.",
            "Put it in quotes.",
        ) from None
    except RecursionError:
        raise CiguardError(f"{file} nests too deeply to be read.", "Flatten it.") from None
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a password.
        raise CiguardError(
            f"{file} is not valid YAML near line {_line(error) or 1}.",
            "Indent with spaces, and quote a value that starts with `{{` or holds `: ` or ` #`.",
        ) from None


def _line(error: yaml.YAMLError) -> int | None:
    mark = getattr(error, "problem_mark", None)
    return mark.line + 1 if mark else None


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
