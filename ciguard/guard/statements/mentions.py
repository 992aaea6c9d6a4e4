"""The names of objects in a statement, and replacing parts of its text."""

from collections.abc import Iterator
from dataclasses import dataclass

from ciguard.model.project import Relation
from ciguard.sql.tokens import Cursor, Splice, words

# A name that follows one of these words is a table's, and never an alias with its column.
_BEFORE_TABLE = words("from join into update table truncate")
# A name that follows one of these is no function's, even if a parenthesis follows it.
_BEFORE_COLUMN_LIST = words("into table view on references exists index analyze copy")


@dataclass(frozen=True)
class Mention:
    """A dotted name, as the tokens from `first` to `last` of a statement spell it."""

    statement: Cursor
    parts: tuple[str, ...]
    first: int
    last: int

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


def mention_at(cursor: Cursor) -> Mention | None:
    """Read the name at the cursor, and move past it."""
    first = cursor.position
    name = cursor.name()
    if name is None:
        return None
    return Mention(cursor, name.parts, first, cursor.position - 1)


def mentions(statement: Cursor) -> Iterator[Mention]:
    """Yield every name in a statement. Keywords are among them, as names of one part."""
    cursor = statement.at(0)
    while cursor.peek():
        first = cursor.position
        if cursor.peek(-1) != ".":
            mention = mention_at(cursor)
            if mention:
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
            mention = mention_at(statement.at(position))
            if mention and len(mention.parts) > 1:
                yield mention
