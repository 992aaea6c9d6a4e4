"""Answers a template's questions to `adapter` about relations, from what the run has built."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ciguard.dbt.core import patches
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.running_adapter import RunningAdapter
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox


@contextmanager
def overlaid_lookups(overlay: Overlay, running: RunningAdapter) -> Iterator[None]:
    """Give templates the overlay's answers for as long as the block lasts.

    Only templates go through dbt's wrapper of the adapter, so its cache keeps the true names.
    """
    lookups = _Answers(overlay, running)
    answers: dict[str, Callable[..., Any]] = {
        "get_relation": lookups.get_relation,
        "list_relations_without_caching": lookups.list_relations,
        "check_schema_exists": lookups.check_schema_exists,
    }

    def get_overlaid(get_attribute: Callable[..., Any], wrapper: Any, name: str) -> Any:
        method = get_attribute(wrapper, name)
        if name in answers:
            return partial(answers[name], method)
        if name.startswith("get_"):
            return partial(lookups.describe, method)
        return method

    with patches.TEMPLATE_ADAPTER.around(get_overlaid):
        yield


class _Answers:
    """Each answer is given the adapter's own method, and takes that method's parameters."""

    def __init__(self, overlay: Overlay, running: RunningAdapter) -> None:
        self._overlay = overlay
        self._running = running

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
        database_name = str(database) if database else database
        name = Relation(database_name, str(schema), str(identifier))
        if place := self._overlay.find(name):
            return self._found_at(place, name)
        # The run builds the asking node afresh, so `this` is not the table that it would find.
        if self._overlay.is_node(name, self._running.connection.name):
            return None
        found = method(database, schema, identifier)
        if found is None and (real := self._overlay.behind(name)):
            return method(real.database, real.schema, real.identifier)
        return found

    def list_relations(self, method: Callable[..., Any], schema_relation: Any) -> list[Any]:
        overlay = self._overlay
        asked = Relation(schema_relation.database, schema_relation.schema, "")
        real = overlay.real_name(asked)
        found = {}
        for relation in self._running.relations(real).values():
            name = _name(relation)
            is_unreadable = real != asked and overlay.key(name) in overlay.nodes
            if not is_unreadable and not overlay.is_node(name, self._running.connection.name):
                found[name.identifier.lower()] = relation
        if real != asked:
            found |= self._running.relations(asked)
        found |= self._moved_from(real)
        return list(found.values())

    def _moved_from(self, real: Relation) -> dict[str, Any]:
        """Return dbt's relations for what the run has of a real schema, by lower-case name."""
        overlay = self._overlay
        found = {}
        listings: dict[str, dict[str, Any]] = {}
        for moved in (*overlay.nodes.values(), *list(overlay.made.values())):
            schema = Relation(moved.real.database, moved.real.schema, "")
            if moved.is_routine or overlay.key(schema) != overlay.key(real):
                continue
            place = moved.place
            if place.schema not in listings:
                listings[place.schema] = self._running.relations(place)
            if relation := listings[place.schema].get(place.identifier.lower()):
                found[moved.real.identifier.lower()] = _as_answer(relation, moved.real)
        return found

    def check_schema_exists(self, method: Callable[..., Any], database: Any, schema: Any) -> bool:
        """Count a node's real schema as existing, since dbt creates those before it builds."""
        asked = self._overlay.key(Relation(database, str(schema), ""))
        for key in self._overlay.nodes:
            if (key.database, key.schema) == (asked.database, asked.schema):
                return True
        return bool(method(database, schema))

    def describe(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call a method such as `get_columns_in_relation` with its relations redirected.

        Such a method may ask an API, and send no SQL that could be rewritten.
        """
        keywords = {name: self._redirected(value) for name, value in keywords.items()}
        return method(*map(self._redirected, arguments), **keywords)

    def _redirected(self, value: Any) -> Any:
        is_relation = isinstance(value, self._running.adapter.Relation)
        if not (is_relation and value.schema and value.identifier):
            return value
        name = _name(value)
        if place := self._overlay.find(name):
            return _renamed(value, place)
        real = self._overlay.behind(name)
        if real and not self._overlay.exists(name):
            return _renamed(value, real)
        return value

    def _found_at(self, place: Relation, asked: Relation) -> Any:
        relation = self._running.relations(place).get(place.identifier.lower())
        if relation is None:
            return None
        return _as_answer(relation, asked)


def _as_answer(relation: Any, asked: Relation) -> Any:
    """Return a relation that was found, under the name that a template may have of it.

    Production's copy keeps the name that was asked for, which leads there only for reading.
    """
    if Sandbox.of_schema(relation.schema):
        return relation
    return _renamed(relation, asked)


def _name(relation: Any) -> Relation:
    return Relation(relation.database, relation.schema, relation.identifier)


def _renamed(relation: Any, name: Relation) -> Any:
    path = {"database": name.database, "schema": name.schema, "identifier": name.identifier}
    return relation.incorporate(path=path)
