"""The tables that a model's own text names."""

import re
from collections.abc import Iterator

from jinja2 import nodes
from sqlglot import exp
from sqlglot.errors import SqlglotError

from ciguard.columns.lineage import parse_query
from ciguard.jinja.outline import RELATION, Part, outline, paths
from ciguard.jinja.parsing import called_name, parse
from ciguard.jinja.text import blanked, without_refs

# This name stands in the SQL for what a Jinja expression gives, and the next for a macro's call.
_HOLE = "ciguard_jinja"
_MACRO_HOLE = f"{_HOLE}_macro"
_MACRO_ON_ITS_OWN_LINE = re.compile(rf"^[ \t]*{_MACRO_HOLE}[ \t]*,?[ \t\r]*$", re.MULTILINE)
_JINJA_EXPRESSION = r"(?:\{\{(?:(?!\}\}).)*\}\})"
_DOT_BETWEEN_QUOTES = r"""["`\]]?\s*\.\s*["`\[]?"""
_SYSTEM = re.compile(r"(information_schema|pg_catalog|sys|system|dual|(pg|sv[vl]|st[vl])_.*)", re.I)


def written_tables(code: str, adapter: str, compiled: str | None) -> dict[str, int] | None:
    """The line of each table that the code reads by name.

    The result is None if neither the code nor its compiled form can be parsed.
    """
    queries = _queries(code, adapter, compiled)
    if queries is None:
        return None
    text = without_refs(blanked(code, adapter, "comment"))
    found = {}
    for query in queries:
        for parts in _tables(query):
            # A compiled `ref()` is not in the text, and neither is what a macro wrote.
            if match := _search(text, parts):
                name = re.sub(r"[\"`\[\]']", "", match["name"])
                found[name] = code.count("\n", 0, match.start("name")) + 1
    return found


def _queries(code: str, adapter: str, compiled: str | None) -> list[exp.Expr] | None:
    """The parsed sketches of the code. The compiled SQL stands in for any that does not parse."""
    parsed = [_parsed(sketch, adapter) for sketch in _sketches(code)]
    queries = [query for query in parsed if query is not None]
    if queries and len(queries) == len(parsed):
        return queries
    if not compiled:
        return None
    compiled_query = _parsed(compiled, adapter)
    if compiled_query is None:
        return None
    return [*queries, compiled_query]


def _parsed(sql: str, adapter: str) -> exp.Expr | None:
    # A macro on a line of its own may be a whole clause, which no name can stand for.
    without_lone_macros = _MACRO_ON_ITS_OWN_LINE.sub("", sql)
    for text in dict.fromkeys([sql, without_lone_macros]):
        try:
            return parse_query(text, adapter)
        except (SqlglotError, RecursionError):
            continue
    if re.search(r"\b(from|join)\b", blanked(sql, adapter, "comment"), re.IGNORECASE):
        return None
    # Without `from` or `join` it reads no table, whatever else it says.
    return parse_query("select 1", adapter)


def _sketches(code: str) -> list[str]:
    """The SQL on each path through the template, with holes for its tags."""
    statements = parse(code)
    if statements is None:
        return []
    sketches = ["".join(map(_sketched, outline(path))) for path in paths(statements)]
    return list(dict.fromkeys(sketches))


def _sketched(part: Part) -> str:
    text, tag = part
    if tag is None:
        return text
    if isinstance(tag, nodes.Const):
        return str(tag.value)
    if text == RELATION or not isinstance(tag, nodes.Call):
        return _HOLE
    return "" if called_name(tag) == "config" else _MACRO_HOLE


def _tables(query: exp.Expr) -> Iterator[list[str]]:
    """The parts of each table's name, without CTEs, table functions, holes and system catalogs."""
    ctes = {cte.alias.lower() for cte in query.find_all(exp.CTE)}
    for table in query.find_all(exp.Table):
        parts = [part.name for part in table.parts]
        if not isinstance(table.this, exp.Identifier | exp.Dot) or _HOLE in parts[-1].lower():
            continue
        is_cte = len(parts) == 1 and parts[0].lower() in ctes
        if not is_cte and not any(map(_SYSTEM.fullmatch, parts[-2:])):
            yield parts


def _search(text: str, parts: list[str]) -> re.Match[str] | None:
    """Finds a table's name in the code: after `from` or `join` if it stands there, or anywhere."""
    name = _DOT_BETWEEN_QUOTES.join(_pattern_of(part) for part in parts)
    pattern = re.compile(rf"(?<![\w.])(?P<name>{name})(?![\w.])", re.IGNORECASE)
    for match in pattern.finditer(text):
        if re.search(r"(from|join)\W*$", text[: match.start()], re.IGNORECASE):
            return match
    return pattern.search(text)


def _pattern_of(part: str) -> str:
    """A pattern for one part of a table's name, in which a hole matches any `{{ ... }}`."""
    pieces = re.split(f"{_MACRO_HOLE}|{_HOLE}", part, flags=re.IGNORECASE)
    return _JINJA_EXPRESSION.join(map(re.escape, pieces))
