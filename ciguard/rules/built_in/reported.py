"""The rules whose findings come from running dbt, or from the receipts of a run."""

from ciguard.rules.declaration import built_in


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


@built_in("expression-failed", always=True, waivable=False)
def expression_failed() -> None:
    """A semantic model or a source's freshness names a column or a table that is not there.

    `dbt build` runs neither, so ciguard tries their SQL in a query of no rows when the change adds
    or edits one, or the table under it. A fault that main has too is listed as not checked. Late
    data is never a finding.

    It is also an error if a metric's filter or a saved query comes to name a dimension or an entity
    that no semantic model has.
    """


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
