"""The section "After the merge", as plain sentences with code in backticks."""

from collections.abc import Iterable

from ciguard.model.report import History, Report
from ciguard.model.wording import joined
from ciguard.reports.escaping import one_line
from ciguard.reports.names import Names


def deploy_lines(report: Report) -> list[str]:
    """Say what production needs beyond its usual run. There are no lines if that is nothing."""
    deploy = report.deploy
    lines = []
    breaks = [found for found in report.findings if found.rule == "incremental-break"]
    incurable = [found for found in breaks if found.severity == "error" and found.cure is None]
    if broken := [found.node for found in incurable if found.node]:
        lines.append(f"No step in production mends {_names(report, broken)}. Fix that first.")
    # A migration comes first, since the full refresh may read what it changes.
    lines += [_history(report, history) for history in deploy.histories]
    heirs = {history.successor or history.replaced_by for history in deploy.histories}
    kinds = {node.id: node.kind for node in report.nodes}
    for node_id in deploy.migration:
        if node_id in heirs:
            continue
        how = _MIGRATIONS.get(kinds.get(node_id, ""), _MIGRATIONS["model"])
        lines.append(f"{_names(report, [node_id])} needs a migration: {how}.")
    if deploy.full_refresh:
        needs = "needs" if len(deploy.full_refresh) == 1 else "need"
        line = f"{_names(report, deploy.full_refresh)} {needs} a full refresh."
        if commands := [_code(step) for step in (deploy.run_first, deploy.command) if step]:
            line += f" Just before production's next run, run {' and then '.join(commands)}"
        lines += [line, "A full refresh discards the rows that the sources no longer have."]
    elif deploy.run_first:
        lines.append(
            "A unit test needs a table that production does not have in that form yet. Just "
            f"before production's next run, run {_code(deploy.run_first)}"
        )
    if deploy.left_behind:
        lines.append(_left_behind(report))
    gaps = [gap for gap in report.unchecked if gap.check in ("deploy", "incremental")]
    if unknown := [gap.node for gap in gaps if gap.node]:
        lines.append(f"What production needs for {_names(report, unknown)} was not checked.")
    return lines


_MIGRATIONS = {
    "snapshot": "change its table by hand, since its history cannot be built again",
    "function": "drop the old function first",
    "model": "change its old table or view by hand, since no full refresh replaces it",
}


def _history(report: Report, history: History) -> str:
    table = _relations(report, [history.relation])
    heir_id = history.successor or history.replaced_by
    if heir_id is None:
        if history.protected:
            return (
                f"{table} goes stale, but holds the only copy of a history. Keep it, and copy it "
                "to any table that takes its place."
            )
        return f"{table} may have rows that the sources no longer have. No new table gets them."
    heir = _names(report, [heir_id])
    if history.replaced_by:
        return (
            f"{heir} needs a migration: production's next run replaces {table}, the only copy of "
            "a history. Copy that table first."
        )
    if history.protected:
        return (
            f"{heir} needs a migration: it starts without the history in {table}. Copy that table "
            "to the new place before production's next run, and keep it."
        )
    return (
        f"{heir} starts afresh, and loses the rows that its sources no longer have. To keep them, "
        f"copy {table} to the new place before production's next run."
    )


def _relations(report: Report, names: list[str]) -> str:
    relations = joined([_code(name) for name in names])
    if report.deploy.target:
        relations += f" (as the target {_code(report.deploy.target)} has it)"
    return relations


def _left_behind(report: Report) -> str:
    deploy = report.deploy
    relations = _relations(report, [left.relation for left in deploy.left_behind])
    if len(deploy.left_behind) == 1:
        return f"{relations} is left behind, and goes stale. Drop it once nothing reads it."
    return f"{relations} are left behind, and go stale. Drop them once nothing reads them."


def _names(report: Report, ids: Iterable[str]) -> str:
    names = Names(report)
    return joined([_code(names(node_id)) for node_id in dict.fromkeys(ids)])


def _code(text: str) -> str:
    """Put text in backticks. One of its own would end the code, and let the rest act as markup."""
    return "`" + one_line(text).replace("`", "'") + "`"
