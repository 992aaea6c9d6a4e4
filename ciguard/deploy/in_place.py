"""What dbt's update in place leaves wrong without an error, and which nodes it may happen to."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from ciguard.canonical.code import canonical_body
from ciguard.columns.changes import column_changes
from ciguard.deploy.needs import Break
from ciguard.deploy.relations import STORED_QUERIES, Relations, is_protected, is_updated_in_place
from ciguard.model.facts import Columns, CompiledModel, Facts
from ciguard.model.plan import Change
from ciguard.model.project import Node
from ciguard.model.report import ColumnChange, Cure
from ciguard.model.traits import traits_of

_TEXT = re.compile("char|text|string")
# Each pair is a new type, and an old one that would round its values or cut them off.
_NARROWINGS = (
    (
        r"(big)?(numeric|decimal)(?!\(\d+, ?0\))|float|double|real",
        r"(tiny|small|big|huge)?int(eger|64)?",
    ),
    ("timestamp|datetime", "date"),
)
_ADDING_COLUMNS = ("append_new_columns", "sync_all_columns")


class InPlace:
    """Answers for the head's nodes from what a run has learned so far."""

    def __init__(self, change: Change, facts: Facts) -> None:
        self._change = change
        self._facts = facts
        self._relations = Relations(change)

    def old_version(self, node: Node) -> Node | None:
        """The base's node whose relation this one updates, unless dbt replaces that relation."""
        old = self._relations.predecessor(node)
        if old is None or not is_updated_in_place(self._change.head, node):
            return None
        if node.materialized == "incremental" and old.materialized == "view":
            return None
        if node.materialized in STORED_QUERIES and old.materialized != node.materialized:
            return None
        return old

    def cure(self, node: Node) -> Cure:
        """What rids production of the node's old relation."""
        old = self.old_version(node)
        # dbt refuses to load a seed over a view, even in a full refresh.
        is_seed_over_view = node.kind == "seed" and old and old.materialized == "view"
        has_history = is_protected(node) or (old and old.kind == "snapshot")
        if node.kind == "function" or has_history or is_seed_over_view:
            return "migration"
        return "full refresh"

    def needs_rehearsal(self, node: Node) -> bool:
        plan, facts = self._change.plan, self._facts
        planned = plan.nodes.get(node.id)
        if planned is None or planned.action != "build" or node.id in plan.unaffected:
            return False
        if not is_updated_in_place(self._change.head, node):
            return False
        old = self.old_version(node)
        if old is None and not node.keeps_rows:
            return False
        if facts.base_columns.get(node.id) != facts.columns.get(node.id):
            return True
        if node.kind == "seed":
            # dbt empties the old table first, so only its columns matter.
            return old is not None and old.id != node.id
        if planned.changed:
            return True
        if not node.keeps_rows:
            return self.has_new_query(node)
        if self.may_differ(node):
            return True
        # The node's `is_incremental()` branch may read a parent's column that it does not select.
        return any(map(self._may_have_lost_a_column, planned.via))

    def may_differ(self, node: Node) -> bool:
        """Whether an affected node is not known to have the base's rows."""
        return self._facts.likeness.get(node.id) not in ("exact", "close")

    def _may_have_lost_a_column(self, node_id: str) -> bool:
        before = self._facts.base_columns.get(node_id)
        if before is None or self._change.head.nodes[node_id].kind == "source":
            return node_id not in self._facts.spared
        return not set(before) <= set(self._facts.columns.get(node_id, ()))

    def has_new_query(self, node: Node) -> bool:
        """Whether a materialized view or a dynamic table has a query that dbt would not apply."""
        adapter = self._change.head.adapter
        if node.materialized not in STORED_QUERIES or traits_of(adapter).applies_new_queries:
            return False
        before = self._facts.base_compiled.get(node.id)
        after = self._facts.compiled.get(node.id)
        if before is None or after is None:
            return node.id in self._change.plan.edited
        return _wherever_built(before, adapter) != _wherever_built(after, adapter)

    def old_meaning(self, node: Node) -> Iterator[Break]:
        """What the old relation keeps of the old definition, whatever a rehearsal shows."""
        if self.old_version(node) is None:
            return
        if self.has_new_query(node):
            yield Break("old query", self.cure(node))
        diff = self._facts.diffs.get(node.id)
        alters_rows = diff and (diff.rows.changed or diff.rows.removed or diff.dealt_key)
        if node.materialized == "incremental" and alters_rows:
            yield Break("old rows", self.cure(node))
        elif node.config.get("on_schema_change") in _ADDING_COLUMNS:
            for changed in self._column_changes.get(node.id, ()):
                if changed.change == "renamed":
                    yield Break("column emptied", self.cure(node), changed.after)

    @cached_property
    def _column_changes(self) -> Mapping[str, list[ColumnChange]]:
        return column_changes(self._change, self._facts)

    def missing_rows(self, node: Node, surplus: int) -> Iterator[Break]:
        """`surplus` is how many more rows the node has after its run than after a fresh build."""
        diff = self._facts.diffs.get(node.id)
        only_adds = diff and diff.rows.added and not (diff.rows.changed or diff.rows.removed)
        if node.materialized == "incremental" and only_adds and surplus < 0:
            yield Break("rows missing", self.cure(node))

    def silent_losses(self, node: Node, kept: Columns) -> Iterator[Break]:
        """How the columns after a run that passed fall short of those of a fresh build."""
        cure = self.cure(node)
        fresh = self._facts.columns.get(node.id, ())
        kept_types = {column.name.lower(): column.type for column in kept}
        for column in fresh:
            kept_type = kept_types.get(column.name.lower())
            if kept_type is None:
                yield Break("column missing", cure, column.name)
            elif _loses_values(column.type, kept_type):
                yield Break("old type", cure, column.name, kept_type)
        if node.kind != "seed" or not fresh:
            return
        names = [column.name.lower() for column in fresh]
        for column in kept:
            if column.name.lower() not in names:
                yield Break("column kept", cure, column.name)
        traits = traits_of(self._change.head.adapter)
        loads_by_position = traits.loads_seeds_by_position and node.config.get("fast", True)
        if loads_by_position and names != list(kept_types) and set(names) == kept_types.keys():
            yield Break("columns swapped", cure)


def _wherever_built(compiled: CompiledModel, adapter: str) -> str:
    """The SQL without its layout, and without the schemas in which this run has its parents."""
    sql = compiled.sql
    places = compiled.parents.values()
    names = {name for place in places for name in (place.database, place.schema) if name}
    for name in sorted(names, key=len, reverse=True):
        sql = re.sub(rf"""["`]?\b{re.escape(name)}["`]?\.""", "", sql)
    return canonical_body(sql, "sql", adapter, "closed")


def _loses_values(new_type: str, kept_type: str) -> bool:
    """Whether a cast from a column's new type to the table's may fail or change values."""
    for wide, narrow in _NARROWINGS:
        if re.match(wide, new_type) and re.fullmatch(narrow, kept_type):
            return True
    return bool(_TEXT.search(kept_type)) != bool(_TEXT.search(new_type))
