"""Splits SQL into tokens. Each Jinja tag in it has been replaced by one marker character."""

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ciguard.jinja.outline import ELSE, END, FOR, IF, MARKER, PRINT, RELATION
from ciguard.sql.quoting import Quoting, quoting_of

# An engine is read so unless its own quoting is sure, and does not hang on a version or a setting.
_STANDARD = Quoting()

# A gap is a sum of these bits, which say what lay between two tokens.
SPACE, NEWLINE, BLOCK_COMMENT, STARTS_WITH_COMMENT = 1, 2, 4, 8


class Unprovable(Exception):
    """The text may be read in more than one way, so no part of it can be called layout."""


class Token(NamedTuple):
    kind: str
    text: str
    # These bits say what lay between the token before and this one.
    gap: int
    # This is the gap as it was typed, comments included.
    gap_text: str = ""


@dataclass(frozen=True)
class Engine:
    """How an engine reads quotes, comments and names."""

    quoting: Quoting = _STANDARD
    # These are patterns of further tokens that are kept byte for byte.
    literals: tuple[str, ...] = ()
    # Unquoted names are stored in one case, whatever was typed.
    folds_names: bool = False
    # An unquoted table name may hold dashes.
    dashed_names: bool = False
    # An unaliased column is named after its source text, spaces included.
    names_by_text: bool = False
    # A pivot's columns are named after its aggregates, with their types as they were typed.
    names_pivots: bool = False
    # Some versions see no comment right after `::` or `->`. And the pass that replaces Unicode
    # spaces takes a quote in a block comment for the start of a string.
    misreads_comments: bool = False
    # This is false for an adapter that is not listed here, which gets the most cautious reading.
    known: bool = True


_DOLLAR_STRING = r"\$(?P<tag>\w*)\$.*?\$(?P=tag)\$"
_ENGINES = {
    "duckdb": Engine(literals=(_DOLLAR_STRING,), names_pivots=True, misreads_comments=True),
    "postgres": Engine(literals=(_DOLLAR_STRING,), folds_names=True),
    "redshift": Engine(literals=(_DOLLAR_STRING,)),
    "snowflake": Engine(
        quoting_of("snowflake"), (r"\$\$.*?\$\$", r"@[^\s,()'\"]+"), names_by_text=True
    ),
    "bigquery": Engine(
        quoting_of("bigquery"),
        (r"'''(?:\\.|[^\\])*?'''", r'"""(?:\\.|[^\\])*?"""'),
        dashed_names=True,
    ),
    **dict.fromkeys(("spark", "databricks", "trino", "athena"), Engine(literals=(_DOLLAR_STRING,))),
}
# For an unknown adapter, whatever is a quote in some engine counts as one.
_UNKNOWN = Engine(literals=(_DOLLAR_STRING, r"\[[^\]'\"]*\]"), names_by_text=True, known=False)
_MAYBE_COMMENT = r"(?:\#|//|--(?=\S))[^\r\n]*"
_NOTHING = r"(?!)"
_DIGITS = r"\d+(?:_\d+)*"
_UNICODE_SPACE = re.compile("[\u00a0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]")
_OPENER = re.compile(r"""['"$]|--""")
_HINT = re.compile(r"/\*M?[+!]|--\+|#(?:legacy|standard)sql", re.IGNORECASE)


def engine_of(adapter: str) -> Engine:
    return _ENGINES.get(adapter, _UNKNOWN)


@cache
def _pattern(engine: Engine) -> re.Pattern[str]:
    """Compile the pattern that matches any one token, in a group named after the token's kind."""
    if engine.quoting.backslash_escapes:
        quoted = r"{0}(?:\\.|{0}{0}|[^\\{0}])*{0}"
    else:
        quoted = "{0}[^{0}]*(?:{0}{0}[^{0}]*)*{0}"
    strings = [*engine.literals, *("(?:[uU]&)?" + quoted.format(mark) for mark in "'\"`")]
    line_comment = "|".join(engine.quoting.line_comments)
    comment_start = line_comment if engine.known else line_comment + "|#|//"
    kinds = {
        "space": r"[ \t\r\n]+",
        "unsure": _NOTHING if engine.known else _MAYBE_COMMENT,
        "comment": rf"(?:{line_comment})[^\r\n]*",
        "block": r"/\*.*?\*/",
        "string": "|".join(strings),
        "open": r"/\*|['\"`]|\$\w*\$",
        "number": rf"(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})[eE][-+]{_DIGITS}(?![\w$])"
        r"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w$])",
        "word": r"\w[\w$]*",
        "print": PRINT,
        "relation": RELATION,
        "branch": f"[{IF}{FOR}{ELSE}{END}]",
        "operator": rf"::|:=|[<>=]=?(?=[-+](?![-+*/<>=~!@#%^&|?]))"
        rf"|(?:(?!{comment_start}|/\*)[-+*/<>=~!@#%^&|?])+",
        "other": ".",
    }
    groups = [f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items()]
    return re.compile("|".join(groups), re.DOTALL)


def tokenize(text: str, engine: Engine) -> list[Token]:
    """List the tokens, between a `start` and an `end`. A comment is a gap unless it may act."""
    if re.search(r"\r(?!\n)|\x00", text):
        raise Unprovable
    tokens = [Token("start", "", 0)]
    has_odd_spaces = engine.misreads_comments and _UNICODE_SPACE.search(text)
    gap = gap_start = 0
    for match in _pattern(engine).finditer(text):
        kind, part = match.lastgroup or "", match[0]
        if kind in ("string", "comment", "block", "unsure", "open"):
            _refuse_if_ambiguous(kind, part, engine)
        if kind == "block" and has_odd_spaces and _OPENER.search(part):
            raise Unprovable
        if kind == "space":
            gap |= SPACE
            if "\n" in part:
                gap |= NEWLINE
        elif kind in ("comment", "block") and not _HINT.match(part) and not MARKER.search(part):
            if not gap:
                gap = STARTS_WITH_COMMENT
            gap |= SPACE
            if kind == "block":
                gap |= BLOCK_COMMENT
        else:
            tokens.append(Token(kind, part, gap, text[gap_start : match.start()]))
            gap, gap_start = 0, match.end()
    tokens.append(Token("end", "", gap, text[gap_start:]))
    return tokens


def ends_in_comment(text: str, engine: Engine) -> bool:
    """Say whether the text ends in a comment that would swallow the rest of its line."""
    text = text.rstrip()
    if not re.search("--|#|//", text.rpartition("\n")[2]):
        return False
    *_, last = _pattern(engine).finditer(text)
    return last.lastgroup in ("comment", "unsure")


def _refuse_if_ambiguous(kind: str, part: str, engine: Engine) -> None:
    """Refuse a token whose end depends on the engine, its settings or the branch taken."""
    if kind == "string":
        ambiguous = not engine.quoting.backslash_escapes and bool(re.search(r"\\['\"`]", part))
    elif kind == "block":
        ambiguous = part.find("/*", 2) != -1
    elif kind == "unsure":
        ambiguous = "/*" in part or any(part.count(mark) % 2 for mark in "'\"`")
    else:
        ambiguous = kind == "open" or part.endswith("\\")
    if ambiguous or not _branches_close_within(part):
        raise Unprovable


def _branches_close_within(part: str) -> bool:
    """Say whether the token holds each branch's tags either all together or not at all."""
    depth = 0
    for marker in MARKER.findall(part):
        if marker in (ELSE, END) and depth == 0:
            return False
        if marker in (IF, FOR):
            depth += 1
        elif marker == END:
            depth -= 1
    return depth == 0
