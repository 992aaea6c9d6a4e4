"""Makes dbt's and the warehouse's errors fit for a report: short, and without data."""

import re

_MAX_LINES = 14
_MAX_LINE_LENGTH = 400
_NOISE = re.compile(
    r"(Runtime|Database|Compilation|Parsing|Validation) Error( in .*)?"
    r"|compiled [cC]ode at .*|LINE \d+:.*|\^+|-{5,}|Raw Error:|> called by .*"
    r"|> in macro (<?Unknown|materialization_|statement |assert_columns_).*"
    r"|> in macro \w+ \(macros/materializations/models/.*|.* columns not in \w+: \[\]"
    r"|They can be reconciled in.*|- (set the `on_schema|Re-run the incr|update the schema).*"
    r"|Additional troubleshooting context:|New column types: \[\]"
    r"|An error occurred during execution of unit test.*"
)
# Its frames are dbt's, or those of a temporary copy of a Python model.
_TRACEBACK = re.compile(r"( *)Traceback \(most recent call last\):\n(?:\1 .*\n)*")
_SANDBOX = re.compile(r"ciguard_[0-9a-z]+_[0-9a-f]{6}_", re.IGNORECASE)
_ROW = re.compile(r"(Failing row contains |Key \(.*?\)=)\(.*\)|(Original Line: ).*")
_ABOUT_A_VALUE = re.compile(
    r"invalid (input|value|date|time|digit|json)|conver(t|sion)|out of range|malformed|overflow"
    r"|duplicate key|bad \w+ value|failed to parse|could not (parse|cast)|cannot be cast"
    r"|is not recognized|mismatch between format|Token .* is invalid",
    re.IGNORECASE,
)
_VALUE = re.compile(r"""(?<!\w)(["'])(.*?)\1(?!\w)|(?<=value: )(.+)|(?<=value )(-?\d[\d.]*)""")


def tidy(message: str) -> str:
    text = _TRACEBACK.sub("", _SANDBOX.sub("", message))
    lines = [line.strip() for line in text.splitlines()]
    kept = [line[:_MAX_LINE_LENGTH] for line in lines if line and not _NOISE.fullmatch(line)]
    return "\n".join(kept[:_MAX_LINES]) or message.strip()


def without_data(message: str, sql: str) -> str:
    """Warehouses quote the value that they choke on. One that the SQL does not hold is data."""
    message = _ROW.sub(lambda match: f"{match[1] or match[2]}(...)", message)
    if not _ABOUT_A_VALUE.search(message):
        return message

    def mask(match: re.Match[str]) -> str:
        value = match[2] or match[3] or match[4] or ""
        written = re.search(rf"(?<!\w){re.escape(value)}(?!\w)", sql)
        return match[0] if written else f"{match[1] or ''}...{match[1] or ''}"

    # What follows these words quotes the value again, cut or split over lines.
    message = re.sub(r"(?m)^\s*(CONTEXT:  JSON data|Input: ).*", "", message)
    message = re.sub(r"(?m)^(?!\s*LINE).*\n\s*\^\s*$", lambda m: _unless_pointer(m[0]), message)
    return _VALUE.sub(mask, message)


def _unless_pointer(lines: str) -> str:
    """A line with a caret under it is either the SQL or a bare value."""
    return lines if "Error" in lines else ""
