"""SQL text as statements made of tokens."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from ciguard.sql.lexer import tokens_of
from ciguard.sql.quoting import quoting_of

# How a token changes the depth of parentheses.
NESTING = {"(": 1, ")": -1}
# The tokens of a seed's insert take too much memory to be kept.
_LONGEST_KEPT = 50_000
_WORD = re.compile(r"[^\W\d][\w$]*")
_NAME_PART = re.compile(r'(?:#+\w|[^\W\d])[\w$@#]*|".+"|`.+`|\[.+\]', re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"', "`": "`"}
# Quotes can make a name of a path, or by mistake of a stretch of SQL with its values.
_NO_PLAIN_NAME = re.compile(r"[/'\n]")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


@dataclass(frozen=True)
class Name:
    """A dotted name, without its quotes."""

    parts: tuple[str, ...]
    # Whether the last part was quoted.
    quoted: bool = False

    def __str__(self) -> str:
        """Return the name for a message, without any part that could hold a value."""
        return ".".join("<text>" if _NO_PLAIN_NAME.search(part) else part for part in self.parts)

    def sibling(self, name: "Name") -> "Name":
        """Return another name in this one's schema, unless it has a schema of its own."""
        if len(name.parts) > 1:
            return name
        return Name(self.parts[:-1] + name.parts, name.quoted)


def parent_of(name: Name | None) -> Name | None:
    """Return a name without its last part, such as the table of a column or of an index."""
    if name is None or len(name.parts) < 2:
        return None
    return Name(name.parts[:-1], name.quoted)


@dataclass(frozen=True)
class Splice:
    """An edit that puts `text` in the place of a span of SQL."""

    span: slice
    text: str


def spliced(sql: str, edits: Iterable[Splice], span: slice = slice(0, None)) -> str:
    """Return the text, or the span of it that holds all the edits, with the edits made."""
    parts = []
    position = span.start
    for edit in sorted(edits, key=lambda edit: (edit.span.start, edit.span.stop)):
        parts += [sql[position : edit.span.start], edit.text]
        position = edit.span.stop
    return "".join(parts) + sql[position : span.stop]


@dataclass(eq=False, slots=True)
class Cursor:
    """A position in one statement. Quoted tokens keep their quotes, so none passes for a word."""

    tokens: list[str]
    # Where each token starts in the text that was split.
    offsets: list[int]
    dialect: str | None
    position: int = 0

    def at(self, position: int) -> "Cursor":
        """Return another cursor in the same statement, which moves without moving this one."""
        return Cursor(self.tokens, self.offsets, self.dialect, position)

    def part(self, start: int, end: int) -> "Cursor":
        """Return some of the tokens, as a statement of their own."""
        return Cursor(self.tokens[start:end], self.offsets[start:end], self.dialect)

    def span(self, first: int = 0, last: int = -1) -> slice:
        """Return the part of the text that these tokens take up, by default all of them."""
        return slice(self.offsets[first], self.offsets[last] + len(self.tokens[last]))

    def peek(self, ahead: int = 0) -> str:
        """Return a token in lower case without moving, or "" beyond the statement's ends."""
        index = self.position + ahead
        if 0 <= index < len(self.tokens):
            return self.tokens[index].lower()
        return ""

    def word(self, ahead: int = 0) -> str:
        """Return a token that a message may quote, or "" if it is a value or a sign."""
        token = self.peek(ahead)
        return token if _WORD.fullmatch(token) else ""

    def next(self) -> str:
        """Move past one token, and return it in lower case."""
        self.position += 1
        return self.peek(-1)

    def take(self, *words: str) -> bool:
        """Move past these words if they are what comes next, and say whether they were."""
        for ahead, word in enumerate(words):
            if self.peek(ahead) != word:
                return False
        self.position += len(words)
        return True

    def skip(self, words: Collection[str]) -> set[str]:
        """Move past any run of these words, and return those that were there."""
        skipped = set()
        while self.peek() in words:
            skipped.add(self.next())
        return skipped

    def skip_parentheses(self) -> None:
        """Move past the parentheses that open at the cursor, if any do."""
        depth = 1 if self.take("(") else 0
        while depth and self.peek():
            depth += NESTING.get(self.next(), 0)

    def seek(self, *words: str) -> str:
        """Move past the first of these words that is outside parentheses, and return it."""
        while self.peek():
            if self.peek() == "(":
                self.skip_parentheses()
            elif (word := self.next()) in words:
                return word
        return ""

    def remaining(self) -> set[str]:
        """Return the tokens from the cursor on, in lower case."""
        return {token.lower() for token in self.tokens[self.position :]}

    def opening(self, length: int) -> set[str]:
        """Return the first tokens of the statement, in lower case."""
        return {token.lower() for token in self.tokens[:length]}

    def arguments(self) -> list["Cursor"]:
        """Move past a list in parentheses, and return its items."""
        start = self.position
        self.skip_parentheses()
        inner = self.part(start + 1, self.position - 1)
        items = []
        while inner.peek():
            first = inner.position
            comma = inner.seek(",")
            items.append(inner.part(first, inner.position - len(comma)))
        return items

    def name(self) -> Name | None:
        """Move past a dotted name and return it, or return None if no whole name is there."""
        if self.take("identifier", "("):
            name = self.name_in_string()
            return name if self.take(")") else None
        parts: list[str] = []
        while self._at_name():
            token = self.tokens[self.position]
            self.position += 1
            quoted = token[0] in '"`['
            if quoted:
                token = token[1:-1].replace(token[-1] * 2, token[-1])
            if self.dialect == "bigquery":
                parts += (token + self._hyphenated()).split(".")
            else:
                parts.append(token)
            if not self.take("."):
                return Name(tuple(parts), quoted)
            if self.take("."):
                parts.append("")  # As in `db..orders`, which is in the default schema.
        return None

    def name_in_string(self) -> Name | None:
        """Move past a string that holds only a name, as in `nextval('a.ids')`, and return that."""
        inner = first_statement(self.string() or "", self.dialect)
        name = inner.name()
        if inner.peek() or self.peek() in ("|", "+"):
            return None
        return name

    def string(self) -> str | None:
        """Move past a string literal, and return its value. No message may quote it."""
        index = self.position
        prefix = ""
        if self.peek() in ("n", "r"):
            prefix = self.peek()
            index += 1
        if not 0 <= index < len(self.tokens):
            return None
        literal = _string_pattern(self.dialect).fullmatch(self.tokens[index])
        if literal is None:
            return None
        self.position = index + 1
        attached_prefix, quote, text = literal.groups()
        prefix = prefix or attached_prefix.lower()
        if prefix == "r" or quote[0] == "$":
            return text
        backslash = quoting_of(self.dialect).backslash_escapes or prefix == "e"
        return _unescaped(text, quote, backslash)

    def only_string(self) -> str | None:
        """Return the value of an argument that is one string literal and nothing more."""
        value = self.string()
        return None if self.peek() else value

    def qualified_name(self) -> Name | None:
        """Move past the next name that has a schema, and return it.

        That name is the target of a statement whose keywords are not known one by one.
        """
        while name := self.name():
            if len(name.parts) > 1:
                return name
        return None

    def _at_name(self) -> bool:
        token = self.peek()
        is_string = _string_pattern(self.dialect).fullmatch(token)
        return bool(_NAME_PART.fullmatch(token)) and not is_string

    def _hyphenated(self) -> str:
        """Move past the rest of a BigQuery project's name, whose hyphens need no quotes."""
        rest = ""
        while self.peek() == "-" and re.fullmatch(r"\w+", self.peek(1)):
            end = self.span(last=self.position - 1).stop
            if end + 1 != self.offsets[self.position + 1]:
                break  # With a space in it, it is a subtraction.
            rest += self.next() + self.next()
        return rest


