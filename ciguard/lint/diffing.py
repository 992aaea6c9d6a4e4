"""What two versions of a SQL file have in common."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import Match, SequenceMatcher

_WORD = re.compile(r"(\w+|\S)")
# difflib is quick enough while the product of the two lengths is at most this.
_SMALL = 10_000
# A pair is an item's position in the old sequence and in the new one.
_Pair = tuple[int, int]


def folded_words(text: str) -> list[str]:
    """What is left of a text without its spacing and its letter case."""
    return [word.lower() for word in _WORD.findall(text)]


def unchanged_lines(before: str, after: str) -> set[int]:
    """The numbers of the lines of `after` that `before` has too."""
    old_lines = before.split("\n") if before else []
    numbers: set[int] = set()
    for _, start, size in common_runs(old_lines, after.split("\n")):
        numbers.update(range(start + 1, start + size + 1))
    return numbers


def lines_with_same_words(before: str, after: str) -> set[int]:
    """The numbers of the lines of `after` that were at most respaced, rewrapped or recased."""
    # For each word of `after` that `before` has too, this says where its run of such words ends.
    run_ends = {}
    for _, start, size in common_runs(folded_words(before), folded_words(after)):
        for position in range(start, start + size):
            run_ends[position] = start + size

    numbers = set()
    line_start = 0
    for number, line in enumerate(after.split("\n"), start=1):
        line_end = line_start + len(folded_words(line))
        if line_start < line_end <= run_ends.get(line_start, 0):
            numbers.add(number)
        line_start = line_end
    return numbers


def words_and_gaps(text: str) -> list[str]:
    """Words and gaps by turns. An empty word at either end makes the outer gaps count."""
    return ["", *_WORD.split(text), ""]


def cosmetic_edits(before: list[str], after: list[str]) -> list[tuple[int, str]]:
    """Each of the `words_and_gaps` that was only respaced or recased: its position and new text.

    Words that were added, removed or moved are left out, so no subset of these loses a word.
    """
    old_words, new_words = list(map(str.lower, before[::2])), list(map(str.lower, after[::2]))
    edits = []
    for old_first, new_first, size in common_runs(old_words, new_words):
        for offset in range(2 * size - 1):
            position, new_text = 2 * old_first + offset, after[2 * new_first + offset]
            if before[position] != new_text:
                edits.append((position, new_text))
    return edits


def common_runs(before: Sequence[str], after: Sequence[str]) -> list[Match]:
    """List the stretches that both have, each as its start in either sequence and its length.

    difflib is cubic on repetitive text. So long sequences are first cut apart at their rarest
    common items, as in a patience diff, and difflib gets only the pieces between those.
    """
    runs: list[Match] = []
    next_pair = None
    for old, new in sorted(_pairs(before, after)):
        if (old, new) == next_pair:
            runs[-1] = runs[-1]._replace(size=runs[-1].size + 1)
        else:
            runs.append(Match(old, new, 1))
        next_pair = old + 1, new + 1
    return runs


def _pairs(before: Sequence[str], after: Sequence[str]) -> Iterator[_Pair]:
    """Yield the equal items that are matched, in no order."""
    pieces = [(range(len(before)), range(len(after)))]
    while pieces:
        old, new = pieces.pop()
        if len(old) * len(new) <= _SMALL:
            texts = before[old.start : old.stop], after[new.start : new.stop]
            matcher = SequenceMatcher(None, *texts, autojunk=False)
            for old_first, new_first, size in matcher.get_matching_blocks():
                yield from zip(old[old_first:][:size], new[new_first:][:size], strict=True)
            continue
        anchors = _equal_ends(before, after, old, new) or _rarest(before, after, old, new)
        if not anchors:
            continue
        yield from anchors
        old_start, new_start = old.start, new.start
        for old_stop, new_stop in (*anchors, (old.stop, new.stop)):
            if old_start < old_stop and new_start < new_stop:
                pieces.append((range(old_start, old_stop), range(new_start, new_stop)))
            old_start, new_start = old_stop + 1, new_stop + 1


def _equal_ends(before: Sequence[str], after: Sequence[str], old: range, new: range) -> list[_Pair]:
    """Pair the items with which both pieces start, or else those with which they end."""
    for direction in (1, -1):
        pairs = []
        for pair in zip(old[::direction], new[::direction], strict=False):
            if before[pair[0]] != after[pair[1]]:
                break
            pairs.append(pair)
        if pairs:
            return sorted(pairs)
    return []


def _rarest(before: Sequence[str], after: Sequence[str], old: range, new: range) -> list[_Pair]:
    """Pair the common items that occur least often, as far as they are in the same order."""
    old_places, new_places = _places(before, old), _places(after, new)
    counts = {}
    for item in old_places.keys() & new_places.keys():
        counts[item] = max(len(old_places[item]), len(new_places[item]))
    fewest = min(counts.values(), default=0)
    pairs: list[_Pair] = []
    for item, count in counts.items():
        if count == fewest:
            pairs += zip(old_places[item], new_places[item], strict=False)
    return _longest_rising(sorted(pairs))


def _places(items: Sequence[str], positions: range) -> dict[str, list[int]]:
    places = defaultdict(list)
    for position in positions:
        places[items[position]].append(position)
    return places


def _longest_rising(pairs: Iterable[_Pair]) -> list[_Pair]:
    """Of pairs that are sorted by their old position, keep the most whose new one rises too."""
    # For each length, this is the pair that ends a chain of that length at the lowest position.
    ends: list[_Pair] = []
    previous: dict[_Pair, _Pair] = {}
    for pair in pairs:
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        if length:
            previous[pair] = ends[length - 1]
        ends[length : length + 1] = [pair]
    chain = ends[-1:]
    while chain and chain[-1] in previous:
        chain.append(previous[chain[-1]])
    return chain[::-1]
