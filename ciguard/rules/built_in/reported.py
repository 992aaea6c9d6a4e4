"""The rules whose findings come from running dbt, or from the receipts of a run."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ciguard.jinja.parsing import strings_in
from ciguard.model.diff import Diff
from ciguard.model.facts import Facts
from ciguard.model.origins import edits_of, origins
from ciguard.model.plan import Change
from ciguard.model.project import Location, Project
from ciguard.model.report import Finding, edits_in_words
from ciguard.rules.context import Context
from ciguard.rules.declaration import Problem, built_in
from ciguard.yaml.tree import Document, Part

_REFERENCE = re.compile(r"""\b(?:Dimension|TimeDimension|Entity)\(\s*\\?['"](\w+)""")
_KEYS_WITH_REFERENCES = ("filter", "where", "group_by", "order_by")


@built_in("parse-error", always=True, waivable=False)
def parse_error() -> None:
    """dbt cannot parse the project.

    Nothing else can be checked until it does. The finding has dbt's message, with the file and the
    line. It is no error if main does not parse: everything then counts as new.

    A dbt 2 on `PATH` parses the project too. Its new errors count, and the rest is still checked.
    The project must also parse for production's target, unless main does not either.
    """


@built_in("unsafe-write", always=True, waivable=False)
def unsafe_write() -> None:
    """A model's own SQL or macros would write outside the run's temporary schemas.

    The statement was stopped, or rolled back. Move the write to a hook or to an operation of its
    own, or make it write to `{{ this }}`.
    """


@built_in("over-budget", always=True, waivable=False)
def over_budget() -> None:
    """A BigQuery statement would pass the run's byte budget.

    The statement was stopped, or rolled back. Make it read less, or raise `budget` in
    `ciguard.yml`.
    """


@built_in("build-failed", always=True, waivable=False)
def build_failed() -> None:
    """A model, seed or snapshot does not build.

    The finding has the warehouse's message. What depends on it is skipped.
    """


@built_in("test-failed", always=True, waivable=False)
def test_failed() -> None:
    """A data test or a unit test fails.

    Only tests that changed or that read something affected run. What dbt calls a warning stays a
    warning.
    """


def with_likely_edit(failure: Finding, change: Change, facts: Facts) -> Finding:
    """Begin a failed test's fix with that edit. One that only warns may have done so before."""
    test = change.head.nodes.get(failure.test or "")
    if test is None or test.test is None or facts.results.get(test.id) != "fail":
        return failure
    suspects = list(origins(change, facts.diffs, test.parents))
    if test.kind == "unit_test":
        # It mocks the rows above its model, and may fail where the real rows come out the same.
        suspects = list(test.test.subjects)
    generic, column = test.test.generic, (test.test.column or "").lower()
    # Of equally likely ones the highest stays first, since those below inherit its difference.
    suspects.sort(key=lambda each: _signs(facts.diffs.get(each), generic, column), reverse=True)
    if test.id in change.plan.base_ids:
        suspects.append(test.id)
    for suspect in suspects:
        if edits := edits_of(change, suspect):
            fix = f"Most likely it fails because you {edits_in_words(edits)}. {failure.fix}"
            return replace(failure, fix=fix)
    return failure


def _signs(diff: Diff | None, generic: str | None, column: str) -> tuple[bool, ...]:
    """What speaks for a node's difference as the cause, the strongest first."""
    if diff is None or diff.rows.base is None:
        return ()
    tested = [each for each in diff.columns if each.name.lower() == column]
    return (
        generic == "not_null" and any(each.nulls.head > each.nulls.base for each in tested),
        generic == "unique" and diff.rows.head > diff.rows.base,
        bool(tested) and not diff.is_resized_without_key,
        diff.rows.head != diff.rows.base,
        diff.status == "differs",
    )


@built_in("expression-failed", always=True, waivable=False)
def expression_failed(context: Context) -> Iterator[tuple[None, Problem]]:
    """A semantic model or a source's freshness names a column or a table that is not there.

    `dbt build` runs neither, so ciguard tries their SQL in a query of no rows when the change adds
    or edits one, or the table under it. A fault that main has too is listed as not checked. Late
    data is never a finding.

    It is also an error if a metric's filter or a saved query comes to name a dimension or an entity
    that no semantic model has.
    """
    # dbt's parse lets such a name pass, so only a query of the metric would fail.
    change = context.change
    files = change.head.yaml_files
    old_files = change.base.yaml_files if change.base else {}
    names = _defined_names(change.head)
    old_names = _defined_names(change.base) if change.base else set()
    if old_names <= names:
        # No name is gone, so only an edited file can have a new fault.
        files = {path: text for path, text in files.items() if text != old_files.get(path)}
    references = list(_references(files))
    old = {reference for reference, _ in _references(old_files)} if references else set()
    fix = "Correct the name there, or keep the dimension or the entity in its semantic model."
    for reference, location in references:
        parts = reference.lower().split("__")
        # The last part may be a grain, which no semantic model defines.
        may_have_grain = len(parts) > 2 or parts[0] == "metric_time"
        if may_have_grain and parts[-1] not in old_names:
            parts.pop()
        for name in parts:
            if name not in names and (name in old_names or reference not in old):
                message = f"`{reference}` names `{name}`, which no semantic model has."
                yield None, Problem(message, fix, location=location)


def _references(files: Mapping[str, str]) -> Iterator[tuple[str, Location]]:
    for path, text in files.items():
        if not _REFERENCE.search(text):
            continue
        file = Document(path, text)
        for value in _values_with_references(file.root):
            for match in _REFERENCE.finditer(file.text, value.start, value.end):
                yield match[1], Location(path, file.line(match.start()))


def _values_with_references(part: Part) -> Iterator[Part]:
    config = part.get("config")
    if config and (config.text("enabled") or "").lower() == "false":
        return
    for key, value in part.pairs:
        if key.value in _KEYS_WITH_REFERENCES:
            yield from (each for each in value.walk() if each.kind == "scalar")
        elif value.kind != "alias":
            yield from _values_with_references(value)
    for item in part.items:
        yield from _values_with_references(item)


def _defined_names(project: Project) -> set[str]:
    """To take too many only lets a wrong name pass."""
    names = {"metric_time"}
    for entry in project.other_entries:
        names.add(str(entry.get("primary_entity")))
        for section in ("entities", "dimensions"):
            names.update(str(item.get("name")) for item in entry.get(section) or ())
    # From dbt 1.12 on, a model's own entry can define them.
    for node in project.nodes.values():
        if node.entry.get("semantic_model"):
            names.update(strings_in(node.entry, with_keys=False))
    return {name.lower() for name in names}


def is_echo(failure: Finding, findings: list[Finding]) -> bool:
    """Whether an expression fails for want of a column whose removal is an error already."""
    if failure.rule != "expression-failed":
        return False
    words = re.findall(r"\w+", failure.message.lower())
    for other in findings:
        is_removal = other.rule == "column-removed" and other.severity == "error"
        if is_removal and other.node == failure.node and (other.column or "").lower() in words:
            return True
    return False


@built_in("selector-emptied", "warning", waivable=False)
def selector_emptied() -> None:
    """A selector in `selectors.yml` chose something, and now chooses nothing.

    A job that uses it would do nothing, and pass. Mostly a tag or a folder was renamed. A selector
    that compares with a `state` is not judged.
    """


@built_in("incremental-break", None, always=True)
def incremental_break() -> None:
    """Production's next run would fail (an error) or silently keep old data (a warning).

    A fresh build does not show this, so the change also runs twice over main's version of all that
    dbt updates in place, and of what has constraints, indexes or hooks. The result is tested, and
    held against a fresh build. Mend the model, or waive the rule when a full refresh or a migration
    is planned. It is waived only for the change that adds or rewords the reason, and never for what
    such a step does not cure.
    """


@built_in("rerun-changes-rows", None, always=True)
def rerun_changes_rows() -> None:
    """A run with no new rows in the sources changes an incremental model or a snapshot.

    A null in `unique_key` doubles rows, a total over the latest rows replaces the true one, or a
    snapshot checks a column that holds the time. It is an error, unless main changes as many
    rows. A new incremental model with neither a key nor a filter gets a warning. For a model that
    means to do so, waive the rule, or name the columns in `meta.ciguard.diff.ignore`.
    """


@built_in("not-run", always=True, waivable=False)
def not_run_rule() -> None:
    """`ciguard verify` finds no recorded result for an affected model, seed, snapshot or test.

    It has not passed in its present form. Run `ciguard test` and commit what it records.
    """
