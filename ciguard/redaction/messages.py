"""Makes dbt's and the warehouse's errors fit for a report: short, and without data.

An error about the text of code is shown as it is, since it arises before any row is read. Any
other error may quote a row anywhere, so only the pieces that are known to be safe are shown.
"""

import builtins
import re
from collections.abc import Iterator, Set
from functools import cache
from importlib import resources

from ciguard.jinja.definitions import WORD
from ciguard.model.driver_errors import driver_error, is_dbt_exception
from ciguard.model.errors import CancelledError
from ciguard.model.run import FailedStatement
from ciguard.model.traits import traits_of
from ciguard.redaction.pivots import PIVOT, ROWS_BECOME_SQL
from ciguard.redaction.source_text import NO_SOURCE, SourceText, words_in

LEFT_OUT = "What may be data is left out. --verbose shows it."
GAP = "…"
_MAX_LINES = 14
_MAX_LINE_LENGTH = 400
_DBT_ERROR = re.compile(r"(Runtime|Database|Compilation|Parsing|Validation) Error")
_NOISE = re.compile(
    rf"{_DBT_ERROR.pattern}( in .*)?"
    r"|compiled [cC]ode at .*|LINE \d+:.*|\^+|-{5,}|Raw Error:|> called by .*"
    r"|> in macro (<?Unknown|materialization_|statement |assert_columns_).*"
    r"|> in macro \w+ \(macros/materializations/models/.*|.* columns not in \w+: \[\]"
    r"|They can be reconciled in.*|- (set the `on_schema|Re-run the incr|update the schema).*"
    r"|Additional troubleshooting context:|New column types: \[\]"
    r"|An error occurred during execution of unit test.*"
)
# A traceback's frames are dbt's, or those of a temporary copy of a Python model.
_TRACEBACK = re.compile(r"( *)Traceback \(most recent call last\):\n(?:\1 .*\n)*")
_SANDBOX = re.compile(r"ciguard_[0-9a-z_]+?_[0-9a-f]{6}_", re.IGNORECASE)

# A variable can give such a name, and may have been set from a row.
_VARIABLE_NAME = re.compile(r"\bidentifier\s*\(|\btable\s*\(\s*\$", re.IGNORECASE)
# These errors quote only the statement, and none of the columns that it meets.
_ABOUT_SYNTAX = re.compile(r"Parser Error: |syntax error", re.IGNORECASE)
# These errors of dbt's list columns and types, and nothing else.
_ABOUT_COLUMNS = (
    "This model has an enforced contract that failed.",
    "The source and target schemas on this incremental model are out of sync!",
)
_SIZE_OF_TYPE = re.compile(r"(?<=[A-Za-z])\(\d{1,5}(, ?\d{1,2})?\)")
# A long quotation is cut, and then has no closing mark.
_FROM_FIRST_QUOTE = re.compile(r"""(?<!\w)['"`].*""", re.DOTALL)
_SINGLE_QUOTED = re.compile(r"(?<!\w)'.*'", re.DOTALL)
_ENUM_LABELS = re.compile(r"(?<=ENUM\()'(?:[^']|'')*'(?:, '(?:[^']|'')*')*")
_CHUNK = re.compile(r"""[^\s"'`]+""")
# A shorter word is part of some other word by mere chance.
_SHORTEST_PIECE = 4

_NAME_PART = r""""[^"\n]*"|'[^'\n]*'|`[^`\n]*`|[\w$]+"""
_NAME = rf"(?:{_NAME_PART})(?:\.(?:{_NAME_PART}))*"
_TYPE = (
    r"(?i:['\"]?(?:u?(?:tiny|small|big|huge)?int(?:eger|\d{1,3})?|(?:big)?(?:numeric|decimal)"
    r"|number|float\d{0,2}|double(?: precision)?|real|money|bool(?:ean)?|bit|bytea|bytes|blob"
    r"|(?:var)?char|character(?: varying)?|text|string|uuid|jsonb?|xml|inet|cidr|interval"
    r"|date(?:time)?|time(?:stamp)?(?:tz|_[ln]?tz)?(?: with(?:out)? time zone)?"
    r"|struct|map|list|array|enum|record|variant|unknown)"
    r"(?!\w)(?:\(\d{1,5}(?:, ?\d{1,2})?\))?(?:\[\])*['\"]?)"
)
_SLOTS = {
    "{name}": rf"({_NAME}(?:, {_NAME})*)",
    "{type}": _TYPE,
    "{number}": r"\d+",
}
_PYTHON_ERROR = re.compile(r"\APython model failed:\n[\w.]+(?=:|$)", re.MULTILINE)
_COUNTER = re.compile(r"\d{0,2}")
_QUOTED_WORD = re.compile(r"""(["'`])([^\W\d]\w*)\1""")
_PUNCTUATION = re.compile(r"[\s:;.,!?]*")
# dbt and the warehouses add these words to the project's names and SQL.
_GENERATED_WORDS = """
    dbt tmp backup cte check key pkey fkey idx public main create replace temporary view as insert
    into select from where limit false app version profile target name node id model
"""

