"""What a change does to the data, in sentences."""

from collections import Counter
from decimal import Decimal

from ciguard.model.diff import ColumnDiff, Diff, Group, RowCounts
from ciguard.model.report import Report
from ciguard.model.wording import count, joined, some, with_tail
from ciguard.reports import summary
from ciguard.reports.escaping import one_line, shorten
from ciguard.reports.grouping import by_text
from ciguard.reports.names import Names
from ciguard.reports.summary import is_test

_KINDS_WITH_ROWS = ("model", "seed", "snapshot")
_NOT_COMPARED = "not compared"
_LONGEST_VALUE = 40
_MOST_COLUMNS = 3


def data_headline(report: Report) -> str:
    """Sum up the comparison, as in `Data differs in 2 of 14 models`. It is empty without one."""
    statuses = _statuses(report)
    tally = Counter(statuses.values())
    has_gaps = any(gap.check == "data" for gap in report.unchecked)
    if tally[_NOT_COMPARED] == len(statuses):
        return "Data was not compared" if has_gaps else ""
    kinds = {node.kind for node in report.nodes if node.id in statuses}
    noun = "table" if len(kinds) > 1 else next(iter(kinds), "model")
    total = count(len(statuses), noun)

    def share(status: str) -> str:
        return total if len(statuses) == 1 else f"{tally[status]:,} of {total}"

    parts = []
    if tally["differs"]:
        parts.append(f"Data differs in {share('differs')}")
        if tally["reshaped"]:
            parts.append(f"only the columns changed in {tally['reshaped']:,}")
    elif tally["reshaped"]:
        parts.append(f"Only the columns changed, in {share('reshaped')}")
    elif tally["identical"] == len(statuses) > 1 and not _misses_something(report):
        parts.append(f"Data is identical in all {total}")
    elif tally["identical"] == len(statuses):
        parts.append(f"Data is identical in the {total} compared")
    elif tally["identical"]:
        parts.append(f"Data is identical in {share('identical')}")
    if tally["new"]:
        subject = f"{tally['new']:,}" if parts else count(tally["new"], noun)
        verb = "is" if tally["new"] == 1 else "are"
        parts.append(f"{subject} {verb} new")
    if tally[_NOT_COMPARED]:
        parts.append(f"{tally[_NOT_COMPARED]:,} not compared")
    return "; ".join(parts)


def diff_sentence(diff: Diff) -> str:
    """Say how a node's data differs, as in "2 of 99 rows removed; `amount` changed in 41".

    It ends by saying in which rows, if that is known.
    """
    rows = diff.rows
    if diff.status == "new":
        return f"new, with {count(rows.head, 'row')}"
    if diff.status == "identical":
        return f"identical, in {count(rows.head, 'row')}"
    if diff.status == "reshaped":
        return f"other columns, and the same {count(rows.head, 'row')}"
    columns = [column for column in diff.columns if column.name not in (diff.dealt_key or ())]
    parts = [_row_changes(diff)]
    if diff.dealt_key:
        dealt = f"the key {joined([f'`{name}`' for name in diff.dealt_key])} was dealt anew"
        if not rows.differing:
            return f"{dealt}; the {count(rows.head, 'row')} are otherwise the same"
        parts.append(dealt)
    described, undescribed = [], []
    for column in sorted(columns, key=_weight, reverse=True):
        has_moved = column.sum_change or column.largest_change
        if column.changed is not None or has_moved or column.nulls.base != column.nulls.head:
            described.append(column)
        elif not diff.is_resized_without_key:
            undescribed.append(f"`{column.name}`")
    for column in described[:_MOST_COLUMNS]:
        # The rows are counted once, and the later columns lean on that.
        parts.append(_column_change(column, rows, names_rows=not any(parts)))
    room = _MOST_COLUMNS - len(described)
    if room > 0 and undescribed:
        parts.append(f"values differ in {some(undescribed, room)}")
    sentence = "; ".join(filter(None, parts))
    hidden = [f"`{column.name}`" for column in described[_MOST_COLUMNS:]] + undescribed
    if room <= 0 and hidden:
        sentence = with_tail(f"{sentence}; {count(len(hidden), 'more column')} changed", hidden)
    return ", ".join(filter(None, [sentence, where_clause(diff)]))


def where_clause(diff: Diff) -> str:
    """Say which rows differ, as in "all where `method` is 'coupon'". It may be empty."""
    where, extent = diff.where, diff.extent
    if where is None or extent is None:
        return ""
    share = "all" if where.of_differing == 1 else _share(where.of_differing)
    column, values = f"`{where.column}`", [_value(value) for value in where.values or ()]
    if extent.kind in ("null", "not null"):
        return f"{share} where {column} is {extent.kind}"
    if values and (extent.kind == "values" or extent.size == 1):
        return f"{share} where {column} is {' or '.join(dict.fromkeys(values))}"
    if values:
        return f"{share} where {column} is from {values[0]} to {values[-1]}"
    if extent.kind == "values":
        return f"{share} in {extent.size} of the {extent.distinct:,} values of {column}"
    if extent.kind == "between":
        return f"{share} in one range of {column}, which has {_share(where.of_all)} of the rows"
    return f"{share} in the {extent.kind} {_share(where.of_all)} of {column}"


def breakdown(diff: Diff) -> list[str]:
    """Give a line for each column's old and new values, and one for each column's groups."""
    lines: dict[str, list[str]] = {}
    for move in diff.transitions:
        text = f"from {_value(move.old)} to {_value(move.new)} in {count(move.rows, 'row')}"
        lines.setdefault(f"`{move.column}` went", []).append(text)
    for group in diff.groups:
        lines.setdefault(f"by `{group.column}`:", []).append(_group(group))
    return [f"{start} {'; '.join(items)}" for start, items in lines.items()]


