"""The rules that look at where columns go, and at what still names one that is gone."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ciguard.columns.sensitivity import DERIVED_KINDS, column_marks, mark
from ciguard.jinja.parsing import strings_in
from ciguard.jinja.text import blanked, without_refs
from ciguard.model.dialects import stored_name
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import exposures_below, reachable, walk
from ciguard.model.project import Location, Node, TestDetails
from ciguard.model.report import ColumnChange
from ciguard.model.wording import listing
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
    node, context = model.node, model.context
    gone = context.lost_columns[node.id]
    if model.before is None or not gone:
        return
    exposures = exposures_below(model.project, node.id)
    texts = list(_texts_that_may_name(context, node))
    mentions = _Mentions(model.project.adapter, [text for _, text in texts])
    for change in gone.values():
        column = model.as_in_yaml(change.column, quoted=True)
        users = [texts[index][0] for index in mentions.of(change.column)]
        message = f"{node.name} no longer has the column `{column}`"
        if users:
            message += f", which is still named by {listing(users)}"
        message += f".{rename_remark(change)}"
        origin, location = None, None
        # The warnings of all the descendants would pile up on the one line of the edit.
        if users or node.id in context.change.plan.edited:
            origin = _edited_origin(context, change)
        if origin:
            location = _edit_location(context, origin, change)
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
    if node.id in context.exposed and (gap := _why_in_doubt(model)):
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


def mark_notices(context: Context) -> Iterator[str]:
    """A sentence for the marks that a change removes, and one for the columns it calls safe.

    One line of YAML can lift a mark, so a reviewer should see every such line.
    """
    if context.base is None:
        return
    key = context.settings.sensitive_key
    lifted: list[str] = []
    cleared = []
    for node in context.change.head.nodes.values():
        if node.is_test:
            continue
        old_marks = {}
        if before := context.base_node(node.id):
            old_marks = column_marks(before, key)
            if mark(before.meta, key) and not mark(node.meta, key):
                lifted.append(node.name)
        new_marks = column_marks(node, key)
        if old_marks:
            lifted += _lifted_columns(context, node, old_marks, new_marks)
        for name, sensitive in new_marks.items():
            if not sensitive and name not in old_marks:
                cleared.append(f"{node.name}.{name}")
    if lifted:
        yield f"This change removes `{key}: true` from {', '.join(lifted)}."
    if cleared:
        yield f"This change says `{key}: false` of {', '.join(cleared)}."


def _lifted_columns(
    context: Context, node: Node, old_marks: dict[str, bool], new_marks: dict[str, bool]
) -> Iterator[str]:
    """The columns that were sensitive and are no longer marked so, under either of their names."""
    adapter = context.change.head.adapter
    changes = context.column_changes.get(node.id, [])
    new_names = {change.column: change.after for change in changes}
    marked = {stored_name(adapter, name) for name, sensitive in new_marks.items() if sensitive}
    for name, sensitive in old_marks.items():
        stored = stored_name(adapter, name)
        if sensitive and stored not in marked and new_names.get(stored) not in marked:
            yield f"{node.name}.{name}"


def rename_remark(lost: ColumnChange) -> str:
    """The sentence to append about a lost column's new name, if any. A guess is a question."""
    if lost.after is None:
        return ""
    return f" Renamed to `{lost.after}`{'?' if lost.guessed else '.'}"


class _Mentions:
    """Some texts, in which each of a wide model's columns can be looked up quickly."""

    def __init__(self, adapter: str, texts: Sequence[str]) -> None:
        self._adapter = adapter
        self._texts = texts
        self._by_word = defaultdict(list)
        for index, text in enumerate(texts):
            for word in set(_WORD.findall(text)):
                self._by_word[stored_name(adapter, word).lower()].append(index)

    def of(self, column: str) -> list[int]:
        """The indexes of the texts with this name, or a longer one that is cut to it."""
        if _WORD.fullmatch(column):
            return self._by_word[column.lower()]
        name = re.compile(rf"(?<![\w$])({re.escape(column)})[\w$]?", re.IGNORECASE)
        found = []
        for index, text in enumerate(self._texts):
            matches = name.finditer(text)
            if any(stored_name(self._adapter, match[0]) == match[1] for match in matches):
                found.append(index)
        return found


