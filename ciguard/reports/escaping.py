"""Keep users' text (names, descriptions, SQL, database errors) from acting as anything else."""

import base64
import hashlib
import json
import re

from ciguard.model.wording import cut_tails

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# This matches control characters but tab and newline, line separators, marks that reorder text,
# and what neither UTF-8 nor XML can hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# GitHub's runner obeys `::` at the start of a line, even after spaces, and `##[` anywhere.
_COMMAND_LINE = re.compile(r"^([^\S\n]*)(?=::)", re.MULTILINE)
_COMMAND_MARK = re.compile(r"##(?=(?:vso)?\[)", re.IGNORECASE)
LONGEST = 600
_MARKUP = re.compile(r"[\\`*_\[\]<>&~$#!]|^[-+=]|(?<=\d)[.)](?= )")
# GitHub finds mentions, issue numbers, emoji and addresses after it has undone escapes.
# An invisible word joiner breaks them up.
_ACTIVE = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=[\w/+-])|(?<=www)(?=\.)|(?<=GH-)", re.IGNORECASE)
_QUOTED = re.compile(r"`([^`]+)`(?!`)")


def printable(text: str) -> str:
    """Remove dbt's colours and the tails of long lists, and spell out control characters."""
    return _spelled_out(cut_tails(text))


def _spelled_out(text: str) -> str:
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def shorten(text: str, limit: int) -> str:
    visible = cut_tails(text)
    return text if len(visible) <= limit else visible[: limit - 1] + "…"


def for_log(text: str) -> str:
    return disarmed(cut_tails(text))


def disarmed(text: str) -> str:
    """Alter the text so that neither a terminal nor a CI runner takes it for a command.

    It cuts nothing out, so it suits a page that has its markup already.
    """
    text = _COMMAND_MARK.sub("## ", _spelled_out(text))
    return _COMMAND_LINE.sub(r"\1> ", text)


def to_json(value: object) -> str:
    """Return JSON that is safe to print in a CI log. The values in it are unchanged."""
    return _COMMAND_MARK.sub(r"#\\u0023", json.dumps(value, indent=2)) + "\n"


def source_hash(text: str) -> str:
    """Return the hash by which a Content-Security-Policy allows exactly this script or style."""
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def text(value: str) -> str:
    """Write a text as one line. What it puts between backticks stays code."""
    pieces = _QUOTED.split(shorten(one_line(value), LONGEST))
    # The split leaves what was quoted at the odd positions.
    return "".join(code(part) if index % 2 else _words(part) for index, part in enumerate(pieces))


def code(value: str) -> str:
    value = shorten(one_line(value), LONGEST)
    if not value:
        return "` `"
    if "`" not in value:
        return f"`{value}`"
    fence = _fence(value, 1)
    return f"{fence} {value} {fence}"


def block(value: str, language: str = "text") -> str:
    fence = _fence(value, 3)
    return f"{fence}{language}\n{printable(value)}\n{fence}"


def row(*cells: str) -> str:
    """Write a table's row. Pipes are escaped, since one would end a cell even inside code."""
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _words(value: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", _ACTIVE.sub("\u2060", value))
    return escaped.replace("|", "&#124;")


def _fence(value: str, least: int) -> str:
    """Return a run of at least `least` backticks that is longer than any in the value."""
    longest = max(map(len, re.findall("`+", value)), default=0)
    return "`" * max(least, longest + 1)
