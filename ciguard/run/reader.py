"""Renders and compiles without building. The guard lets no write through."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from ciguard.backend.protocol import Backend, Connection
from ciguard.backend.schemas import Schemas
from ciguard.model.errors import (
    NEEDS_WAREHOUSE,
    CiguardError,
    DeniedError,
    OfflineError,
    OutageError,
    RenderError,
    UnreadableError,
)
from ciguard.model.facts import CompiledModel
from ciguard.model.sandbox import Sandbox
from ciguard.run.ledger import Ledger, kept_sandbox, ledger_file
from ciguard.run.placement import place_for_reading
from ciguard.run.production import find_production
from ciguard.workspace.workspace import Workspace


class Reader:
    def __init__(self, connection: Connection, kept: Sandbox, workspace: Workspace) -> None:
        warehouse = connection.warehouse
        self._connection = connection
        self._side = side = connection.head(Schemas(warehouse, kept))
        file = ledger_file(workspace, kept)
        self._ledger = Ledger(file, side.project, warehouse, side.sandbox_place)
        # Why the warehouse does not answer, once that is known.
        self._down: OutageError | None = None

    def locate_parents(self, ids: Collection[str]) -> None:
        """Name relations that exist: the kept sandbox's, else production's, else the target's.

        It connects only where there is such a choice, and does without where it cannot.
        """
        try:
            production = None
            with suppress(UnreadableError):
                production = find_production(self._connection)
            if production:
                # Else a warehouse that is down would be waited for once for each of its schemas.
                self._connection.warehouse.ping()
            place_for_reading(self._side, production, self._ledger, ids)
        except CiguardError as error:
            self._note(error)

    def renderer(self, node_id: str) -> Callable[[str], str]:
        """An outage is a RenderError here: it concerns only the templates that query."""
        with self._surviving_outages():
            render_as_node = self._side.renderer(node_id)

        def render(template: str) -> str:
            with self._surviving_outages():
                return render_as_node(template)

        return render

    def compile(self, node_id: str) -> CompiledModel:
        return self._side.compile(node_id)

    @contextmanager
    def _surviving_outages(self) -> Iterator[None]:
        if self._down:
            # Each further try would wait for the warehouse as long as the first did.
            self._connection.stay_offline()
        try:
            yield
        except OutageError as error:
            self._note(error)
            raise RenderError(f"{NEEDS_WAREHOUSE}. {error.message}") from error
        except OfflineError as error:
            if self._down:
                raise RenderError(f"{NEEDS_WAREHOUSE}. {self._down.message}") from error
            raise

    def _note(self, error: CiguardError) -> None:
        if isinstance(error, OutageError) and not isinstance(error, DeniedError):
            self._down = error


@contextmanager
def open_reader(
    backend: Backend, workspace: Workspace, querying: Collection[str] = ()
) -> Iterator[Reader]:
    """It connects only if a template queries, and never for an offline backend.

    `querying` holds the nodes that need their parents where those exist.
    """
    with backend.connect() as connection:
        reader = Reader(connection, kept_sandbox(workspace, backend.profile), workspace)
        if querying and not backend.offline:
            reader.locate_parents(querying)
        yield reader
