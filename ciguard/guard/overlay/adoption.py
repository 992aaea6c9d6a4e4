"""Makes in the sandbox what a hook would make for the project's models to use.

A function that `on-run-start` defines is part of the change, and has to be tested with it. So
is a table or a view that a hook puts in one of the target's own schemas.
"""

from dataclasses import dataclass, field, replace

from ciguard.dbt.core.callers import find_caller
from ciguard.guard.overlay.rewriting import Rewriting
from ciguard.guard.overlay_state import Moved, Overlay
from ciguard.guard.statements.mentions import RELATIONS, ROUTINES, TYPES, Definition, Mention
from ciguard.model.gaps import Why
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.sql.tokens import Name, Splice


@dataclass
class Adoption:
    """How a definition is to be sent, and what the overlay knows once it is."""

    edits: list[Splice] = field(default_factory=list)
    made: list[Moved] = field(default_factory=list)
    # The object exists, and the statement says to leave it then.
    is_needless: bool = False


def adopt(rewriting: Rewriting, definition: Definition) -> Adoption:
    """Work out whether, and where, a definition makes its object in the sandbox.

    The adoption is empty where the definition stays as it is.
    """
    if Sandbox.of_schema(definition.names[0].relation.schema):
        return _made_in_sandbox(rewriting, definition)
    home = rewriting.overlay.home(rewriting.connection)
    if home is None or not find_caller().in_hook:
        return Adoption()
    adoption = _moved_in(rewriting, definition, home)
    if adoption.edits and not definition.is_drop:
        # In production such a definition finds the table of the run before.
        is_early = rewriting.names_unbuilt_node(in_body=False)
        if not rewriting.enforcer.late_binding:
            is_early |= rewriting.names_unbuilt_node(in_body=True)
        if is_early:
            return Adoption()
    return adoption


def record(rewriting: Rewriting, definition: Definition, adoption: Adoption, text: str) -> str:
    """Tell the overlay what an allowed definition makes, and return the text to send."""
    overlay, enforcer = rewriting.overlay, rewriting.enforcer
    first, mention = adoption.made[0], definition.names[0]
    is_plain = not (definition.is_drop or definition.is_conditional or definition.is_replacing)
    is_new = overlay.key(first.real, first.is_routine) not in overlay.made
    if is_plain and is_new and not Sandbox.of_schema(mention.relation.schema):
        name = Name(mention.parts)
        enforcer.guard.note(Why.HOOK_CREATES.gap(rewriting.connection, relation=name))
    if definition.is_drop and "cascade" in rewriting.piece.first.remaining():
        overlay.has_cascaded = True
    for made in adoption.made:
        overlay.note(made)
    if not first.is_routine:
        return text
    # A function may call itself, and its name leads to the sandbox only now.
    text = rewriting.text(adoption.edits)
    if enforcer.late_binding and rewriting.names_unbuilt_node(in_body=True):
        return enforcer.late_binding.format(definition=text)
    return text


def _made_in_sandbox(rewriting: Rewriting, definition: Definition) -> Adoption:
    """Adopt what is made in `this.schema`, so that `target.schema` finds it too."""
    mention = definition.names[0]
    # The name is to stay, although the run has nothing of that name yet.
    span = mention.statement.span(mention.first, mention.last)
    adoption = Adoption([Splice(span, rewriting.piece.sql[span])])
    real = rewriting.overlay.behind(mention.relation, definition.is_routine)
    if real and not definition.is_drop and definition.kind in ROUTINES | RELATIONS | {"sequence"}:
        adoption.made.append(Moved(real, mention.relation, definition.is_routine))
    return adoption


def _moved_in(rewriting: Rewriting, definition: Definition, home: Relation) -> Adoption:
    """Move a hook's definition from outside into the sandbox schema `home`."""
    overlay, adoption = rewriting.overlay, Adoption()
    if definition.is_temporary or (definition.is_drop and not definition.is_conditional):
        return adoption
    if definition.kind == "schema":
        *database, schema = definition.names[0].parts
        is_ours = overlay.is_targets_schema(Relation(".".join(database), schema, ""))
        return Adoption(is_needless=is_ours and definition.keeps_existing)
    for mention in definition.names:
        real = mention.relation
        if definition.kind == "index":
            # A hook drops an index to make it anew, and in the sandbox it is beside its table.
            is_beside = overlay.schema_key(real) == overlay.schema_key(overlay.real_name(home))
            if not (definition.is_drop and is_beside):
                return Adoption()
            place = replace(home, identifier=real.identifier)
        elif not _belongs_to_project(overlay, definition.kind, real):
            return Adoption()
        elif _is_needless(rewriting, definition, mention):
            return Adoption(is_needless=True)
        else:
            place, made = _new_place(rewriting, definition, real, home)
            adoption.made += made
        adoption.edits.append(rewriting.leading(mention, place))
    return adoption


def _belongs_to_project(overlay: Overlay, kind: str, real: Relation) -> bool:
    """Whether a hook's object is one that the project's models may use."""
    if Sandbox.of_schema(real.schema) or real.schema.lower() in ("pg_temp", "temp"):
        return False
    if kind in RELATIONS:
        # Only a search path leads a name without a schema to the sandbox.
        return overlay.is_targets_schema(real) if real.schema else overlay.is_searched
    return kind in ROUTINES or kind == "sequence"


def _is_needless(rewriting: Rewriting, definition: Definition, mention: Mention) -> bool:
    """Whether the object is there already, outside this side's sandbox, and is to stay."""
    overlay, enforcer, real = rewriting.overlay, rewriting.enforcer, mention.relation
    kind, key = definition.kind, overlay.key(real, definition.is_routine)
    # The base keeps the head's types. A copy is another type, and the two sides' tables meet.
    if kind in TYPES and overlay.made.get(key) in overlay.inherited:
        return True
    # For the run's own objects the sandbox has the answer, and the statement will ask it.
    if not definition.keeps_existing or key in overlay.made or key in overlay.nodes:
        return False
    if enforcer.asks_database:
        return enforcer.find(kind, mention.parts, mention.spelling) is not None
    return kind in RELATIONS and real.identifier.lower() in overlay.listing(real)


def _new_place(
    rewriting: Rewriting, definition: Definition, real: Relation, home: Relation
) -> tuple[Relation, list[Moved]]:
    """Choose a place for one object, and return it with what the overlay has yet to learn."""
    overlay, names = rewriting.overlay, [real]
    if not real.schema:
        searched = rewriting.enforcer.searched_schemas()
        outside = [schema for schema in searched if not Sandbox.of_schema(schema)]
        real = Relation(None, outside[0] if outside else overlay.target.schema, real.identifier)
        names.append(real)
    key = overlay.key(real, definition.is_routine)
    node, earlier = overlay.nodes.get(key), overlay.made.get(key)
    if node and Sandbox.of_schema(node.place.schema):
        return node.place, []
    if earlier and definition.keeps_existing and earlier not in overlay.inherited:
        return earlier.place, []
    place = overlay.free_place(real, home, definition.is_routine)
    is_type = definition.kind in TYPES
    return place, [Moved(name, place, definition.is_routine, is_type) for name in names]
