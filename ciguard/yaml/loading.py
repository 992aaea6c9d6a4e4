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

_DBT_FILTERS = ("as_text", "as_bool", "as_native", "as_number")


def load_yaml(content: bytes | str) -> Any:
    """The data of a YAML file, as dbt's parser reads it.

    Nesting that could overflow the C stack, and so end the process, raises RecursionError.
    """
    depth = 0
    try:
        for event in yaml.parse(content, Loader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH:
                raise RecursionError
    except yaml.YAMLError as error:
        # libyaml reads ahead, and can meet its own limit first.
        if "maximum nesting depth" in str(error):
            raise RecursionError from None
        raise
    return yaml.load(content, Loader)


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
