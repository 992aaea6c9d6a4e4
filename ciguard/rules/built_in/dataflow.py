"""The rules that look at where columns go, and at what still names one that is gone."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ciguard.columns.sensitivity import DERIVED_KINDS
from ciguard.jinja.parsing import strings_in
from ciguard.jinja.text import blanked, without_refs
from ciguard.model.dialects import stored_name
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import exposures_below, reachable
from ciguard.model.project import Node, TestDetails
from ciguard.model.wording import listing
from ciguard.rules.built_in.column_origin import edit_location, edited_origin, rename_remark
from ciguard.rules.context import Context, Subject
from ciguard.rules.declaration import Problem, built_in

_COLUMN_SETTINGS = ("unique_key", "updated_at", "check_cols", "event_time")
# These arguments of generic tests hold data or a relation, not columns.
_NOT_COLUMNS = ("model", "to", "compare_model", "values", "value_set")
_STAR = re.compile(r"(?:\bselect|\bdistinct|[,.])\s*\*|\b(?:star|union_relations)\s*\(", re.I)
_WORD = re.compile(r"[\w$]+")


@built_in("column-removed", None, kinds=("model", "seed", "snapshot"))
def column_removed(model: Subject) -> Iterator[Problem]:
    """A column that main has is gone: an error if something still names it, else a warning.

    Children that lose it through `select *` are reported too. What can still name it is a
    semantic model, a test, a snapshot's or an incremental model's settings, or a child that this
    run did not build. The warning lists the exposures downstream, which ciguard cannot see into.
    A rename that ends in a question mark is a guess.
    """
    node = model.node
    if model.before is None:
        return
    context = model.context
    gone = context.lost_columns[node.id]
    if not gone:
        return
    exposures = exposures_below(model.project, model.node.id)
    column_users = _ColumnUsers(context, node)
    for change in gone.values():
        column = model.as_in_yaml(change.column, quoted=True)
        users = column_users.of(change.column)
        message = f"{node.name} no longer has the column `{column}`"
        if users:
            message += f", which is still named by {listing(users)}"
        message += f".{rename_remark(change)}"
        origin, location = None, None
        # The warnings of all the descendants would pile up on the one line of the edit.
        if users or node.id in context.change.plan.edited:
            origin = edited_origin(context, change)
        if origin:
            location = edit_location(context, origin, change)
        if users:
            if origin and origin is not node:
                message += f" It came from {origin.name}."
            fix = "Keep the column, or update what names it."
            yield Problem(message, fix, column=column, location=location, severity="error")
        else:
            if exposures:
                message += f" Exposures downstream: {', '.join(exposures)}."
            fix = "Check that no dashboard or query outside dbt reads it."
            yield Problem(message, fix, column=column, location=location, severity="warning")


@built_in("sensitive-unmarked", kinds=DERIVED_KINDS)
def sensitive_unmarked(model: Subject) -> Iterator[Problem | Gap]:
    """A column is derived from a sensitive one, and is not marked.

    A column with `config: {meta: {sensitive: true}}` passes that on through renames, expressions,
    CTEs, unions, `select *` and unmarked models; counts do not. Mark each derived column too
    (`ciguard docs` does), or say `sensitive: false` where it is safe. A model whose lineage is not
    known is listed as not checked. `sensitive_key` in `ciguard.yml` names another key.
    """
    node, context = model.node, model.context
    key = context.settings.sensitive_key
    for name, trail in model.side.flow.unmarked.get(node.id, {}).items():
        column = model.as_in_yaml(name, quoted=True)
        yield Problem(
            f"The column `{column}` of {node.name} comes from a sensitive one, and is not marked: "
            f"{trail}.",
            f"Run `ciguard docs` to add `{key}: true` to its `config.meta`, or say `{key}: false`.",
            column=column,
        )
    if node.id not in context.exposed:
        return
    if gap := _why_in_doubt(model):
        yield gap


def _why_in_doubt(model: Subject) -> Gap | None:
    """Why it is not known whether a model holds sensitive data, or None if it is known."""
    node = model.node
    doubts = model.side.flow.doubtful.get(node.id, {})
    if node.id not in doubts.values():
        # A model in between that is judged itself has been listed already.
        unlisted = sorted(set(doubts.values()) - model.context.exposed)
        if not unlisted:
            return None
        names = [model.project.nodes[node_id].name for node_id in unlisted]
        return Why.NO_LINEAGE_ABOVE.gap(node.id, names=listing(names))
    if node.language != "sql":
        return Why.PYTHON_LINEAGE.gap(node.id)
    columns = [f"`{name}`" for name, cause in doubts.items() if name and cause == node.id]
    if columns:
        return Why.UNTRACED.gap(node.id, columns=listing(columns))
    return Why.NO_LINEAGE.gap(node.id)


class _ColumnUsers:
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
                # The rows of a unit test name columns by their keys.
                texts = strings_in(parts, with_keys=test.kind == "unit_test")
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
