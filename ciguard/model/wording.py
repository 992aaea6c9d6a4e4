"""Numbers and lists, as people read them."""

import re
from collections.abc import Iterable, Sequence

TIB = 2**40
_MAX_NAMES = 3
# This matches the end of a long list. An item may have brackets of its own, as `integer[]` does.
TAIL = re.compile(r" ((?:and )?[\d,]+ more[ a-z]*) \[((?:[^][\n]|\[[^][\n]*\])+)\]")


def count(number: int, noun: str) -> str:
    """Give a number with its noun, as in `1 model` or `1,200 models`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def first_few(items: Sequence[str], limit: int) -> str:
    """List the first few items and count the others, as in `a, b and 3 more`."""
    if len(items) <= limit + 1:
        return ", ".join(items)
    return f"{', '.join(items[:limit])} and {len(items) - limit:,} more"


def some(items: Sequence[str], limit: int) -> str:
    """List the first few items, and the others as a tail: `a, b and 3 more [c, d, e]`."""
    if len(items) <= limit + 1:
        return ", ".join(items)
    return with_tail(first_few(items, limit), items[limit:])


def with_tail(text: str, rest: Sequence[str]) -> str:
    """Name the items that the end of a text only counts.

    JSON keeps this tail, so that a page made from it can open the list. Other formats cut it.
    """
    whole = f"{text} [{', '.join(rest)}]"
    # A stray bracket in an item would hide where the tail ends.
    return whole if cut_tails(whole) == cut_tails(text) else text


def cut_tails(text: str) -> str:
    return TAIL.sub(r" \1", text)


def listing(names: Iterable[str]) -> str:
    """Join names in sorted order, as `a`, `a and b`, or as `some` does if they are many."""
    ordered = sorted(set(names))
    return some(ordered, _MAX_NAMES) if len(ordered) > _MAX_NAMES + 1 else joined(ordered)


def joined(items: Sequence[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def size(number: float) -> str:
    if number < 1024:
        return f"{number:.0f} B"
    for unit in ("KiB", "MiB", "GiB"):
        number /= 1024
        if number < 1024:
            return f"{number:.1f} {unit}"
    return f"{number / 1024:,.2f} TiB"
