"""How the assignments and CTEs of a template, and the macros it calls, depend on each other."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from jinja2 import nodes

from ciguard.jinja.outline import MARKER, RELATION, outline
from ciguard.jinja.parsing import callee_name, descendants, parse
from ciguard.jinja.reads import reads_of_tree
from ciguard.jinja.text import blanked
from ciguard.model.dialects import sqlglot_dialect
from ciguard.model.graph import reachable
from ciguard.model.project import Macro
from ciguard.sql.lexer import ends_open, tokens_of

_BEFORE_QUERY = ("not", "materialized")
# A filter gives other rows before these words than after them.
_COMBINING = ("over", "group", "distinct", "qualify", "union", "limit")
_ASSIGNMENTS = (nodes.Assign, nodes.AssignBlock, nodes.ExprStmt)
# All of a project's targets have one type, so a branch on it is the same in production.
_TARGET_TYPE = re.compile(r"""\btarget(?:\.type\b|\[['"]type['"]\]|\.get\(['"]type['"]\))""")


def tree_of(text: str) -> nodes.Template:
    """Parse a template. One that cannot be parsed is a single tag that names all its words."""
    text = _TARGET_TYPE.sub("target__type", text)
    statements = parse(text)
    if statements is None:
        names = [nodes.Name(word, "load") for word in re.findall(r"\w+", text)]
        return nodes.Template([nodes.Output([nodes.List([nodes.Const(text), *names])])])
    return nodes.Template(list(statements))


def names_in(*parts: nodes.Node) -> set[str]:
    """The variables, macros and attributes that these parts of a template name."""
    names = set()
    for part in descendants(parts):
        if isinstance(part, nodes.Name | nodes.NSRef):
            names.add(part.name)
        elif isinstance(part, nodes.Getattr):
            names.add(part.attr)
    return names


def _assigned_names(statement: nodes.Node) -> set[str]:
    """The variables that a `set` binds, or that a `do` may alter, as in `do items.append(1)`."""
    match statement:
        case nodes.Assign() | nodes.AssignBlock():
            return names_in(statement.target)
        case nodes.ExprStmt(node=nodes.Call(node=nodes.Getattr(node=nodes.Name(name=name)))):
            return {name}
    return set()


def _assignments(statements: Iterable[nodes.Node]) -> list[nodes.Node]:
    return [part for part in descendants(statements) if isinstance(part, _ASSIGNMENTS)]


def assignments_behind(statements: Iterable[nodes.Node], names: Set[str]) -> list[nodes.Node]:
    """The assignments of a template on which these variables depend."""
    assignments = _assignments(statements)
    wanted = _spread(names, [(_assigned_names(part), names_in(part)) for part in assignments])
    return [part for part in assignments if _assigned_names(part) & wanted]


def names_derived_from(statements: Sequence[nodes.Node], names: Set[str]) -> set[str]:
    """These names, and the variables of a template that depend on them."""
    links = [(names_in(part), _assigned_names(part)) for part in _assignments(statements)]
    for part in descendants(statements):
        if isinstance(part, nodes.If):
            tests = names_in(*tests_of(part))
            links += [(tests, _assigned_names(inner)) for inner in _assignments([part])]
    return _spread(names, links)


def tests_of(branching: nodes.If) -> list[nodes.Node]:
    return [branching.test, *(branch.test for branch in branching.elif_)]


def with_callers(macros: Iterable[Macro], names: Set[str]) -> set[str]:
    """These names, and those of the macros that use them, directly or not."""
    links = []
    for macro in macros:
        tree = tree_of(macro.code)
        used = reads_of_tree(tree.body).words | names_in(tree)
        # A dispatched macro is called without its adapter's prefix.
        links.append((used, {macro.name, macro.dispatched_name}))
    return _spread(names, links)


def _spread(names: Set[str], links: Iterable[tuple[set[str], set[str]]]) -> set[str]:
    """These names and all they lead to. Each name on a link's left leads to those on its right."""
    edges: dict[str, set[str]] = defaultdict(set)
    for sources, results in links:
        for source in sources:
            edges[source] |= results
    return reachable(names, edges.__getitem__)


@dataclass
class Cte:
    """A first run may render a CTE that only a later one reads."""

    # This is None where the name cannot be told, so that anything may read it.
    name: str | None
    # These are its SQL and the Jinja in it.
    parts: list[nodes.Node]

    def is_named_in(self, sql: str) -> bool:
        if self.name is None:
            return True
        # A name before a dot only qualifies a column.
        pattern = rf"""(?<![\w.]){re.escape(self.name)}(?!\w|["`]?\.)"""
        return re.search(pattern, sql, re.IGNORECASE) is not None


def ctes_in(statements: Sequence[nodes.Node], adapter: str) -> list[Cte]:
    """List the CTEs of some templates, with those in their macros and `set` blocks.

    A template with all its branches is no SQL that a parser takes, so this goes by tokens.
    """
    ctes: list[Cte] = []
    for part in descendants(statements):
        if isinstance(part, nodes.Template | nodes.AssignBlock | nodes.CallBlock):
            ctes += _defined_by(part.body, adapter)
        elif isinstance(part, nodes.Macro):
            for cte in _defined_by(part.body, adapter):
                # The macro's arguments go into its CTEs.
                calls = _calls_of(part.name.rpartition("__")[2], statements)
                ctes.append(Cte(cte.name, [*cte.parts, *calls]))
    return ctes


def aliases_in(tree: nodes.Template, adapter: str) -> Iterator[tuple[str, list[nodes.Node]]]:
    """Yield each name that a select list gives with `as`, and the SQL and Jinja of its entry."""
    tokens = _Tokens(tree.body, adapter)
    words = [word.lower() for word in tokens.words]
    for position, word in enumerate(words):
        if word != "as" or words[position + 1] == "(":
            continue
        start = tokens.before(position, ("(", ",", "select", "from", "join"))
        if words[start] in (",", "select"):
            yield words[position + 1].strip('"`'), tokens.parts(start + 1, position + 2)


def places_of(
    tree: nodes.Template, names: Set[str], adapter: str
) -> tuple[list[str], list[tuple[int, int]]]:
    """Say where in its SQL a template has the tags that use these names.

    The landmarks are its relations and the words that combine rows. A tag's place is how many of
    each come after it. A word in the tag's own `select` counts too, since it acts after `where`.
    """
    tokens = _Tokens(tree.body, adapter)
    words = [word.lower() for word in tokens.words]
    selects = {}
    for position, word in enumerate(words):
        if word in _COMBINING:
            selects[position] = tokens.before(position, ("select",))
    places = []
    for position, word in enumerate(words):
        if MARKER.search(word) and names_in(*tokens.parts(position, position + 1)) & names:
            own = tokens.before(position, ("select",))
            combining = sum(at > position or select == own for at, select in selects.items())
            places.append((combining, words[position:].count(RELATION)))
    return sorted(word for word in words if word in (*_COMBINING, RELATION)), places


def sql_in(parts: Sequence[nodes.Node], adapter: str) -> str:
    """Give all the text that these parts may print, without SQL's comments."""
    relations = [*_calls_of("ref", parts), *_calls_of("source", parts)]
    ignored = {id(part) for part in descendants(relations)}
    texts = []
    for part in parts:
        pieces = []
        for inner in descendants([part]):
            if isinstance(inner, nodes.TemplateData):
                pieces.append(inner.data)
            elif isinstance(inner, nodes.Const) and id(inner) not in ignored:
                texts.append(str(inner.value))
        texts.append(blanked(" ".join(pieces), adapter, "comment"))
    return " ".join(texts)


def _calls_of(name: str, parts: Sequence[nodes.Node]) -> Iterator[nodes.Node]:
    for part in descendants(parts):
        if isinstance(part, nodes.Call) and callee_name(part) == name:
            yield part


class _Tokens:
    """The words of a template's SQL in all its branches, with markers in the place of its tags."""

    def __init__(self, body: list[nodes.Node], adapter: str) -> None:
        dialect = sqlglot_dialect(adapter)
        outlined = list(outline(body))
        self._text = "".join(text for text, _ in outlined)
        self._tags = [tag for text, tag in outlined if text and tag is not None]
        self.ends_open = ends_open(self._text, dialect)
        # An empty word at each end stops whatever looks behind or ahead.
        tokens = [(0, ""), *tokens_of(self._text, dialect), (len(self._text), "")]
        self._offsets = [offset for offset, _ in tokens]
        self.words = [word for _, word in tokens]
        self.closings = _closing_brackets(self.words)
        self.openings = {closing: opening for opening, closing in self.closings.items()}

    def before(self, position: int, words: Sequence[str]) -> int:
        """Where the nearest of these words is, or 0. Closed brackets are passed over."""
        while position > 0 and self.words[position].lower() not in words:
            position = self.openings.get(position, position) - 1
        return position

    def parts(self, start: int, end: int) -> list[nodes.Node]:
        """The SQL of the words from `start` to before `end`, and the Jinja among them."""
        end = min(end, len(self.words) - 1)
        parts: list[nodes.Node] = [nodes.TemplateData(" ".join(self.words[start:end]))]
        first_tag = len(MARKER.findall(self._text, 0, self._offsets[start]))
        end_tag = len(MARKER.findall(self._text, 0, self._offsets[end]))
        for tag in self._tags[first_tag:end_tag]:
            items = tag if isinstance(tag, tuple) else [tag]
            parts += [item for item in items if isinstance(item, nodes.Node)]
        return parts


def _defined_by(body: list[nodes.Node], adapter: str) -> Iterator[Cte]:
    tokens = _Tokens(body, adapter)
    if tokens.ends_open:
        yield Cte(None, body)
        return
    words = tokens.words
    for position, word in enumerate(words):
        if word.lower() != "as":
            continue
        query = position + 1
        while words[query].lower() in _BEFORE_QUERY:
            query += 1
        if words[query] != "(":
            continue
        # A list of columns may stand between the name and `as`.
        start = tokens.openings.get(position - 1, position) - 1
        parts = tokens.parts(start, tokens.closings.get(query, -1))
        name = None if MARKER.search(words[start]) else words[start].strip('"`')
        yield Cte(name, parts)


def _closing_brackets(words: Sequence[str]) -> dict[int, int]:
    """Give the position of each opening bracket's partner."""
    closings, unclosed = {}, []
    for position, word in enumerate(words):
        if word == "(":
            unclosed.append(position)
        elif word == ")" and unclosed:
            closings[unclosed.pop()] = position
    return closings
