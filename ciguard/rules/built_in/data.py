"""The rules that look at what a change does to the rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from ciguard.model.diff import Diff
from ciguard.model.facts import Facts
from ciguard.model.origins import edits_of, origins
from ciguard.model.plan import Change
from ciguard.model.project import Kind, Location, Node
from ciguard.model.report import Edit, Finding
from ciguard.model.wording import count, listing, some
from ciguard.rules.context import Subject
from ciguard.rules.declaration import Option, Problem, built_in

_KINDS: tuple[Kind, ...] = ("model", "seed", "snapshot")
_THRESHOLD = Option("0.2", {"title": "a fraction, such as 0.2", "type": "number", "minimum": 0})


@built_in("data-changed", always=True, waivable=False)
def data_changed_rule() -> None:
    """With `--expect-same`, a model's data is not identical to main's.

    A model, seed or snapshot that main has fails if its rows or columns differ, if it is
    removed or left out, or if it could not be compared. A new model does not, and neither does
    what `--except` names. A column that differs in every run can be left out, in its YAML entry:
    `config: {meta: {ciguard: {diff: {ignore: [COLUMN]}}}}`.
    """


@built_in("data-jump", "warning", kinds=_KINDS)
def data_jump(model: Subject, threshold: Annotated[float, _THRESHOLD] = 0.5) -> Iterator[Problem]:
    """A model goes empty, its rows or a sum move by more than half, or a column becomes all null.

    Main and the change are built from the same inputs, so the move is the change's own. `threshold`
    is the share of main's rows, or of its sum, by which they may move: 0.2 is 20%. An edit gets one
    finding, which names the other models that jump with it.
    """
    node = model.node
    # A subject of the base has no `before`, so a jump is never old debt.
    diff = model.context.facts.diffs.get(node.id) if model.before else None
    if diff is None or diff.rows.base is None:
        return
    before, after = diff.rows.base, diff.rows.head
    fix = f"See the rows with `ciguard diff {node.name}`. If this is meant, waive the rule."
    location = Location(node.path)
    if before and not after:
        message = (
            f"{node.name} goes from {count(before, 'row')} to none, so its tests prove nothing."
        )
        yield Problem(message, fix, location=location)
        return
    if abs(after - before) > threshold * before:
        share = f" ({(after - before) / before:+,.0%})" if before else ""
        message = f"{node.name} goes from {count(before, 'row')} to {after:,}{share}."
        yield Problem(message, fix, location=location)
    for column in diff.columns:
        if column.nulls.head == after and column.nulls.base < before:
            message = f"`{column.name}` of {node.name} becomes null in every row."
            yield Problem(message, fix, column=column.name, location=location)
        elif column.sum_change is not None and abs(column.sum_change) > threshold:
            message = (
                f"The sum of `{column.name}` in {node.name} moves by {column.sum_change:+,.0%}."
            )
            yield Problem(message, fix, column=column.name, location=location)


def one_jump_for_each_edit(findings: list[Finding], change: Change, facts: Facts) -> list[Finding]:
    """Keep each edit's first jump. Parents must come first, and waived jumps must be gone."""
    kept: list[Finding] = []
    # The position of the finding that tells of each edit, and what else jumps with each finding.
    told: dict[Edit | str, int] = {}
    others: dict[int, list[str]] = {}
    for finding in findings:
        if finding.rule == "data-jump" and finding.node:
            above = origins(change, facts.diffs, [finding.node])
            edits: list[Edit | str] = [edit for each in above for edit in edits_of(change, each)]
            edits = edits or [finding.node]
            if all(edit in told for edit in edits):
                positions = {told[edit] for edit in edits}
                name = change.head.nodes[finding.node].name
                if own := {each for each in positions if kept[each].node == finding.node}:
                    positions, name = own, f"`{finding.column}`"
                for position in positions:
                    # It is not known which of several edits moves it.
                    text = name if len(positions) == 1 else f"perhaps {name}"
                    others.setdefault(position, []).append(text)
                continue
            told = dict.fromkeys(edits, len(kept)) | told
        kept.append(finding)
    for position, names in others.items():
        also = some(list(dict.fromkeys(names)), 4)
        message = f"{kept[position].message} The same edit also moves {also}."
        kept[position] = replace(kept[position], message=message)
    return kept


