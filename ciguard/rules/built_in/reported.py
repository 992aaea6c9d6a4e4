"""The rules whose findings come from running dbt, or from the receipts of a run."""

from ciguard.rules.declaration import built_in


@built_in("parse-error", always=True, waivable=False)
def parse_error() -> None:
    """dbt cannot parse the project.

    Nothing else can be checked until it does. The finding has dbt's message, with the file and
    the line. A base that does not parse is no error: everything then counts as new.

    A dbt 2 on `PATH` parses the project too. Its new errors count, and the rest is still checked.
    The project must also parse for production's target, unless the base does not either.
    """


@built_in("unsafe-write", always=True, waivable=False)
def unsafe_write() -> None:
    """A model's own SQL or macros would write outside the sandbox.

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

    The finding has the warehouse's message. What depends on the node is skipped.
    """


@built_in("test-failed", always=True, waivable=False)
def test_failed() -> None:
    """A data test or a unit test fails.

    Only tests that changed or that read an affected node run. What dbt calls a warning stays a
    warning.
    """


@built_in("expression-failed", always=True, waivable=False)
def expression_failed() -> None:
    """A semantic model or a source's freshness names a column or a table that is not there.

    `dbt build` runs neither, so ciguard tries their SQL in a query of no rows when the change adds
    or edits one, or the node under it. A fault that the base has too is listed as not checked.
    Late data is never a finding.
    """


@built_in("selector-emptied", "warning", waivable=False)
def selector_emptied() -> None:
    """A selector in `selectors.yml` chose nodes, and now chooses none.

    A job that uses it would do nothing, and pass. Mostly a tag or a folder was renamed. A selector
    that compares with a `state` is not judged.
    """


@built_in("incremental-break", None, always=True)
def incremental_break() -> None:
    """Production's next run would fail (an error) or silently keep old data (a warning).

    A fresh build does not show this, so the change also runs twice over main's version of all
    that dbt updates in place, and of what has constraints, indexes or hooks. The result is tested,
    and held against a fresh build. Mend the model, or waive the rule when a full refresh or a
    migration is planned. The waiver holds only for the change that adds or rewords it, and
    never for what such a step does not cure.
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
    """`ciguard verify` finds no receipt for an affected node.

    The node has not passed in its present form. Run `ciguard test` and commit the receipts.
    """