Span = tuple[int, int]


def tidy(message: str) -> str:
    """Shorten a message and drop dbt's noise. Use it only for text that cannot hold data."""
    return _shorten(_without_noise(message))


def safe_message(
    message: str, source: SourceText, adapter: str, statement: FailedStatement | None = None
) -> str:
    """Give what a report may say of an error. `statement` is one that failed on the way to it."""
    text = _without_noise(message)
    if statement and _without_noise(statement.message) in text:
        safe = _warehouse_error(text, source, adapter, statement)
    elif text.startswith(_ABOUT_COLUMNS):
        safe = _known_columns(text, source) if source.meets_pivot else text
    elif _arose_without_rows(message, source, adapter, statement):
        safe = text
    else:
        safe = _known_pieces(text, source)
    if safe.startswith(GAP) and (kind := _DBT_ERROR.match(message)):
        safe = f"{kind[0]}: {safe}"
    safe = _ENUM_LABELS.sub(lambda labels: _if_known(labels[0], source), safe)
    if safe == text:
        return _shorten(safe)
    return f"{_shorten(safe)}\n{LEFT_OUT}"


def without_quoted_data(text: str, source: SourceText) -> str:
    """Leave out what may be data, from a tool that quotes whatever it repeats of the SQL."""
    return _FROM_FIRST_QUOTE.sub(lambda quoted: _if_known(quoted[0], source), text)


def outage_message(error: BaseException, adapter: str) -> str:
    """Give what a report may say of an error of the connection or of ciguard's own statement.

    Such an error has seldom met a row, so most are shown whole.
    """
    cause = driver_error(error)
    in_function = getattr(getattr(cause, "diag", None), "context", None)
    # DuckDB repeats the error that made it give up the database.
    if in_function or type(cause).__name__ == "FatalException":
        return safe_message(str(error), NO_SOURCE, adapter, FailedStatement("", error))
    return tidy(str(error))


def _arose_without_rows(
    message: str, source: SourceText, adapter: str, statement: FailedStatement | None
) -> bool:
    """Tell whether dbt raised the error itself, in code that cannot have read a row."""
    if source.reads_rows or source.meets_pivot or statement:
        return False
    if message.startswith("Runtime Error"):
        return traits_of(adapter).is_fully_watched
    return message.startswith(("Compilation Error", "Parsing Error"))


def _warehouse_error(
    text: str, source: SourceText, adapter: str, statement: FailedStatement
) -> str:
    """Give the safe part of a message that comes from a failed statement."""
    cause = driver_error(statement.error)
    if isinstance(cause, CancelledError):
        return text  # ciguard ended the statement, and the words are its own.
    meets_pivot = source.meets_pivot or PIVOT.search(statement.sql)
    may_name_values = meets_pivot and not _ABOUT_SYNTAX.match(text)
    made_from_rows = may_name_values or ROWS_BECOME_SQL.search(statement.sql)
    quotes = traits_of(adapter).error_quotes(cause, _without_noise(statement.message))
    if made_from_rows or quotes == "rows" or _VARIABLE_NAME.search(statement.sql):
        return _with_class(_known_pieces(text, source), text, cause)
    if quotes == "rows-in-quotes":
        text = _SINGLE_QUOTED.sub(lambda quoted: _if_known(quoted[0], source), text)
    # The warehouse may quote a piece of a secret, which nothing would recognise later.
    if source.reads_rows or source.meets_pivot or source.secrets.among([statement.sql]):
        return _without_generated_sql(text, source, statement.sql)
    return text


def _known_columns(text: str, source: SourceText) -> str:
    """Of a list of columns and types, keep the lines in which every word is known."""
    lines = []
    for line in text.splitlines():
        is_safe = _is_known(_SIZE_OF_TYPE.sub("", line), source)
        lines.append(line if is_safe else _known_pieces(line, source))
    return "\n".join(lines)


def _with_class(safe: str, text: str, error: BaseException) -> str:
    """Put the driver's class before a message with gaps, to say what kind of error it is."""
    if safe == text or re.match(r"[\w ]+ Error:", safe) or is_dbt_exception(error):
        return safe
    code = getattr(error, "pgcode", None)
    kind = f"{type(error).__name__} ({code})" if code else type(error).__name__
    return f"{kind}: {safe}"


def _without_generated_sql(text: str, source: SourceText, sql: str) -> str:
    """Leave out from the first to the last word that the statement has and its source has not."""
    unknown = {word for word in words_in(sql) if not _is_known(word, source)}
    joined = " ".join(unknown)

    def is_generated(word: str) -> bool:
        is_piece = len(word) >= _SHORTEST_PIECE and word in joined and not _is_known(word, source)
        return word in unknown or is_piece

    chunks = _CHUNK.finditer(text)
    generated = [chunk for chunk in chunks if any(map(is_generated, words_in(chunk[0])))]
    if not generated:
        return text
    return text[: generated[0].start()] + GAP + text[generated[-1].end() :]


