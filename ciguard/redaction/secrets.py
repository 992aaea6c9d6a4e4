"""Masks the run's credentials, however they were quoted, escaped or wrapped."""

import html
import os
import re
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any

from ciguard.model.report import Report
from ciguard.redaction.credentials import secrets_in_profile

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
