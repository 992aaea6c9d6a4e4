"""Tidying SQL without changing what it means, and only on the lines that a change has touched.

sqlfluff's other fixes can break a model: it deletes an alias that only an incremental run uses.
So only its layout and keyword-case fixes are tried, and each is kept only if the canonical code
stays the same.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from sqlfluff.core import Linter
from sqlfluff.core.rules import RulePack

from ciguard.canonical.code import Prints, canonical_code
from ciguard.lint.diffing import cosmetic_edits, folded_words, unchanged_lines, words_and_gaps
from ciguard.lint.templating import SqlFile, plain_text
from ciguard.workspace.files import write_atomically

# This bounds the search in a file where next to nothing can be proved harmless.
_MAX_PROOFS = 500
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def is_formatting_rule(code: str) -> bool:
    """Whether a rule is about layout, Jinja's padding, or the case of keywords and literals."""
    return code.startswith("LT") or code in ("JJ01", "CP01", "CP04")


def fixed_by_sqlfluff(sql_file: SqlFile) -> str:
    """The text after sqlfluff's formatting fixes, or as it was if sqlfluff cannot parse it."""
    enabled = sql_file.settings.rules
    rules = [rule for rule in enabled.rules if is_formatting_rule(rule.code)]
    try:
        parsed = Linter.parse_rendered(sql_file.rendered)
        # In SQL that sqlfluff cannot parse, it cannot tell a keyword from a name.
        root = parsed.root_variant()
        if root is None or root.violations():
            return sql_file.rendered.source_str
        linted = Linter.lint_parsed(parsed, RulePack(rules, enabled.reference_map), fix=True)
    except RecursionError:
        return sql_file.rendered.source_str
    return linted.fix_string()[0]


def format_file(
    sql_file: SqlFile, root: Path, adapter: str, prints: Prints, base_text: str | None = None
) -> bool:
    """Tidy the file in place, but for the lines that `base_text` has. Tell whether it changed."""
    fixed = fixed_by_sqlfluff(sql_file)
    if fixed == sql_file.rendered.source_str:
        return False
    # The file keeps its line endings and its byte order mark.
    text = sql_file.content.decode("utf-8-sig")
    is_mostly_crlf = 2 * text.count("\r\n") > text.count("\n")
    if is_mostly_crlf:
        fixed = fixed.replace("\n", "\r\n")
    if base_text:
        untouched = unchanged_lines(plain_text(base_text), sql_file.rendered.source_str)
        fixed, _ = confine(text, fixed, untouched)

    def meaning(code: str) -> str:
        return canonical_code(code, "sql", adapter, prints)

    original = meaning(text)
    # The canonical code leaves out comments, which must not be lost either.
    if meaning(fixed) != original or Counter(folded_words(fixed)) != Counter(folded_words(text)):
        fixed = _harmless_part(text, fixed, lambda code: meaning(code) == original)
    path = root / sql_file.node.path
    # The user may have saved an edit in the meantime, which must not be lost.
    if fixed == text or path.read_bytes() != sql_file.content:
        return False
    byte_order_mark = sql_file.content.removesuffix(text.encode())
    write_atomically(path, byte_order_mark + fixed.encode())
    return True


def _harmless_part(text: str, fixed: str, is_harmless: Callable[[str], bool]) -> str:
    """Try the edits in ever smaller groups, and keep each group that proves harmless."""
    kept = words_and_gaps(text)
    groups = deque([cosmetic_edits(kept, words_and_gaps(fixed))])
    for _ in range(_MAX_PROOFS):
        if not groups:
            break
        group, trial = groups.popleft(), kept.copy()
        for position, new_text in group:
            trial[position] = new_text
        if is_harmless("".join(trial)):
            kept = trial
        elif len(group) > 1:
            middle = len(group) // 2
            groups += [group[:middle], group[middle:]]
    return "".join(kept)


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


def confine(text: str, formatted: str, untouched: Set[int]) -> tuple[str, set[int]]:
    """Take from the formatted text what leaves the lines with these numbers as they are.

    Also give the lines that the formatter would change, but only together with untouched ones.
    """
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
    return "".join(lines), held_back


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
