"""The rules about what a change takes away from production and from its readers."""

from collections.abc import Iterator
from dataclasses import replace

from ciguard.deploy.contracts import breaches
from ciguard.deploy.needs import NodeDeploy
from ciguard.deploy.relations import Move, Relations, relation_name
from ciguard.deploy.weakening import weakenings
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import exposures_below
from ciguard.model.project import Location, Node, Project, Relation
from ciguard.model.report import History, Severity
from ciguard.model.wording import listing
from ciguard.rules.context import Context
from ciguard.rules.declaration import Problem, built_in


@built_in("test-weakened", "warning")
def test_weakened(context: Context) -> Iterator[tuple[Node, Problem | Gap]]:
    """A test is removed, disabled, narrowed or turned down, while what it tested remains.

    So is one that gets a `where` or a looser threshold, or accepts more values. Main's version of
    the test is run on the change, and the finding says whether that would have failed. A test with
    another query, other arguments or an edited macro is reported only then. To move or rename a
    test is no weakening.
    """
    facts, positions = context.facts, context.head.positions
    finding_rows = {found.test for found in facts.failures if found.rule == "test-failed"}
    for weakening in weakenings(context.change, facts):
        subject, test = weakening.subject, weakening.test
        result = NodeDeploy.of(facts.deploy.get(subject.id)).result_of(test.id)
        # Only this run can tell that a source has lost the column.
        if result == "error" and subject.kind == "source" and weakening.column:
            continue
        if result is None and weakening.can_run:
            yield subject, Why.OLD_TEST_NOT_RUN.gap(subject.id, name=test.name)
        still_finds_rows = weakening.successor and weakening.successor.id in finding_rows
        if not weakening.how.is_certain and (result != "fail" or still_finds_rows):
            continue
        message = f"The test {test.name} of {subject.name} {weakening.how.what}."
        fix = "Keep the test as it was, or waive the rule with the reason why it no longer holds."
        if result == "fail":
            message += " As main has it, it would have failed."
            fix = f"Mend {subject.name}, or waive the rule with the reason why the test may go."
        elif result == "pass":
            message += " As main has it, it still passes."
        elif result == "error":
            message += " As main has it, it ends in an error."
        if weakening.successor:
            location = positions.of_test(weakening.successor)
        else:
            location = positions.of(subject, weakening.column)
        yield subject, Problem(message, fix, column=weakening.column, location=location)


@built_in("relation-moved", None)
def relation_moved(context: Context) -> Iterator[tuple[Node, Problem]]:
    """A model's table gets another name or is deleted, so the old one stays and goes stale.

    dbt never drops it, and whoever reads it gets old rows without an error. The finding names the
    exposures downstream. Seeds and snapshots count too, and so does a model that becomes ephemeral.
    A snapshot or an incremental model starts afresh in its new table, and so does a new version.
    This is a warning. It is an error where the next run would replace the table of a snapshot, or
    of an incremental model with `full_refresh: false`.
    """
    change, places = context.change, context.facts.production_places
    if change.base is None:
        return
    head, relations = change.head, Relations(change)
    histories = {history.node: history for history in relations.histories(places)}
    moves = {move.old.id: move for move in relations.moves()}
    for old_id in moves | histories:
        old, move, history = change.base.nodes[old_id], moves.get(old_id), histories.get(old_id)
        if not old.owned:
            continue
        subject = old
        sentences = []
        fix = "Move its readers, and then drop it."
        severity: Severity = "warning"
        if history:
            sentences.append(_loss(head, history))
            fix = _rescue(history)
            subject = head.nodes.get(history.successor or history.replaced_by or "", old)
            if history.replaced_by:
                severity = "error"
        if move:
            place = places.get(old_id)
            fate, name = _fate(head, move, place), relation_name(old, place)
            sentences.insert(0, f"{old.name} {fate}, so `{name}` stays and goes stale.")
            if exposures := exposures_below(change.base, old_id):
                noun = "exposure" if len(exposures) == 1 else "exposures"
                sentences.append(f"Downstream: the {noun} {listing(exposures)}.")
            subject = move.new or subject
            if subject is not old and subject.relation:
                fix += " Or keep its name with `alias` and `schema`."
        location = None if subject is old else Location(subject.path)
        yield subject, Problem(" ".join(sentences), fix, location=location, severity=severity)


def _loss(head: Project, history: History) -> str:
    table = f"`{history.relation}`"
    if history.replaced_by:
        name = head.nodes[history.replaced_by].name
        return f"The next run of {name} replaces {table}, the only copy of a history."
    if history.successor:
        name = head.nodes[history.successor].name
        if history.protected:
            return f"{name} needs a migration: it starts without the history in {table}."
        return f"{name} starts afresh, and loses the rows that its sources no longer have."
    if history.protected:
        return "It holds the only copy of a history."
    return "It may have rows that the sources no longer have."


def _rescue(history: History) -> str:
    if history.replaced_by:
        return "Keep that table as it is, or plan to copy it first and then waive the rule."
    if not history.protected:
        return "Move its readers. Copy the rows that are still needed before you drop the table."
    if history.successor:
        return "Copy the old table to the new place before production's next run, and keep it."
    return "Keep the table, and copy it to any that takes its place before that is first built."


def _fate(head: Project, move: Move, place: Relation | None) -> str:
    """`place` is where production has the old relation, if that is known."""
    if move.new is None:
        return "is disabled" if move.old.id in head.disabled else "is deleted"
    if move.new.relation is None:
        return "becomes ephemeral"
    if move.new.is_empty:
        return "has an empty file"
    if place is None:
        return f"moves to `{relation_name(move.new)}`"
    old_schema, _, _ = relation_name(move.old).rpartition(".")
    new_schema, _, identifier = relation_name(move.new).rpartition(".")
    if old_schema != new_schema:
        return "moves to another schema"
    return f"moves to `{relation_name(move.new, replace(place, identifier=identifier))}`"


@built_in("contract-break", None, fresh_waiver=True)
def contract_break(context: Context) -> Iterator[tuple[Node, Problem]]:
    """An enforced contract loses a column, a type, a constraint, its enforcement or its model.

    This is the check of dbt's `state:modified`: an error for a versioned model, and else a warning.
    A model may go once its `deprecation_date` has passed. `ciguard plan` shows it too. The rule is
    waived only for the change that adds or rewords the reason. For a deleted version, waive it on
    the versions that remain.
    """
    change = context.change
    if change.base is None:
        return
    for old in change.base.nodes.values():
        if not old.owned:
            continue
        severity: Severity = "error" if old.version else "warning"
        fix = "Keep the contract, and put the change in a new version of the model."
        if old.id not in change.head.nodes:
            fix = "Keep the model until its readers have moved, and give it a deprecation_date."
        for what, column in breaches(change.head, old):
            message = f"The contract of {old.name} {what}."
            yield old, Problem(message, fix, column=column, severity=severity)
