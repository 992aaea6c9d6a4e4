"""The objects that a statement names, creates or drops, so that the overlay can move them.

This decides nothing. What a statement writes, for the judge, is read in `commands`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ciguard.model.project import Relation
from ciguard.sql.tokens import Cursor, Splice, words

# A name that follows one of these words is a table's, and never an alias with its column.
_BEFORE_TABLE = words("from join into update table truncate")
# A name that follows one of these is no function's, even if a parenthesis follows it.
_BEFORE_COLUMN_LIST = words("into table view on references exists index analyze copy")
# These make `create` give an object that ends with its session.
TEMPORARY_MODIFIERS = words("temp temporary volatile")
TYPES = words("type domain")
ROUTINES = TYPES | words("function macro procedure aggregate")
RELATIONS = words("table view")
_MODIFIERS = TEMPORARY_MODIFIERS | words("or replace alter unlogged transient secure local global")


@dataclass(frozen=True)
class Mention:
    """A dotted name, as the tokens from `first` to `last` of a statement spell it."""

    statement: Cursor
    parts: tuple[str, ...]
    first: int
    last: int

    @property
    def relation(self) -> Relation:
        return named(self.parts)

    @property
    def before(self) -> str:
        """The token before the name, in lower case."""
        return self.statement.at(self.first).peek(-1)

    @property
    def after(self) -> str:
        """The token after the name, in lower case."""
        return self.statement.at(self.last).peek(1)

    @property
    def is_table(self) -> bool:
        return self.before in _BEFORE_TABLE and not self.is_call

    @property
    def is_call(self) -> bool:
        """Whether it names a function, in a call or in the function's definition."""
        return self.after == "(" and self.before not in _BEFORE_COLUMN_LIST

    @property
    def has_token_for_each_part(self) -> bool:
        """Whether no token holds several parts, as backticks and `identifier()` can."""
        return self.last - self.first == 2 * (len(self.parts) - 1)

    @property
    def spelling(self) -> str:
        """The name as the statement has it, with its quotes."""
        return "".join(self.statement.tokens[self.first : self.last + 1])

    def start(self, length: int) -> "Mention | None":
        """Return the first parts alone, such as the table in `schema.table.column`."""
        if length == len(self.parts):
            return self
        if length > len(self.parts) or not self.has_token_for_each_part:
            return None
        last = self.first + 2 * (length - 1)
        return Mention(self.statement, self.parts[:length], self.first, last)

    def replace(self, text: str) -> Splice:
        return Splice(self.statement.span(self.first, self.last), text)


def named(parts: tuple[str, ...]) -> Relation:
    """Return the relation that a dotted name stands for. A bare name gets an empty schema."""
    if len(parts) == 1:
        return Relation(None, "", parts[0])
    database = ".".join(parts[:-2])
    return Relation(database or None, parts[-2], parts[-1])


def _mention_at(cursor: Cursor) -> Mention | None:
    """Read the name at the cursor, and move past it."""
    first = cursor.position
    name = cursor.name()
    return Mention(cursor, name.parts, first, cursor.position - 1) if name else None


def mentions(statement: Cursor) -> Iterator[Mention]:
    """Yield every name in a statement. Keywords are among them, as names of one part."""
    cursor = statement.at(0)
    while cursor.peek():
        first = cursor.position
        if cursor.peek(-1) != "." and (mention := _mention_at(cursor)):
            yield mention
        if cursor.position == first:
            cursor.next()


def dotted_mentions(statement: Cursor) -> Iterator[Mention]:
    """Yield the names that have several parts, which is much quicker than `mentions`."""
    tokens = ["", *statement.tokens, ""]
    for position, token in enumerate(statement.tokens):
        before, after = tokens[position], tokens[position + 2]
        holds_parts = token[0] == "`" or (after == "(" and token.lower() == "identifier")
        if before != "." and (after == "." or holds_parts):
            mention = _mention_at(statement.at(position))
            if mention and len(mention.parts) > 1:
                yield mention


@dataclass(frozen=True)
class Definition:
    """The start of a statement that creates one object, or drops one or several."""

    is_drop: bool
    kind: str
    names: tuple[Mention, ...]
    # Whether it says `if exists` or `if not exists`.
    is_conditional: bool
    is_replacing: bool
    is_temporary: bool

    @property
    def is_routine(self) -> bool:
        return self.kind in ROUTINES

    @property
    def keeps_existing(self) -> bool:
        """Whether it is a `create ... if not exists`, which leaves an existing object alone."""
        return self.is_conditional and not self.is_drop


def read_definition(statement: Cursor) -> Definition | None:
    """Return what a statement creates or drops, or None for any other statement."""
    cursor = statement.at(0)
    verb = cursor.next()
    if verb not in ("create", "drop"):
        return None
    modifiers = cursor.skip(_MODIFIERS)
    kind = _read_kind(cursor)
    cursor.take("concurrently")
    is_conditional = cursor.take("if", "exists") or cursor.take("if", "not", "exists")
    names = []
    while name := _mention_at(cursor):
        names.append(name)
        cursor.skip_parentheses()
        if verb == "create" or not cursor.take(","):
            break
    if not names:
        return None
    return Definition(
        is_drop=verb == "drop",
        kind=kind,
        names=tuple(names),
        is_conditional=is_conditional,
        is_replacing="or" in modifiers,
        is_temporary=bool(modifiers & TEMPORARY_MODIFIERS),
    )


def _read_kind(cursor: Cursor) -> str:
    if cursor.peek(2) != "." and cursor.peek(1) == "function":
        cursor.skip(("table", "aggregate"))
    if cursor.take("macro", "table"):
        return "macro"
    if cursor.take("materialized", "view"):
        return "materialized view"
    return cursor.next()
