"""Finds the models that may make their columns from rows. To take too many only hides more."""

import re
from functools import cache, cached_property

from ciguard.jinja.definitions import WORD, Definitions
from ciguard.jinja.text import blanked, spans
from ciguard.model.graph import with_descendants
from ciguard.model.project import Node, Project

# These are the ways in which a template gets hold of rows, or of a macro that it does not name.
_FETCHERS = ("run_query", "load_result", "load_agate_table", "add_query", "get_partitions_metadata")
_LOOKUPS = ("context[", "context.get(", "adapter[", "adapter.get(")
READS_ROWS = re.compile(
    rf"\b({'|'.join(_FETCHERS)})\b|\.execute\s*\(|\b({'|'.join(map(re.escape, _LOOKUPS))})"
)
# With these calls, the warehouse itself makes SQL or names out of rows.
ROWS_BECOME_SQL = re.compile(
    r"\b(getvariable|query|query_table)\s*\(|\bexecute\s+immediate\b", re.IGNORECASE
)
# A macro called `pivot` is given its values, so what counts is where those come from.
PIVOT = re.compile(r"(?<![\w.])(?<!macro )pivot(_wider)?\b", re.IGNORECASE)
# All that those three patterns match has one of these in it. A plain search is many times faster.
_SIGNS = (*_FETCHERS, *_LOOKUPS, ".execute", "getvariable", "query", "immediate", "pivot")
_LONE_WORD_IN_QUOTES = re.compile(r"""(['"])\w+\1""")


class Pivots:
    def __init__(self, project: Project) -> None:
        self._project = project

    @cached_property
    def own(self) -> set[str]:
        """The ids of the nodes whose own code may do so."""
        return {node.id for node in self._project.nodes.values() if self._pivots(node)}

    @cached_property
    def reached(self) -> set[str]:
        """The ids of those nodes and of all that is built from them."""
        return with_descendants(self._project, self.own)

    def reach(self, node: Node) -> bool:
        """Tell whether a node or a test may meet columns that are named after rows."""
        return not self.reached.isdisjoint((node.id, *node.parents))

    def _pivots(self, node: Node) -> bool:
        if node.kind not in ("model", "snapshot"):
            return False
        if node.language == "python" or self._uses_rows(node.code):
            return True
        return _names_any(node.code, self._macros_using_rows)

    @cached_property
    def _macros_using_rows(self) -> frozenset[str]:
        return frozenset(Definitions(self._project.user_macros).leading_to(self._uses_rows))

    def _uses_rows(self, code: str) -> bool:
        return _uses_rows(code, self._project.adapter)


# Several steps ask these two of both sides, which share most of their code.
@cache
def _names_any(code: str, names: frozenset[str]) -> bool:
    return bool(names) and not names.isdisjoint(WORD.findall(code))


@cache
def _uses_rows(code: str, adapter: str) -> bool:
    # Most code has no such word even in a comment, and need not be lexed.
    lowered = code.lower()
    if not any(sign in lowered for sign in _SIGNS):
        return False
    # A tag runs even in a comment of SQL's.
    tags = [code[span] for span in spans(code, adapter, "tag")]
    return any(map(_names_rows, [blanked(code, adapter, "comment"), *tags]))


def _names_rows(code: str) -> bool:
    if READS_ROWS.search(code) or ROWS_BECOME_SQL.search(code):
        return True
    return bool(PIVOT.search(_LONE_WORD_IN_QUOTES.sub(" ", code)))
