"""Rewrites the names in a piece of SQL, so that each leads to where the run has its object."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ciguard.guard.enforcer import Enforcer
from ciguard.guard.overlay.catalog import catalog_edits
from ciguard.guard.overlay.sequences import sequence_for
from ciguard.guard.overlay_state import Overlay
from ciguard.guard.statements.mentions import Mention, dotted_mentions, mentions, read_definition
from ciguard.guard.statements.pieces import Piece
from ciguard.model.project import Relation
from ciguard.model.sandbox import Sandbox
from ciguard.model.traits import traits_of
from ciguard.sql.quoting import literal
from ciguard.sql.tokens import Cursor, Splice, spliced, split, words

# These functions take an object's name as a string.
_NAMING_FUNCTIONS = words(
    "to_regclass to_regproc to_regprocedure to_regtype pg_get_serial_sequence pg_relation_size "
    "pg_total_relation_size pg_table_size query_table pragma_table_info object_id"
)
_NAMING_TYPES = words("regclass regproc regprocedure regtype")
_SEQUENCE_FUNCTIONS = words("nextval currval setval")
_WRITING_WORDS = words("insert update delete merge truncate alter drop refresh create")


@dataclass(frozen=True)
class Rewriting:
    overlay: Overlay
    enforcer: Enforcer
    piece: Piece
    # The id of the node that sends the piece.
    connection: str
    # Whether a name may lead to production's copy of a deferred node. One that is written must not.
    into_production: bool = True
    # Whether nodes count before they are built. They do in a function's body, which is looked up
    # only when it is called.
    unbuilt: bool = False

    def text(self, own_edits: list[Splice]) -> str:
        """Return the piece's text with the overlay applied.

        `own_edits` win over those of the overlay that start at the same token.
        """
        edits: list[Splice] = []
        for statement in self.piece.statements:
            edits += self._edits(statement)
        edits += catalog_edits(self.overlay, self.enforcer.running, self.piece, self.connection)
        by_start = {edit.span.start: edit for edit in (*edits, *own_edits)}
        return self.piece.text(by_start.values())

    def text_for_outside(self) -> str:
        """Return the text if it writes outside the sandbox. No name leads to production then."""
        return replace(self, into_production=False).text([])

    def leading(self, mention: Mention, place: Relation) -> Splice:
        """Return the edit that puts a place for a mention, in the form of that mention.

        The last part stays as it was typed, so that a slip of letter case still shows.
        """
        running = self.enforcer.running
        relation = running.relation(place)
        is_home_database = place.database == running.adapter.config.credentials.database
        is_implied = is_home_database and traits_of(running.type).defaults_to_target_database
        if len(mention.parts) < 3 and is_implied:
            relation = relation.include(database=False)
        keeps_name = mention.parts[-1].lower() == place.identifier.lower()
        if keeps_name and mention.has_token_for_each_part:
            last_token = mention.statement.tokens[mention.last]
            return mention.replace(f"{relation.include(identifier=False)}.{last_token}")
        return mention.replace(str(relation))

    def names_unbuilt_node(self, in_body: bool) -> bool:
        """Whether the piece names a node that the run is yet to build.

        With `in_body`, it looks in the quoted body of the piece's function instead. The name that
        a definition gives to its object does not count.
        """
        for statement in _bodies(self.piece) if in_body else self.piece.statements:
            definition = read_definition(statement)
            for mention in dotted_mentions(statement):
                if mention.is_call or (definition and mention.first == definition.names[0].first):
                    continue
                if any(self.overlay.is_unbuilt(start.relation) for start in _readings(mention)):
                    return True
        return False

    def _edits(self, statement: Cursor) -> Iterator[Splice]:
        """Yield the edits for dotted names, then for bare calls, then for names in strings."""
        for mention in dotted_mentions(statement):
            if edit := self._redirect_draw(mention) or self._redirect(mention):
                yield edit
        # Without a search path that leads to the sandbox, a call needs its schema.
        if not self.overlay.is_searched and self.overlay.routines():
            yield from filter(None, map(self._qualify, mentions(statement)))
        yield from filter(None, map(self._inside_string, _strings(statement)))

    def _redirect(self, mention: Mention) -> Splice | None:
        for start in _readings(mention):
            place = self._find(start) or self._only_real(start)
            if place is None or _is_column_of_alias(start):
                continue
            is_real = self.overlay.behind(start.relation, start.is_call) is not None
            if self.into_production or is_real or Sandbox.of_schema(place.schema):
                return self.leading(start, place)
        return None

    def _find(self, mention: Mention) -> Relation | None:
        """Return the run's table or routine of this name, whichever the words round it allow."""
        if not mention.is_call:
            place = self.overlay.find(mention.relation, self.unbuilt)
            if place or mention.is_table:
                return place
        return self.overlay.find(mention.relation, is_routine=True)

    def _only_real(self, mention: Mention) -> Relation | None:
        """Return the real object that `{{ this.schema }}.x` means if the run makes no `x`."""
        name = mention.relation
        real = self.overlay.behind(name, mention.is_call)
        if real is None or mention.is_call:
            return real
        identifier = name.identifier.lower()
        if not mention.is_table or identifier in self.overlay.listing(name):
            return None
        return real if identifier in self.overlay.listing(real) else None

    def _redirect_draw(self, mention: Mention) -> Splice | None:
        """Lead Snowflake's `name.nextval` to the sandbox's copy of that sequence."""
        if mention.statement.dialect != "snowflake" or mention.parts[-1].lower() != "nextval":
            return None
        name = mention.start(len(mention.parts) - 1)
        if name is None or _starts_with_alias(name):
            return None
        sequence = self._sequence_for(name.spelling)
        return name.replace(sequence) if sequence else None

    def _sequence_for(self, text: str) -> str | None:
        """Return the sandbox's copy of the sequence that a text names, or None to leave it."""
        home = self.overlay.home(self.connection)
        if home is None or self.enforcer.guard.lets_hook_through():
            return None
        sequence = sequence_for(self.overlay, self.enforcer, home, text)
        return str(self.enforcer.running.relation(sequence)) if sequence else None

    def _qualify(self, mention: Mention) -> Splice | None:
        """Add the sandbox schema to a bare call of a routine that the run has made."""
        is_defined = mention.before in ("function", "macro")
        if len(mention.parts) > 1 or not mention.is_call or is_defined:
            return None
        for schema in ("", self.overlay.target.schema):
            key = self.overlay.key(Relation(None, schema, *mention.parts), is_routine=True)
            if made := self.overlay.made.get(key):
                return self.leading(mention, made.place)
        return None

    def _inside_string(self, here: Cursor) -> Splice | None:
        """Redirect a string that holds an object's name or a function's body."""
        span = here.span(here.position, here.position)
        # The function of which the string is the first argument.
        function = here.peek(-2) if here.peek(-1) == "(" else ""
        if function in _SEQUENCE_FUNCTIONS:
            sequence = self._sequence_for(_unquoted(here)[1])
            return Splice(span, literal(sequence)) if sequence else None
        is_cast = here.peek(1) == here.peek(2) == ":" and here.peek(3) in _NAMING_TYPES
        is_body = _is_body(here)
        if not (function in _NAMING_FUNCTIONS or is_cast or is_body):
            return None
        tag, text = _unquoted(here)
        edits: list[Splice] = []
        for inner in split(text, here.dialect):
            # A body may write, and the guard cannot see that it does.
            may_write = is_body and not inner.remaining().isdisjoint(_WRITING_WORDS)
            into_production = self.into_production and not may_write
            edits += replace(self, into_production=into_production, unbuilt=is_body)._edits(inner)
        if not edits:
            return None
        text = spliced(text, edits)
        return Splice(span, tag + text + tag if tag else literal(text))


