"""The rule whose findings come from sqlfluff."""

from ciguard.model.facts import LintViolation
from ciguard.model.project import Location, Node
from ciguard.rules.declaration import Problem, built_in


@built_in("lint", None)
def lint() -> None:
    """sqlfluff finds something in a changed SQL file.

    It is an error in a project that has sqlfluff settings, and else a warning. A violation on
    an unchanged line is old debt. `ciguard format` mends the layout of the changed lines, and
    that of the others counts only under `enforce: all`.
    """


def lint_problem(violation: LintViolation, node: Node) -> Problem:
    if violation.formattable and not violation.old:
        fix = "Run `ciguard format`."
    elif violation.formattable and not node.is_test:
        fix = f"Run `ciguard format {node.name}`, which tidies the whole file."
    else:
        fix = f"Edit the line, or end it with `-- noqa: {violation.code}`."
    return Problem(
        f"{violation.code}: {violation.description}",
        fix,
        location=Location(violation.path, violation.line),
        severity="error" if violation.configured else "warning",
        advisory=violation.warning,
    )
