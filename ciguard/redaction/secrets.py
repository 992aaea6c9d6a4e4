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

from ciguard.model.report import Report
from ciguard.yaml.loading import render_setting, settings_jinja

MASK = "*****"
_LONG_ENOUGH_TO_BE_UNIQUE = 8
_LINE_END = re.compile(r"[\r\n]|\\n")
_NEVER = re.compile(r"(?!)")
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
        values = secrets_in_profile(raw_profile, dbt_vars)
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
    if not texts:
        return _NEVER
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile("|".join(map(_pattern, longest_first)))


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
        scrubbed = {}
        for field in fields(value):
            if field.name not in _IDENTIFIERS:
                scrubbed[field.name] = _scrubbed(getattr(value, field.name), secrets)
        return replace(value, **scrubbed)
    return value


def secrets_in_profile(outputs: Any, dbt_vars: str | None) -> set[str]:
    """Give the secret values of a profile's targets.

    A password that is also the user's or the database's name is left out, since a mask in the
    place of that name would betray it.
    """
    if not outputs:
        return set()
    reader = _SecretFinder(dbt_vars)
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


class _SecretFinder:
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
