"""Rewrites the names in a statement, so that each leads to where the run has its object."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ciguard.guard.overlay_state import Overlay
from ciguard.guard.running_adapter import RunningAdapter
from ciguard.guard.statements.mentions import (
    Mention,
    dotted_mentions,
    mentions,
    named,
    read_definition,
)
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


@dataclass
class Redirection:
    """Finds the edits for the names in one statement."""

    overlay: Overlay
    running: RunningAdapter
    statement: Cursor
    # Gives the sandbox's copy of the sequence that a text names, or None to leave the text.
    sequence_for: Callable[[str], Relation | None]
    # Whether a call without a schema needs one, since no search path leads to the sandbox.
    qualify_calls: bool
    # Whether a name may lead to production's copy of a deferred node. One that is written must not.
    into_production: bool = True
    # Whether nodes count before they are built. They do in a function's body, which is looked up
    # only when it is called.
    unbuilt: bool = False

    def edits(self) -> Iterator[Splice]:
        """Yield the edits for dotted names, then for bare calls, then for names in strings."""
        for mention in dotted_mentions(self.statement):
            edit = self._redirect_draw(mention)
            if edit is None:
                edit = self._redirect(mention)
            if edit:
                yield edit
        if self.qualify_calls and self.overlay.routines():
            for mention in mentions(self.statement):
                if edit := self._qualify(mention):
                    yield edit
        for position, token in enumerate(self.statement.tokens):
            if token[0] not in "'$" or len(token) <= 2:
                continue
            if edit := self._inside_string(position):
                yield edit

    def names_unbuilt_node(self) -> bool:
        """Whether the statement names a node that the run is yet to build.

        The name that a definition gives to its object does not count.
        """
        definition = read_definition(self.statement)
        for mention in dotted_mentions(self.statement):
            if mention.is_call or (definition and mention.first == definition.names[0].first):
                continue
            for _, name in self._readings(mention):
                if self.overlay.is_unbuilt(name):
                    return True
        return False

    def bodies(self) -> Iterator["Redirection"]:
        """Yield a Redirection for each statement in the quoted body of a function."""
        for position, token in enumerate(self.statement.tokens):
            if token[0] in "'$" and self._is_body(position):
                _, body = _unquoted(token)
                for inner in split(body, self.statement.dialect):
                    yield replace(self, statement=inner)

    def _redirect(self, mention: Mention) -> Splice | None:
        for start, name in self._readings(mention):
            place = self._find(start, name)
            if place is None:
                place = self._only_real(start, name)
            if place is None or self._is_column_of_alias(start):
                continue
            is_real = self.overlay.behind(name, start.is_call) is not None
            is_production = not Sandbox.of_schema(place.schema) and not is_real
            if self.into_production or not is_production:
                return start.replace(spelled(self.running, place, start))
        return None

    def _find(self, mention: Mention, name: Relation) -> Relation | None:
        """Return the run's table or routine of this name, whichever the words round it allow."""
        if not mention.is_call:
            place = self.overlay.find(name, self.unbuilt)
            if place or mention.is_table:
                return place
        return self.overlay.find(name, is_routine=True)

    def _redirect_draw(self, mention: Mention) -> Splice | None:
        """Lead Snowflake's `name.nextval` to the sandbox's copy of that sequence."""
        if self.statement.dialect != "snowflake" or mention.parts[-1].lower() != "nextval":
            return None
        name = mention.start(len(mention.parts) - 1)
        if name is None or self._has_alias(name.parts[0]):
            return None
        sequence = self.sequence_for(name.spelling)
        if sequence is None:
            return None
        return name.replace(str(self.running.relation(sequence)))

    def _qualify(self, mention: Mention) -> Splice | None:
        """Add the sandbox schema to a bare call of a routine that the run has made."""
        is_defined = mention.before in ("function", "macro")
        if len(mention.parts) > 1 or not mention.is_call or is_defined:
            return None
        for schema in ("", self.overlay.target.schema):
            key = self.overlay.key(Relation(None, schema, *mention.parts), is_routine=True)
            if made := self.overlay.made.get(key):
                return mention.replace(spelled(self.running, made.place, mention))
        return None

    def _readings(self, mention: Mention) -> Iterator[tuple[Mention, Relation]]:
        """Yield each relation that a dotted name may stand for, with the parts that name it.

        `a.b.c` may be a table in a database, or a column of a table in a schema.
        """
        for length in (3, 2):
            if start := mention.start(length):
                yield start, named(start.parts)

    def _is_column_of_alias(self, mention: Mention) -> bool:
        """Whether `name.x` is a column, because a table or an alias bears the schema's name."""
        if len(mention.parts) != 2 or mention.is_table or mention.is_call:
            return False
        return self._has_alias(mention.parts[0])

    def _has_alias(self, name: str) -> bool:
        for other in mentions(self.statement):
            is_alias = len(other.parts) == 1 and other.before not in ("schema", "exists")
            if (is_alias or other.is_table) and other.parts[-1].lower() == name.lower():
                return True
        return False

    def _only_real(self, mention: Mention, name: Relation) -> Relation | None:
        """Return the real object that `{{ this.schema }}.x` means if the run makes no `x`."""
        real = self.overlay.behind(name, mention.is_call)
        if real is None or mention.is_call:
            return real
        identifier = name.identifier.lower()
        if not mention.is_table or identifier in self.overlay.listing(name):
            return None
        if identifier in self.overlay.listing(real):
            return real
        return None

    def _inside_string(self, position: int) -> Splice | None:
        """Redirect a string that holds an object's name or a function's body."""
        here = self.statement.at(position)
        is_first_argument = here.peek(-1) == "("
        if is_first_argument and here.peek(-2) in _SEQUENCE_FUNCTIONS:
            return self._redirect_sequence_string(position)
        is_naming_argument = is_first_argument and here.peek(-2) in _NAMING_FUNCTIONS
        is_cast = here.peek(1) == here.peek(2) == ":" and here.peek(3) in _NAMING_TYPES
        is_body = self._is_body(position)
        if not (is_naming_argument or is_cast or is_body):
            return None
        tag, text = _unquoted(self.statement.tokens[position])
        edits: list[Splice] = []
        for inner in split(text, self.statement.dialect):
            # A body may write, and the guard cannot see that it does.
            into_production = self.into_production and not (is_body and _may_write(inner))
            redirection = replace(
                self, statement=inner, into_production=into_production, unbuilt=is_body
            )
            edits += redirection.edits()
        if not edits:
            return None
        return Splice(here.span(position, position), _quoted(tag, spliced(text, edits)))

    def _redirect_sequence_string(self, position: int) -> Splice | None:
        """Lead the string in `nextval('name')` to the sandbox's copy of that sequence."""
        _, text = _unquoted(self.statement.tokens[position])
        sequence = self.sequence_for(text)
        if sequence is None:
            return None
        name = str(self.running.relation(sequence))
        return Splice(self.statement.span(position, position), literal(name))

    def _is_body(self, position: int) -> bool:
        """Whether the string here is the body of a function, a procedure or a `do` block."""
        if self.statement.at(position).peek(-1) not in ("as", "do"):
            return False
        return not self.statement.opening(5).isdisjoint(("function", "procedure", "do"))


