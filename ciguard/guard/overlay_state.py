"""The Overlay itself: the record of where a run has the object that a name stands for.

The modules of `overlay/` apply this record to statements and to templates.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from ciguard.model.project import Node, Relation
from ciguard.model.sandbox import Sandbox

# dbt gives its intermediate and backup relations names that hold this.
DBT_MARK = "__dbt_"


@dataclass(frozen=True)
class Moved:
    """An object that the run has at another place than its name says."""

    # The name that `dbt build` would use. Its schema is empty where a hook gave none.
    real: Relation
    # Where this run has the object.
    place: Relation
    # Whether it is a function, a macro or a type, which a search path can find.
    is_routine: bool = False
    is_type: bool = False


class _RoutineKey(Relation):
    """A routine's key. It equals no Relation, since a function may bear a table's name."""


class Overlay:
    """Maps the names that `dbt build` would use to the places of one side of a run."""

    def __init__(
        self,
        project_nodes: Mapping[str, Node],
        target: Relation,
        listing: Callable[[Relation], Collection[str]],
    ) -> None:
        """Start with nothing moved.

        `target` is the target's default schema. `listing` gives the lower-case names of the
        tables and views that a schema has now, with no overlay applied.
        """
        self.target = target
        self.database = (target.database or "").lower()
        self.listing = listing
        # Where the run has each node that it has moved, by id. Only `move` changes it.
        self.places: dict[str, Relation] = {}
        # The nodes that the run has moved, by the key of their real name.
        self.nodes: dict[Relation, Moved] = {}
        # What hooks and macros have made in the sandbox, by the key of its real name.
        self.made: dict[Relation, Moved] = {}
        # The objects in `made` that came from another side's overlay.
        self.inherited: set[Moved] = set()
        # The sandbox schema for what `on-run-start` makes.
        self.start_home: Relation | None = None
        # Whether the connections' search path is to lead a bare name to the sandbox.
        self.is_searched = False
        # Whether a hook has dropped one of its objects with all that depends on it.
        self.has_cascaded = False
        self._project_nodes = project_nodes
        self._identifiers: set[str] = set()
        # How many nodes have each place, by its key. A source may share a model's.
        self._nodes_at: Counter[Relation] = Counter()
        self._real_schemas: dict[str, Relation] = {}
        self._existing: set[Relation] = set()

    def move(self, node_id: str, place: Relation) -> None:
        """From now on, the run has the node at this place."""
        node = self._project_nodes[node_id]
        is_routine = node.kind == "function"
        if old_place := self.places.get(node_id):
            self._nodes_at[self.key(old_place, is_routine)] -= 1
        self._nodes_at[self.key(place, is_routine)] += 1
        self.places[node_id] = place
        self._existing.clear()
        if node.relation and node.kind != "source":
            moved = Moved(node.relation, place, is_routine)
            self.nodes[self.key(node.relation, is_routine)] = moved
            self._identifiers.add(node.relation.identifier.lower())
            if Sandbox.of_schema(place.schema):
                self._real_schemas[place.schema.lower()] = node.relation

    def inherit(self, other: "Overlay", only_types: bool = False) -> None:
        """Take over what hooks and macros have made under another overlay."""
        for key, made in other.made.items():
            if made.is_type or not only_types:
                self.made[key] = made
                self.inherited.add(made)

    def note(self, made: Moved) -> None:
        """Record an object that a hook or a macro has made in the sandbox."""
        self.made[self.key(made.real, made.is_routine)] = made

    def made_so_far(self) -> list[Moved]:
        """Return a copy, since other threads may add to `made`."""
        return list(self.made.values())

    def routines(self) -> list[Moved]:
        return [made for made in self.made_so_far() if made.is_routine]

    def has_any(self, identifiers: Set[str]) -> bool:
        """Whether the run has a place, in any schema, for one of these lower-case names."""
        if not identifiers.isdisjoint(self._identifiers):
            return True
        return any(key.identifier in identifiers for key in list(self.made))

    def key(self, name: Relation, is_routine: bool = False) -> Relation:
        """Return a key that is equal for all spellings of one name."""
        kind = _RoutineKey if is_routine else Relation
        return kind(*self.schema_key(name), name.identifier.lower())

    def schema_key(self, name: Relation) -> tuple[str, str]:
        """Return the database and the schema of a name, in lower case."""
        return (name.database or self.database).lower(), name.schema.lower()

    def find(
        self, name: Relation, unbuilt: bool = False, is_routine: bool = False
    ) -> Relation | None:
        """Return the run's own object for this name, if the name does not already lead to it.

        With `unbuilt`, a node counts even though its turn has not come.
        """
        if self._nodes_at[self.key(name, is_routine)]:
            return None
        real_key = self.key(self.real_name(name), is_routine)
        moved = self.made.get(real_key)
        node = self.nodes.get(real_key)
        if moved is None and node and (unbuilt or is_routine or self.exists(node.place)):
            moved = node
        if moved is None or self.key(moved.place) == self.key(name):
            return None
        return moved.place

    def behind(self, name: Relation, is_routine: bool = False) -> Relation | None:
        """Return the real name for one in a sandbox schema under which the run has nothing."""
        real = self.real_name(name)
        if real == name or DBT_MARK in name.identifier.lower():
            return None
        if self.is_taken(name, is_routine) or self.key(real, is_routine) in self.nodes:
            return None
        return real

    def real_name(self, name: Relation) -> Relation:
        """Return a name with its sandbox schema replaced by the real one that it stands for.

        Projects come by a sandbox schema through `this.schema`.
        """
        real = self._real_schemas.get(name.schema.lower())
        if real is None:
            return name
        return Relation(real.database, real.schema, name.identifier)

    def is_node(self, name: Relation, node_id: str) -> bool:
        """Whether this is the real name of that node, and the run has moved it."""
        node = self.nodes.get(self.key(name))
        return node is not None and node.place == self.places.get(node_id)

    def is_unbuilt(self, name: Relation) -> bool:
        """Whether this names a node that the run is yet to build."""
        node = self.nodes.get(self.key(self.real_name(name)))
        return node is not None and not self.exists(node.place)

    def exists(self, place: Relation) -> bool:
        """Whether a place holds its object yet.

        A node has its place from the start of a run, but is there only once it is built.
        """
        key = self.key(place)
        if not Sandbox.of_schema(place.schema):
            return True
        if key not in self._existing:
            for identifier in self.listing(place):
                self._existing.add(Relation(key.database, key.schema, identifier))
        return key in self._existing

    def is_taken(self, place: Relation, is_routine: bool = False) -> bool:
        """Whether a node has this place, or an object that a hook or a macro has made."""
        key = self.key(place, is_routine)
        if self._nodes_at[key]:
            return True
        return any(self.key(made.place, made.is_routine) == key for made in self.made_so_far())

    def is_targets_schema(self, name: Relation) -> bool:
        """Whether `dbt build` into the target puts anything in the schema of this name."""
        return self.schema_key(name) in self._targets_schemas

    def home(self, connection: str) -> Relation | None:
        """Return the sandbox schema for what is made on a connection, which bears a node's id."""
        place = self.places.get(connection, self.start_home)
        return place if place and Sandbox.of_schema(place.schema) else None

    def free_place(self, real: Relation, home: Relation, is_routine: bool = False) -> Relation:
        """Choose a place in the schema `home` for an object.

        The object keeps its name where it can, since a column may be named after a function.
        """
        place = Relation(home.database, home.schema, real.identifier)
        earlier = self.made.get(self.key(real, is_routine))
        if earlier and earlier.place.schema == home.schema:
            return earlier.place
        while self.is_taken(place, is_routine):
            place = Relation(home.database, home.schema, f"{real.schema}_{place.identifier}")
        return place

    @cached_property
    def _targets_schemas(self) -> set[tuple[str, str]]:
        names = [self.target]
        for node in self._project_nodes.values():
            if node.relation and node.kind in ("model", "seed", "snapshot"):
                names.append(node.relation)
        return set(map(self.schema_key, names))
