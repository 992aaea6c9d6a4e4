"""What ciguard.yml may say of each rule, and where that turns it on, with what severity."""

import posixpath
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from ciguard.model.project import Project
from ciguard.model.report import Severity
from ciguard.model.settings import RuleSettings, Settings
from ciguard.rules.declaration import Rule

_SEVERITY = {"$ref": "#/definitions/severity"}
_PATHS = {"$ref": "#/definitions/paths"}
# YAML reads a bare `off` as false.
_OFF = {"enum": ["off", False]}
_ERROR = {"enum": ["error", True, None]}
_ALWAYS = {
    "title": "error, or leave it out: this rule always counts",
    "anyOf": [
        _ERROR,
        {"type": "object", "properties": {"severity": _ERROR}, "additionalProperties": False},
    ],
}


def is_on(rule: Rule, settings: Settings) -> bool:
    """Whether a rule is on for any file."""
    chosen = settings.rules.get(rule.name)
    if chosen is None:
        return not rule.convention
    return rule.always or chosen.severity != "off"


def applies(rule: Rule, settings: Settings, project: Project, path: str) -> bool:
    """Whether a rule is on for the file at this path."""
    if not is_on(rule, settings):
        return False
    chosen = settings.rules.get(rule.name)
    if chosen is None or rule.always:
        return True
    path = in_project(project, path)
    is_included = not chosen.include or matches(path, chosen.include)
    return is_included and not matches(path, chosen.exclude)


def severity_of(rule: Rule, settings: Settings, found: Severity | None) -> Severity:
    """The severity of a rule's finding. `found` is the finding's own severity, if it has one."""
    chosen = settings.rules.get(rule.name, RuleSettings()).severity
    if rule.always:
        # Settings can only turn such a rule up, and only if its severity varies.
        if chosen == "error" and rule.severity is None:
            return "error"
    elif chosen is not None and chosen != "off":
        return chosen
    return found or rule.severity or "error"


def in_project(project: Project, path: str) -> str:
    """A path of the repository, relative to the dbt project."""
    return posixpath.relpath(f"/{path}", f"/{project.directory}")


def matches(path_in_project: str, patterns: Iterable[str]) -> bool:
    """Whether a file is one of these files, folders or globs of the dbt project."""
    parts = path_in_project.split("/")
    return any(_matches(parts, _parts(pattern)) for pattern in patterns)


def _parts(pattern: str) -> list[str]:
    parts = [part for part in pattern.replace("\\", "/").split("/") if part not in ("", ".")]
    # As in .gitignore, a glob without a folder matches at any depth.
    if len(parts) == 1 and "*" in parts[0]:
        return ["**", *parts]
    return parts


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether a path starts with what a pattern matches. Both are split at their slashes."""
    if not pattern:
        return True
    first, *rest = pattern
    if first == "**":
        return any(_matches(parts[skipped:], rest) for skipped in range(len(parts) + 1))
    if not parts:
        return False
    return fnmatchcase(parts[0], first) and _matches(parts[1:], rest)


def rule_schemas(rules: Mapping[str, Rule]) -> dict[str, Any]:
    """The JSON Schema of each rule's setting. The references lead into that of ciguard.yml."""
    return {name: {"description": rule.summary, **_schema(rule)} for name, rule in rules.items()}


def _schema(rule: Rule) -> Mapping[str, Any]:
    if rule.always:
        return _ALWAYS
    properties: dict[str, Any] = {"severity": _SEVERITY, "include": _PATHS, "exclude": _PATHS}
    required = {}
    for name, option in rule.options.items():
        properties[name] = option.schema
        if option.required:
            required[name] = f"{name}: {option.example}"
    as_mapping: dict[str, Any] = {"properties": properties, "additionalProperties": False}
    if not required:
        return {"if": {"type": "object"}, "then": as_mapping, "else": _SEVERITY}

    # Only a rule that is turned off can do without the options that it requires.
    title = f"its {' and '.join(required)}, such as {{{', '.join(required.values())}}}"
    as_mapping["if"] = {"properties": {"severity": _OFF}, "required": ["severity"]}
    as_mapping["else"] = {"title": title, "required": list(required)}
    as_word = {"title": title, "anyOf": [_OFF]}
    return {"if": {"type": "object"}, "then": as_mapping, "else": as_word}
