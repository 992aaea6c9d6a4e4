"""Which relation each node meets in production, and which relations no node builds any more."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ciguard.model.graph import reachable, table_parents, walk, with_ancestors
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project, Relation
from ciguard.model.report import History
from ciguard.model.traits import traits_of

# dbt refreshes these with the query that they were created with.
STORED_QUERIES = ("materialized_view", "dynamic_table")
# dbt replaces these in every run, so `--full-refresh` takes nothing from them.
REPLACED = ("table", "view", "ephemeral", "seed", "function")

Key = tuple[object, ...]


def is_updated_in_place(project: Project, node: Node) -> bool:
    """Whether an ordinary run changes the relation that the last run left, and makes no new one."""
    if node.kind in ("snapshot", "function"):
        return True
    if node.config.get("full_refresh"):
        return False
    if node.materialized in STORED_QUERIES:
        return not is_dropped_with_a_parent(project, node)
    return node.kind == "seed" or node.keeps_rows or node.is_streaming


def is_protected(node: Node) -> bool:
    """Whether the node must never be fully refreshed."""
    return node.kind == "snapshot" or node.config.get("full_refresh") is False


def _gathers_rows(node: Node) -> bool:
    """Whether the node's table may have rows that no fresh build gives."""
    if node.is_empty or not node.has_rows or node.is_semantic:
        return False
    if node.kind == "snapshot":
        return True
    if node.materialized == "incremental":
        return not node.config.get("full_refresh")
    # A custom materialization is taken to keep rows where its author protects them.
    return is_protected(node) and (node.materialized or "view") not in (*REPLACED, *STORED_QUERIES)


def _is_replaced(node: Node) -> bool:
    return node.kind == "model" and node.materialized in ("table", "view")


def is_dropped_with_a_parent(project: Project, view: Node) -> bool:
    if not traits_of(project.adapter).drops_cascade:
        return False

    def parents_bound(node_id: str) -> tuple[str, ...]:
        node = project.nodes[node_id]
        is_passed_on = node.is_ephemeral or node.materialized in STORED_QUERIES
        return node.parents if is_passed_on else ()

    return any(_is_replaced(project.nodes[each]) for each in walk(view.parents, parents_bound))


def bound_views(project: Project, node_id: str) -> list[str]:
    """The views that the warehouse drops together with a node's relation, or with its column."""
    if not traits_of(project.adapter).drops_cascade:
        return []

    def readers(parent_id: str) -> list[str]:
        children = map(project.nodes.__getitem__, project.children[parent_id])
        unstored = ("view", "ephemeral", *STORED_QUERIES)
        return [child.id for child in children if child.materialized in unstored]

    below = reachable([node_id], readers) - {node_id}
    return sorted(child for child in below if not project.nodes[child].is_ephemeral)


@dataclass(frozen=True)
class Move:
    """A node of the base whose relation no node of the head builds."""

    old: Node
    # This is the same node in the head, unless the change deletes or disables it.
    new: Node | None


