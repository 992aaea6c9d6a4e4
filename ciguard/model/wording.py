"""Numbers and lists, as people read them."""

from collections.abc import Iterable, Sequence

TIB = 2**40
_MAX_NAMES = 3


def count(number: int, noun: str) -> str:
    """Give a number with its noun, as in `1 model` or `1,200 models`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def some(items: Sequence[str], limit: int) -> str:
    """List the first few items and count the others, as in `a, b and 3 more`."""
    if len(items) <= limit + 1:
        return ", ".join(items)
    return f"{', '.join(items[:limit])} and {len(items) - limit:,} more"


def listing(names: Iterable[str]) -> str:
    """Join names in sorted order, as `a`, `a and b`, or `a, b, c and 4 more`."""
    ordered = sorted(set(names))
    if len(ordered) > _MAX_NAMES + 1:
        ordered = [*ordered[:_MAX_NAMES], f"{len(ordered) - _MAX_NAMES} more"]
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
