"""What most likely mends a failed build, by the kind of its error."""

import re
import shlex

from ciguard.model.project import Node

# The first pattern that matches counts. Each has the wordings of several warehouses and of dbt.
_REMEDIES = (
    (
        r"enforced contract|contract.*mismatch",
        "Make the `columns` and their `data_type` in the YAML agree with what the query gives.",
    ),
    (
        r"is undefined|has no attribute|takes no keyword|takes not more than|required var",
        "Check the spelling of that macro or variable, and that its package is in packages.yml.",
    ),
    (r"ambiguous", "Put the table's alias before that column, since several tables have it."),
    (
        r"group by|neither grouped nor|missing_aggregation",
        "Add that column to the `group by`, or wrap it in an aggregate.",
    ),
    (
        r"specified more than once|duplicate column|column.*already.exists",
        "Give each column of the result a name of its own.",
    ),
    (
        r"(same|mismatched|different) (number of (result )?)?column|num_columns_mismatch",
        "Give every query of the union the same columns, in the same order.",
    ),
    (
        r"no function matches|no matching signature|operator does not exist|cannot be matched"
        r"|cannot compare|invalid argument types|datatype_mismatch",
        "Cast the values to types that go together.",
    ),
    (
        r"function\b.*(does not exist|not found)|(unknown|undefined) function|unresolved_routine",
        "Check the function's name and the types of its arguments in the warehouse's manual.",
    ),
    (
        r"column\b.*(does not exist|not found)|does not have a column|invalid identifier"
        r"|unrecognized name|unresolved_column|not found inside",
        "Use a column that the parent has: check its spelling, and whether it was renamed.",
    ),
    (
        r"(relation|table|schema|dataset|object)\b.*(does not exist|not found)"
        r"|missing from-clause",
        "Check that name. Read a model through `ref()`, and a raw table through `source()`.",
    ),
    (r"divi(sion|de).by.zero", "Divide by `nullif(DIVISOR, 0)`."),
    (
        r"conversion error|could not convert|invalid input syntax|is not recognized|out of range"
        r"|cast_invalid|bad \w+ value|overflow",
        "Some row has a value that does not fit the type. Clean it first, or cast to another type.",
    ),
    (
        r"constraint|violates|null result in a non-nullable",
        "Keep such rows out of the result, or drop the constraint if it no longer holds.",
    ),
    (
        r"syntax error|parser error|parse_syntax|unterminated",
        "Look for a missing or surplus comma, bracket or quote just before that place.",
    ),
)


def likely_remedy(node: Node, cause: str, has_sql: bool) -> str:
    """`has_sql` says that the node's Jinja was rendered, so that its SQL can be printed."""
    if node.kind == "seed":
        return (
            "Give every row as many fields as the header, and set `column_types` in its config "
            "for a column whose values do not fit the type that dbt has guessed."
        )
    if node.language == "python":
        return "Run again with --verbose to see Python's whole traceback."
    remedies = [fix for pattern, fix in _REMEDIES if re.search(pattern, cause, re.IGNORECASE)]
    sentences = remedies[:1]
    if has_sql and node.kind != "function":
        sentences.append(f"{compile_command(node)} prints its SQL, to try in the console.")
    return " ".join(sentences) or "Run again with --verbose to see dbt's whole message."


def compile_command(node: Node) -> str:
    return f"`ciguard compile {shlex.quote(node.name)}`"