def left_out_columns(report: Report) -> list[str]:
    """Name the columns that were not compared, in one sentence for each reason."""
    name = Names(report)
    by_reason: dict[str, list[str]] = {}
    for diff in report.diffs:
        for column in diff.ignored:
            by_reason.setdefault(column.reason, []).append(f"`{name(diff.node, column.name)}`")
    return [f"Left out, because {reason}: {some(names, 5)}" for reason, names in by_reason.items()]


def hints(report: Report) -> list[str]:
    name = Names(report)
    texts = {name(diff.node): " ".join(diff.hints) for diff in report.diffs if diff.hints}
    return by_text(texts, 3)


def diff_cost_sentence(report: Report) -> str:
    """Say what the comparison took. The text is empty if none was made."""
    cost = report.diff_cost
    if cost is None:
        return ""
    text = f"Comparing took {cost.seconds:,.1f}s"
    if cost.builds:
        text += f", with {count(cost.builds, 'more build')}"
    if cost.bytes_billed is not None:
        text += f"; {summary.bill(cost.bytes_billed, cost.cost)}"
    return f"{text}."


def percent(fraction: float) -> str:
    """Write a change with its sign and without an exponent, as in `+12%` or `-0.003%`."""
    return f"{(Decimal(str(fraction)) * 100).normalize():+,f}%"


def _statuses(report: Report) -> dict[str, str]:
    """Return what is known of the data of each affected node that has rows."""
    gaps = [gap.node for gap in report.unchecked if gap.check == "data" and gap.node]
    known = dict.fromkeys(gaps, _NOT_COMPARED) | {diff.node: diff.status for diff in report.diffs}
    statuses = dict(known)
    for node in report.nodes:
        # A spared node that a child needed is listed as an unchanged parent.
        is_needed = node.action == "parent" and not node.affected
        was_spared = is_needed and not known.keys().isdisjoint(node.parents)
        is_due = node.action == "build" and node.affected and not is_test(node)
        if node.id in known or not (is_due or was_spared):
            continue
        # An unchanged ephemeral model only passes its parents' rows on.
        parents = {known.get(parent, "identical") for parent in node.parents}
        follows_parents = node.ephemeral and not node.changed and parents <= {"identical"}
        if was_spared or node.result == "spared" or (report.diffs and follows_parents):
            known[node.id] = "identical"
        else:
            known[node.id] = _NOT_COMPARED
        if node.kind in _KINDS_WITH_ROWS and not node.ephemeral:
            statuses[node.id] = known[node.id]
    return statuses


def _misses_something(report: Report) -> bool:
    """Tell whether affected data may lie beyond what the report has compared."""
    leaves_out = any(node.action == "parent" and node.affected for node in report.nodes)
    has_gaps = any(gap.check in ("data", "build") for gap in report.unchecked)
    return bool(report.error) or leaves_out or has_gaps


def _row_changes(diff: Diff) -> str:
    rows = diff.rows
    before = count(rows.base or 0, "row")
    if rows.base and not rows.head:
        return f"now empty, {before} removed"
    if rows.removed and rows.added:
        if diff.key is None and rows.removed == rows.added:
            # Without a key, a changed row counts as one removed and one added.
            return f"{rows.removed:,} of {before} replaced"
        added = f"{rows.added:,} added"
        if rows.base != rows.head:
            return f"from {before} to {rows.head:,} ({rows.removed:,} removed, {added})"
        return f"{rows.removed:,} of {before} removed, {added}"
    if rows.removed:
        return f"{rows.removed:,} of {before} removed"
    if rows.added:
        return f"{count(rows.added, 'row')} added to {rows.base or 0:,}"
    return "" if diff.columns else f"{rows.changed or 0:,} of {before} changed"


def _group(group: Group) -> str:
    text = f"{_value(group.value)} differs in {group.differing:,} of {count(group.rows, 'row')}"
    if group.sum_change:
        text += f", `{group.sum_column}` {percent(group.sum_change)}"
    return text


def _value(value: str | None) -> str:
    if value is None:
        return "null"
    # A backtick would pair up with one around a column's name.
    text = one_line(f"'{value}'".replace("`", "'"))
    return text if len(text) <= _LONGEST_VALUE else f"{shorten(text, _LONGEST_VALUE)}'"


def _share(fraction: float) -> str:
    """A part is never rounded to nothing, or to the whole."""
    if fraction < 0.01:
        return percent(float(f"{fraction:.1g}")).removeprefix("+")
    return f"{min(fraction, 0.99):.0%}"


def _weight(column: ColumnDiff) -> tuple[float, int]:
    return abs(column.sum_change or 0), column.changed or 0


def _column_change(column: ColumnDiff, rows: RowCounts, names_rows: bool) -> str:
    text = f"`{column.name}` changed"
    if not column.changed and rows.base != rows.head:
        # The rows that were added or removed are enough to move it.
        text = f"`{column.name}`"
    elif column.changed and names_rows:
        text += f" in {column.changed:,} of {count(rows.head, 'row')}"
    elif column.changed:
        text += f" in {column.changed:,}"
    if column.largest_change:
        text += f", by at most {column.largest_change:.0e} of its value"
    elif column.sum_change:
        text += f", sum {percent(column.sum_change)}"
    nulls = column.nulls
    if nulls.head == rows.head > 0 and nulls.base != rows.base:
        text += ", now all null"
    elif nulls.base != nulls.head:
        text += f", nulls from {nulls.base:,} to {nulls.head:,}"
    return text