def _readings(mention: Mention) -> Iterator[Mention]:
    """Yield each start of a dotted name that may stand for a relation.

    `a.b.c` may be a table in a database, or a column of a table in a schema.
    """
    return filter(None, (mention.start(3), mention.start(2)))


def _is_column_of_alias(mention: Mention) -> bool:
    """Whether `name.x` is a column, because a table or an alias bears the schema's name."""
    may_be_column = len(mention.parts) == 2 and not (mention.is_table or mention.is_call)
    return may_be_column and _starts_with_alias(mention)


def _starts_with_alias(mention: Mention) -> bool:
    for other in mentions(mention.statement):
        is_alias = len(other.parts) == 1 and other.before not in ("schema", "exists")
        if (is_alias or other.is_table) and other.parts[-1].lower() == mention.parts[0].lower():
            return True
    return False


def _strings(statement: Cursor) -> Iterator[Cursor]:
    """Yield a cursor at each string that is not empty."""
    for position, token in enumerate(statement.tokens):
        if token[0] in "'$" and len(token) > 2:
            yield statement.at(position)


def _bodies(piece: Piece) -> Iterator[Cursor]:
    """Yield each statement in the quoted body of a function."""
    for statement in piece.statements:
        for body in filter(_is_body, _strings(statement)):
            yield from split(_unquoted(body)[1], statement.dialect)


def _is_body(string: Cursor) -> bool:
    """Whether the string here is the body of a function, a procedure or a `do` block."""
    if string.peek(-1) not in ("as", "do"):
        return False
    return not string.opening(5).isdisjoint(("function", "procedure", "do"))


def _unquoted(here: Cursor) -> tuple[str, str]:
    """Return the dollar tag of the string here, which is empty if it has none, and its text."""
    string = here.tokens[here.position]
    if string[0] == "'":
        return "", string[1:-1].replace("''", "'")
    tag = string[: string.find("$", 1) + 1]
    return tag, string[len(tag) : -len(tag)]
