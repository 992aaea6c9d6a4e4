"""Turns the failure of a node, a test or a hook into a finding that says why, and what to do."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from ciguard.backend.protocol import Side
from ciguard.jinja.error_lines import line_naming
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Why
from ciguard.model.graph import table_parents
from ciguard.model.project import Location, Node, Project
from ciguard.model.report import Finding, Severity
from ciguard.model.run import FailedStatement, Incidents, Outcome, RefusedStatement, Run
from ciguard.model.traits import traits_of
from ciguard.model.wording import count
from ciguard.redaction.explainer import reads_only_fixtures
from ciguard.redaction.messages import LEFT_OUT, tidy
from ciguard.redaction.source_text import counts_rows
from ciguard.run.failure_location import file_text, locate_failure, other_side
from ciguard.run.remedies import compile_command, likely_remedy

# What a generic test has found is worded for one row, and for several.
_WHAT_WAS_FOUND = {
    "unique": (
        "1 value of {column} occurs more than once",
        "{rows:,} values of {column} occur more than once",
    ),
    "not_null": (
        "{column} is null in 1 row",
        "{column} is null in {rows:,} rows",
    ),
    "accepted_values": (
        "{column} has 1 value that the test does not list",
        "{column} has {rows:,} values that the test does not list",
    ),
    "relationships": (
        "1 row has a {column} that {other} lacks",
        "{rows:,} rows have a {column} that {other} lacks",
    ),
}
_HIDDEN_REF = re.compile(r"depends on a node named '([^']+)'.* which was not found")
_NO_RELATION = re.compile(
    r"(relation|table|schema|dataset|object)\b.*(does not exist|not found)", re.I
)


def node_failure(side: Side, node: Node, run: Run) -> Finding:
    """The finding for a node or a test that failed in this run, or for a test that warned."""
    if refused := run.incidents.refused.get(node.id):
        return _refusal(side, node, refused)
    if node.is_test:
        return _test_failure(side, node, run)
    error, statement = run.outcomes[node.id].message, run.incidents.failed.get(node.id)
    cause, location = cause_and_location(side, node, run)
    return _does_not_build(side, node, cause, location, run, error, statement)


def render_failure(side: Side, node: Node, error: RenderError) -> Finding:
    """The error's text is already fit for a report."""
    cause, statement = str(error), error.statement
    location = locate_failure(side, node, cause, cause, statement)
    whole_text = statement.message if statement else cause
    return _does_not_build(side, node, cause, location, Run(), whole_text, statement)


def hook_failure(side: Side, run: Run) -> Finding:
    """The finding for a failed `on-run-start` or `on-run-end`."""
    cause = side.explainer.outside_nodes(run.hook_error or "", run.incidents)
    fix = "Run that statement in the console, or run again with --verbose to see it as it was sent."
    return _hook_finding(side, "on-run-start", "A hook of the project failed", cause, fix)


def end_hook_failure(side: Side, error: str) -> Finding:
    """The finding for an `on-run-end` hook that does not render or parse."""
    cause = side.explainer.outside_nodes(error, Incidents())
    fix = "Correct the hook, or the macro that it calls."
    return _hook_finding(side, "on-run-end", "An on-run-end hook would fail every run", cause, fix)


def _hook_finding(side: Side, key: str, what: str, cause: str, fix: str) -> Finding:
    path = str(PurePosixPath(side.project.directory, "dbt_project.yml"))
    content = (side.files.root / path).read_text(encoding="utf-8")
    line = line_naming(cause, content) or line_naming(f"'{key}'", content)
    return Finding("build-failed", "error", f"{what}: {cause}", fix, path=path, line=line)


def old_failure(project: Project, test: Node, rows: int, may_be_worse: bool) -> Finding:
    """The warning for a data test that finds these rows, of which none is new."""
    subject = _subject_name(project, test)
    message = f"{subject} fails the test {test.name}: {count(rows, 'row')}, as on main."
    advice = "This change need not mend it."
    if may_be_worse:
        message = (
            f"{subject} fails the test {test.name}, which fails on main too. It may have got "
            "worse, since the data that it reads has changed."
        )
        advice = "Make sure that the change has not made it worse."
    # A model may have dozens of old failures, and a report says a fix that they share only once.
    fix = (
        f"{advice} After `ciguard test`, `ciguard compile` with a test's name prints the SQL that "
        "lists its rows."
    )
    return _test_finding(test, "warning", message, fix)


