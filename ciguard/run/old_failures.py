"""Tells a data test that the change has broken from one that fails on the base too."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from ciguard.backend.protocol import Job, Side
from ciguard.diff.failing_rows import NewRows, new_rows
from ciguard.diff.keys import choose_key
from ciguard.diff.options import diff_options
from ciguard.diff.pair import Query, Table
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Why
from ciguard.model.graph import inlined_parents, table_parents
from ciguard.model.project import Node, Project
from ciguard.model.run import Run
from ciguard.run import blame
from ciguard.run.base import build_both_sides, obstacle, why_failed
from ciguard.run.failure_location import pointed_at_change
from ciguard.run.few_rows import window_may_explain
from ciguard.run.pairs import run_comparisons
from ciguard.run.state import RunState
from ciguard.selection.same_tests import same_test

# A test's own rows may be alike whichever of the model's rows are at fault, and however many. So
# for these tests, a template lists the model's rows instead. `found` is the test's own query.
_PREAMBLE = (
    "{% set found %}<test>{% endset %}{% set test = _dbt_generic_test_kwargs %}"
    "{% set column = test.column_name %}"
)
_ROWS_WITH = "select *, {{ column }} as ciguard_value from {{ test.model }} where "
_DUPLICATES = {
    "unique": "select {{ column }} as ciguard_value from {{ test.model }} "
    "where {{ column }} in (select unique_field from (\n{{ found }}\n) as found)",
    "unique_combination_of_columns": "select * from (select "
    "{% set parts = [] %}{% for name in test.combination_of_columns %}"
    "{% do parts.append(adapter.quote(name) if test.quote_columns else name) %}{% endfor %}"
    "{% for part in parts %}{{ part }} as part_{{ loop.index }}, {% endfor %}"
    "count(*) over (partition by {{ parts | join(', ') }}) > 1 as is_repeated "
    "from {{ test.model }}) as counted where is_repeated",
}
_BAD_ROWS = {
    "not_null": _ROWS_WITH + "{{ column }} is null",
    "accepted_values": _ROWS_WITH
    + "{{ column }} in (select value_field from (\n{{ found }}\n) as found)",
    "relationships": _ROWS_WITH
    + "{{ column }} in (select from_field from (\n{{ found }}\n) as found)",
    "expression_is_true": "select * from {{ test.model }} "
    "where not ({{ column or '' }} {{ test.expression }})",
}


def judge_failed_tests(state: RunState, run: Run) -> None:
    """Give each data test that has found rows its finding, or excuse it."""
    project, facts = state.change.head, state.facts
    failed = [project.nodes[each] for each in run.failed_tests if facts.results[each] == "fail"]
    if not failed:
        return
    in_sandbox = {node_id for node_id in project.nodes if _is_in_sandbox(state, node_id)}
    unexplained = []
    for test in failed:
        if gap := window_may_explain(project, test, in_sandbox, bool(state.options.sample)):
            facts.results[test.id] = "skipped"
            facts.unchecked.append(gap)
        else:
            unexplained.append(test)
    on_base = _rerun_on_base(state, unexplained)
    for test in unexplained:
        finding, rows = blame.node_failure(state.head, test, run), on_base.get(test.id)
        if isinstance(rows, str):
            fix = f"{finding.fix} Whether main fails alike is not known: {blame.clause(rows)}."
            finding = replace(finding, fix=fix)
        elif rows and rows.new:
            finding = blame.with_new_rows(finding, rows.new, rows.head, run.outcomes[test.id].rows)
        elif rows:
            facts.failures.append(blame.old_failure(project, test, rows.head, rows.may_be_worse))
            facts.results[test.id] = "pass"
            facts.old_failures[test.id] = rows.head
            if rows.may_be_worse:
                facts.unchecked.append(Why.MAY_BE_WORSE.gap(test.id))
            continue
        facts.failures.append(pointed_at_change(finding, state.change))


def _is_in_sandbox(state: RunState, node_id: str) -> bool:
    place = state.head.place(node_id)
    if place is None and state.ledger:
        return state.ledger.holds(node_id)
    return place is not None and node_id not in state.deferred


def _rerun_on_base(state: RunState, tests: Collection[Node]) -> Mapping[str, NewRows | str]:
    """For each of these tests that the base has and may fail too: its failing rows on both sides.

    A text says why that is not known. A test that only warns on the base is there if it has new
    rows, since nothing excuses it.
    """
    base_ids = {}
    for test in tests:
        if base_id := same_test(state.change, test):
            base_ids[test.id] = base_id
    if not base_ids or state.settings.enforce == "all" or obstacle(state):
        return {}
    if refusal := state.allowance.out_of_time():
        return dict.fromkeys(base_ids, refusal.reason)
    found: dict[str, NewRows | str] = {}
    with state.allowance.spending():
        head, problems = build_both_sides(state, base_ids)
        for test_id, problem in problems.items():
            found[test_id] = problem.reason
            del base_ids[test_id]
        base = state.base.side
        run = base.build(base_ids.values())
        jobs = {}
        for test_id, base_id in base_ids.items():
            if run.outcomes[base_id].status in ("fail", "warn"):
                try:
                    jobs[test_id] = _job(state, head, test_id, base_id)
                except RenderError as error:
                    found[test_id] = str(error)
            elif failure := why_failed(base, run, "main's run of", {base_id}):
                found[test_id] = failure.reason
        answers = run_comparisons(head, jobs)
    for test_id, answer in answers.items():
        if isinstance(answer, Exception):
            found[test_id] = str(answer)
        elif answer.new or run.outcomes[base_ids[test_id]].status == "fail":
            found[test_id] = answer
    return found


def _job(state: RunState, head: Side, test_id: str, base_id: str) -> Job[NewRows]:
    """Raises RenderError where the failing rows of the two sides cannot be matched."""
    project, base = head.project, state.base.side
    test = project.nodes[test_id]
    _require_own_rows(state, test, base_id)
    kind = _known_kind(project, test)
    template = _DUPLICATES.get(kind) or _BAD_ROWS.get(kind)
    head_rows = _failing_rows(head, test_id, template)
    base_rows = _with_new_names(_failing_rows(base, base_id, template), head_rows)
    compare = partial(_new_rows, project.adapter, base_rows, head_rows)
    if kind in _DUPLICATES:
        return partial(compare, (), ())
    # A column that the diff leaves out makes no row a new one.
    ignored: list[str] = []
    # An ephemeral model is never compared, so any edit of one may have changed its rows.
    reads_the_same = not any(state.is_changed(part.id) for part in inlined_parents(project, test))
    for parent_id in table_parents(project, test):
        diff = state.facts.diffs.get(parent_id)
        ignored += diff_options(project.nodes[parent_id]).ignore
        ignored += [column.name for column in diff.ignored] if diff else []
        is_identical = diff and diff.status == "identical" and not diff.ignored
        reads_the_same &= bool(is_identical or state.likeness(parent_id) == "exact")
    if not template or not test.main_subject:
        return partial(compare, ignored, (), may_be_worse=not reads_the_same)
    subject = project.nodes[test.main_subject]
    key = choose_key(project, subject, head_rows.columns, ignored) or ()
    tested = (test.test.column or "").lower() if test.test else ""
    has_null_key = kind == "not_null" and tested in map(str.lower, key)
    if key and not has_null_key and set(key) <= {column.name for column in base_rows.columns}:
        # A row with the same bad value is the same failure, whatever else has changed in it.
        kept = {name.lower() for name in (*key, "ciguard_value")}
        others = [column.name for column in head_rows.columns if column.name.lower() not in kept]
        return partial(compare, others, ())
    diff = state.facts.diffs.get(subject.id)
    if diff is None or diff.is_resized_without_key:
        return partial(compare, ignored, ())
    return partial(compare, ignored, [column.name for column in diff.columns])


def _known_kind(project: Project, test: Node) -> str:
    """The name of a generic test, unless another than dbt or dbt_utils has a version of it."""
    assert test.test is not None
    generic = (test.test.generic or "").removeprefix("dbt_utils.")
    for macro in project.macros.values():
        is_known = macro.package == "dbt_utils" or project.packages[macro.package].origin == "dbt"
        if not is_known and macro.dispatched_name == f"test_{generic}":
            return ""
    return generic


def _failing_rows(side: Side, test_id: str, template: str | None) -> Table:
    if template:
        preamble = _PREAMBLE.replace("<test>", side.project.nodes[test_id].code)
        sql = side.compile_instead(test_id, preamble + template)
    else:
        sql = side.compile(test_id).sql
    return Table(f"(\n{sql}\n)", side.query_columns(test_id, sql))


def _require_own_rows(state: RunState, test: Node, base_id: str) -> None:
    """Raise RenderError if the base's query would find the head's rows, when the head sends it."""
    base, nodes = state.base, state.change.head.nodes
    compiled = base.side.compile(base_id)
    for parent_id, place in compiled.parents.items():
        if parent_id in base.copies and place.schema not in compiled.sql.lower():
            raise RenderError("the test does not read its parent through `ref`")
    if state.base_has_own_files:
        for parent_id in test.parents:
            if not nodes[parent_id].has_rows and not state.is_shared(parent_id):
                raise RenderError("the test's own query may read a data file that has changed")


def _with_new_names(base: Table, head: Table) -> Table:
    """Take a column that the head has lost for one of its type that it has gained.

    Only shared columns are compared, so a renamed one could otherwise not tell two rows apart.
    """
    old_names = {column.name.lower() for column in base.columns}
    new_names = {column.name.lower() for column in head.columns}
    gained = [column for column in head.columns if column.name.lower() not in old_names]
    columns = []
    for column in base.columns:
        successors = [new for new in gained if new.type == column.type]
        if successors and column.name.lower() not in new_names:
            gained.remove(successors[0])
            columns.append(successors[0])
        else:
            columns.append(column)
    return Table(base.sql, tuple(columns))


def _new_rows(
    adapter: str,
    base: Table,
    head: Table,
    ignored: Collection[str],
    changed: Collection[str],
    query: Query,
    may_be_worse: bool = False,
) -> NewRows:
    """Without a key, a row may seem new only because the change has `changed` other columns."""
    rows = new_rows(adapter, base, head, query, ignored)
    if rows.new and changed:
        without_changed = new_rows(adapter, base, head, query, [*ignored, *changed])
        if not without_changed.new:
            return replace(without_changed, may_be_worse=True)
    if not rows.head:
        raise RenderError("the rows that fail it could not be listed")
    return replace(rows, may_be_worse=may_be_worse)
