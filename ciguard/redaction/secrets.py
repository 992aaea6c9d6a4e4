"""Finds the run's credentials, and masks them however they were quoted, escaped or wrapped."""

import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from typing import Any
from urllib.parse import unquote

import yaml

from ciguard.model.report import Report
from ciguard.yaml.loading import load_yaml, render_setting, settings_jinja

MASK = "*****"
_LONG_ENOUGH_TO_BE_UNIQUE = 8
_LINE_END = re.compile(r"[\r\n]|\\n")
_NEVER = r"(?!)"
_WRAP = r"(?:[ \r]?\n[ \t]*)?"
_BLANK = r"(?:\s|\\{1,2}[nrt]|%20|%0[AaDd]|\+)+"
# Programs follow these fields, so a password such as `shop` must not be cut out of them.
_IDENTIFIERS = frozenset(
    {"id", "name", "node", "test", "parents", "path", "directory", "selector", "renamed_to"}
    | {"command", "base", "base_commit", "target", "rule", "severity", "check", "change"}
    | {"kind", "type", "action", "result", "full_refresh", "migration"}
)
_SECRET_KEY = re.compile(r"pass|pwd|secret|token(?!_uri)|(^|_)key$|keyfile_json", re.IGNORECASE)
_PUBLIC_KEY = re.compile(r"type|project_id|scope|provider|region|endpoint|name|.*_ur[il]")
_INLINE_SECRET = re.compile(r"(?:password|pwd|token)=([^\s&;'\"{]+)|://[^:/\s]+:([^@\s{]+)@", re.I)
# Reports and SQL show the values of these keys all the time.
_NAME_KEYS = ("type", "user", "dbname", "database", "schema")


class Secrets:
    """One for each run. It knows the environment's secrets, and the profile's once that is read."""

    def __init__(self, raw_profile: Any = None, dbt_vars: str | None = None) -> None:
        self.learn(raw_profile, dbt_vars)

    def learn(self, raw_profile: Any, dbt_vars: str | None) -> None:
        values = _secrets_in_profile(raw_profile, dbt_vars) if raw_profile else set()
        for name, value in os.environ.items():
            if name.startswith("DBT_ENV_SECRET"):
                values.add(value)
        self._pattern = _pattern_for_all(values)

    def scrub(self, text: str) -> str:
        return self._pattern.sub(MASK, text)

    def among(self, texts: Iterable[str]) -> bool:
        """Tell whether any of these texts holds a secret."""
        return any(self._pattern.search(text) for text in texts)


def _pattern_for_all(values: Iterable[str]) -> re.Pattern[str]:
    texts = set()
    for value in values:
        texts.add(value.strip())
        # The lines of a private key also turn up one by one.
        for line in _LINE_END.split(value):
            if _is_unique(line.strip()):
                texts.add(line.strip())
    texts.discard("")
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile("|".join(map(_pattern, longest_first)) or _NEVER)


def _is_unique(value: str) -> bool:
    return len(value) >= _LONG_ENOUGH_TO_BE_UNIQUE


def _pattern(value: str) -> str:
    """Give a pattern for one secret. A long one is also found when wrapped or cut short."""
    characters = [_spellings(character) for character in re.sub(r"\s+", " ", value)]
    if not _is_unique(value):
        # A password such as `dbt` must not eat into the words that contain it.
        return rf"(?<![^\W_]){''.join(characters)}(?![^\W_])"
    cut_short = "".join(characters[:_LONG_ENOUGH_TO_BE_UNIQUE]) + r"\S*?(?=\.\.\.|…)"
    # A warehouse changes the case of what it takes for a name.
    return f"(?i:{_WRAP.join(characters)}|{cut_short})"


def _spellings(character: str) -> str:
    """Give a pattern for a character as it is, and as SQL, JSON, Python, URLs or HTML escape it."""
    if character == " ":
        return _BLANK
    if character.isascii() and character.isalnum():
        return character
    utf16 = character.encode("utf-16-be", "replace").hex(" ", 2).split()
    escapes = [f"u{unit}" for unit in utf16]
    spellings = {
        character,
        ascii(character)[1:-1].removeprefix("\\"),
        "\\".join(escapes),
        "\\\\".join(escapes),
        "".join(f"%{byte:02X}" for byte in character.encode(errors="replace")),
        html.escape(character),
        f"&#{ord(character)};",
    }
    if character in "'\"`%":
        spellings.add(character * 2)
    longest_first = sorted(spellings, key=lambda spelling: (-len(spelling), spelling))
    return rf"\\{{0,3}}(?:{'|'.join(map(re.escape, longest_first))})"


def scrub_report(report: Report, secrets: Secrets) -> Report:
    """Mask the secrets in a report's fields.

    It is done before rendering, since each format escapes, wraps and cuts text in its own way.
    """
    scrubbed: Report = _scrubbed(report, secrets)
    return scrubbed


def _scrubbed(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, str):
        return secrets.scrub(value)
    if isinstance(value, tuple):
        return tuple(_scrubbed(item, secrets) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        names = {field.name for field in fields(value)} - _IDENTIFIERS
        return replace(value, **{name: _scrubbed(getattr(value, name), secrets) for name in names})
    return value


def _secrets_in_profile(outputs: Any, dbt_vars: str | None) -> set[str]:
    """Give the secret values of a profile's targets.

    A password that is also the user's or the database's name is left out, since a mask in the
    place of that name would betray it.
    """
    variables = {}
    with suppress(yaml.YAMLError, TypeError, ValueError):
        variables = dict(load_yaml(dbt_vars or "{}"))
    secrets = set(_secrets_in(outputs, variables, is_secret=False))
    for target in outputs:
        if isinstance(target, dict):
            secrets -= {_rendered(str(target.get(key)), variables) for key in _NAME_KEYS}
    return secrets


def _secrets_in(value: Any, variables: Mapping[str, Any], is_secret: bool) -> Iterator[str]:
    """Yield the secrets in a value. `is_secret` says that its key marks it as one."""
    if isinstance(value, dict):
        for key, item in value.items():
            inherited = is_secret and not _PUBLIC_KEY.fullmatch(str(key))
            yield from _secrets_in(item, variables, inherited or bool(_SECRET_KEY.search(str(key))))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(item, variables, is_secret)
    elif value is not None and not isinstance(value, bool):
        for text in {_rendered(str(value), variables), *_variables_read(str(value))}:
            yield from _secrets_in_text(text, variables, is_secret)


def _secrets_in_text(text: str, variables: Mapping[str, Any], is_secret: bool) -> Iterator[str]:
    # A URL or a connection string may hold a password or a token.
    for password in map("".join, _INLINE_SECRET.findall(text)):
        yield from (password, unquote(password))
    if is_secret and text.lstrip().startswith("{"):
        # One variable may hold a whole key file, whose fields are used one by one.
        with suppress(ValueError):
            yield from _secrets_in(json.loads(text), variables, is_secret)
            return
    if is_secret:
        yield text


def _rendered(template: str, variables: Mapping[str, Any]) -> str:
    """Give the rendered text, or "" if it fails. dbt reports that for the target in use."""
    try:
        return render_setting(template, variables, unset="")
    except Exception:  # A template can raise anything.
        return ""


def _variables_read(template: str) -> Iterator[str]:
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
    arguments |= {keyword.key: keyword.value for keyword in node.kwargs}
    with suppress(KeyError, nodes.Impossible):
        yield os.environ[str(arguments["var"].as_const())]
    if "default" in arguments:
        yield from _values_of_calls(arguments["default"])
