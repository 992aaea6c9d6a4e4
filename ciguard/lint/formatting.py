"""Tidying SQL without changing what it means.

sqlfluff's other fixes can break a model: it deletes an alias that only an incremental run uses.
So only its layout and keyword-case fixes are tried, and each is kept only if the canonical code
stays the same.
"""

from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path

from sqlfluff.core import Linter
from sqlfluff.core.rules import RulePack

from ciguard.canonical.code import Prints, canonical_code
from ciguard.lint.confining import confine
from ciguard.lint.diffing import (
    Replacement,
    apply_replacements,
    cosmetic_edits,
    folded_words,
    unchanged_lines,
)
from ciguard.lint.templating import SqlFile, plain_text
from ciguard.workspace.files import write_atomically

# This bounds the search in a file where next to nothing can be proved harmless.
_MAX_PROOFS = 500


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
    content = _formatted(sql_file, adapter, prints, base_text)
    if content == sql_file.content:
        return False
    path = root / sql_file.node.path
    if path.read_bytes() != sql_file.content:
        # The user has saved an edit in the meantime, which must not be lost.
        return False
    write_atomically(path, content)
    return True


def _formatted(sql_file: SqlFile, adapter: str, prints: Prints, base_text: str | None) -> bytes:
    """The file's tidied content, with the byte order mark and the line endings that it had."""
    fixed = fixed_by_sqlfluff(sql_file)
    if fixed == sql_file.rendered.source_str:
        return sql_file.content
    text = sql_file.content.decode("utf-8-sig")
    is_mostly_crlf = 2 * text.count("\r\n") > text.count("\n")
    if is_mostly_crlf:
        fixed = fixed.replace("\n", "\r\n")
    if base_text:
        untouched = unchanged_lines(plain_text(base_text), sql_file.rendered.source_str)
        fixed = confine(text, fixed, untouched).text

    def meaning(code: str) -> str:
        return canonical_code(code, "sql", adapter, prints)

    original = meaning(text)
    # The canonical code leaves out comments, which must not be lost either.
    if meaning(fixed) != original or Counter(folded_words(fixed)) != Counter(folded_words(text)):
        fixed = _harmless_part(text, fixed, lambda code: meaning(code) == original)
    byte_order_mark = sql_file.content.removesuffix(text.encode())
    return byte_order_mark + fixed.encode()


def _harmless_part(text: str, fixed: str, is_harmless: Callable[[str], bool]) -> str:
    """Try the edits in ever smaller groups, and keep each group that proves harmless."""
    kept: list[Replacement] = []
    groups = deque([cosmetic_edits(text, fixed)])
    for _ in range(_MAX_PROOFS):
        if not groups:
            break
        group = groups.popleft()
        trial = sorted(kept + group, key=lambda edit: (edit.start, edit.end))
        if is_harmless(apply_replacements(text, trial)):
            kept = trial
        elif len(group) > 1:
            middle = len(group) // 2
            groups += [group[:middle], group[middle:]]
    return apply_replacements(text, kept)
