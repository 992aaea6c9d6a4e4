"""Makes in the sandbox what a hook would make for the project's models to use.

A function that `on-run-start` defines is part of the change, and has to be tested with it. So
is a table or a view that a hook puts in one of the target's own schemas.
"""

from dataclasses import dataclass, field, replace

from ciguard.guard.enforcer import Enforcer
from ciguard.guard.overlay.redirection import spelled
from ciguard.guard.overlay_state import DBT_MARK, Moved, Overlay
from ciguard.guard.statements.mentions import RELATIONS, ROUTINES, TYPES, Definition, Mention, named
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.sql.tokens import Splice


@dataclass
class Adoption:
    """How a definition is to be sent, and what the overlay knows once it is."""

    edits: list[Splice] = field(default_factory=list)
    made: list[Moved] = field(default_factory=list)
    # The object exists, and the statement says to leave it then.
    is_needless: bool = False


def made_in_sandbox(overlay: Overlay, definition: Definition) -> Adoption:
    """Adopt what is made in `this.schema`, so that `target.schema` finds it too."""
    name = named(definition.names[0].parts)
    real = overlay.behind(name, definition.is_routine)
    is_known_kind = definition.kind in ROUTINES | RELATIONS | {"sequence"}
    if real is None or definition.is_drop or not is_known_kind or DBT_MARK in name.identifier:
        return Adoption()
    return Adoption(made=[Moved(real, name, definition.is_routine)])


def adopt(overlay: Overlay, enforcer: Enforcer, definition: Definition, home: Relation) -> Adoption:
    """Move a hook's definition from outside into the sandbox schema `home`.

    The adoption is empty where the definition stays outside.
    """
    adoption = Adoption()
    if definition.is_temporary or (definition.is_drop and not definition.is_conditional):
        return adoption
    if definition.kind == "schema":
        *database, schema = definition.names[0].parts
        is_ours = overlay.is_targets_schema(Relation(".".join(database), schema, ""))
        return Adoption(is_needless=is_ours and definition.keeps_existing)
    if definition.kind == "index":
        return _index_drop(overlay, enforcer, definition, home)
    for mention in definition.names:
        real = named(mention.parts)
        if not _belongs_to_project(overlay, definition.kind, real):
            return Adoption()
        # The base keeps the head's types. A copy is another type, and the two sides' tables meet.
        earlier = overlay.made.get(overlay.key(real, definition.is_routine))
        if definition.kind in TYPES and earlier in overlay.inherited:
            return Adoption(is_needless=True)
        if definition.keeps_existing and _exists(overlay, enforcer, definition, real):
            return Adoption(is_needless=True)
        _move(adoption, overlay, enforcer, definition, mention, home)
    return adoption


def _index_drop(
    overlay: Overlay, enforcer: Enforcer, definition: Definition, home: Relation
) -> Adoption:
    """Lead the drop of an index to the sandbox, where the index is beside its table.

    A hook drops an index in order to make it anew.
    """
    schema = overlay.key(replace(overlay.real_name(home), identifier=""))
    adoption = Adoption()
    for mention in definition.names:
        real = named(mention.parts)
        if not definition.is_drop or overlay.key(replace(real, identifier="")) != schema:
            return Adoption()
        place = replace(home, identifier=real.identifier)
        adoption.edits.append(mention.replace(spelled(enforcer.running, place, mention)))
    return adoption


def _belongs_to_project(overlay: Overlay, kind: str, real: Relation) -> bool:
    """Whether a hook's object is one that the project's models may use."""
    if Sandbox.of_schema(real.schema) or real.schema.lower() in ("pg_temp", "temp"):
        return False
    if kind in RELATIONS:
        # Only a search path leads a name without a schema to the sandbox.
        return overlay.is_targets_schema(real) if real.schema else overlay.is_searched
    return kind in ROUTINES or kind == "sequence"


def _exists(overlay: Overlay, enforcer: Enforcer, definition: Definition, real: Relation) -> bool:
    """Whether `create ... if not exists` would find its object outside the sandbox."""
    kind, key = definition.kind, overlay.key(real, definition.is_routine)
    if key in overlay.made or key in overlay.nodes:
        return False  # The sandbox has the answer, and the statement will ask it.
    if enforcer.asks_database:
        return enforcer.locate(kind, real) is not None
    return kind in RELATIONS and real.identifier.lower() in overlay.listing(real)


def _move(
    adoption: Adoption,
    overlay: Overlay,
    enforcer: Enforcer,
    definition: Definition,
    mention: Mention,
    home: Relation,
) -> None:
    """Choose a place for one object of a definition, and add that to the adoption."""
    real = named(mention.parts)
    qualified = real
    real_names = [real]
    if not real.schema:
        qualified = Relation(None, enforcer.default_schema(overlay), real.identifier)
        real_names.append(qualified)
    key = overlay.key(qualified, definition.is_routine)
    node, earlier = overlay.nodes.get(key), overlay.made.get(key)
    if node and Sandbox.of_schema(node.place.schema):
        place = node.place
    elif earlier and definition.keeps_existing and earlier not in overlay.inherited:
        place = earlier.place
    else:
        place = overlay.free_place(qualified, home, definition.is_routine)
        is_type = definition.kind in TYPES
        for name in real_names:
            adoption.made.append(Moved(name, place, definition.is_routine, is_type))
    adoption.edits.append(mention.replace(spelled(enforcer.running, place, mention)))
