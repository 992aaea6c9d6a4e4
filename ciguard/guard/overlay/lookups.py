"""Answers a template's questions to `adapter` about relations, from what the run has built."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from ciguard.guard.enforcer import RunningAdapter
from ciguard.guard.overlay_state import Overlay
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox


@dataclass
class AdapterLookups:
    """Each answer is given the adapter's own method, and takes that method's parameters."""

    overlay: Overlay
    running: RunningAdapter

    def attribute(self, get_attribute: Callable[..., Any], wrapper: Any, name: str) -> Any:
        """Stand in for `__getattr__` of dbt's wrapper of the adapter.

        Only templates go through that wrapper, so the adapter's cache keeps the true names.
        """
        method = get_attribute(wrapper, name)
        if name in ("get_relation", "list_relations_without_caching", "check_schema_exists"):
            return partial(getattr(self, name), method)
        return partial(self.describe, method) if name.startswith("get_") else method

    def get_relation(
        self,
        method: Callable[..., Any],
        database: Any,
        schema: Any,
        identifier: Any,
        **options: Any,
    ) -> Any:
        """`options` are an adapter's own, such as `needs_information` on Databricks."""
        method = partial(method, **options)
        if not schema or not identifier:
            return method(database, schema, identifier)
        name = Relation(str(database) if database else database, str(schema), str(identifier))
        if place := self.overlay.find(name):
            relation = self.running.relations(place).get(place.identifier.lower())
            return None if relation is None else _as_answer(relation, name)
        # The run builds the asking node afresh, so `this` is not the table that it would find.
        if self.overlay.is_node(name, self.running.connection.name):
            return None
        found = method(database, schema, identifier)
        if found is None and (real := self.overlay.behind(name)):
            return method(real.database, real.schema, real.identifier)
        return found

    def list_relations_without_caching(
        self, method: Callable[..., Any], schema_relation: Any
    ) -> list[Any]:
        overlay = self.overlay
        asked = Relation(schema_relation.database, schema_relation.schema, "")
        real = overlay.real_name(asked)
        found = {}
        for relation in self.running.relations(real).values():
            name = _name(relation)
            is_unreadable = real != asked and overlay.key(name) in overlay.nodes
            if not is_unreadable and not overlay.is_node(name, self.running.connection.name):
                found[name.identifier.lower()] = relation
        if real != asked:
            found |= self.running.relations(asked)
        relations_in = cache(self.running.relations)
        for moved in (*overlay.nodes.values(), *overlay.made_so_far()):
            if moved.is_routine or overlay.schema_key(moved.real) != overlay.schema_key(real):
                continue
            listed = relations_in(replace(moved.place, identifier=""))
            if relation := listed.get(moved.place.identifier.lower()):
                found[moved.real.identifier.lower()] = _as_answer(relation, moved.real)
        return list(found.values())

    def check_schema_exists(self, method: Callable[..., Any], database: Any, schema: Any) -> bool:
        """Count a node's real schema as existing, since dbt creates those before it builds."""
        asked = self.overlay.schema_key(Relation(database, str(schema), ""))
        is_a_nodes = asked in map(self.overlay.schema_key, self.overlay.nodes)
        return is_a_nodes or bool(method(database, schema))

    def describe(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call a method such as `get_columns_in_relation` with its relations redirected.

        Such a method may ask an API, and send no SQL that could be rewritten.
        """
        keywords = {name: self._redirected(value) for name, value in keywords.items()}
        return method(*map(self._redirected, arguments), **keywords)

    def _redirected(self, value: Any) -> Any:
        is_relation = isinstance(value, self.running.adapter.Relation)
        if not (is_relation and value.schema and value.identifier):
            return value
        name = _name(value)
        if place := self.overlay.find(name):
            return _renamed(value, place)
        real = self.overlay.behind(name)
        if real and not self.overlay.exists(name):
            return _renamed(value, real)
        return value


def _as_answer(relation: Any, asked: Relation) -> Any:
    """Return a relation that was found, under the name that a template may have of it.

    Production's copy keeps the name that was asked for, which leads there only for reading.
    """
    return relation if Sandbox.of_schema(relation.schema) else _renamed(relation, asked)


def _name(relation: Any) -> Relation:
    return Relation(relation.database, relation.schema, relation.identifier)


def _renamed(relation: Any, name: Relation) -> Any:
    path = {"database": name.database, "schema": name.schema, "identifier": name.identifier}
    return relation.incorporate(path=path)
