"""Tells apart the comments, strings and tags in a file, where SQL and Jinja are mixed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal

from jinja2 import TemplateSyntaxError

from ciguard.jinja.parsing import ENVIRONMENT
from ciguard.model.dialects import sqlglot_dialect
from ciguard.sql.lexer import ends_open, lexemes

# A "comment" is SQL's or Jinja's, a "string" is SQL's, and a "name" is one in quotes.
# The kinds overlap: a tag may lie in a string or a comment, and a "tag string" lies in a tag.
Kind = Literal["comment", "string", "name", "tag", "tag string"]

_REF_OR_SOURCE = re.compile(r"\b(?:ref|source)\s*\([^()]*\)")


def blanked(code: str, adapter: str, *kinds: Kind) -> str:
    """Give the code with spaces over its parts of these kinds. Offsets and lines stay the same."""
    return with_spaces(code, spans(code, adapter, *kinds))


def spans(code: str, adapter: str, *kinds: Kind) -> list[slice]:
    return [span for kind, span in _parts(code, sqlglot_dialect(adapter)) if kind in kinds]


def with_spaces(code: str, covered: Iterable[slice]) -> str:
    characters = list(code)
    for span in covered:
        characters[span] = re.sub(r"\S", " ", code[span])
    return "".join(characters)


def without_refs(code: str) -> str:
    """Give the code with spaces over its `ref()`s and `source()`s."""
    return with_spaces(code, (slice(*call.span()) for call in _REF_OR_SOURCE.finditer(code)))


@lru_cache(maxsize=256)
def _parts(code: str, dialect: str | None) -> list[tuple[Kind, slice]]:
    parts = list(_jinja_parts(code))
    sql = with_spaces(code, (span for _, span in parts))
    # Branches can leave a quote without its partner. Then it is not known what the quotes hold.
    if not ends_open(sql, dialect):
        for kind, offset, text in lexemes(sql, dialect):
            if kind != "bare":
                parts.append((kind, slice(offset, offset + len(text))))
    return parts


def _jinja_parts(code: str) -> Iterator[tuple[Kind, slice]]:
    # Jinja's lexer rewrites line ends and drops spaces, so each token is looked up in the text.
    code = code.replace("\r", " ")
    tag_start = end = 0
    with suppress(TemplateSyntaxError):
        for _, kind, text in ENVIRONMENT.lex(code):
            start = code.index(text, end)
            end = start + len(text)
            if kind in ("raw_begin", "raw_end"):
                yield "tag", slice(start, end)
            elif kind.endswith("_begin"):
                tag_start = start
            elif kind.endswith("_end"):
                # The token takes in the spaces that `-%}` strips.
                tag = slice(tag_start, start + len(text.rstrip()))
                yield "comment" if kind == "comment_end" else "tag", tag
            elif kind == "string":
                yield "tag string", slice(start, end)
