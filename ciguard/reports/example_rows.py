"""Differing rows for a terminal, with the base and the head side by side."""

from os.path import commonprefix

from rich.cells import cell_len

from ciguard.model.diff import ExampleRow, Examples
from ciguard.model.wording import count
from ciguard.reports.escaping import disarmed, shorten

_MAX_CELL = 40
# Of two long values, this many shared letters are shown before the first that differs.
_LEAD_IN = 10


def render(examples: Examples) -> str:
    """Return plain text with a heading for each row, and a line for each of its columns."""
    if not examples.rows:
        return ""
    blocks = [(_heading(examples, row), _lines(examples, row)) for row in examples.rows]
    titles = ("", "before", "after")
    table = [titles, *(line for _, lines in blocks for line in lines)]
    widths = [max(cell_len(line[position]) for line in table) for position in range(len(titles))]

    def aligned(line: tuple[str, str, str]) -> str:
        padded = (cell + " " * (w - cell_len(cell)) for cell, w in zip(line, widths, strict=True))
        return f"  {'  '.join(padded)}".rstrip()

    text = [aligned(titles)] if examples.columns else []
    for heading, lines in blocks:
        text += [heading, *map(aligned, lines)]
    if examples.more_columns:
        text.append(f"Not shown: {count(examples.more_columns, 'other column')}.")
    return disarmed("\n".join(text))


def _heading(examples: Examples, row: ExampleRow) -> str:
    heading = "changed"
    if row.base is None:
        heading = "added"
    elif row.head is None:
        heading = "removed"
    if row.copies > 1:
        heading += f" {row.copies:,} times"
    parts = zip(examples.key, row.key, strict=True)
    key = ", ".join(f"{_cell(name)} = {_value(value)}" for name, value in parts)
    return f"{heading}: {key}" if key else heading


def _lines(examples: Examples, row: ExampleRow) -> list[tuple[str, str, str]]:
    lines = []
    for position, name in enumerate(examples.columns):
        values = [side[position] if side else None for side in (row.base, row.head)]
        base, head = map(_value, _from_first_difference(*values))
        lines.append((_cell(name), base if row.base else "", head if row.head else ""))
    return lines


def _from_first_difference(base: str | None, head: str | None) -> tuple[str | None, str | None]:
    """Leave out a long start that both values share, which would hide how they differ."""
    if base is None or head is None or base == head:
        return base, head
    shared = len(commonprefix([base, head]))  # noqa: RUF071
    if shared < _MAX_CELL - _LEAD_IN or max(len(base), len(head)) <= _MAX_CELL:
        return base, head
    return "…" + base[shared - _LEAD_IN :], "…" + head[shared - _LEAD_IN :]


def _value(text: str | None) -> str:
    """Quotes tell text from null, and show blanks at its ends."""
    if text is None:
        return "null"
    if text in ("", "null") or text != text.strip():
        return f"'{_cell(text)}'"
    return _cell(text)


def _cell(text: str) -> str:
    # A value may differ only by a tab or a colour code, so nothing is dropped.
    spelled = (letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return shorten("".join(spelled), _MAX_CELL)
