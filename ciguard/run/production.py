"""Where production has the unchanged nodes, and whether it has them in the base's shape."""

import csv
import re
from collections.abc import Callable, Collection, Mapping, Set
from functools import cache, cached_property

from ciguard.backend.protocol import Connection
from ciguard.model.dialects import stored_name
from ciguard.model.errors import CiguardError, ColumnDeniedError, RenderError, UnreadableError
from ciguard.model.facts import Columns
from ciguard.model.graph import inlined_parents, walk, with_ancestors
from ciguard.model.project import Node, Relation, same_as_view
from ciguard.redaction.messages import tidy

# A model whose code has none of these names its columns itself.
_PASSES_COLUMNS_ON = re.compile(r"\*|star|columns", re.IGNORECASE)


ASSUMED_CURRENT = (
    "Production was taken to be at the base. If it may be behind, give --state, or set `deployed` "
    "in ciguard.yml."
)


class Production:
    """Answers questions about production's relations, and asks the warehouse each only once."""

    def __init__(self, connection: Connection, places: Mapping[str, Relation]) -> None:
        self.places = places
        self._connection = connection
        # This side has the head's code, and reads every node where production has it.
        self._side = connection.head()
        for node_id in places.keys() & self._side.project.nodes.keys():
            self._side.read_at(node_id, places[node_id])
        self._relation_names = cache(self._list_relations)
        self._actual_types = cache(self._read_types)
        self._difference = cache(self._compare)

    def has(self, node_id: str) -> bool:
        return node_id in self.places and self._exists(self.places[node_id])

    @property
    def is_assumed_current(self) -> bool:
        """Whether nothing says which code production runs."""
        return self._undeployed is None

    def behind(self, node_id: str) -> str | None:
        """Say so if production has built the node from other code than the base has."""
        nodes = self._side.project.nodes
        if isinstance(self._undeployed, UnreadableError):
            return str(self._undeployed)
        if not self._undeployed:
            return None

        def parents(child_id: str) -> Collection[str]:
            return nodes[child_id].parents if child_id in nodes else ()

        for ancestor_id in walk([node_id], parents):
            if ancestor_id in self._undeployed:
                name = nodes[ancestor_id].name if ancestor_id in nodes else ancestor_id
                return f"production does not yet run main's version of {name}"
        return None

    def unreadable(self, node_id: str) -> str | None:
        """Why the role cannot read what production has. A listing shows more than it may read."""
        found = self._actual_types(node_id)
        return tidy(str(found)) if isinstance(found, Exception) else None

    def unchanged_source(self, node_id: str) -> Relation | None:
        """Where production has a source as the base defines it, if it can be read there."""
        if self.behind(node_id):
            return self.source_after_change(node_id)
        if self.has(node_id) and not self.unreadable(node_id):
            return self.places[node_id]
        return None

    def source_after_change(self, node_id: str) -> Relation | None:
        """Where production will read a new or changed source, if a table is there."""
        place = self._connection.production_place_after_change(node_id)
        return place if place and self._exists(place) else None

    def outdated(self, node_id: str, is_changed: Callable[[str], bool]) -> str | None:
        """How production's code or columns differ from those of the node, if they do.

        A node that passes columns on is outdated too if the parents that it has them from are.
        Above a spared node there are changed ones, whose code production cannot have yet.
        """
        if reason := self.behind(node_id):
            return reason
        nodes = self._side.project.nodes
        not_compared: set[str] = set()

        def parents_to_compare(child_id: str) -> Collection[str]:
            child = nodes[child_id]
            if child_id in not_compared or not child.code or _PASSES_COLUMNS_ON.search(child.code):
                return child.parents
            return ()

        for compared_id in walk([node_id], parents_to_compare):
            parts = (nodes[compared_id], *inlined_parents(self._side.project, nodes[compared_id]))
            if any(is_changed(part.id) for part in parts):
                continue
            try:
                if self.has(compared_id) and (difference := self._difference(compared_id)):
                    return f"production's {nodes[compared_id].name} {difference}"
            except RenderError:
                not_compared.add(compared_id)
        return None

    @cached_property
    def _undeployed(self) -> Set[str] | UnreadableError | None:
        """It may take a parse, which a command that builds nothing does without."""
        try:
            return self._connection.undeployed()
        except UnreadableError as error:
            return error

    def _exists(self, place: Relation) -> bool:
        return place.identifier.lower() in self._relation_names(place.database, place.schema)

    def _list_relations(self, database: str | None, schema: str) -> Collection[str]:
        try:
            return self._connection.warehouse.relations(database, schema).keys()
        except CiguardError:
            # The schema is in another database, or the role has no right to it. If instead the
            # warehouse is down, the next statement will say so.
            return ()

    def _compare(self, node_id: str) -> str | None:
        """How this one node differs in production. Raises RenderError if that cannot be told."""
        node = self._side.project.nodes[node_id]
        if node.kind in ("source", "function"):
            return None
        actual = self._actual_types(node_id)
        if isinstance(actual, ColumnDeniedError) and self._has_protected_source(node_id):
            # A build would be denied too, while a child may need none of the protected columns.
            actual = _types(self._side.columns(node_id))
        if isinstance(actual, Exception):
            return f"cannot be read ({self.unreadable(node_id)})"
        difference = self._unlike_code(node, actual)
        return f"{difference}, unlike main" if difference else None

    def _has_protected_source(self, node_id: str) -> bool:
        """Whether the role may read only some columns of a source above the node."""
        project = self._side.project
        for ancestor_id in with_ancestors(project, [node_id]):
            is_source = project.nodes[ancestor_id].kind == "source" and self.has(ancestor_id)
            if is_source and isinstance(self._actual_types(ancestor_id), ColumnDeniedError):
                return True
        return False

    def _unlike_code(self, node: Node, actual: Mapping[str, str]) -> str | None:
        """Compare with the columns of the node's query or a seed's header, or else of its YAML."""
        if same_as_view(node):
            return _first_difference(self._expected_types(node.id), actual)
        if node.kind == "seed":
            return _first_difference(dict.fromkeys(self._header(node)), actual)
        for column in node.columns:
            name = column.name.lower()
            is_struct_field = "." in name
            if not is_struct_field and self._stored(name) not in actual:
                return f"lacks the column {name}"
        return None

    def _stored(self, name: str) -> str:
        return stored_name(self._side.project.adapter, name)

    def _read_types(self, node_id: str) -> Mapping[str, str] | CiguardError | RenderError:
        """A failure is remembered too, so that both sides and all waves choose the same place."""
        try:
            return _types(self._side.query_columns(node_id))
        except (CiguardError, RenderError) as error:
            return error

    def _expected_types(self, node_id: str) -> Mapping[str, str]:
        """The columns that the node's SQL gives when it reads production's parents."""
        try:
            sql = self._side.compile(node_id).sql
            return _types(self._side.query_columns(node_id, sql))
        except CiguardError as error:
            # The role may read a parent without being allowed to read what that is made from.
            raise RenderError(error.message) from error

    def _header(self, seed: Node) -> list[str]:
        file = self._side.files.root / seed.path
        if not file.is_file():
            raise RenderError(f"{seed.path} is not in the repository")
        delimiter = seed.config.get("delimiter") or ","
        with file.open(encoding="utf-8-sig", newline="") as lines:
            header = next(csv.reader(lines, delimiter=delimiter), [])
        return [self._stored(name.strip().lower()) for name in header]


def _types(columns: Columns) -> dict[str, str]:
    """The type of each column by its name in lower case, without the fields of structs."""
    return {column.name.lower(): column.type for column in columns if not column.parent}


def _first_difference(expected: Mapping[str, str | None], actual: Mapping[str, str]) -> str | None:
    """Say how two sets of columns differ. An expected type of None agrees with any."""
    for name, expected_type in expected.items():
        if name not in actual:
            return f"lacks the column {name}"
        if expected_type and expected_type != actual[name]:
            return f"has {name} as {actual[name]}, not {expected_type}"
    for name in actual:
        if name not in expected:
            return f"still has the column {name}"
    return None


def find_production(connection: Connection) -> Production | None:
    """Production, or None where none is configured. Raises UnreadableError."""
    places = connection.production_places()
    return None if places is None else Production(connection, places)
