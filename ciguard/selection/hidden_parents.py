"""The nodes that a model reads through `target.schema`, with no `ref` that dbt could see.

Only the text is read, so the answer is the same on every target. A wrong guess costs a build.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from ciguard.jinja.definitions import CALL, Definitions
from ciguard.jinja.parsing import without_comments
from ciguard.model.project import Macro, Node
from ciguard.selection.refs import REFABLE_KINDS, table_name

_SCHEMA = r"(?:\b(?:target|this)\.schema\b|\bgenerate_schema_name\b)"
_USES_SCHEMA = re.compile(_SCHEMA)
# This finds the name in `{{ target.schema }}_marts.orders`, with or without quotes.
_NAME_IN_SQL = re.compile(rf"""{_SCHEMA}[^{{}}]*\}}\}}(?:_(\w+))?["`]?\.["`]?(\w+)""")
# This finds the name in `target.schema ~ '.orders'`.
_NAME_IN_JINJA = re.compile(rf"""{_SCHEMA}\s*[~+]\s*["'](?:_(\w+))?\.(\w+)""")
_LOOKS_UP = re.compile(
    r"get_relation|list_relations|load_relation|Relation\.create|get_tables_by|information_schema"
    r"|\bpg_(?:tables|views|class)\b|\bduckdb_(?:tables|views|columns)\b",
    re.IGNORECASE,
)
# A pattern needs two letters in a row, or `%` alone would match every node.
_NAME_OR_PATTERN = re.compile(r"""["']([\w%]*[^\W_]{2}[\w%]*)["']""")


class Lookups:
    """Finds the nodes whose tables some code names or looks up in the target's schema."""

    def __init__(self, nodes: Iterable[Node], own_macros: Collection[Macro]) -> None:
        self._by_name: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.relation and node.kind in REFABLE_KINDS:
                self._by_name[table_name(node).lower()].append(node)
        self._macros = Definitions(own_macros, CALL)
        self._has_schema_macros = any(_USES_SCHEMA.search(macro.code) for macro in own_macros)

    def found_by(self, node: Node) -> set[str]:
        """Give the ids of the other nodes that the node, or a macro it calls, names or looks up."""
        if not (self._has_schema_macros or _USES_SCHEMA.search(node.code)):
            return set()
        text = without_comments(self._macros.joined_with(node.code))
        if not _USES_SCHEMA.search(text):
            return set()
        found = list(self._named(text))
        if _LOOKS_UP.search(text):
            found.extend(self._looked_up(text))
        return {other.id for other in found} - {node.id}

    def _named(self, text: str) -> Iterator[Node]:
        """Yield the nodes whose names the text puts right after the schema."""
        for suffix, name in (*_NAME_IN_SQL.findall(text), *_NAME_IN_JINJA.findall(text)):
            for node in self._by_name.get(name.lower(), ()):
                # A schema with another suffix, as in `{{ target.schema }}_raw`, is not the node's.
                if not suffix or suffix == node.config.get("schema"):
                    yield node

    def _looked_up(self, text: str) -> Iterator[Node]:
        """Yield the nodes whose names equal or match a string in the text."""
        ending = "%" if "_by_prefix" in text else ""
        for literal in set(_NAME_OR_PATTERN.findall(text)):
            pattern = (literal.lower() + ending).replace("%", "*")
            if "*" not in pattern:
                yield from self._by_name.get(pattern, ())
                continue
            for name, nodes in self._by_name.items():
                if fnmatchcase(name, pattern):
                    yield from nodes
