"""Reads dbt's settings files as plain data, and renders their Jinja without starting dbt.

It knows what those files may use: `env_var`, `var` and dbt's filters for types.
"""

import os
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import yaml

from ciguard.yaml.tree import MAX_DEPTH, Loader

if TYPE_CHECKING:
    from jinja2 import Environment

MAX_VALUES = 5_000_000
_DBT_FILTERS = ("as_text", "as_bool", "as_native", "as_number")


class UnreadableYaml(yaml.YAMLError):
    """`problem` goes on from the file's name. Only `cause` may quote it, and so a password."""

    def __init__(self, problem: str, fix: str, line: int | None = None, cause: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.fix = fix
        self.line = line
        self.cause = cause

    @property
    def with_cause(self) -> str:
        return f"{self.problem}: {self.cause}" if self.cause else self.problem


class TooMuchYaml(UnreadableYaml):
    """The file may be valid, but is beyond a limit."""


def load_yaml(content: bytes | str) -> Any:
    """Give the data of a YAML file as dbt's parser reads it, or raise UnreadableYaml."""
    try:
        check_yaml(content)
        return yaml.load(content, Loader)
    except yaml.MarkedYAMLError as error:
        raise UnreadableYaml(
            "is not valid YAML",
            "Indent with spaces, and quote a value that starts with `{{` or holds `: ` or ` #`.",
            error.problem_mark.line + 1 if error.problem_mark else None,
            ", ".join(filter(None, (error.context, error.problem))),
        ) from None
    except (yaml.reader.ReaderError, UnicodeError):
        raise UnreadableYaml("is not UTF-8 text", "Save it as UTF-8.") from None
    except ValueError:
        problem = "has a value that YAML takes for a date, but which is none"
        raise UnreadableYaml(problem, "Put it in quotes.") from None


def check_yaml(content: bytes | str) -> None:
    """Raise TooMuchYaml for what could overflow the C stack, or take hours to walk."""
    # Each open collection has its anchor here, and the number of values before it.
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = 0
    too_deep = TooMuchYaml(f"nests more than {MAX_DEPTH} deep", "Flatten it.")
    try:
        for event in yaml.parse(content, Loader):
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, values))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = values - before
            if isinstance(event, yaml.AliasEvent):
                values += sizes.get(event.anchor, 1)
            else:
                values += 1
            if len(opened) > MAX_DEPTH:
                raise too_deep
            if values > MAX_VALUES:
                raise TooMuchYaml(
                    f"has more than {MAX_VALUES:,} values once its aliases are written out",
                    "Use fewer aliases inside aliases.",
                )
    except (yaml.MarkedYAMLError, yaml.reader.ReaderError) as error:
        # libyaml reads ahead, and can meet its own limit first. Loading reports any other error.
        if "maximum nesting depth" in str(error):
            raise too_deep from None


@cache
def settings_jinja() -> "Environment":
    """Give a Jinja environment in which dbt's filters exist, and leave their values alone."""
    from jinja2.sandbox import SandboxedEnvironment

    jinja = SandboxedEnvironment(extensions=["jinja2.ext.do"])
    for name in _DBT_FILTERS:
        jinja.filters[name] = lambda value: value
    return jinja


def render_setting(template: str, dbt_vars: Mapping[str, Any], unset: str | None) -> str:
    """Render a value, and raise whatever its template raises.

    `unset` stands for an environment variable that is not set and has no default.
    """
    if "{" not in template:
        return template

    # Templates may pass arguments by keyword, so these have the names that dbt gives them.
    def env_var(var: str, default: Any = unset) -> Any:
        return os.environ.get(var, default)

    def var(var_name: str, default: Any = "") -> Any:
        return dbt_vars.get(var_name, default)

    return settings_jinja().from_string(template).render(env_var=env_var, var=var)
