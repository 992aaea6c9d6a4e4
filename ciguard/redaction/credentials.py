"""Finds the secret values of a profile, in all its targets and not only the one in use."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from ciguard.yaml.loading import render_setting, settings_jinja

_SECRET_KEY = re.compile(r"pass|pwd|secret|token(?!_uri)|(^|_)key$|keyfile_json", re.IGNORECASE)
_PUBLIC_KEY = re.compile(r"type|project_id|scope|provider|region|endpoint|name|.*_ur[il]")
_INLINE_SECRET = re.compile(r"(?:password|pwd|token)=([^\s&;'\"{]+)|://[^:/\s]+:([^@\s{]+)@", re.I)
# Reports and SQL show the values of these keys all the time.
_NAME_KEYS = ("type", "user", "dbname", "database", "schema")


def secrets_in_profile(outputs: Any, dbt_vars: str | None) -> set[str]:
    """Give the secret values of a profile's targets.

    A password that is also the user's or the database's name is left out, since a mask in the
    place of that name would betray it.
    """
    if not outputs:
        return set()
    reader = _Reader(dbt_vars)
    secrets = set(reader.secrets(outputs, is_secret=False))
    for target in outputs:
        if isinstance(target, dict):
            for key in _NAME_KEYS:
                secrets.discard(reader.render(str(target.get(key))))
    return secrets


def inline_secrets(text: str) -> Iterator[str]:
    """Yield the passwords and tokens in a URL or a connection string."""
    for groups in _INLINE_SECRET.findall(text):
        password = "".join(groups)
        yield password
        yield unquote(password)


class _Reader:
    def __init__(self, dbt_vars: str | None) -> None:
        import yaml

        from ciguard.yaml.loading import load_yaml

        self._vars: Mapping[str, Any] = {}
        with suppress(yaml.YAMLError, TypeError, ValueError):
            self._vars = dict(load_yaml(dbt_vars or "{}"))

    def secrets(self, value: Any, is_secret: bool) -> Iterator[str]:
        """Yield the secrets in a value. `is_secret` says that its key marks it as one."""
        if isinstance(value, dict):
            for key, item in value.items():
                inherited = is_secret and not _PUBLIC_KEY.fullmatch(str(key))
                yield from self.secrets(item, inherited or bool(_SECRET_KEY.search(str(key))))
        elif isinstance(value, list):
            for item in value:
                yield from self.secrets(item, is_secret)
        elif value is not None and not isinstance(value, bool):
            for text in {self.render(str(value)), *self._variables_read(str(value))}:
                yield from self._in_text(text, is_secret)

    def render(self, template: str) -> str:
        """Give the rendered text, or "" if it fails. dbt reports that for the target in use."""
        try:
            return render_setting(template, self._vars, unset="")
        except Exception:  # A template can raise anything.
            return ""

    def _in_text(self, text: str, is_secret: bool) -> Iterator[str]:
        yield from inline_secrets(text)
        if is_secret and text.lstrip().startswith("{"):
            # One variable may hold a whole key file, whose fields are used one by one.
            with suppress(ValueError):
                yield from self.secrets(json.loads(text), is_secret)
                return
        if is_secret:
            yield text

    def _variables_read(self, template: str) -> Iterator[str]:
        """Yield the value of each environment variable that the template may read.

        That includes those in a branch that is not taken, and those that a filter changes.
        """
        from jinja2 import TemplateSyntaxError

        try:
            yield from _values_of_calls(settings_jinja().parse(template))
        except TemplateSyntaxError:
            yield template


def _values_of_calls(node: Any) -> Iterator[str]:
    """Yield the values of the variables that the `env_var` calls in a Jinja tree name."""
    from jinja2 import nodes

    called = getattr(node, "node", None)
    if not (isinstance(node, nodes.Call) and getattr(called, "name", None) == "env_var"):
        # A variable in a condition only chooses the secret.
        for child in node.iter_child_nodes(exclude=("test",)):
            yield from _values_of_calls(child)
        return
    arguments = dict(zip(("var", "default"), node.args, strict=False))
    for keyword in node.kwargs:
        arguments[keyword.key] = keyword.value
    with suppress(KeyError, nodes.Impossible):
        yield os.environ[str(arguments["var"].as_const())]
    if "default" in arguments:
        yield from _values_of_calls(arguments["default"])