def _unescaped(text: str, quote: str, backslash: bool) -> str | None:
    """Return a string's value, or None if it has an escape that could be any character."""
    doubled_quote = quote * 2
    if not backslash:
        return text.replace(doubled_quote, quote)
    escape = re.compile(rf"{doubled_quote}|\\(.)", re.DOTALL)
    for code in escape.findall(text):
        if code and code not in _ESCAPES:
            return None
    # A doubled quote has no code.
    return escape.sub(lambda match: _ESCAPES.get(match[1], quote), text)


def first_statement(sql: str, dialect: str | None) -> Cursor:
    """Return the first statement of a text, which has no tokens if there is none."""
    return next(_split(sql, dialect), Cursor([], [], dialect))


def split(sql: str, dialect: str | None) -> Iterator[Cursor]:
    """Yield the statements of a text.

    A semicolon in parentheses is a syntax error, and ends nothing.
    """
    statements = _split(sql, dialect) if len(sql) > _LONGEST_KEPT else _kept_split(sql, dialect)
    return (statement.at(0) for statement in statements)


@lru_cache(maxsize=32)
def _kept_split(sql: str, dialect: str | None) -> list[Cursor]:
    """The guard reads a text several times on its way to the warehouse."""
    return list(_split(sql, dialect))


def _split(sql: str, dialect: str | None) -> Iterator[Cursor]:
    separators = (";", "->>") if dialect == "snowflake" else (";",)
    tokens: list[str] = []
    offsets: list[int] = []
    depth = 0
    for offset, token in tokens_of(sql, dialect):
        if token in separators and depth <= 0:
            if tokens:
                yield Cursor(tokens, offsets, dialect)
            tokens, offsets, depth = [], [], 0
        elif dialect == "clickhouse" and not depth and _rows_follow(tokens, token):
            tokens.append(sql[offset:])
            offsets.append(offset)
            break
        else:
            depth += NESTING.get(token, 0)
            tokens.append(token)
            offsets.append(offset)
    if tokens:
        yield Cursor(tokens, offsets, dialect)


def _rows_follow(tokens: list[str], token: str) -> bool:
    """Whether the rest of the text is data, as after ClickHouse's `insert into t format CSV`."""
    if len(tokens) < 4 or tokens[-1].lower() != "format" or tokens[0].lower() != "insert":
        return False
    is_query = any(earlier.lower() == "select" for earlier in tokens)
    return token.isalnum() and tokens[-2] != "." and not is_query


@cache
def _string_pattern(dialect: str | None) -> re.Pattern[str]:
    """Compile the pattern of a whole string. Its groups are the prefix, the quote and the text."""
    quotes = "|".join(quoting_of(dialect).string_quotes)
    return re.compile(rf"([eErR]?)(\$\w*\$|{quotes})(.*)\2", re.DOTALL)
