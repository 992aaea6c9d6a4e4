"""Numbers and lists, as people read them."""

import re
from collections.abc import Iterable, Sequence

TIB = 2**40
_MAX_NAMES = 3
# In the tail of a long list, an invisible character stands before each item, and another ends it.
_ITEM, _END = "\u2063", "\u2064"
TAIL = re.compile(f"{_ITEM}, [^{_END}]*{_END}")


def count(number: int, noun: str) -> str:
    """Give a number with its noun, as in `1 model` or `1,200 models`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def some(items: Sequence[str], limit: int) -> str:
    """List the items, so that a reader sees the first few, as in `a, b and 3 more`.

    The others stay in the text as its tail, which a page can open and `cut_tails` counts.
    """
    if len(items) <= limit + 1:
        return ", ".join(items)
    tail = [f"{_ITEM}, {without_marks(item)}" for item in items[limit:]]
    return ", ".join(items[:limit]) + "".join(tail) + _END


def cut_tails(text: str) -> str:
    return TAIL.sub(lambda tail: f" and {tail[0].count(_ITEM):,} more", text)


def without_marks(text: str) -> str:
    return text.replace(_ITEM, "").replace(_END, "")


def listing(names: Iterable[str]) -> str:
    """Join names in sorted order, as `a`, `a and b`, or `a, b, c and 4 more`."""
    ordered = sorted(set(names))
    if len(ordered) > _MAX_NAMES + 1:
        return some(ordered, _MAX_NAMES)
    return joined(ordered)


def joined(items: Sequence[str]) -> str:
    *first, last = items
    if not first:
        return last
    return f"{', '.join(first)} and {last}"


def size(number: float) -> str:
    if number < 1024:
        return f"{number:.0f} B"
    for unit in ("KiB", "MiB", "GiB"):
        number /= 1024
        if number < 1024:
            return f"{number:.1f} {unit}"
    return f"{number / 1024:,.2f} TiB"
