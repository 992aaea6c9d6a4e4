"""What was not checked, and so has not passed. To add a kind of gap, add an entry to `Why`."""

import re
from dataclasses import dataclass, replace
from enum import Enum, unique

# Receipts keep these details, which hold only numbers, the names of nodes, targets and packages,
# and our own words. Any other may hold a row's value, SQL or a secret.
KEPT_DETAILS = frozenset(
    {"name", "names", "other", "target", "package", "adapter", "count", "state", "cause", "attempt"}
)
_DETAIL = re.compile(r"{(\w+)}")
_OPTIONAL = re.compile(r"\[([^]|]*)\|?([^]]*)\]")


@unique
class Why(Enum):
    """Each entry has the check that was not made, and a sentence that says why.

    A detail that receipts do not keep stands in brackets. Without it, what is in them is left out,
    or gives way to what follows a `|`. Receipts hold the entries' names, so none may be renamed.
    """

    # What the plan leaves out, or cannot see on this target.
    EXCLUDED = "build", "left out by --exclude"
    EXCLUDED_BY_SETTINGS = "build", "left out by `exclude` in ciguard.yml"
    NOT_NAMED = "build", "not among the models named"
    TOO_DEEP = "build", "left out by --depth {count}"
    GRAPH_READERS = (
        "build",
        "left out {count} of {names}, which the change reaches only through `graph`; set "
        "`graph_readers: true` in ciguard.yml to build such models",
    )
    DISABLED = "build", "this change disables it on the target {target}"
    STILL_DISABLED = "build", "it is {state}, but disabled on the target {target}"
    DISABLED_HERE = "build", "[{change}|it is affected], but it is disabled on the target {target}"
    TEST_STILL_DISABLED = (
        "tests",
        "it is {state}, but disabled on the target {target}, or names something that is missing "
        "there",
    )
    TEST_LOST_PARENT = (
        "tests",
        "it no longer runs: it names {names}, which this change removes or renames",
    )
    TESTS_DIVERTED = "tests", "dbt runs them on {name}, which has the same name"
    BRANCHES_ON_TARGET = "target", "it branches on `target`, and only the branches for {target} run"
    NAMED_BY_TARGET = (
        "target",
        "[{change}; ]its table names depend on the target, and only {target} was compared",
    )
    DANGLING_REF = (
        "target",
        "it names {names}, which this change removes or renames, in code that {target} skips",
    )
    PRODUCTION_NEEDS_VARIABLE = (
        "target",
        "the project was not parsed for {target}, where it needs the variable {name}",
    )
    PRODUCTION_UNPARSED = "target", "the project could not be parsed for {target}[: {error}]"
    PRODUCTION_NEVER_PARSED = "target", "the project does not parse for {target}, nor does main"
    SETTING_CHANGED = "hook", "`{name}` of {package} changed, and no model is built to try that"
    SETTING_AFFECTED = "hook", "[{change}; ]no model is built to try its use in `{name}`"
    ANALYSIS = "analysis", "the analysis {name} {state}, and dbt never runs one"
    CATALOGS_CHANGED = "catalog", "{name} changed, and was only parsed"
    NO_DBT_2 = "parse", "the project requires dbt 2, which has not parsed it, since {cause}"
    DBT_2_WITHOUT_MESH = "parse", "dbt 2 could not follow the refs to other projects"
    DBT_2_REFUSES_BASE = (
        "parse",
        "dbt 2 refuses main too, with {count} that may hide new ones. `dbt parse` lists them",
    )
    ONLY_A_PARENT = "rules", "it is built only because a model or a test needs it"

    # What was not built or tested.
    EMPTY_FILE = "build", "its file is empty"
    PACKAGE_WRITES = "build", "the package {package} sends a statement that [{what}|was refused]"
    PACKAGE_TEST = (
        "tests",
        "the package {package} needs tables of its own for it, which ciguard does not provide",
    )
    READS_WITHOUT_REF = (
        "build",
        "it reads {name} without `ref()`, and so does not find it here, on main either",
    )
    BELOW_READ_WITHOUT_REF = "build", "it needs {name}, which reads a model without `ref()`"
    EXPRESSIONS_NOT_TRIED = "expressions", "{name} was not checked in full[, as {error}]"
    FAILS_WITHOUT_ROWS = (
        "build",
        "it depends on rows, and --empty reads none[. Without them, {error}]",
    )
    TEST_WITHOUT_ROWS = "tests", "--empty reads no data"
    FEW_BATCHES = "batches", "only its last {count} batches were built and tested"
    BATCHES_MAY_EXPLAIN = (
        "batches",
        "only the last batches of {names} were built, which may explain it",
    )
    SAMPLE_MAY_EXPLAIN = "sample", "only a sample of {names} was read, which may explain it"
    OUTSIDE_SAMPLE = "data", "only the last {count} of {names} were read"
    EMPTY_SAMPLE = "sample", "{name} has no rows in the period that --sample reads"
    MAY_BE_WORSE = (
        "worsening",
        "it fails on main too, and its rows do not show whether it has got worse",
    )
    PRODUCTION_OUTDATED = (
        "production",
        "[{difference}|production's is outdated], so this parent was built and not read there",
    )
    PRODUCTION_UNREADABLE = (
        "production",
        "production's table cannot be read[ ({error})], so the target's own was",
    )
    NOT_ESTIMATED = "cost", "[{error}|its cost could not be estimated]"

    # What was left undone, so that nothing outside the sandbox is touched.
    HOOK_SKIPPED = "hook", "a statement of a hook was skipped[, because it {what}]"
    START_HOOK_SKIPPED = (
        "hook",
        "a statement of an on-run-start hook was skipped[, because it {what}]",
    )
    END_HOOKS_SKIPPED = "hook", "on-run-end hooks were skipped"
    HOOK_ROLLED_BACK = (
        "hook",
        "a hook's statement was rolled back, but it [{what}|has moved a sequence] for good",
    )
    HOOK_CREATES = (
        "hook",
        "a hook creates [{relation}|something], which was made in a temporary schema and may "
        "exist elsewhere",
    )
    STATEMENT_SKIPPED = "statement", "a statement was skipped[, because it {what}]"
    UNSEEN_LISTING = (
        "lookup",
        "it lists [{schema}|a schema] in a way that does not show what this run built",
    )
    GRANTS = "grants", "its grants were skipped"
    POLICY_TAGS = "grants", "its policy tags were left out"
    FOREIGN_KEYS = "constraints", "its foreign keys were left out"
    NOT_EXPORTED = "export", "it was built as a table, and its file was not written"
    BUILT_AS_DELTA = (
        "format",
        "it was built as a Delta table, since its own format needs a location",
    )
    OUTSIDE_CATALOG = (
        "catalog",
        "it was built as an ordinary table, and not in [the catalog `{catalog}`|its catalog]",
    )
    NOT_DYNAMIC = (
        "materialization",
        "it was built as a plain table, since a dynamic one could alter or refresh what it reads "
        "outside the temporary schemas",
    )

    # Why a node's columns are not known. The first five keep its data from a comparison too.
    FAILED = "columns", "it did not build"
    NOT_BUILT = "columns", "it was not built"
    ABOVE_FAILED = "columns", "its {state} {name} failed"
    ABOVE_NOT_BUILT = "columns", "its {state} {name} was not built"
    TEST_ABOVE_FAILED = "columns", "a test of its {state} {name} failed"
    COLUMNS_WITHOUT_ROWS = "columns", "they depend on rows, and --empty reads none"
    COLUMNS_UNREADABLE = "columns", "they could not be read[: {error}]"
    NO_RELATION = "columns", "its materialization left no table or view"

    # Why no node's data was compared.
    EMPTY_RUN = "data", "--empty reads none"
    NO_DIALECT = "data", "ciguard cannot compare rows on {adapter}"
    PLUGIN_EDITED = "data", "the change edits a plugin, and main cannot be built with its own"
    MODULE_EDITED = (
        "data",
        "the change edits a Python module, and main cannot be built with its own",
    )
    START_FOR_HEAD_ALONE = (
        "data",
        "the change edits `on-run-start`, which under `hooks: all` runs only for your change, "
        "and not for main",
    )
    START_EDITED = "data", "the change edits `on-run-start`, and a statement of it was skipped"

    # Why this node's was not.
    OPTED_OUT = "data", "its meta says `diff: false`"
    OPTED_OUT_ABOVE = "data", "it is built from {name}, whose meta says `diff: false`"
    SEMANTIC = "data", "it defines measures, and has no rows to compare"
    DIFF_LIMIT = "data", "`diff.limit` in ciguard.yml is {count}, and was reached"
    DIFF_TIMEOUT = "data", "`diff.timeout` in ciguard.yml is {count} s, and has run out"
    PARENT_NOT_COMPARED = "data", "a parent's data was not compared"
    NO_COLUMNS = "data", "its columns could not be read"
    NO_BASE_COLUMNS = "data", "its columns on main could not be read"
    ATTEMPT_HOOK_FAILED = "data", "an on-run-start hook failed before {attempt} it"
    ATTEMPT_STOPPED = "data", "{attempt} {name} was stopped[: it {what}]"
    ATTEMPT_FAILED = "data", "{attempt} {name} failed[: {error}]"
    ABSOLUTE_PATH = (
        "data",
        "it names a file by its absolute path, so main would read your change's copy",
    )
    WAS_EPHEMERAL = "data", "it was ephemeral, and would read your change's files or functions"
    EVENT_TIME_EDITED = (
        "data",
        "the change edits the `event_time` of {name}, so main's sample would have other rows",
    )
    EPHEMERAL_UNSAMPLED = "data", "it was ephemeral, so its old rows cannot be sampled"
    SQL_UNREADABLE = "data", "its SQL could not be read[: {error}]"
    COUNT_FAILED = "data", "its rows could not be counted[: {error}]"
    COMPARISON_FAILED = "data", "the comparison failed[: {error}]"
    NO_ROWS = "data", "it has no rows before or after the change"
    NO_SHARED_COLUMN = "data", "it has no column in common with main's version"
    ALL_IGNORED = "data", "all of the columns that it shares with main's version are left out"
    TOO_WIDE = (
        "data",
        "a query that compares its {count} columns is longer than the warehouse allows; "
        "leave some out with `diff.ignore` in its meta",
    )
    VALUE_TOO_LONG = (
        "data",
        "[{column}|a column] has a value that is too long for the warehouse to turn into text; "
        "leave it out with `diff.ignore` in its meta",
    )
    ROWS_MOVED = "data", "its rows changed while they were being compared"

    # Why a comparison proves nothing.
    VARIES = "data", "it varies between two builds, {cause}"
    ROWS_VARY = "data", "two builds of it differ in {count}, {cause}"
    COLUMNS_VARY = (
        "data",
        "two builds of it differ[ in {columns}], {cause}, and the change may bear on that",
    )
    COLUMNS_MOVE = (
        "data",
        "its columns only moved, and they move between two builds of the same code too",
    )
    MIXED_AGES = (
        "data",
        "your change reads {name} and main {other}, which may hold the same data as of different "
        "times",
    )
    EDIT_IS_INCREMENTAL = (
        "data",
        "the edit bears on its incremental runs, and only first builds are compared",
    )
    EDIT_IS_FOR_TARGET = (
        "data",
        "the edit bears on a branch on `target`, and only {target} is compared",
    )
    MASKED = (
        "data",
        "what can be seen of it is the same, but a mask or a row filter on {name} may hide more",
    )
    HISTORY_LEFT = "data", "it moves to a new table, which starts without its history"
    SAME_BATCHES = "data", "its last batches are the same as main's, but no others were built"
    SAME_BELOW_UNKNOWN = "data", "its rows are the same here, but a parent's data was not compared"

    # What is not known of production's next run.
    REHEARSE_OFF = "incremental", "`rehearse` is off in ciguard.yml"
    REHEARSAL_WITHOUT_ROWS = "incremental", "it depends on rows, and --empty reads none"
    PYTHON_MODEL = "incremental", "it is a Python model"
    OVER_BUDGET = "incremental", "too little of `budget` was left to finish it"
    NO_FIRST_RUN = "incremental", "its first run failed, so a second could not be tried"
    NO_OLD_TABLE = "incremental", "main's version does not build, so its old table is unknown"
    NO_PARENT = "incremental", "a parent could not be built for it"
    NO_BASE_RERUN = "incremental", "what a second run does on main is unknown[, as {obstacle}]"
    READER_REFUSED = "incremental", "{name} was not run on its result[: it {what}]"
    RERUN_FAILS = "incremental", "its second run fails, so its new tests saw only its first"
    RERUN_NOT_COMPARED = (
        "incremental",
        "whether another run changes its rows is not known[, as {obstacle}]",
    )
    FRESH_BUILDS_DIFFER = (
        "incremental",
        "two fresh builds of it differ too, perhaps by chance or because a source is being loaded",
    )
    REFRESH_NOT_TRIED = "incremental", "its full refresh was not tried[, as {obstacle}]"
    CONSTRAINTS_UNREAD = (
        "incremental",
        "its constraints changed, and ciguard cannot read a table's on {adapter}",
    )
    NO_OLD_HOOKS = "hook", "main's on-run-start fails, so the new one was not run after it"
    OLD_MEANING = "deploy", "not all its data was compared, so its old rows may keep an old meaning"

    # What a rule could not tell.
    TESTS_DISABLED = "tests", "its tests are disabled on the target {target}"
    OLD_TEST_NOT_RUN = "weakened", "main's version of the test {name} was not run on your change"
    DRIFT_MAY_BE_OLD = (
        "columns",
        "its built columns are not the documented ones, and whether they were on main is not known",
    )
    BREAK_MAY_BE_OLD = (
        "columns",
        "it breaks the rule {name}, and whether it did on main is not known",
    )
    TABLES_UNPARSED = "tables", "hard-coded-table could not parse its SQL"
    RULE_NEEDS_COLUMNS = "rule", "{name} needs the built columns of {other}"
    RULE_MISSES_COLUMNS = "rule", "{name} does not see the columns that are named after rows"
    NO_LINEAGE = "lineage", "it may hold sensitive data, and this run has no lineage for it"
    NO_LINEAGE_ABOVE = (
        "lineage",
        "it may hold sensitive data, and the lineage of {names} is not known",
    )
    PYTHON_LINEAGE = (
        "lineage",
        "it may hold sensitive data, and a Python model has no column lineage",
    )
    UNTRACED = (
        "lineage",
        "it may hold sensitive data, and [{columns}|a column] could not be traced in its SQL",
    )

    # What was not linted.
    UNRENDERED = "lint", "[{error}|it could not be rendered]"
    UNREADABLE_TEMPLATE = "lint", "sqlfluff cannot read it[: {error}]"
    TOO_NESTED = "lint", "its SQL nests too deeply for sqlfluff"
    PLACEHOLDERS = (
        "lint",
        "its SQL does not parse with placeholders for the variables that are not set",
    )
    UNKNOWN_LINT_RULE = "lint", "the sqlfluff settings ask for the unknown rule {name}"

    # What receipts do not tell.
    COLUMNS_OF_OTHER_BASE = (
        "columns",
        "it was tested against another commit of main, so `ciguard test` will compare it with "
        "this one",
    )
    DATA_NOT_RECORDED = (
        "data",
        "no recorded run has compared it with this commit of main. `ciguard diff` does",
    )
    EXPRESSIONS_NOT_RECORDED = (
        "expressions",
        "{name} needs a warehouse, so only `ciguard test` and `ciguard check` try it",
    )
    DEPLOY_OF_OTHER_BASE = "deploy", "it was tested against another commit of main"
    DEPLOY_NOT_RECORDED = (
        "deploy",
        "it was tested by an older ciguard, which did not record what production needs",
    )
    # A receipt of format 1 or 2 has only the name of the check.
    NO_REASON_RECORDED = "build", "the recorded run {cause}"

    def __init__(self, check: str, sentence: str) -> None:
        self.check = check
        self.sentence = sentence

    @property
    def required_details(self) -> set[str]:
        return set(_DETAIL.findall(_OPTIONAL.sub(r"\2", self.sentence)))

    def gap(self, node: str | None = None, **details: object) -> "Gap":
        texts = tuple((name, str(value)) for name, value in sorted(details.items()))
        return Gap(self, node, self.check, texts)


# No run can build these nodes, so each earns its receipt with the gap in it.
UNBUILDABLE = (Why.READS_WITHOUT_REF, Why.BELOW_READ_WITHOUT_REF)


@dataclass(frozen=True)
class Gap:
    why: Why
    # It is None for a gap of the whole project, and for one that has yet to be given its node.
    node: str | None
    check: str
    details: tuple[tuple[str, str], ...] = ()

    def at(self, node: str | None, check: str | None = None) -> "Gap":
        """The same reason for this node, and perhaps for another check than its usual one."""
        return replace(self, node=node, check=check or self.check)

    @property
    def reason(self) -> str:
        """The sentence. It is only there to be shown: what decides anything looks at `why`."""
        details = dict(self.details)

        def chosen(optional: re.Match[str]) -> str:
            is_known = all(name in details for name in _DETAIL.findall(optional[1]))
            return optional[1] if is_known else optional[2]

        return _OPTIONAL.sub(chosen, self.why.sentence).format_map(details)
