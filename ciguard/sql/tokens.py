"""SQL text as statements made of tokens.

sqlglot knows each dialect's quotes and comments, but its tokenizer stops at text that is not valid
and takes seconds over a seed's insert. So its tables drive one regular expression here.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

_COMMENT_MARK = re.compile(r"/\*|\*/")
_DOLLAR_QUOTED = r"(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)"
_MORE_DOLLAR_QUOTES = ("databricks", "trino")
_WORD = re.compile(r"[^\W\d][\w$]*")
_NAME_PART = re.compile(r'(?:#+\w|[^\W\d])[\w$@#]*|".+"|`.+`|\[.+\]', re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"', "`": "`"}
# Quotes can make a name of a path, or by mistake of a stretch of SQL with its values.
_NO_PLAIN_NAME = re.compile(r"[/'\n]")

TRANSACT_SQL = ("tsql", "fabric")
SPARK_SQL = ("spark", "databricks", "hive")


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
        shown = []
        for part in self.parts:
            if _NO_PLAIN_NAME.search(part):
                shown.append("<text>")
            else:
                shown.append(part)
        return ".".join(shown)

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


def spliced(sql: str, edits: Iterable[Splice]) -> str:
    """Return the text with the edits made."""
    for edit in sorted(edits, key=lambda edit: edit.span.start, reverse=True):
        sql = sql[: edit.span.start] + edit.text + sql[edit.span.stop :]
    return sql


class Cursor:
    """A position in one statement. Quoted tokens keep their quotes, so none passes for a word."""

    def __init__(
        self, tokens: list[str], offsets: list[int], dialect: str | None, position: int = 0
    ) -> None:
        self.tokens = tokens
        # Where each token starts in the text that was split.
        self.offsets = offsets
        self.dialect = dialect
        self.position = position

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
        if _WORD.fullmatch(token):
            return token
        return ""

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
        if not self.take("("):
            return
        depth = 1
        while depth and self.peek():
            token = self.next()
            if token == "(":
                depth += 1
            elif token == ")":
                depth -= 1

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
            if self.take(")"):
                return name
            return None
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
        if inner is None or self.peek() in ("|", "+"):
            return None
        name = inner.name()
        if inner.peek():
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
        grammar = _grammar(self.dialect)
        literal = grammar.string.fullmatch(self.tokens[index])
        if literal is None:
            return None
        self.position = index + 1
        attached_prefix, quote, text = literal.groups()
        if not prefix:
            prefix = attached_prefix.lower()
        if prefix == "r" or quote[0] == "$":
            return text
        return _unescaped(text, quote, backslash=grammar.backslash or prefix == "e")

    def _at_name(self) -> bool:
        token = self.peek()
        is_string = _grammar(self.dialect).string.fullmatch(token)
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


def first_statement(sql: str, dialect: str | None) -> Cursor | None:
    return next(split(sql, dialect), None)


def split(sql: str, dialect: str | None) -> Iterator[Cursor]:
    """Yield the statements of a text.

    A semicolon in parentheses is a syntax error, and ends nothing.
    """
    separators = (";", "->>") if dialect == "snowflake" else (";",)
    tokens: list[str] = []
    offsets: list[int] = []
    depth = 0
    for offset, token in _tokens(sql, dialect):
        if token in separators and depth <= 0:
            if tokens:
                yield Cursor(tokens, offsets, dialect)
            tokens, offsets, depth = [], [], 0
        elif dialect == "clickhouse" and not depth and _rows_follow(tokens, token):
            tokens.append(sql[offset:])
            offsets.append(offset)
            break
        else:
            if token == "(":
                depth += 1
            elif token == ")":
                depth -= 1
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


def _tokens(sql: str, dialect: str | None) -> Iterator[tuple[int, str]]:
    """Yield each token with its offset, and leave out the comments."""
    grammar = _grammar(dialect)
    position = 0
    while match := grammar.token.search(sql, position):
        position = match.end()
        if match[0] == "/*":
            position = _comment_end(sql, position, grammar.nested_comments)
        elif match.lastgroup != "comment":
            yield match.start(), match[0]


def _comment_end(sql: str, position: int, nested: bool) -> int:
    """Return the offset after the block comment whose text starts at `position`."""
    if not nested:
        end = sql.find("*/", position)
        if end < 0:
            return len(sql)
        return end + 2
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, position):
        if mark[0] == "/*":
            depth += 1
        else:
            depth -= 1
        if not depth:
            return mark.end()
    return len(sql)


@dataclass(frozen=True)
class _Grammar:
    token: re.Pattern[str]
    # Its groups are the prefix, the quote and the text.
    string: re.Pattern[str]
    # Whether a backslash escapes in a string.
    backslash: bool
    nested_comments: bool


@cache
def _grammar(dialect: str | None) -> _Grammar:
    from sqlglot import Dialect

    # Athena's queries are Trino's. Its definitions are Hive's, with names in backticks.
    if dialect == "athena":
        rules = Dialect.get_or_raise("trino").tokenizer_class
        name_quotes = [*rules.IDENTIFIERS, "`"]
    else:
        rules = Dialect.get_or_raise(dialect).tokenizer_class
        name_quotes = rules.IDENTIFIERS
    backslash = "\\" in rules.STRING_ESCAPES
    line_comments = "|".join(re.escape(mark) for mark in rules.COMMENTS if isinstance(mark, str))
    forms = [rf"(?P<comment>(?:{line_comments})[^\r\n]*)", r"/\*"]
    if rules.HEREDOC_STRINGS or "$$" in rules.RAW_STRINGS or dialect in _MORE_DOLLAR_QUOTES:
        forms.append(_DOLLAR_QUOTED)
    if dialect in ("postgres", "duckdb"):
        forms.append("[eE]" + _quoted("'", backslash=True))
    if dialect in ("spark", "databricks"):
        for raw_quote in ("'", '"'):
            forms.append("[rR]" + _quoted(raw_quote, backslash=False))
    quotes = [str(quote) for quote in rules.QUOTES if quote not in name_quotes]
    quotes.sort(key=len, reverse=True)
    forms += [_quoted(quote, backslash) for quote in quotes]
    forms += [_quoted(quote, backslash=False) for quote in name_quotes]
    if dialect in TRANSACT_SQL:
        # A word may follow a number without a space, as in `select 1delete from t`.
        forms += [r"0x[\da-fA-F]*", r"\d+\.?\d*(?:[eE]\d*)?", r"[@#\w][@#\w$]*"]
    forms += [r"#*\w[\w$]*", "->>", r"\S"]
    token = re.compile("|".join(forms), re.DOTALL)
    string = re.compile(rf"([eErR]?)(\$\w*\$|{'|'.join(quotes)})(.*)\2", re.DOTALL)
    return _Grammar(token, string, backslash, rules.NESTED_COMMENTS)


def _quoted(quote: str | tuple[str, str], backslash: bool) -> str:
    """Return the pattern of a text in these quotes.

    Text that is never closed runs to the end, as it does for the warehouse.
    """
    if isinstance(quote, str):
        start = end = re.escape(quote)
    else:
        start, end = re.escape(quote[0]), re.escape(quote[1])
    if backslash:
        escaped, plain = r"\\.?|", rf"[^{end}\\]+"
    else:
        escaped, plain = "", rf"[^{end}]+"
    is_triple_quote = len(quote) == 3
    if is_triple_quote:
        return rf"{start}(?:{escaped}(?!{end}).)*(?:{end}|\Z)"
    return rf"{start}(?:{plain}|{escaped}{end}{end})*(?:{end}|\Z)"
