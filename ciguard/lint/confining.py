"""Confines a formatter's work to the lines that a change has touched."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from ciguard.lint.diffing import folded_words

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


@dataclass(frozen=True)
class Confined:
    text: str
    # The formatter would change these lines, but only together with untouched ones.
    held_back: set[int]


@dataclass(frozen=True)
class _Block:
    """The fewest whole lines that have the same words before and after formatting."""

    # The numbers of the lines of `before`. There are none where blank lines are put in.
    numbers: range
    before: Sequence[str]
    after: Sequence[str]

    @property
    def has_words(self) -> bool:
        return bool(self.before and self.after and self.before[0].strip())

    @property
    def is_reindented(self) -> bool:
        return _indent(self.before[0]) != _indent(self.after[0])


def confine(text: str, formatted: str, untouched: Set[int]) -> Confined:
    """Take from the formatted text what leaves the lines with these numbers as they are."""
    blocks = list(_blocks(_LINE.findall(text), _LINE.findall(formatted)))
    lines: list[str] = []
    held_back: set[int] = set()
    for position, block in enumerate(blocks):
        if not _may_change(block, untouched):
            taken = block.before
        elif block.has_words and _follows_old_indentation(blocks, position, untouched):
            taken = _with_own_indentation(block)
        else:
            taken = block.after
        if taken == block.before != block.after:
            held_back.update(block.numbers)
        lines += taken
    return Confined("".join(lines), held_back)


def _may_change(block: _Block, untouched: Set[int]) -> bool:
    if block.has_words:
        return untouched.isdisjoint(block.numbers)
    # A blank line is put in beside a touched line, and taken out where the change has added one.
    numbers = block.numbers or (block.numbers.start - 1, block.numbers.start)
    return any(number not in untouched for number in numbers)


def _follows_old_indentation(blocks: Sequence[_Block], position: int, untouched: Set[int]) -> bool:
    """Whether the nearest untouched line, above or below, would be indented anew as well.

    To move the touched line alone would then put it out of line with its neighbours.
    """
    for neighbours in (range(position - 1, -1, -1), range(position + 1, len(blocks))):
        for index in neighbours:
            neighbour = blocks[index]
            if neighbour.has_words and neighbour.numbers.start in untouched:
                if neighbour.is_reindented:
                    return True
                break
    return False


def _with_own_indentation(block: _Block) -> list[str]:
    own, given = _indent(block.before[0]), _indent(block.after[0])
    return [own + line.removeprefix(given) if line.strip() else line for line in block.after]


def _indent(line: str) -> str:
    return line.removesuffix(line.lstrip(" \t"))


def _blocks(before: Sequence[str], after: Sequence[str]) -> Iterator[_Block]:
    """Cut both texts into blocks. A run of blank lines is a block of its own."""
    old = new = 0
    while old < len(before) or new < len(after):
        old_end, new_end = _end_of_blanks(before, old), _end_of_blanks(after, new)
        if (old_end, new_end) == (old, new):
            old_end, new_end = _end_of_same_words(before, old, after, new)
        yield _Block(range(old + 1, old_end + 1), before[old:old_end], after[new:new_end])
        old, new = old_end, new_end


def _end_of_blanks(lines: Sequence[str], start: int) -> int:
    end = start
    while end < len(lines) and not lines[end].strip():
        end += 1
    return end


def _end_of_same_words(
    before: Sequence[str], old: int, after: Sequence[str], new: int
) -> tuple[int, int]:
    """Go on in both texts to where they have had the same words. A comment may have moved."""
    old_words: Counter[str] = Counter()
    new_words: Counter[str] = Counter()
    while not old_words or old_words != new_words:
        if old < len(before) and old_words.total() <= new_words.total():
            old_words.update(folded_words(before[old]))
            old += 1
        elif new < len(after):
            new_words.update(folded_words(after[new]))
            new += 1
        else:
            return len(before), len(after)
    return old, new
