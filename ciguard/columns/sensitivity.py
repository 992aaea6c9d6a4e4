"""Following sensitive columns down the graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ciguard.columns.names import enclosing_names, spellings
from ciguard.model.dialects import column_key
from ciguard.model.facts import Lineage
from ciguard.model.graph import parents_first, with_descendants
from ciguard.model.project import Kind, Node, Project

# These kinds of node compute their columns from their parents' columns.
DERIVED_KINDS: tuple[Kind, ...] = ("model", "snapshot")
# A long trail shows this many columns at either end.
_TRAIL_END = 5


def mark(meta: Mapping[str, Any], key: str) -> bool | None:
    """Whether a `meta` marks its owner as sensitive, or None if it does not say.

    Any value but a "no" is a mark, so `pii: email` is one too.
    """
    value = meta.get(key)
    if value is None:
        return None
    return bool(value) and str(value).strip().lower() not in ("false", "no", "off")


def column_marks(node: Node, key: str) -> dict[str, bool]:
    """The mark of each column that is marked as sensitive or as safe."""
    marks = {}
    for column in node.columns:
        value = mark(column.meta, key)
        if value is not None:
            marks[column.name] = value
    return marks


def marked_nodes(project: Project, key: str) -> set[str]:
    """The nodes that are marked as sensitive, or that have such a column."""
    marked = set()
    for node in project.nodes.values():
        if not node.is_test and (mark(node.meta, key) or any(column_marks(node, key).values())):
            marked.add(node.id)
    return marked


@dataclass(frozen=True)
class Trail:
    """The way from a marked column to one derived from it. A long one loses its middle."""

    columns: tuple[str, ...] = ()
    omitted: int = 0

    def to(self, node: Node, column: str) -> "Trail":
        """This trail, continued to one more column."""
        columns = (*self.columns, f"{node.name}.{column}")
        if len(columns) <= 2 * _TRAIL_END:
            return Trail(columns)
        return Trail(columns[:_TRAIL_END] + columns[-_TRAIL_END:], self.omitted + 1)

    def __str__(self) -> str:
        shown = list(self.columns)
        if self.omitted:
            shown.insert(_TRAIL_END, f"({self.omitted} more)")
        return " -> ".join(shown)


class _Marks:
    """One node's marks. A struct's mark covers its fields, and a node's `true` its columns."""

    def __init__(self, adapter: str, node: Node, key: str) -> None:
        self._adapter = adapter
        self._whole_node = bool(mark(node.meta, key))
        self._by_key: dict[str, bool] = {}
        # A struct that has a sensitive field is sensitive itself.
        self._sensitive_structs: set[str] = set()
        for column in node.columns:
            sensitive = mark(column.meta, key)
            if sensitive is None:
                continue
            for spelling in spellings(adapter, column.name, column.quoted):
                # Two long names may be cut to one, which is sensitive if either of them is.
                if sensitive:
                    self._by_key[spelling] = True
                    self._sensitive_structs.update(enclosing_names(spelling))
                else:
                    self._by_key.setdefault(spelling, False)
        self.any_sensitive = self._whole_node or any(self._by_key.values())

    def of(self, column: str) -> bool | None:
        """Whether a built column is marked as sensitive or as safe, or None if it is neither."""
        key = column_key(self._adapter, column, True)
        if key in self._sensitive_structs:
            return True
        for name in (key, *enclosing_names(key)):
            if name in self._by_key:
                return self._by_key[name]
        if self._whole_node:
            return True
        return None


class Flow:
    """Where a project's sensitive columns go."""

    def __init__(
        self, project: Project, key: str, lineage_of: Callable[[str], Lineage | None]
    ) -> None:
        self._project = project
        self._marks: dict[str, _Marks] = {}
        # These columns are derived from a sensitive one and not marked either way, by node.
        self.unmarked: dict[str, dict[str, Trail]] = {}
        # These columns may be derived from a sensitive one, by node. Each has the id of the node
        # whose lineage is not known. The column None stands for all columns of a node.
        self.doubtful: dict[str, dict[str | None, str]] = {}
        reached = with_descendants(project, marked_nodes(project, key))
        for node_id in parents_first(project, reached):
            node = project.nodes[node_id]
            self._marks[node_id] = _Marks(project.adapter, node, key)
            self.unmarked[node_id] = {}
            self.doubtful[node_id] = {}
            if node.kind in DERIVED_KINDS and any(map(self._may_carry, node.parents)):
                self._follow(node, lineage_of(node_id))

    def is_sensitive(self, node_id: str, column: str) -> bool:
        """Whether a built column is marked, or is known to be derived from one that is."""
        return isinstance(self._cause(node_id, column), Trail)

    def may_be_sensitive(self, node_id: str, column: str) -> bool:
        """Whether a built column is marked, or is or may be derived from one that is."""
        return self._cause(node_id, column) is not None

    def _follow(self, node: Node, lineage: Lineage | None) -> None:
        """Records which of a node's unmarked columns come, or may come, from sensitive ones."""
        if lineage is None:
            self.doubtful[node.id][None] = node.id
            return
        for column, origins in lineage.items():
            if self._marks[node.id].of(column) is not None:
                continue
            causes = [self._cause(origin.node, origin.column) for origin in origins or ()]
            if origins is None:
                self.doubtful[node.id][column] = node.id
            elif trails := [cause for cause in causes if isinstance(cause, Trail)]:
                self.unmarked[node.id][column] = trails[0].to(node, column)
            elif doubts := [cause for cause in causes if isinstance(cause, str)]:
                self.doubtful[node.id][column] = doubts[0]

    def _behind(self, node_id: str) -> list[str]:
        """A node and, for a source, the seed or model that it names, if marks reach them."""
        ids = [node_id]
        node = self._project.nodes.get(node_id)
        if node and node.kind == "source":
            ids += node.parents
        return [behind_id for behind_id in ids if behind_id in self._marks]

    def _may_carry(self, parent_id: str) -> bool:
        """Whether a parent has, or may have, a sensitive column."""
        for node_id in self._behind(parent_id):
            marks = self._marks[node_id]
            if marks.any_sensitive or self.unmarked[node_id] or self.doubtful[node_id]:
                return True
        return False

    def _cause(self, holder_id: str, column: str) -> Trail | str | None:
        """The way from a sensitive column to this one, else the id of a node that casts doubt."""
        doubt = None
        for node_id in self._behind(holder_id):
            sensitive = self._marks[node_id].of(column)
            if sensitive:
                return Trail().to(self._project.nodes[node_id], column)
            if sensitive is False:
                break
            unmarked, doubtful = self.unmarked[node_id], self.doubtful[node_id]
            for name in (column, *enclosing_names(column)):
                if name in unmarked:
                    return unmarked[name]
                doubt = doubt or doubtful.get(name)
            doubt = doubt or doubtful.get(None)
        return doubt
