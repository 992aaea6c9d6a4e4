"""What a database can tell the guard, and stop by itself, beyond what a statement's text shows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ciguard.guard.guard import Guard
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.running_adapter import RunningAdapter
from ciguard.guard.statements import Objection
from ciguard.guard.statements.pieces import Piece
from ciguard.model.project import Relation
from ciguard.sql.tokens import Cursor

# Stands for the schema of a connection's temporary objects.
TEMPORARY = "pg_temp"


class Enforcer:
    """Asks a database on the guard's behalf.

    This class serves a warehouse that offers no such help, where the text decides alone.
    """

    # Whether the methods that ask the database can answer.
    asks_database = False
    # Whether a function can be made before the tables that its body reads.
    can_bind_late = False

    def __init__(self, running: RunningAdapter, guard: Guard) -> None:
        self.running = running
        self.guard = guard

    @contextmanager
    def batch(self) -> Iterator[Callable[[Cursor], None]]:
        """Surround the statements of one text while they are sent in turn.

        It yields a function, which is to be called before each of them.
        """
        yield lambda statement: None

    def syntax_error(self, sql: str) -> str | None:
        """Say why the database's parser rejects this text, if it does. Nothing of it is run."""
        return None

    def locate(self, kind: str, name: Relation) -> Relation | None:
        """Return the object that a name resolves to on this connection, if there is one."""
        return None

    def default_schema(self, overlay: Overlay) -> str:
        """Return the schema that gets an object which is created without one."""
        return overlay.target.schema

    def bind_late(self, definition: str) -> str:
        """Return SQL that makes a function without looking for the tables in its body."""
        return definition

    def hidden_write(self, overlay: Overlay, piece: Piece) -> Objection | None:
        """Object to a write that the database's catalog shows and the text does not."""
        return None

    def sequences(self) -> list[Relation]:
        """Return the sequences to copy before a run.

        There are some only on a database where one node would not see another's fresh copy.
        """
        return []

    def copy_sequence(self, sequence: Relation, place: Relation) -> None:
        """Make a sequence that goes on from where the other one stands."""

    def before_statement(self, overlay: Overlay, statement: Cursor) -> None:
        """Prepare the connection for a statement that is about to be sent."""

    def after_statement(self, statement: Cursor, send: Callable[[str], Any]) -> None:
        """Follow up a statement that was sent. `send` puts a further one through the guard."""
