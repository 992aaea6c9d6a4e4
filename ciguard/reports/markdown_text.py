"""Users' text as Markdown that shows it and does nothing else."""

import re

from ciguard.reports.escaping import one_line, printable, shorten

LONGEST = 600
_MARKUP = re.compile(r"[\\`*_\[\]<>&~$|#!]|^[-+=]|(?<=\d)[.)](?= )")
# GitHub finds mentions, issue numbers, emoji and addresses after it has undone escapes.
# An invisible word joiner breaks them up.
_ACTIVE = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=[\w/+-])|(?<=www)(?=\.)|(?<=GH-)", re.IGNORECASE)
_QUOTED = re.compile(r"`([^`]+)`(?!`)")


def text(value: str) -> str:
    """One line. What the text puts between backticks stays code."""
    parts = _QUOTED.split(shorten(one_line(value), LONGEST))
    return "".join(code(part) if index % 2 else _words(part) for index, part in enumerate(parts))


def code(value: str) -> str:
    value = shorten(one_line(value), LONGEST) or " "
    ticks = _longer_than_any_run(value, 1)
    return f"{ticks} {value} {ticks}" if "`" in value else f"`{value}`"


def block(value: str, language: str = "text") -> str:
    fence = _longer_than_any_run(value, 3)
    return f"{fence}{language}\n{printable(value)}\n{fence}"


def row(*cells: str) -> str:
    """A table's row. A pipe would end a cell even inside code."""
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _words(value: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return "&#124;" if match[0] == "|" else f"\\{match[0]}"

    return _MARKUP.sub(escape, _ACTIVE.sub("\u2060", value))


def _longer_than_any_run(value: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", value))])
