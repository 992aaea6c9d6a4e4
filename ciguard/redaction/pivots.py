"""Finds the models that may make their columns from rows. To take too many only hides more."""

import re
from collections import defaultdict
from functools import cached_property

from ciguard.model.graph import reachable, with_descendants
from ciguard.model.project import Macro, Node, Project

# These are the ways in which a template gets hold of rows, or of a macro that it does not name.
READS_ROWS = re.compile(
    r"\b(run_query|load_result|load_agate_table|add_query|get_partitions_metadata)\b"
    r"|\.execute\s*\(|\b(context|adapter)(\[|\.get\()"
)
# With these calls, the warehouse itself makes SQL or names out of rows.
ROWS_BECOME_SQL = re.compile(
    r"\b(getvariable|query|query_table)\s*\(|\bexecute\s+immediate\b", re.IGNORECASE
)
# A macro called `pivot` is given its values, so what counts is where those come from.
PIVOT = re.compile(r"(?<![\w.])(?<!macro )pivot(_wider)?\b", re.IGNORECASE)
_STRING_OR_COMMENT = re.compile(r"""('[^'\n]*'|"[^"\n]*")|--[^\n{]*|/\*[^{]*?\*/|\{#.*?#\}""", re.S)
_LONE_WORD_IN_QUOTES = re.compile(r"""(['"])\w+\1""")
_WORD = re.compile(r"\w+")


class Pivots:
    def __init__(self, project: Project) -> None:
        self._project = project

    @cached_property
    def own(self) -> set[str]:
        """The ids of the nodes whose own code may do so."""
        found = set()
        for node in self._project.nodes.values():
            if node.kind in ("model", "snapshot") and self._pivots(node):
                found.add(node.id)
        return found

    @cached_property
    def reached(self) -> set[str]:
        """The ids of those nodes and of all that is built from them."""
        return with_descendants(self._project, self.own)

    def reach(self, node: Node) -> bool:
        """Tell whether a node or a test may meet columns that are named after rows."""
        return not self.reached.isdisjoint((node.id, *node.parents))

    @cached_property
    def macros(self) -> list[Macro]:
        """The macros that are not dbt's own."""
        packages = self._project.packages.values()
        dbts = {package.name for package in packages if package.origin == "dbt"}
        return [macro for macro in self._project.macros.values() if macro.package not in dbts]

    def _pivots(self, node: Node) -> bool:
        if node.language == "python" or _uses_rows(node.code):
            return True
        return not self._macros_using_rows.isdisjoint(_WORD.findall(node.code))

    @cached_property
    def _macros_using_rows(self) -> set[str]:
        """Their names in a call. Any word counts as a call."""
        found = set()
        callers: dict[str, set[str]] = defaultdict(set)
        for macro in self.macros:
            names = {macro.name, macro.name.rpartition("__")[2]}
            if _uses_rows(macro.code):
                found |= names
            for word in set(_WORD.findall(macro.code)):
                callers[word] |= names
        return reachable(found, callers.__getitem__)


def _uses_rows(code: str) -> bool:
    code = _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", code)
    if READS_ROWS.search(code) or ROWS_BECOME_SQL.search(code):
        return True
    return bool(PIVOT.search(_LONE_WORD_IN_QUOTES.sub(" ", code)))
