"""Keeps credentials out of all that dbt and the warehouse say."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

_SECRET_KEY = re.compile(r"pass|pwd|secret|token(?!_uri)|(^|_)key$|keyfile_json", re.IGNORECASE)
_PUBLIC_KEY = re.compile(r"type|project_id|scope|provider|region|endpoint|name|.*_ur[il]")
_ENV_VAR = re.compile(r"""env_var\(\s*['"]([^'"]+)['"](?:\s*,\s*['"]([^'"]+)['"])?""")
_INLINE_SECRET = re.compile(r"(?:password|token)=([^\s&;'\"{]+)|://[^:/\s]+:([^@\s{]+)@", re.I)
_LONG_ENOUGH_TO_BE_UNIQUE = 8


class Secrets:
    _latest: "ClassVar[Secrets | None]" = None

    @classmethod
    def known(cls) -> "Secrets":
        """For a crash, which may come from anywhere."""
        return cls._latest or cls()

    def __init__(self, raw_profile: Any = None) -> None:
        values = {value for name, value in os.environ.items() if name.startswith("DBT_ENV_SECRET")}
        values.update(_in_profile(raw_profile, secret=False))
        self._values = {line.strip() for value in values for line in value.splitlines()} - {""}
        longest_first = sorted(self._values, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern, longest_first)) or r"(?!)")
        Secrets._latest = self

    def scrub(self, text: str) -> str:
        return self._pattern.sub("*****", text)

    def among(self, texts: Iterable[str]) -> bool:
        return any(self._pattern.search(text) for text in texts)


def _pattern(value: str) -> str:
    # A password such as `dbt` must not eat into the words that contain it.
    unique = len(value) >= _LONG_ENOUGH_TO_BE_UNIQUE
    return re.escape(value) if unique else rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"


def _in_profile(value: Any, secret: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            inherited = secret and not _PUBLIC_KEY.fullmatch(str(key))
            named = bool(_SECRET_KEY.search(str(key))) and not isinstance(item, bool)
            yield from _in_profile(item, inherited or named)
    elif isinstance(value, list):
        for item in value:
            yield from _in_profile(item, secret)
    elif value is not None and not isinstance(value, bool):
        text = str(value)
        read = [os.environ.get(name, default) for name, default in _ENV_VAR.findall(text)]
        if secret:
            yield from read or [text]
        for candidate in (text, *read):
            yield from ("".join(groups) for groups in _INLINE_SECRET.findall(candidate))
