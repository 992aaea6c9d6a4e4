"""Renders and compiles without building. The guard lets no write through."""

from collections.abc import Callable, Collection, Iterator, Set
from contextlib import contextmanager, suppress

from ciguard.changes.parents import needed_parents
from ciguard.engine.engine import Engine
from ciguard.engine.personal import Ledger, personal_sandbox
from ciguard.engine.production import UnreadableError, find_production
from ciguard.engine.schemas import Schemas
from ciguard.engine.stage import Stage
from ciguard.engine.warehouse import Warehouse
from ciguard.engine.warehouses import open_warehouse
from ciguard.errors import CiguardError
from ciguard.facts import CompiledModel


class Reader:
    def __init__(self, engine: Engine, warehouse: Warehouse) -> None:
        sandbox = personal_sandbox(engine)
        self._engine = engine
        self._warehouse = warehouse
        self._stage = Stage(engine.head, engine.runner, warehouse, Schemas(warehouse, sandbox))
        self._ledger = Ledger(engine, sandbox, self._stage)

    def locate_parents(self, ids: Collection[str]) -> None:
        """Name relations that exist: the personal sandbox's, else production's, else the target's.

        It connects only where there is such a choice, and does without where it cannot.
        """
        if not ids or self._engine.offline:
            return
        with suppress(CiguardError):
            self._locate(ids)
        self._warehouse.guard.outage = None

    def renderer(self, node_id: str) -> Callable[[str], str]:
        return self._stage.renderer(node_id)

    def compile(self, node_id: str) -> CompiledModel:
        return self._stage.compile(node_id)

    def _locate(self, ids: Collection[str]) -> None:
        stage, production = self._stage, None
        with suppress(UnreadableError):
            production = find_production(self._engine, self._warehouse)

        def find(wanted: Collection[str]) -> Set[str]:
            for node_id in wanted:
                if self._ledger.holds(node_id):
                    stage.places[node_id] = stage.sandbox_place(node_id)
                elif production and production.has(node_id):
                    stage.places[node_id] = production.places[node_id]
            return set(wanted)

        for node_id in ids:
            needed_parents(stage.project, [node_id], find)
        for node_id in production.places if production else ():
            if production and node_id.startswith("source.") and production.has(node_id):
                stage.places[node_id] = production.places[node_id]


@contextmanager
def open_reader(engine: Engine) -> Iterator[Reader]:
    """Connects only if a template queries, and never for an offline engine."""
    with open_warehouse(engine, engine.head) as warehouse:
        yield Reader(engine, warehouse)