def _edited_origin(context: Context, lost: ColumnChange) -> Node | None:
    """The edited node that lost the column first: the one that `lost` is about, or an ancestor."""
    nodes, lost_by = context.change.head.nodes, context.lost_columns

    def parents_that_lost_it(node_id: str) -> list[str]:
        return [each for each in nodes[node_id].parents if lost.column in lost_by[each]]

    for node_id in walk([lost.node], parents_that_lost_it):
        if node_id in context.change.plan.edited:
            return nodes[node_id]
    return None


def _edit_location(context: Context, node: Node, lost: ColumnChange) -> Location:
    """The line of an edited node that has the column's new name, or else where the old one was."""
    if node.kind == "seed":
        return Location(node.path, 1)
    before = context.base_node(node.id)
    old_code = before.code if before else ""
    lines, deleted, places = _edited_lines(old_code, node.code, context.change.head.adapter)
    indexes = lines.of(lost.after) if lost.after else []
    if not indexes:
        indexes = [places[index] for index in deleted.of(lost.column)]
    # The last one counts, since a query's own columns come after those of its CTEs.
    return Location(node.path, node.first_line + (indexes[-1] if indexes else 0))


@lru_cache(maxsize=8)
def _edited_lines(old_code: str, code: str, adapter: str) -> tuple[_Mentions, _Mentions, list[int]]:
    """The code's lines, the old code's deleted ones, and where each of those stood in the code.

    That place is told by the nearest line above it that the new code has once.
    """
    lines = code.splitlines()
    indexes = defaultdict(list)
    for index, line in enumerate(lines):
        indexes[line.strip()].append(index)
    deleted, places = [], []
    place = 0
    uncommented = blanked(old_code, adapter, "comment").splitlines()
    for line, sql in zip(old_code.splitlines(), uncommented, strict=True):
        kept_at = indexes[line.strip()]
        if not kept_at:
            deleted.append(sql)
            places.append(place)
        elif len(kept_at) == 1:
            place = min(kept_at[0] + 1, len(lines) - 1)
    new_lines = blanked(code, adapter, "comment").splitlines()
    return _Mentions(adapter, new_lines), _Mentions(adapter, deleted), places


def _texts_that_may_name(context: Context, node: Node) -> Iterator[tuple[str, str]]:
    """What can name a node's columns, such as "the test unique_orders_id", each with its text."""
    head = context.change.head

    def may_need_it(node: Node) -> bool:
        """What has passed without the column does not need it, whatever it says."""
        return context.facts.results.get(node.id) not in ("pass", "recorded")

    def heirs(node_id: str) -> Iterator[str]:
        """The unbuilt children that had a node's columns without naming them."""
        for child_id in head.children[node_id]:
            child = head.nodes[child_id]
            if child.is_test or not may_need_it(child):
                continue
            if child.kind == "source" or _STAR.search(_naming_text(child, head.adapter)):
                yield child.id

    for holder_id in reachable([node.id], heirs):
        holder = head.nodes[holder_id]
        for semantic in head.semantic_models:
            if semantic.model == holder_id:
                yield f"the semantic model {semantic.name}", "\n".join(semantic.expressions)
        for key in _COLUMN_SETTINGS:
            yield f"the settings of {holder.name}", str(holder.config.get(key) or "")
        children = [head.nodes[child_id] for child_id in head.children[holder_id]]
        for child in filter(may_need_it, children + context.head.disabled_tests.get(holder_id, [])):
            if child.test:
                parts = _parts_about(holder, child, child.test, head.adapter)
                # The rows of a unit test name columns by their keys.
                texts = strings_in(parts, with_keys=child.kind == "unit_test")
                yield f"the test {child.name}", "\n".join(texts)
            else:
                yield f"the {child.kind} {child.name}", _naming_text(child, head.adapter)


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
