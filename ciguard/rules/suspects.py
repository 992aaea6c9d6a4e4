"""Finds the edit that most likely broke a test."""

from dataclasses import replace

from ciguard.model.diff import Diff
from ciguard.model.facts import Facts
from ciguard.model.origins import edits_of, origins
from ciguard.model.plan import Change
from ciguard.model.report import Finding, edits_in_words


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
