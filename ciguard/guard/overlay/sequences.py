"""Gives a run its own copy of each sequence that it draws from, since a draw cannot be undone."""

import threading

from ciguard.guard.enforcer import TEMPORARY, Enforcer
from ciguard.guard.overlay_state import Moved, Overlay
from ciguard.guard.statements.mentions import named
from ciguard.model.dialects import sqlglot_dialect
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.sql.tokens import first_statement

# Two nodes that draw from one sequence must get the same copy.
_COPYING = threading.Lock()


def sequence_for(
    overlay: Overlay, enforcer: Enforcer, home: Relation, text: str
) -> Relation | None:
    """Return the sequence to use for the one that this text names, or None to keep that one."""
    name = first_statement(text, sqlglot_dialect(enforcer.running.type)).name()
    if name is None:
        return None
    if made := overlay.made.get(overlay.key(named(name.parts))):
        return made.place
    sequence = enforcer.find("sequence", name.parts, text)
    if sequence is None and not enforcer.asks_database:
        return None
    if sequence is None:
        # The sandbox has no such sequence either, and the database says so in its own words.
        return Relation(home.database, home.schema, name.parts[-1])
    if sequence.schema == TEMPORARY:
        return None
    if Sandbox.of_schema(sequence.schema):
        return sequence
    return copy_sequence(overlay, enforcer, home, sequence)


def copy_sequence(
    overlay: Overlay, enforcer: Enforcer, home: Relation, sequence: Relation
) -> Relation:
    """Return the run's copy of a sequence, which the first call makes in the schema `home`."""
    with _COPYING:
        if overlay.key(sequence) not in overlay.made:
            place = overlay.free_place(sequence, home)
            enforcer.copy_sequence(sequence, place)
            overlay.note(Moved(sequence, place))
        return overlay.made[overlay.key(sequence)].place
