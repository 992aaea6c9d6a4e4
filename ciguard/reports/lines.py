"""Lines of styled text: the one way by which users' text reaches a terminal or a log."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import TextIO

from rich.console import Console
from rich.text import Text

from ciguard.reports.escaping import for_log, one_line

BLANK = Text()
WIDEST = 110


def line(*parts: str | tuple[str, str], indent: str = "") -> Text:
    """One line of words, each plain or with a style, two spaces apart."""
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    words = [Text(for_log(one_line(text)), style) for text, style in styled if text]
    return Text.assemble((indent, "dim"), Text("  ").join(words))


def paragraph(text: str, width: int | None, indent: str = "", style: str = "") -> Iterator[Text]:
    """Text with its own line breaks kept. With a width it also wraps, but never inside a word."""
    for row in for_log(text).strip("\n").expandtabs(4).split("\n"):
        pieces = [row.rstrip()]
        if width and len(indent + row) > width:
            pieces = textwrap.wrap(
                row, max(width - len(indent), 20), break_long_words=False, break_on_hyphens=False
            )
        # Wrapping can bring a `::` to the start of a line.
        yield from (Text.assemble(indent, (for_log(piece), style)) for piece in pieces if piece)


def plain(lines: Iterable[Text]) -> str:
    return "".join(f"{each.plain}\n" for each in lines)


def open_console(stream: TextIO) -> Console:
    return Console(file=stream, soft_wrap=True, markup=False, emoji=False, highlight=False)