def _if_known(text: str, source: SourceText) -> str:
    return text if _is_known(text, source) else GAP


def _without_noise(message: str) -> str:
    text = _TRACEBACK.sub("", _SANDBOX.sub("", message))
    lines = map(str.strip, text.splitlines())
    kept = [line for line in lines if line and not _NOISE.fullmatch(line)]
    return "\n".join(kept) or message.strip()


def _shorten(text: str) -> str:
    """Cut a long text between words, so that a secret is either whole or gone."""
    lines = []
    for line in text.splitlines()[:_MAX_LINES]:
        if len(line) > _MAX_LINE_LENGTH:
            line = line[:_MAX_LINE_LENGTH].rpartition(" ")[0] + GAP
        lines.append(line)
    return "\n".join(lines)


def _known_pieces(message: str, source: SourceText) -> str:
    """Keep the message's fixed phrases, known names and source text, with a gap for the rest."""
    spans = [*_phrase_spans(message, source), *_source_spans(message, source)]
    if python_error := _PYTHON_ERROR.match(message):
        spans.append(python_error.span())
    pieces = []
    position = 0
    for start, end in sorted(spans):
        if end > max(start, position):
            start = max(start, position)
            pieces += [_gap(message[position:start]), message[start:end]]
            position = end
    return "".join([*pieces, _gap(message[position:])])


def _is_known(text: str, source: SourceText) -> bool:
    """Tell whether each word of the text is the project's, or one that errors are made of."""
    return all(_is_known_word(word, source) for word in WORD.findall(text))


def _is_known_word(word: str, source: SourceText) -> bool:
    """Tell whether a word is known, either whole or in all its parts.

    A name such as `orders_id_2` is often put together by a template or the warehouse.
    """

    def is_known_part(part: str) -> bool:
        in_project = part in source.words or part in source.project_words
        return in_project or part in _fixed_words() or bool(re.fullmatch(_TYPE, part))

    word = word.casefold()
    if is_known_part(word):
        return True
    parts = [part for part in word.split("_") if not _COUNTER.fullmatch(part)]
    return "_" in word and all(map(is_known_part, parts))


def _gap(text: str) -> str:
    """Give what stands for text that is left out: a gap, with the punctuation around it."""
    if _PUNCTUATION.fullmatch(text):
        return text
    gap = GAP
    if before := re.match(r":?\s?", text):
        gap = before[0] + gap
    if after := re.search(r"[,.]?\s\Z", text):
        gap += after[0]
    return gap


def _phrase_spans(message: str, source: SourceText) -> Iterator[Span]:
    """Yield where the fixed phrases are, without the unknown names in their slots."""
    for pattern in _patterns():
        for match in pattern.finditer(message):
            position = match.start()
            for start, end in _unknown_names(match, source):
                yield position, start
                position = end
            yield position, match.end()


def _unknown_names(match: re.Match[str], source: SourceText) -> Iterator[Span]:
    for slot in range(1, len(match.groups()) + 1):
        for name in re.compile(_NAME_PART).finditer(match.string, *match.span(slot)):
            if not _is_known(name[0], source):
                yield name.span()


def _source_spans(message: str, source: SourceText) -> Iterator[Span]:
    """Yield where the message repeats the source's own words and strings."""
    for quoted in _QUOTED_WORD.finditer(message):
        if quoted[2].casefold() in source.words:
            yield quoted.span()
    for fragment in (*source.fragments, *source.dbt_fragments):
        if fragment not in message:
            continue
        text = re.escape(fragment)
        if " " in fragment:
            pattern = rf"""(["']){text}\1|(?<!\w){text}(?!\w)"""
        else:
            # One word says something only on its own. Amid others it is part of a value.
            pattern = rf"""(["']){text}\1|(?:^|(?<=: )){text}(?=:|$|(?<=:))"""
        for match in re.finditer(pattern, message, re.MULTILINE):
            yield match.span()


@cache
def _phrases() -> list[str]:
    text = resources.files(__package__).joinpath("phrases.txt").read_text(encoding="utf-8")
    phrases = [line for line in text.splitlines() if line and not line.startswith("#")]
    return phrases + [f"{name}:" for name in dir(builtins) if name.endswith("Error")]


@cache
def _patterns() -> list[re.Pattern[str]]:
    patterns = []
    for phrase in _phrases():
        pieces = re.split(r"({\w+})", phrase)
        pattern = "".join(_SLOTS.get(piece, re.escape(piece)) for piece in pieces)
        patterns.append(re.compile(rf"(?<!\w){pattern}(?!(?<=\w)\w)"))
    return patterns


@cache
def _fixed_words() -> Set[str]:
    return words_in("\n".join([*_phrases(), _GENERATED_WORDS]))