class Relations:
    """Matches the two sides by their relations, since production knows no node's id."""

    def __init__(self, change: Change) -> None:
        self._change = change

    def predecessor(self, node: Node) -> Node | None:
        """The node of the base that has built the relation which this node of the head meets."""
        return self._of_base.get(_key(self._change.head, node)) if node.relation else None

    def dropped_with(self, node: Node) -> list[Node]:
        """The head's nodes that production has as views which are bound to this one's relation."""
        base, old = self._change.base, self.predecessor(node)
        if base is None or old is None:
            return []
        keys = [_key(base, base.nodes[view_id]) for view_id in bound_views(base, old.id)]
        return [self._of_head[key] for key in keys if key in self._of_head]

    def updates_in_place(self, node: Node) -> bool:
        """As `is_updated_in_place`, for production's next run, whose views have the old parents."""
        head = self._change.head
        if is_updated_in_place(head, node):
            return True
        if node.materialized not in STORED_QUERIES or node.config.get("full_refresh"):
            return False
        ancestors = map(head.nodes.__getitem__, with_ancestors(head, [node.id]))
        is_dropped = any(
            node in self.dropped_with(each) for each in filter(_is_replaced, ancestors)
        )
        return self.predecessor(node) is not None and not is_dropped

    def reads_other_relations(self, node: Node) -> bool:
        """Whether its parents are elsewhere than its predecessor's, if only in another schema."""
        base, old = self._change.base, self.predecessor(node)
        return bool(base and old and _read_by(base, old) != _read_by(self._change.head, node))

    def leave_anything(self) -> bool:
        return any(self.moves()) or any(self.histories({}))

    def moves(self) -> Iterator[Move]:
        for key, old in self._of_base.items():
            if key not in self._of_head and old.kind != "function" and not self._is_by_clock(old):
                yield Move(old, self._in_head(old))

    def histories(self, places: Mapping[str, Relation]) -> Iterator[History]:
        """`places` says where production has the base's nodes, as far as that is known."""
        for key, old in self._of_base.items():
            if not _gathers_rows(old) or self._is_by_clock(old):
                continue
            occupant, successor = self._of_head.get(key), self._successor(old)
            is_kept = is_protected(old) or (successor is not None and is_protected(successor))
            replaced_by = None
            if occupant and is_kept and not _gathers_rows(occupant):
                replaced_by = occupant.id
            if occupant is None or successor or replaced_by:
                name = relation_name(old, places.get(old.id))
                successor_id = successor.id if successor else None
                yield History(old.id, name, is_kept, successor_id, replaced_by)

    def _successor(self, old: Node) -> Node | None:
        """The node that gathers this one's rows from now on, if it does so in another table."""
        head, new = self._change.head, self._in_head(old)
        if new and _gathers_rows(new) and _key(head, new) != _key(head, old):
            return new
        if old.version and str(old.properties.get("latest_version") or old.version) != old.version:
            return None
        is_gone = new is None and _key(head, old) not in self._of_head
        parents = {self._change.plan.head_ids.get(parent_id) for parent_id in old.parents}
        alike = []
        for node in self._newcomers:
            if (node.package, node.declared_name) == (old.package, old.declared_name):
                return node
            if is_gone and node.kind == old.kind and not parents.isdisjoint(node.parents):
                alike.append(node)
        # A rename together with an edit looks like a deletion and an addition.
        return alike[0] if len(alike) == 1 else None

    def _in_head(self, old: Node) -> Node | None:
        return self._change.head.nodes.get(self._change.plan.head_ids.get(old.id, old.id))

    def _is_by_clock(self, old: Node) -> bool:
        """A name that is made from the clock differs between any two parses."""
        new, plan = self._in_head(old), self._change.plan
        if new is None or new.id in plan.nodes or new.id in plan.left_out:
            return False
        return new.relation != old.relation

    @cached_property
    def _newcomers(self) -> list[Node]:
        """The new nodes that start to gather rows in a new table."""
        found = []
        for key, node in self._of_head.items():
            is_new = key not in self._of_base and node.id not in self._change.plan.base_ids
            if is_new and _gathers_rows(node):
                found.append(node)
        return found

    @cached_property
    def _of_head(self) -> dict[Key, Node]:
        return _by_relation(self._change.head)

    @cached_property
    def _of_base(self) -> dict[Key, Node]:
        return _by_relation(self._change.base) if self._change.base else {}


def _by_relation(project: Project) -> dict[Key, Node]:
    nodes = {}
    for node in project.nodes.values():
        if node.relation and node.kind != "source" and not node.is_empty:
            nodes[_key(project, node)] = node
    return nodes


def _read_by(project: Project, node: Node) -> set[Key]:
    parents = map(project.nodes.__getitem__, table_parents(project, node))
    return {_key(project, parent) for parent in parents if parent.relation}


def _key(project: Project, node: Node) -> Key:
    assert node.relation
    relation = node.relation
    parts = [relation.database or "", relation.schema, relation.identifier]
    if not traits_of(project.adapter).has_case_sensitive_tables:
        parts = [part.casefold() for part in parts]
    return node.kind == "function", *parts, _custom_place(node)


def _custom_place(node: Node) -> tuple[str, ...]:
    """The configured database and schema, where the target's name for the node does not show them.

    Many projects put all nodes in one schema on every target but production's.
    """
    return tuple(node.config[key] for key in ("database", "schema") if _is_hidden(node, key))


def _is_hidden(node: Node, key: str) -> bool:
    configured = str(node.config.get(key) or "").strip().casefold()
    return configured not in (getattr(node.relation, key) or "").casefold()


def relation_name(node: Node, place: Relation | None = None) -> str:
    """The node's relation, or another place of it, with the database only where it is chosen."""
    relation = place or node.relation
    assert relation
    parts = [relation.schema, relation.identifier]
    if place is None and _is_hidden(node, "schema"):
        parts[0] = str(node.config["schema"])
    if relation.database and (node.config.get("database") or node.config.get("target_database")):
        parts.insert(0, relation.database)
    return ".".join(parts)
