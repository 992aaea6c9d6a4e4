"""The largest and the deepest code that ciguard reads. Seeds and data files have no limit."""

import re

from ciguard.model.errors import CiguardError

MAX_CODE_CHARACTERS = 5_000_000
MAX_JINJA_DEPTH = 50

_TAG = re.compile(r"\{#.*?(?:#\}|\Z)|\{\{.*?(?:\}\}|\Z)|\{%.*?(?:%\}|\Z)", re.DOTALL)
_BLOCK = re.compile(r"\{%[-+]?\s*(end)?(?:if|for|macro|call|filter|with)\b")
_BRACKET_OR_STRING = re.compile(r"""[()\[\]]|'[^']*'|"[^"]*\"""")


def check_code(code: str, name: str) -> None:
    """Refuse, at the cost of one pass over the text, what would take minutes or the whole stack."""
    if len(code) > MAX_CODE_CHARACTERS:
        raise CiguardError(
            f"{name} has {len(code):,} characters, and the limit is {MAX_CODE_CHARACTERS:,}.",
            "Move its data to a seed, or split it.",
        )
    if _depth(code) > MAX_JINJA_DEPTH:
        raise CiguardError(
            f"{name} nests Jinja blocks or brackets more than {MAX_JINJA_DEPTH} deep.",
            "Move the inner part to a macro.",
        )


def _depth(code: str) -> int:
    """Measure how deep Jinja's blocks nest, or the brackets within one tag if those go deeper."""
    deepest = open_blocks = 0
    for tag in _TAG.findall(code):
        if tag.startswith("{#"):
            continue
        if block := _BLOCK.match(tag):
            is_end = block[1] is not None
            open_blocks += -1 if is_end else 1
        deepest = max(deepest, open_blocks, _bracket_depth(tag))
    return deepest


def _bracket_depth(tag: str) -> int:
    deepest = depth = 0
    for mark in _BRACKET_OR_STRING.findall(tag):
        if mark in ("(", "["):
            depth += 1
            deepest = max(deepest, depth)
        elif mark in (")", "]"):
            depth -= 1
    return deepest
