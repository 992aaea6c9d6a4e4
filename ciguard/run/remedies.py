"""What most likely mends a failed build, by the kind of its error."""

import re
import shlex
from typing import NamedTuple

from ciguard.model.driver_errors import driver_error, sqlstate
from ciguard.model.project import Node
from ciguard.model.run import FailedStatement
from ciguard.model.traits import traits_of
from ciguard.redaction.messages import tidy


class _Remedy(NamedTuple):
    # The wordings of several warehouses and of dbt.
    words: str
    fix: str
    # Only those that mean one thing everywhere. 42601 and 42883, for instance, mean several.
    sqlstates: tuple[str, ...] = ()


_REMEDIES = (
    _Remedy(
        r"enforced contract|contract.*mismatch",
        "Make the `columns` and their `data_type` in the YAML agree with what the query gives.",
    ),
    _Remedy(
        r"is undefined|has no attribute|takes no keyword|takes not more than|required var",
        "Check the spelling of that macro or variable, and that its package is in packages.yml.",
    ),
    _Remedy(
        r"ambiguous",
        "Put the table's alias before that column, since several tables have it.",
        ("42702",),
    ),
    _Remedy(
        r"group by|neither grouped nor|missing_aggregation",
        "Add that column to the `group by`, or wrap it in an aggregate.",
        ("42803",),
    ),
    _Remedy(
        r"specified more than once|duplicate column|column.*already.exists",
        "Give each column of the result a name of its own.",
        ("42701", "42711"),
    ),
    _Remedy(
        r"(same|mismatched|different) (number of (result )?)?column|num_columns_mismatch"
        r"|invalid number of result columns",
        "Give every query of the union the same columns, in the same order.",
        ("42826",),
    ),
    _Remedy(
        r"no function matches|no matching signature|operator does not exist|cannot be matched"
        r"|cannot compare|invalid argument types|datatype_mismatch",
        "Cast the values to types that go together.",
        ("42804", "42K09"),
    ),
    _Remedy(
        r"function\b.*(does not exist|not found)|(unknown|undefined) function|unresolved_routine",
        "Check the function's name and the types of its arguments in the warehouse's manual.",
    ),
    _Remedy(
        r"column\b.*(does not exist|not found)|does not have a column|invalid identifier"
        r"|unrecognized name|unresolved_column|not found inside",
        "Use a column that the parent has: check its spelling, and whether it was renamed.",
        ("42703",),
    ),
    _Remedy(
        r"(relation|table|schema|dataset|object)\b.*(does not exist|not found)"
        r"|missing from-clause",
        "Check that name. Read a model through `ref()`, and a raw table through `source()`.",
        ("42P01", "42S02"),
    ),
    _Remedy(
        r"divi(sion|de).by.zero",
        "Divide by `nullif(DIVISOR, 0)`.",
        ("22012",),
    ),
    _Remedy(
        r"conversion error|could not convert|invalid input syntax|is not recognized|out of range"
        r"|cast_invalid|bad \w+ value|overflow",
        "Some row has a value that does not fit the type. Clean it first, or cast to another type.",
        ("22001", "22003", "22007", "22008", "22018", "22P02"),
    ),
    _Remedy(
        r"constraint|violates|null result in a non-nullable",
        "Keep such rows out of the result, or drop the constraint if it no longer holds.",
        ("23000", "23502", "23503", "23505", "23514"),
    ),
    _Remedy(
        r"syntax error|parser error|parse_syntax|unterminated",
        "Look for a missing or surplus comma, bracket or quote just before that place.",
    ),
)


def likely_remedy(
    node: Node,
    message: str,
    has_sql: bool,
    adapter: str = "",
    statement: FailedStatement | None = None,
) -> str:
    """Choose the fix from the whole error. It repeats nothing of it, so it can hold no data.

    `has_sql` says that the node's Jinja was rendered, so that its SQL can be printed. `statement`
    is one that failed on the way to the error.
    """
    if node.kind == "seed":
        return (
            "Give every row as many fields as the header, and set `column_types` in its config "
            "for a column whose values do not fit the type that dbt has guessed."
        )
    if node.language == "python":
        return "Run again with --verbose to see Python's whole traceback."
    said = tidy(message)
    state = ""
    # A macro may have got past a failed statement, and failed for another reason.
    if statement and tidy(statement.message).partition("\n")[0] in said:
        drivers_class = type(driver_error(statement.error)).__name__
        state = traits_of(adapter).sqlstates.get(drivers_class) or sqlstate(statement.error)
    remedy = _remedy_for(state, said)
    sentences = [remedy.fix] if remedy else []
    if has_sql and node.kind != "function":
        sentences.append(f"{compile_command(node)} prints its SQL, to try in the console.")
    return " ".join(sentences) or "Run again with --verbose to see dbt's whole message."


def _remedy_for(state: str, message: str) -> _Remedy | None:
    for remedy in _REMEDIES:
        if state in remedy.sqlstates:
            return remedy
    # The first line that tells counts, since later ones quote the SQL, or only give hints.
    for line in message.splitlines():
        for remedy in _REMEDIES:
            if re.search(remedy.words, line, re.IGNORECASE):
                return remedy
    return None


def compile_command(node: Node) -> str:
    return f"`ciguard compile {shlex.quote(node.name)}`"
