"""Lines of styled text: the one way by which users' text reaches a terminal or a log."""

import textwrap
from collections.abc import Iterable
from typing import TextIO

from rich.console import Console
from rich.text import Text

from ciguard.reports.escaping import for_log, one_line


def line(*parts: str | tuple[str, str], indent: str = "") -> Text:
    """Join parts, each plain or with a style, into one line, two spaces apart."""
    words = []
    for part in parts:
        text, style = (part, "") if isinstance(part, str) else part
        if text:
            words.append(Text(for_log(one_line(text)), style))
    return Text.assemble((indent, "dim"), Text("  ").join(words))


def paragraph(text: str, width: int | None, indent: str = "", style: str = "") -> list[Text]:
    """Split a text into lines. With a width they are also wrapped, but never inside a word."""
    lines = []
    for row in for_log(text).strip("\n").expandtabs(4).split("\n"):
        pieces = [row.rstrip()]
        if width and len(indent + row) > width:
            pieces = textwrap.wrap(
                row, max(width - len(indent), 20), break_long_words=False, break_on_hyphens=False
            )
        # Wrapping can bring a `::` to the start of a line, so it is escaped again.
        lines += [Text.assemble(indent, (for_log(piece), style)) for piece in pieces if piece]
    return lines


def plain(lines: Iterable[Text]) -> str:
    return "".join(f"{row.plain}\n" for row in lines)


def open_console(stream: TextIO) -> Console:
    return Console(file=stream, soft_wrap=True, markup=False, emoji=False, highlight=False)
