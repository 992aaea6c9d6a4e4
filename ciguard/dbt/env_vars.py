"""Finds the calls of `env_var` in a template's text, without rendering it."""

import os
import re

from ciguard.model.project import Project

# A quote may have backslashes before it, as in YAML or in the `repr` of a setting.
_CALL = re.compile(
    r"""env_var\((?P<earlier_arguments>[^()]*?)(?:\bvar\s*=\s*|(?<=\()\s*)"""
    r"""\\*["'](?P<name>[^"'\\]+)"""
    r"""(?P<end>\\?["']\s*\)(?P<as_bool>\s*\|\s*as_bool)?)?"""
)
_CALL_WITH_DEFAULT = re.compile(
    r"""\{\{ *env_var\((['"])(?P<name>\w+)\1, *(['"])(?P<default>\w+)\3\) *\}\}"""
)


def name_and_default(template: str) -> tuple[str, str] | None:
    """Give the two arguments of a template that is only `{{ env_var('NAME', 'default') }}`."""
    call = _CALL_WITH_DEFAULT.fullmatch(template)
    return (call["name"], call["default"]) if call else None


def named_in(text: str) -> set[str]:
    """Give the variables that the text may read, also in branches that no run has taken."""
    return {call["name"] for call in _CALL.finditer(text)}


def named_by(project: Project) -> set[str]:
    """Give those that a project's nodes, macros and settings may read."""
    names = named_in(repr(project.packages))
    for holders in (project.nodes, project.macros):
        names.update(*(named_in(holder.code) for holder in holders.values()))
    return names


def placeholders_for(text: str) -> dict[str, str]:
    """Give a value for each variable that the text needs and the environment lacks."""
    placeholders = {}
    for call in _CALL.finditer(text):
        # dbt fails on a variable that is not set only if its name is the one argument.
        is_required = call["end"] and not call["earlier_arguments"].strip()
        if is_required and call["name"] not in os.environ:
            placeholders[call["name"]] = "True" if call["as_bool"] else "1"
    return placeholders
