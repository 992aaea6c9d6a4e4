"""The rows that differ, for the analyst's own eyes. No report holds them."""

from ciguard.diff.by_key import absences, joined_tables, rows_differ
from ciguard.diff.layout import ColumnLayout, SharedColumn, lay_out
from ciguard.diff.pair import Pair, Query
from ciguard.diff.whole_rows import unmatched_rows
from ciguard.model.diff import Diff, ExampleRow, Examples

MASK = "***"
# A row that only one side has is shown with this many columns, if fewer than that differ.
_CONTEXT_COLUMNS = 6
# With more columns than this, no screen would hold a row, nor Postgres's select list.
_MAX_COLUMNS = 50


def differences_sql(pair: Pair, diff: Diff) -> str:
    """A query that lists the differing rows, with the sensitive columns masked."""
    layout = lay_out(pair)
    if diff.key:
        return _by_key(layout, diff)
    return _whole_rows(layout, diff)


def example_rows(pair: Pair, diff: Diff, query: Query, limit: int) -> Examples:
    """At most this many of the rows that differ, with some of each kind of difference."""
    layout = lay_out(pair)
    key = layout.key if diff.key else ()
    shown = _shown(layout, diff)
    names = tuple(column.name for column in key), tuple(column.name for column in shown)
    if diff.status != "differs" or not layout.columns or limit <= 0:
        return Examples(diff.node, *names, rows=())

    entries = [f"c{position}" for position in range(len(key) + len(shown) * (2 if key else 1))]
    listing = _by_key(layout, diff, entries) if key else _whole_rows(layout, diff, entries)
    # Rows that only one side has are sorted by their values, so that like rows come together.
    order = ", ".join([*entries[: len(key) or len(shown)], "difference"])
    found = query(
        f"select difference, copies, {', '.join(entries)}\nfrom (select listed.*, "
        f"row_number() over (partition by difference order by {order}) as turn\n"
        f"from ({listing}) as listed) as ranked\norder by turn, difference desc\nlimit {limit:d}"
    )
    rows = []
    for change, copies, *cells in found:
        texts = tuple(None if cell is None else str(cell) for cell in cells)
        key_texts, values = texts[: len(key)], texts[len(key) :]
        base, head = (values[::2], values[1::2]) if key else (values, values)
        rows.append(
            ExampleRow(
                key=key_texts,
                base=None if change == "added" else base,
                head=None if change == "removed" else head,
                copies=int(copies),
            )
        )
    more_columns = len(layout.columns) - len(key) - len(shown)
    return Examples(diff.node, *names, rows=tuple(rows), more_columns=more_columns)


def _shown(layout: ColumnLayout, diff: Diff) -> tuple[SharedColumn, ...]:
    """The columns to show beside the key, in the table's order: those that explain or differ."""
    candidates = [column for column in layout.columns if not (diff.key and column.is_key)]
    differing = {column.name for column in diff.columns}
    explaining = {item.column for item in (diff.where, *diff.groups) if item}
    ranked = sorted(
        candidates, key=lambda column: (column.name not in explaining, column.name not in differing)
    )
    count = len(differing | explaining.difference(diff.key or ()))
    if diff.rows.added or diff.rows.removed or diff.dealt_key:
        count = max(count, _CONTEXT_COLUMNS)
    chosen = {column.name for column in ranked[: min(count, _MAX_COLUMNS)]}
    return tuple(column for column in candidates if column.name in chosen)


def _by_key(layout: ColumnLayout, diff: Diff, aliases: list[str] | None = None) -> str:
    """List the rows of the join that differ. With `aliases`, every value is given as text."""
    is_added, is_removed = absences(layout)

    def cell(column: SharedColumn, is_head: bool, as_text: bool) -> str:
        if column.is_sensitive:
            return _mask(layout)
        return column.readable(is_head) if as_text else column.on_side(is_head)[0]

    cells, names = [], []
    for column in layout.key:
        as_text = bool(aliases) or column.values.is_retyped
        cells.append(f"coalesce({cell(column, True, as_text)}, {cell(column, False, as_text)})")
        names.append(column.name)
    for column in _shown(layout, diff):
        cells += [cell(column, False, bool(aliases)), cell(column, True, bool(aliases))]
        names += [f"base_{column.name}", f"head_{column.name}"]

    entries = [
        f"case when {is_added} then 'added' when {is_removed} then 'removed' "
        "else 'changed' end as difference"
    ]
    if aliases:
        entries.append("1 as copies")
    entries += _named(layout, cells, names, aliases)
    differing = {column.name for column in diff.columns}
    condition = rows_differ(layout, (item for item in layout.columns if item.name in differing))
    select_list = ",\n  ".join(entries)
    return f"select\n  {select_list}\nfrom {joined_tables(layout)}\nwhere {condition}"


def _whole_rows(layout: ColumnLayout, diff: Diff, aliases: list[str] | None = None) -> str:
    if not layout.columns:
        return (
            f"select 'base' as side, count(*) as row_count from {layout.base}\n"
            f"union all\nselect 'head', count(*) from {layout.head}"
        )
    shown = _shown(layout, diff)
    visible = tuple(column for column in shown if not column.is_sensitive)
    texts = {column.name: f"t{position}" for position, column in enumerate(visible)}
    cells = [texts.get(column.name) or _mask(layout) for column in shown]
    entries = [
        "case when added > removed then 'added' else 'removed' end as difference",
        "greatest(added, removed) as copies",
        *_named(layout, cells, [column.name for column in shown], aliases),
    ]
    select_list = ",\n  ".join(entries)
    return (
        f"select\n  {select_list}\nfrom ({unmatched_rows(layout, visible)}) as unmatched\n"
        "where unmatched.added + unmatched.removed > 0"
    )


def _named(
    layout: ColumnLayout, cells: list[str], names: list[str], aliases: list[str] | None
) -> list[str]:
    aliases = aliases or [layout.dialect.quote(name) for name in names]
    return [f"{cell} as {alias}" for cell, alias in zip(cells, aliases, strict=True)]


def _mask(layout: ColumnLayout) -> str:
    return f"cast('{MASK}' as {layout.dialect.text_type})"
