"""Finds what still names a column that is gone."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ciguard.jinja.text import blanked, without_refs
from ciguard.model.dialects import stored_name
from ciguard.model.graph import reachable
from ciguard.model.project import Node, TestDetails
from ciguard.rules.context import Context

_COLUMN_SETTINGS = ("unique_key", "updated_at", "check_cols", "event_time")
# These arguments of generic tests hold data or a relation, not columns.
_NOT_COLUMNS = ("model", "to", "compare_model", "values", "value_set")
_STAR = re.compile(r"(?:\bselect|\bdistinct|[,.])\s*\*|\b(?:star|union_relations)\s*\(", re.I)
_WORD = re.compile(r"[\w$]+")


class ColumnUsers:
    """The texts that can name a node's columns. They are read once, however many columns went."""

    def __init__(self, context: Context, node: Node) -> None:
        self._context = context
        self._head = context.change.head
        # Each is a user in words, such as "the test unique_orders_id", and its text.
        self._texts: list[tuple[str, str]] = []
        for holder_id in sorted(reachable([node.id], self._heirs)):
            self._texts += self._texts_around(self._head.nodes[holder_id])
        self._users_by_word: dict[str, list[str]] = defaultdict(list)
        for user, text in self._texts:
            for word in set(_WORD.findall(text)):
                self._users_by_word[stored_name(self._head.adapter, word).lower()].append(user)

    def of(self, column: str) -> list[str]:
        """What has the column's name, or a longer word that the warehouse cuts to that name."""
        if _WORD.fullmatch(column):
            return list(dict.fromkeys(self._users_by_word.get(column.lower(), ())))
        name = re.compile(rf"(?<![\w$])({re.escape(column)})[\w$]?", re.IGNORECASE)
        users = []
        for user, text in self._texts:
            matches = name.finditer(text)
            if any(stored_name(self._head.adapter, match[0]) == match[1] for match in matches):
                users.append(user)
        return list(dict.fromkeys(users))

    def _heirs(self, node_id: str) -> Iterator[str]:
        """The ids of a node's unbuilt children that had its columns without naming them."""
        for child in self._unbuilt_children(node_id):
            if child.kind == "source" or _STAR.search(_naming_text(child, self._head.adapter)):
                yield child.id

    def _texts_around(self, holder: Node) -> Iterator[tuple[str, str]]:
        """The semantic models, settings, tests and children of one node, each with its text."""
        for semantic_model in self._head.semantic_models:
            if semantic_model.model == holder.id:
                expressions = "\n".join(semantic_model.expressions)
                yield f"the semantic model {semantic_model.name}", expressions
        for key in _COLUMN_SETTINGS:
            yield f"the settings of {holder.name}", str(holder.config.get(key) or "")
        children = [self._head.nodes[child_id] for child_id in self._head.children[holder.id]]
        for test in children + self._context.head.disabled_tests.get(holder.id, []):
            if test.test and not self._has_passed(test):
                parts = _parts_about(holder, test, test.test, self._head.adapter)
                texts = _strings(parts, with_keys=test.kind == "unit_test")
                yield f"the test {test.name}", "\n".join(texts)
        for child in self._unbuilt_children(holder.id):
            yield f"the {child.kind} {child.name}", _naming_text(child, self._head.adapter)

    def _has_passed(self, node: Node) -> bool:
        """Whether a node passed without the column, and so does not need it whatever it says."""
        return self._context.facts.results.get(node.id) in ("pass", "recorded")

    def _unbuilt_children(self, node_id: str) -> Iterator[Node]:
        for child_id in self._head.children[node_id]:
            child = self._head.nodes[child_id]
            if not child.is_test and not self._has_passed(child):
                yield child


def _naming_text(node: Node, adapter: str) -> str:
    """The part of a node's code that can name columns, as a string in Jinja or Python can."""
    if node.language != "sql":
        return without_refs(node.code)
    return without_refs(blanked(node.code, adapter, "comment", "string"))


def _parts_about(holder: Node, test: Node, details: TestDetails, adapter: str) -> list[object]:
    """The parts of a test that can name columns of this node, and not of another that it reads."""
    arguments = _without(details.arguments, *_NOT_COLUMNS)
    if not details.generic:
        return [_naming_text(test, adapter), arguments]
    if holder.id not in details.subjects:
        return [_without(arguments, "column_name")]
    if set(test.parents) != {holder.id}:
        # In a `relationships` test, `field` is a column of the other node.
        arguments = _without(arguments, "field")
    return [details.column, arguments, test.config.get("where")]


def _without(arguments: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if key not in keys}


def _strings(value: object, with_keys: bool) -> Iterator[str]:
    """The texts in nested arguments. Keys matter in a unit test, whose rows name columns so."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _strings(list(value.values()), with_keys)
        if with_keys:
            yield from _strings(list(value.keys()), with_keys)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item, with_keys)
