"""Builds a message from the pieces of an error that are known not to be data."""

import builtins
import re
from collections.abc import Iterator, Set
from functools import cache
from importlib import resources

from ciguard.jinja.definitions import WORD
from ciguard.redaction.source_text import SourceText, words_in

GAP = "…"
Span = tuple[int, int]

_NAME_PART = r""""[^"\n]*"|'[^'\n]*'|`[^`\n]*`|[\w$]+"""
_NAME = rf"(?:{_NAME_PART})(?:\.(?:{_NAME_PART}))*"
_TYPE = (
    r"(?i:['\"]?(?:u?(?:tiny|small|big|huge)?int(?:eger|\d{1,3})?|(?:big)?(?:numeric|decimal)"
    r"|number|float\d{0,2}|double(?: precision)?|real|money|bool(?:ean)?|bit|bytea|bytes|blob"
    r"|(?:var)?char|character(?: varying)?|text|string|uuid|jsonb?|xml|inet|cidr|interval"
    r"|date(?:time)?|time(?:stamp)?(?:tz|_[ln]?tz)?(?: with(?:out)? time zone)?"
    r"|struct|map|list|array|enum|record|variant|unknown)"
    r"(?!\w)(?:\(\d{1,5}(?:, ?\d{1,2})?\))?(?:\[\])*['\"]?)"
)
_SLOTS = {
    "{name}": rf"({_NAME}(?:, {_NAME})*)",
    "{type}": _TYPE,
    "{number}": r"\d+",
}
_PYTHON_ERROR = re.compile(r"\APython model failed:\n[\w.]+(?=:|$)", re.MULTILINE)
_COUNTER = re.compile(r"\d{0,2}")
_QUOTED_WORD = re.compile(r"""(["'`])([^\W\d]\w*)\1""")
_PUNCTUATION = re.compile(r"[\s:;.,!?]*")
# dbt and the warehouses add these words to the project's names and SQL.
_GENERATED_WORDS = """
    dbt tmp backup cte check key pkey fkey idx public main create replace temporary view as insert
    into select from where limit false app version profile target name node id model
"""


def known_pieces(message: str, source: SourceText) -> str:
    """Keep the message's fixed phrases, known names and source text, with a gap for the rest."""
    spans = [*_phrase_spans(message, source), *_source_spans(message, source)]
    if python_error := _PYTHON_ERROR.match(message):
        spans.append(python_error.span())
    pieces = []
    position = 0
    for start, end in sorted(spans):
        if end > max(start, position):
            start = max(start, position)
            pieces += [_gap(message[position:start]), message[start:end]]
            position = end
    return "".join([*pieces, _gap(message[position:])])


def is_known(text: str, source: SourceText) -> bool:
    """Tell whether each word of the text is the project's, or one that errors are made of."""
    return all(_is_known_word(word, source) for word in WORD.findall(text))


def _is_known_word(word: str, source: SourceText) -> bool:
    """Tell whether a word is known, either whole or in all its parts.

    A name such as `orders_id_2` is often put together by a template or the warehouse.
    """

    def is_known_part(part: str) -> bool:
        in_project = part in source.words or part in source.project_words
        return in_project or part in _fixed_words() or bool(re.fullmatch(_TYPE, part))

    word = word.casefold()
    if is_known_part(word):
        return True
    parts = [part for part in word.split("_") if not _COUNTER.fullmatch(part)]
    return "_" in word and all(map(is_known_part, parts))


def _gap(text: str) -> str:
    """Give what stands for text that is left out: a gap, with the punctuation around it."""
    if _PUNCTUATION.fullmatch(text):
        return text
    gap = GAP
    if before := re.match(r":?\s?", text):
        gap = before[0] + gap
    if after := re.search(r"[,.]?\s\Z", text):
        gap += after[0]
    return gap


def _phrase_spans(message: str, source: SourceText) -> Iterator[Span]:
    """Yield where the fixed phrases are, without the unknown names in their slots."""
    for pattern in _patterns():
        for match in pattern.finditer(message):
            position = match.start()
            for start, end in _unknown_names(match, source):
                yield position, start
                position = end
            yield position, match.end()


def _unknown_names(match: re.Match[str], source: SourceText) -> Iterator[Span]:
    for slot in range(1, len(match.groups()) + 1):
        for name in re.compile(_NAME_PART).finditer(match.string, *match.span(slot)):
            if not is_known(name[0], source):
                yield name.span()


def _source_spans(message: str, source: SourceText) -> Iterator[Span]:
    """Yield where the message repeats the source's own words and strings."""
    for quoted in _QUOTED_WORD.finditer(message):
        if quoted[2].casefold() in source.words:
            yield quoted.span()
    for fragment in (*source.fragments, *source.dbt_fragments):
        if fragment not in message:
            continue
        text = re.escape(fragment)
        if " " in fragment:
            pattern = rf"""(["']){text}\1|(?<!\w){text}(?!\w)"""
        else:
            # One word says something only on its own. Amid others it is part of a value.
            pattern = rf"""(["']){text}\1|(?:^|(?<=: )){text}(?=:|$|(?<=:))"""
        for match in re.finditer(pattern, message, re.MULTILINE):
            yield match.span()


@cache
def _phrases() -> list[str]:
    text = resources.files(__package__).joinpath("phrases.txt").read_text(encoding="utf-8")
    phrases = [line for line in text.splitlines() if line and not line.startswith("#")]
    return phrases + [f"{name}:" for name in dir(builtins) if name.endswith("Error")]


@cache
def _patterns() -> list[re.Pattern[str]]:
    patterns = []
    for phrase in _phrases():
        pieces = re.split(r"({\w+})", phrase)
        pattern = "".join(_SLOTS.get(piece, re.escape(piece)) for piece in pieces)
        patterns.append(re.compile(rf"(?<!\w){pattern}(?!(?<=\w)\w)"))
    return patterns


@cache
def _fixed_words() -> Set[str]:
    return words_in("\n".join([*_phrases(), _GENERATED_WORDS]))
