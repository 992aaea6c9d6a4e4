"""Shows one side of a change as the subjects that a team's rule takes."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, cast

from ciguard.columns.drift import drift_of
from ciguard.columns.names import spellings
from ciguard.columns.unnamed import is_unnamed
from ciguard.model import project as inner
from ciguard.model.dialects import column_key
from ciguard.model.facts import BuiltColumn
from ciguard.model.project import Node
from ciguard.rules.context import Context, SideFacts
from ciguard.rules.scope import in_project
from ciguard.rules.subjects import (
    Column,
    Dataset,
    Exposure,
    LazyList,
    Model,
    Resource,
    Seed,
    Snapshot,
    Source,
    Test,
)
from ciguard.sql.type_families import type_family


class ColumnsUnknown(BaseException):
    """A rule asked for built columns that this run lacks. Its own `except` must not hide that."""

    def __init__(self, node: Node) -> None:
        self.node = node


class Views:
    """The subjects of the head or the base. Each is made once, so `is` and `in` work on them."""

    def __init__(self, context: Context, side: SideFacts) -> None:
        self._context = context
        self._side = side
        self._project = side.project
        self._made: dict[str, Resource] = {}
        self._project_models = LazyList(self._own_models)
        # These are the nodes whose built columns have been read, until the reader clears it.
        self.with_columns_read: set[str] = set()

    def of(self, node: Node) -> Resource:
        if node.id not in self._made:
            self._made[node.id] = self._make(node)
        return self._made[node.id]

    def _make(self, node: Node) -> Resource:
        fields: dict[str, Any] = {
            "path": in_project(self._project, node.path),
            "yaml_path": node.yaml_path and in_project(self._project, node.yaml_path),
            "package": None if node.owned else node.package,
            "description": node.description,
            "config": node.config,
            "meta": node.meta,
            "tags": node.tags,
            "parents": LazyList(partial(self._datasets, node.parents)),
        }
        properties = node.properties
        if node.kind == "exposure":
            return Exposure(node.name, type=properties["type"], owner=properties["owner"], **fields)

        listed = LazyList(partial(self._listed_columns, node))
        note_read = partial(self.with_columns_read.add, node.id)
        built = LazyList(partial(self._built_columns, node), note_read)
        fields.update(
            code=node.code.replace("\r\n", "\n"),
            columns=listed if node.kind == "source" else built,
            listed_columns=listed,
            tests=LazyList(partial(self._tests, node)),
            children=LazyList(partial(self._datasets, self._project.children[node.id])),
            exposures=LazyList(partial(self._exposures, node)),
        )
        if node.kind == "seed":
            return Seed(node.declared_name, **fields)
        if node.kind == "snapshot":
            return Snapshot(node.declared_name, **fields)
        if node.kind == "source":
            source_name, _, table = node.declared_name.partition(".")
            return Source(
                table,
                source_name=source_name,
                source_description=properties.get("source_description", ""),
                loader=properties.get("loader", ""),
                has_freshness=node.has_freshness,
                **fields,
            )
        return Model(
            node.declared_name,
            version=node.version,
            language=node.language,
            _adapter=self._project.adapter,
            access=properties.get("access", "protected"),
            constraints=node.constraints,
            project_models=self._project_models,
            **fields,
        )

    def _datasets(self, ids: Iterable[str]) -> Iterator[Resource]:
        for node_id in sorted(ids):
            node = self._project.nodes.get(node_id)
            if node and node.kind in ("model", "seed", "snapshot", "source"):
                yield self.of(node)

    def _own_models(self) -> Iterator[Model]:
        for _, node in sorted(self._project.nodes.items()):
            if node.kind == "model" and node.owned:
                yield cast(Model, self.of(node))

    def _exposures(self, node: Node) -> Iterator[Resource]:
        for exposure in self._side.exposures.values():
            if node.id in exposure.parents:
                yield self.of(exposure)

    def _tests(self, node: Node) -> Iterator[Test]:
        for test in sorted(self._project.tests_of(node.id), key=lambda test: test.id):
            details = test.test
            assert details, "Every test that has a subject has details."
            config = test.config
            if test.kind == "unit_test":
                arguments = details.arguments
                yield Test(test.declared_name, kind="unit", arguments=arguments, config=config)
            elif details.generic is None:
                yield Test(test.declared_name, kind="singular", config=config)
            else:
                yield _generic_test(details.generic, details, config)

    def _listed_columns(self, node: Node) -> Iterator[Column]:
        for entry in node.columns:
            yield self._column(node, entry.name, entry.data_type or "", entry)

    def _built_columns(self, node: Node) -> Iterator[Column]:
        built = self._as_built(node)
        entries = drift_of(self._project.adapter, node, built).listed
        for column in built:
            if column.parent is None and not is_unnamed(column.name):
                name = self._as_written(column.name)
                yield self._column(node, name, column.type, entries.get(column.name))

    def _as_built(self, node: Node) -> tuple[BuiltColumn, ...]:
        facts = self._context.facts
        node_id = self._side.head_id(node.id)
        if not self._side.is_head and node_id in facts.base_columns:
            return facts.base_columns[node_id]
        if node_id not in facts.columns:
            raise ColumnsUnknown(node)
        return facts.columns[node_id]

    def _as_written(self, name: str) -> str:
        """A built name in lower case, if only the warehouse has put it in upper case."""
        if column_key(self._project.adapter, name.lower(), False) == name:
            return name.lower()
        return name

    def _column(self, node: Node, name: str, type_text: str, entry: inner.Column | None) -> Column:
        adapter = self._project.adapter
        holder = self.of(node)
        assert isinstance(holder, Dataset)
        keys = set(spellings(adapter, entry.name if entry else name))
        tests = []
        for test in holder.tests:
            if test.column and not keys.isdisjoint(spellings(adapter, test.column)):
                tests.append(test)
        written = entry or inner.Column(name)
        return Column(
            name,
            type_text,
            type_family=type_family(adapter, type_text) or "other",
            is_listed=entry is not None,
            description=written.description,
            data_type=written.data_type,
            meta=written.meta,
            tags=written.tags,
            constraints=written.constraints,
            tests=tests,
            model=holder,
        )


# A verdict has two sides, and all its rules share their subjects.
views_of = lru_cache(maxsize=2)(Views)


def _generic_test(macro: str, details: inner.TestDetails, config: Mapping[str, Any]) -> Test:
    """A generic test, without the arguments that dbt itself adds."""
    arguments = dict(details.arguments)
    arguments.pop("model", None)
    column = arguments.pop("column_name", details.column)
    if column is not None:
        column = str(column)
    return Test(macro, column=column, arguments=arguments, config=config)