def data_changed(change: Change, facts: Facts) -> list[Finding]:
    """The findings of `--expect-same`: all that is not shown to hold the base's data."""
    if change.base is None:
        message = "No data was compared, since there is nothing to compare with."
        fix = "Run without --all, and give --base a commit that dbt can parse."
        return [Finding("data-changed", "error", message, fix)]
    plan = change.plan
    reasons = {gap.node: gap.reason for gap in facts.unchecked if gap.check == "data"}
    has_failed = "fail" in facts.results.values()
    findings = []
    for node_id in [*plan.to_build, *sorted(plan.left_out)]:
        node = change.head.nodes[node_id]
        old = change.base.nodes.get(plan.base_ids.get(node_id, ""))
        if not _has_rows(old) or node_id in plan.unaffected or node_id in plan.excepted:
            continue
        result = facts.results.get(node_id)
        # What failed has its own error, and so has what it was skipped for.
        if result == "fail" or (result == "skipped" and has_failed) or node_id in facts.spared:
            continue
        diff = facts.diffs.get(node_id)
        if_meant = f"If that is meant, add `--except {node.name}`."
        if node.is_ephemeral:
            message, fix = f"{node.name} is now ephemeral, so its table is gone.", if_meant
        elif node_id in plan.left_out:
            message = f"{node.name} is affected but was left out, so its data was not compared."
            fix = "Run without model names, --exclude and --depth."
        elif diff and diff.status != "identical" and node_id not in facts.otherwise_same:
            message = f"The data of {node.name} is not the same: {_difference(diff)}."
            message = " ".join([message, *diff.hints])
            fix = f"See what differs with `ciguard diff {node.name}`. {if_meant}"
        elif node_id in reasons or diff is None:
            reason = reasons.get(node_id) or reasons.get(None) or "it was not compared"
            message = f"The data of {node.name} is not known to be the same: {reason}."
            fix = f"Compare this model by hand, and add `--except {node.name}`."
        else:
            continue
        findings.append(Finding("data-changed", "error", message, fix, node_id, path=node.path))
    for base_id in sorted(change.base.nodes.keys() - plan.base_ids.values()):
        gone = change.base.nodes[base_id]
        if _has_rows(gone) and base_id not in plan.excepted:
            how = "disabled" if base_id in change.head.disabled else "removed"
            message = f"{gone.name} is {how}, and its data with it."
            fix = f"Keep {gone.name}. If that is meant, add `--except {gone.name}`."
            findings.append(Finding("data-changed", "error", message, fix, path=gone.path))
    return findings


def proved_same(change: Change, facts: Facts) -> set[str]:
    """The planned nodes that are identical. An ephemeral one is if all that is built on it is."""
    plan, nodes = change.plan, change.head.nodes
    doubted = {gap.node for gap in facts.unchecked if gap.check == "data"}
    same = {*facts.spared, *plan.unaffected, *(plan.nodes.keys() - set(plan.to_build))}
    same |= {diff.node for diff in facts.diffs.values() if diff.status == "identical"} - doubted
    for node_id in reversed(plan.to_build):
        readers = [child for child in change.head.children[node_id] if not nodes[child].is_test]
        if nodes[node_id].is_ephemeral and same.issuperset(readers):
            same.add(node_id)
    return same


def _has_rows(node: Node | None) -> bool:
    return node is not None and node.kind in _KINDS and not (node.is_ephemeral or node.is_empty)


def _difference(diff: Diff) -> str:
    if diff.status != "differs":
        return "its columns differ in their names, order or types"
    counts = {"added": diff.rows.added, "removed": diff.rows.removed, "changed": diff.rows.changed}
    parts = [f"{count(rows, 'row')} {verb}" for verb, rows in counts.items() if rows]
    described = ", ".join(parts) or "its rows differ"
    if diff.columns:
        described += f"; values differ in {listing(f'`{column.name}`' for column in diff.columns)}"
    return described