def with_new_rows(finding: Finding, new: int, total: int, found: int) -> Finding:
    """The finding of a test that the base fails too, with how many of its rows are new.

    What the test itself has `found` may be values or groups, each of which stands for many rows.
    """
    if found != total:
        share = "all" if new >= total else f"{new:,}"
        verb = "is" if share == "1" else "are"
        said = f"Behind that are {total:,} rows, of which {share} {verb} new"
        if total == 1:
            said = "Behind that is 1 row, which is new"
    elif new >= total:
        said = "The row at fault is new" if total == 1 else "All the rows at fault are new"
    else:
        said = f"{new:,} of the {total:,} rows at fault {'is' if new == 1 else 'are'} new"
    return replace(finding, message=f"{finding.message} {said}.")


def clause(error: object) -> str:
    """An error as a part of another sentence. A warehouse's may run over many lines."""
    return str(error).partition("\n")[0].removesuffix(".")


def what_went_wrong(side: Side, node: Node, run: Run) -> str:
    """What `node_failure` gives as the cause."""
    outcome = run.outcomes[node.id]
    if refused := run.incidents.refused.get(node.id):
        return f"it {tidy(refused.what)}."
    if node.kind == "test" and outcome.status != "error":
        return f"{_what_was_found(side.project, node, outcome.rows)}."
    if node.kind == "unit_test" and outcome.status != "error":
        return _difference(side, node, outcome)
    cause, _ = cause_and_location(side, node, run)
    misreported = _misreported(node, cause)
    return misreported[0] if misreported else cause


def cause_and_location(side: Side, node: Node, run: Run) -> tuple[str, Location]:
    """Why the node failed in this run, in words that are safe to show, and in which line."""
    message = run.outcomes[node.id].message
    statement = run.incidents.failed.get(node.id)
    cause = side.explainer.of_node(node.id, message, statement)
    return cause, locate_failure(side, node, message, cause, statement)


def hidden_ref(cause: str) -> tuple[str, str] | None:
    """The true cause and its fix, where dbt says that a node which exists was not found."""
    match = _HIDDEN_REF.search(cause)
    if not match:
        return None
    name = match[1]
    return (
        f"dbt did not see its ref to {name}, which is inside a branch.",
        f"Add this line at the top: -- depends_on: {{{{ ref('{name}') }}}}",
    )


def _misreported(node: Node, cause: str) -> tuple[str, str] | None:
    """The true cause and its fix, where the error's own words would mislead."""
    if node.kind == "seed" and "StopIteration" in cause:
        return "its file is empty.", "Give it a header row, or delete it."
    if "\ufeff" in cause:
        return (
            "its file starts with a byte order mark, which dbt sends to the warehouse.",
            'Save the file as "UTF-8" and not as "UTF-8 with BOM".',
        )
    return hidden_ref(cause)


def _does_not_build(
    side: Side,
    node: Node,
    cause: str,
    location: Location,
    run: Run,
    error: str,
    statement: FailedStatement | None,
) -> Finding:
    """`error` is the whole text, which may quote rows. `cause` is what may be shown of it."""
    has_sql = bool(side.own_sql(node.id))
    fix = likely_remedy(node, error, has_sql, side.project.adapter, statement)
    reads_a_source = any(each.startswith("source.") for each in table_parents(side.project, node))
    has_skipped_hook = any(gap.why is Why.HOOK_SKIPPED for gap in run.incidents.unchecked)
    if misreported := _misreported(node, cause):
        cause, fix = misreported
    elif _NO_RELATION.search(tidy(error)) and reads_a_source:
        fix = (
            f"Correct the name, or give the target `{side.project.target}` that table. "
            "With `defer` in ciguard.yml, sources are read from production."
        )
    elif "does not exist" in cause and has_skipped_hook:
        fix += " If a skipped hook makes what is missing, run that hook on the target once."
    if statement and traits_of(side.project.adapter).unseen_name(statement.error):
        fix += " If it exists, grant the role `select` on it and `usage` on its schema."
    message = f"{node.name} does not build: {cause}"
    return Finding(
        "build-failed", "error", message, fix, node.id, path=location.path, line=location.line
    )


