"""Makes dbt's and the warehouse's errors fit for a report: short, and without data.

An error about the text of code is shown as it is, since it arises before any row is read. Any
other error may quote a row anywhere, so only the pieces that are known to be safe are shown.
"""

import re

from ciguard.model.driver_errors import driver_error, is_dbt_exception
from ciguard.model.errors import CancelledError
from ciguard.model.run import FailedStatement
from ciguard.model.traits import traits_of
from ciguard.redaction.phrases import GAP, is_known, known_pieces
from ciguard.redaction.pivots import PIVOT, ROWS_BECOME_SQL
from ciguard.redaction.source_text import NO_SOURCE, SourceText, words_in

LEFT_OUT = "What may be data is left out. --verbose shows it."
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
        safe = known_pieces(text, source)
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
        return _with_class(known_pieces(text, source), text, cause)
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
        is_safe = is_known(_SIZE_OF_TYPE.sub("", line), source)
        lines.append(line if is_safe else known_pieces(line, source))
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
    unknown = {word for word in words_in(sql) if not is_known(word, source)}
    joined = " ".join(unknown)

    def is_generated(word: str) -> bool:
        is_piece = len(word) >= _SHORTEST_PIECE and word in joined and not is_known(word, source)
        return word in unknown or is_piece

    chunks = _CHUNK.finditer(text)
    generated = [chunk for chunk in chunks if any(map(is_generated, words_in(chunk[0])))]
    if not generated:
        return text
    return text[: generated[0].start()] + GAP + text[generated[-1].end() :]


def _if_known(text: str, source: SourceText) -> str:
    return text if is_known(text, source) else GAP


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
