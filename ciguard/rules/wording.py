"""Pieces of sentences."""

from collections.abc import Sequence

_SHOWN = 5


def listing(names: Sequence[str]) -> str:
    """`a`, `a and b`, or the first few and how many more."""
    if len(names) > _SHOWN + 1:
        names = [*names[:_SHOWN], f"{len(names) - _SHOWN} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
