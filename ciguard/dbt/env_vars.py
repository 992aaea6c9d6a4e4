"""Finds the calls of `env_var` in a template's text, without rendering it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

# A quote may have backslashes before it, as in YAML or in the `repr` of a setting.
_CALL = re.compile(
    r"""env_var\((?P<earlier_arguments>[^()]*?)(?:\bvar\s*=\s*|(?<=\()\s*)"""
    r"""\\*["'](?P<name>[^"'\\]+)"""
    r"""(?P<end>\\?["']\s*\)(?P<as_bool>\s*\|\s*as_bool)?)?"""
)
_CALL_WITH_DEFAULT = re.compile(
    r"""\{\{ *env_var\((['"])(?P<name>\w+)\1, *(['"])(?P<default>\w+)\3\) *\}\}"""
)


@dataclass(frozen=True)
class EnvVarCall:
    name: str
    # The name is the only argument, so dbt fails if the variable is not set.
    is_required: bool
    # The value of a required variable goes through the filter `as_bool`.
    is_bool: bool


def env_var_calls(text: str) -> Iterator[EnvVarCall]:
    """Yield each call that spells out its variable's name, also in a branch that is not taken."""
    if "env_var" not in text:
        return
    for call in _CALL.finditer(text):
        is_required = bool(call["end"]) and not call["earlier_arguments"].strip()
        yield EnvVarCall(call["name"], is_required, bool(call["as_bool"]))


def name_and_default(template: str) -> tuple[str, str] | None:
    """Give the two arguments of a template that is only `{{ env_var('NAME', 'default') }}`."""
    call = _CALL_WITH_DEFAULT.fullmatch(template)
    if call is None:
        return None
    return call["name"], call["default"]


def named_in(text: str) -> set[str]:
    """Give the variables that the text may read, also in branches that no run has taken."""
    return {call.name for call in env_var_calls(text)}


def placeholders_for(text: str) -> dict[str, str]:
    """Give a value for each variable that the text needs and the environment lacks."""
    placeholders = {}
    for call in env_var_calls(text):
        if call.is_required and call.name not in os.environ:
            placeholders[call.name] = "True" if call.is_bool else "1"
    return placeholders