def _test_failure(side: Side, test: Node, run: Run) -> Finding:
    outcome = run.outcomes[test.id]
    subject = _subject_name(side.project, test)
    location = None
    if outcome.status == "error":
        cause, location = cause_and_location(side, test, run)
        message = f"The test {test.name} of {subject} could not run: {cause}"
        if test.kind == "unit_test":
            fix = f"Make its `given` and `expect` rows agree with the columns of {subject}."
        else:
            sent = run.incidents.failed.get(test.id)
            fix = likely_remedy(test, outcome.message, bool(sent), side.project.adapter, sent)
    elif test.kind == "unit_test":
        message = f"{subject} fails its unit test {test.name}: {_difference(side, test, outcome)}"
        fix = f"Mend {subject}, or the rows under `expect` if the new result is meant."
    else:
        found = _what_was_found(side.project, test, outcome.rows)
        message = f"{subject} fails the test {test.name}: {found}."
        fix = (
            "Correct the SQL, or the test if it no longer holds. After `ciguard test`, "
            f"{compile_command(test)} prints the SQL that lists the rows."
        )
    severity: Severity = "warning" if outcome.status == "warn" else "error"
    return _test_finding(test, severity, message, fix, location)


def _test_finding(
    test: Node, severity: Severity, message: str, fix: str, location: Location | None = None
) -> Finding:
    assert test.test is not None
    if test.kind == "unit_test" or test.test.generic:
        # The line of a test in YAML is found later, when the rules place the finding.
        location = Location(test.path)
    elif location is None:
        location = Location(test.path, 1)
    return Finding(
        "test-failed",
        severity,
        message,
        fix,
        node=test.main_subject,
        column=test.test.column,
        test=test.id,
        path=location.path,
        line=location.line,
    )


def _subject_name(project: Project, test: Node) -> str:
    return project.nodes[test.main_subject].name if test.main_subject else "the project"


def _difference(side: Side, test: Node, outcome: Outcome) -> str:
    """How a unit test's rows differ from those expected, as far as that is safe to show.

    The rows follow from the test's YAML, unless the model reads something else too.
    """
    reads_rows = side.explainer.sources.of_node(test).reads_rows
    if not reads_rows and reads_only_fixtures(outcome.comparison, side.project.adapter):
        return tidy(outcome.message)
    return f"actual differs from expected, and may come from outside its fixtures.\n{LEFT_OUT}"


def _what_was_found(project: Project, test: Node, rows: int) -> str:
    """Say what it means that a data test has found this many rows."""
    assert test.test is not None
    if not counts_rows(test):
        return "its fail_calc crosses the threshold"
    for_one, for_several = "it found 1 row", "it found {rows:,} rows"
    if test.test.column and test.test.generic in _WHAT_WAS_FOUND:
        for_one, for_several = _WHAT_WAS_FOUND[test.test.generic]
    other = other_side(project, test)
    if other and test.test.column:
        for_one, for_several = _WHAT_WAS_FOUND["relationships"]
    wording = for_one if rows == 1 else for_several
    other_name = other.name if other else "the other model"
    return wording.format(rows=rows, column=test.test.column, other=other_name)


def _refusal(side: Side, node: Node, refused: RefusedStatement) -> Finding:
    """The finding for a node whose statement the guard did not send."""
    if refused.rule == "over-budget":
        message = f"{node.name} was not run: it {refused.what}."
        return Finding(refused.rule, "error", message, refused.fix or "", node.id, path=node.path)
    through = f", through the macro {refused.macro}" if refused.macro else ""
    what = tidy(refused.what)
    outcome = "ciguard refused it."
    if refused.is_late:
        outcome = "ciguard saw that only afterwards, and a sequence cannot be put back."
    message = f"{node.name} sends a statement that {what}{through}. {outcome}"
    fix = "Write only to {{ this }}, or move the statement into a hook, which ciguard skips."
    # The line is one that names the macro, what was to be written, or a way to send a statement.
    names = (refused.macro, refused.target, "run_query", "set_sql_header", "sql_header")
    quoted_names = " ".join(f"'{name}'" for name in names if name)
    line = line_naming(quoted_names, file_text(side, node))
    return Finding(refused.rule, "error", message, fix, node.id, path=node.path, line=line)
