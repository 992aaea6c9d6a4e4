"""The rules whose findings come from running dbt, or from the receipts of a run."""

from inspect import cleandoc

from ciguard.rules.registry import Rule


def _always(name: str, explanation: str) -> Rule:
    """A rule whose findings are errors that neither settings nor waivers can lift."""
    return Rule(name, cleandoc(explanation), always=True, waivable=False)


parse_error = _always(
    "parse-error",
    """dbt cannot parse the project.

    Nothing else can be checked until it does. The finding has dbt's message, with the file and
    the line. A base that does not parse is no error: everything then counts as new.""",
)
unsafe_write = _always(
    "unsafe-write",
    """A model's own SQL or macros would write outside the sandbox.

    The statement was stopped, or rolled back. Move the write to a hook or to an operation of its
    own, or make it write to `{{ this }}`.""",
)
over_budget = _always(
    "over-budget",
    """A BigQuery statement would pass the run's byte budget.

    The statement was stopped, or rolled back. Make it read less, or raise `budget` in
    `ciguard.yml`.""",
)
build_failed = _always(
    "build-failed",
    """A model, seed or snapshot does not build.

    The finding has the warehouse's message. What depends on the node is skipped.""",
)
test_failed = _always(
    "test-failed",
    """A data test or a unit test fails.

    Only tests that changed or that read an affected node run. What dbt calls a warning stays a
    warning.""",
)
incremental_break = Rule(
    "incremental-break",
    cleandoc(
        """Production's next run would fail (an error) or silently keep old data (a warning).

        A fresh build does not show this, so all that dbt updates in place also runs over the base's
        version, and is tested there: incremental models, snapshots, seeds, materialized views,
        dynamic tables and functions. Mend the model, or waive the rule when a full refresh or a
        migration is planned. The waiver holds only for the change that adds or rewords it, and
        never for what such a step does not cure."""
    ),
    severity=None,
    always=True,
)
not_run = _always(
    "not-run",
    """`ciguard verify` finds no receipt for an affected node.

    The node has not passed in its present form. Run `ciguard test` and commit the receipts.""",
)
