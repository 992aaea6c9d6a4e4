"""Which nodes meet what production's last run has left, and what rids production of that."""

import re
from collections.abc import Mapping
from functools import cached_property

from ciguard.canonical.code import canonical_body
from ciguard.columns.changes import column_changes
from ciguard.deploy.relations import STORED_QUERIES, Relations, is_protected
from ciguard.model.facts import CompiledModel, Facts
from ciguard.model.plan import Change
from ciguard.model.project import Node
from ciguard.model.report import ColumnChange, Cure
from ciguard.model.traits import traits_of


def declared_constraints(node: Node) -> list[object]:
    """dbt makes them only under an enforced contract."""
    if not (node.config.get("contract") or {}).get("enforced"):
        return []
    of_columns = [(column.name, each) for column in node.columns for each in column.constraints]
    return [*node.constraints, *of_columns]


def hooks_of(node: Node) -> list[object]:
    return [*(node.config.get("pre-hook") or ()), *(node.config.get("post-hook") or ())]


def defines_more(node: Node) -> bool:
    """Whether a build makes more than a relation, which may clash with what the last one made."""
    return bool(declared_constraints(node) or node.config.get("indexes") or hooks_of(node))


def column_renames(change: Change, facts: Facts) -> dict[str, list[ColumnChange]]:
    renames = {}
    for node_id, changes in column_changes(change, facts).items():
        renames[node_id] = [changed for changed in changes if changed.change == "renamed"]
    return renames


class InPlace(Relations):
    """Answers for the head's nodes from what a run has learned so far."""

    def __init__(self, change: Change, facts: Facts) -> None:
        super().__init__(change)
        self._facts = facts

    def old_version(self, node: Node) -> Node | None:
        """The base's node whose relation this one updates, unless dbt replaces that relation."""
        old = self.predecessor(node)
        if old is None or not self.updates_in_place(node):
            return None
        if node.materialized == "incremental" and old.materialized == "view":
            return None
        if node.materialized in STORED_QUERIES and old.materialized != node.materialized:
            return None
        return old

    def base_version(self, node: Node) -> Node | None:
        """Its predecessor, or else the node itself on the base, if that has another relation."""
        base, base_id = self._change.base, self._change.plan.base_ids.get(node.id)
        if old := self.predecessor(node):
            return old
        if base and base_id and base.nodes[base_id].has_rows:
            return base.nodes[base_id]
        return None

    def met_version(self, node: Node) -> Node | None:
        """Its predecessor, or else its old table, which may hold the name of a key or an index."""
        old = self.base_version(node)
        if old is None or self.predecessor(node):
            return old
        # A target may hide that the schema is another, and would then put both in one place.
        is_renamed = _table_name(old) != _table_name(node)
        return old if is_renamed and defines_more(old) and defines_more(node) else None

    def cure(self, node: Node) -> Cure:
        """What may rid production of the node's old relation."""
        old = self.old_version(node)
        has_history = is_protected(node) or (old and old.kind == "snapshot")
        is_out_of_reach = node.kind == "function" or self.predecessor(node) is None
        return "migration" if is_out_of_reach or has_history else "full refresh"

    def needs_rehearsal(self, node: Node) -> bool:
        plan = self._change.plan
        planned = plan.nodes.get(node.id)
        if planned is None or planned.action != "build" or node.id in plan.unaffected:
            return False
        # A hook may copy the rows to a table that still has the old columns.
        is_touched = planned.changed or (hooks_of(node) and self.is_reshaped(node))
        if is_touched and node.has_rows and node.language != "python" and defines_more(node):
            return True
        if not self.updates_in_place(node):
            return False
        old = self.old_version(node)
        if old is None and not node.keeps_rows:
            return self.becomes_stored_query(node) and bool(self.dropped_with(node))
        if self.is_reshaped(node):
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

    def is_reshaped(self, node: Node) -> bool:
        return self._facts.base_columns.get(node.id) != self._facts.columns.get(node.id)

    def becomes_stored_query(self, node: Node) -> bool:
        old = self.predecessor(node)
        is_other_kind = old is not None and old.materialized != node.materialized
        return is_other_kind and node.materialized in STORED_QUERIES

    def may_drop_views(self, node: Node) -> bool:
        """dbt overlooks those that go with a column, or with what a stored query replaces."""
        return self.is_reshaped(node) or self.becomes_stored_query(node)

    def may_differ(self, node: Node) -> bool:
        """Whether an affected node is not known to have the base's rows."""
        return self._facts.likeness.get(node.id) not in ("exact", "close")

    def differs_by_hooks(self, node: Node) -> bool:
        """Whether nothing but its own hooks can give it other rows than the base's."""
        plan, old = self._change.plan, self.predecessor(node)
        if plan.prepares_differently or plan.nodes[node.id].via or node.id in plan.requeried:
            return False
        no_hooks = {"pre-hook": None, "post-hook": None}
        is_alike = old is not None and {**old.config, **no_hooks} == {**node.config, **no_hooks}
        return is_alike and bool(hooks_of(node))

    def _may_have_lost_a_column(self, node_id: str) -> bool:
        before = self._facts.base_columns.get(node_id)
        if before is None or self._change.head.nodes[node_id].kind == "source":
            return node_id not in self._facts.spared
        return not set(before) <= set(self._facts.columns.get(node_id, ()))

    def has_new_query(self, node: Node) -> bool:
        """Whether the warehouse refreshes the node with a query that dbt would not replace."""
        adapter = self._change.head.adapter
        is_kept = node.materialized in STORED_QUERIES and not traits_of(adapter).applies_new_queries
        if not (is_kept or node.is_streaming) or self.old_version(node) is None:
            return False
        if self.reads_other_relations(node):
            return True
        before = self._facts.base_compiled.get(node.id)
        after = self._facts.compiled.get(node.id)
        if before is None or after is None:
            return node.id in self._change.plan.edited
        return _wherever_built(before, adapter) != _wherever_built(after, adapter)

    def unsteady_columns(self, node: Node) -> list[str]:
        """Those that are new, and so null in the old rows, and those that vary by themselves."""
        facts, diff = self._facts, self._facts.diffs.get(node.id)
        names = [column.name for column in diff.ignored] if diff else []
        if before := facts.base_columns.get(node.id):
            known = {column.name.lower() for column in before}
            known.update(map(str.lower, self.renamed_columns(node)))
            columns = facts.columns.get(node.id, ())
            names += [column.name for column in columns if column.name.lower() not in known]
        return names

    def renamed_columns(self, node: Node) -> list[str]:
        return [changed.after or "" for changed in self._renames.get(node.id, ())]

    @cached_property
    def _renames(self) -> Mapping[str, list[ColumnChange]]:
        return column_renames(self._change, self._facts)


def _table_name(node: Node) -> str | None:
    return node.relation.identifier.casefold() if node.relation else None


def _wherever_built(compiled: CompiledModel, adapter: str) -> str:
    """The SQL without its layout, and without the schemas in which this run has its parents."""
    sql = compiled.sql
    places = compiled.parents.values()
    names = {name for place in places for name in (place.database, place.schema) if name}
    for name in sorted(names, key=len, reverse=True):
        sql = re.sub(rf"""["`]?\b{re.escape(name)}["`]?\.""", "", sql)
    return canonical_body(sql, "sql", adapter, "closed")
