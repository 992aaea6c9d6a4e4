"""Where ciguard.yml turns a rule on, and with what severity."""

import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase

from ciguard.model.project import Node, Project
from ciguard.model.report import Severity
from ciguard.model.settings import RuleSettings, Settings
from ciguard.rules.declaration import Rule


def applies(rule: Rule, settings: Settings, project: Project, path: str) -> bool:
    """Whether a rule is on for the file at this path."""
    if rule.always:
        return True
    chosen = settings.rules.get(rule.name)
    if chosen is None:
        return not rule.convention
    if chosen.severity == "off":
        return False
    if chosen.include and not is_under(project, path, chosen.include):
        return False
    return not is_under(project, path, chosen.exclude)


def judges(rule: Rule, settings: Settings, project: Project, node: Node) -> bool:
    """Whether a rule is on for this node, by its kind and its file."""
    kinds = settings.rules.get(rule.name, RuleSettings()).options.get("kinds", rule.default_kinds)
    return node.kind in kinds and applies(rule, settings, project, node.path)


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


def is_under(project: Project, path: str, patterns: Iterable[str]) -> bool:
    """Whether a file is one of these files, folders or globs of the dbt project."""
    return matches(posixpath.relpath(f"/{path}", f"/{project.directory}"), patterns)


def matches(path_in_project: str, patterns: Iterable[str]) -> bool:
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