def _unquoted(string: str) -> tuple[str, str]:
    """Return the dollar tag of a string, which is empty if it has none, and its text."""
    if string[0] == "'":
        return "", string[1:-1].replace("''", "'")
    tag = string[: string.find("$", 1) + 1]
    return tag, string[len(tag) : -len(tag)]


def _quoted(tag: str, text: str) -> str:
    """Return a text as a string: between two dollar tags, or in quotes if the tag is empty."""
    if tag:
        return tag + text + tag
    return literal(text)


def _may_write(statement: Cursor) -> bool:
    return not statement.at(0).remaining().isdisjoint(_WRITING_WORDS)


def spelled(running: RunningAdapter, place: Relation, like: Mention) -> str:
    """Return a place as SQL, in the form of the mention that it replaces.

    The last part stays as it was typed, so that a slip of letter case still shows.
    """
    relation = running.relation(place)
    is_home_database = place.database == running.adapter.config.credentials.database
    if (
        len(like.parts) < 3
        and is_home_database
        and traits_of(running.type).defaults_to_target_database
    ):
        relation = relation.include(database=False)
    last_token = like.statement.tokens[like.last]
    if like.parts[-1].lower() == place.identifier.lower() and like.has_token_for_each_part:
        return f"{relation.include(identifier=False)}.{last_token}"
    return str(relation)
