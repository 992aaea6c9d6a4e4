"""The rows that differ, for the analyst's own eyes. No report holds them."""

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
    if layout.columns:
        return _listing(layout, diff, for_examples=False)
    return (
        f"select 'base' as side, count(*) as row_count from {layout.base}\n"
        f"union all\nselect 'head', count(*) from {layout.head}"
    )


def example_rows(pair: Pair, diff: Diff, query: Query, limit: int) -> Examples:
    """At most this many of the rows that differ, with some of each kind of difference."""
    layout = lay_out(pair)
    key = layout.key if diff.key else ()
    shown = _shown(layout, diff)
    names = tuple(column.name for column in key), tuple(column.name for column in shown)
    if diff.status != "differs" or not layout.columns or limit <= 0:
        return Examples(diff.node, *names, rows=())

    entries = [f"c{position}" for position in range(len(key) + len(shown) * (2 if key else 1))]
    listing = _listing(layout, diff, for_examples=True)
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
        sides = None if change == "added" else base, None if change == "removed" else head
        rows.append(ExampleRow(key_texts, *sides, int(copies)))
    more_columns = len(layout.columns) - len(key) - len(shown)
    return Examples(diff.node, *names, rows=tuple(rows), more_columns=more_columns)


def _shown(layout: ColumnLayout, diff: Diff) -> tuple[SharedColumn, ...]:
    """The columns to show beside the key, in the table's order: those that explain or differ."""
    candidates = [column for column in layout.columns if not (diff.key and column.is_key)]
    differing = diff.column_names
    explaining = {item.column for item in (diff.where, *diff.groups) if item}
    ranked = sorted(
        candidates, key=lambda column: (column.name not in explaining, column.name not in differing)
    )
    count = len(differing | explaining.difference(diff.key or ()))
    if diff.rows.added or diff.rows.removed or diff.dealt_key:
        count = max(count, _CONTEXT_COLUMNS)
    chosen = {column.name for column in ranked[: min(count, _MAX_COLUMNS)]}
    return tuple(column for column in candidates if column.name in chosen)


def _listing(layout: ColumnLayout, diff: Diff, for_examples: bool) -> str:
    """List the rows that differ. Examples have every value as text, named `c0` and so on."""
    shown = _shown(layout, diff)
    mask = f"cast('{MASK}' as {layout.dialect.text_type})"

    def cell(column: SharedColumn, is_head: bool) -> str:
        if column.is_sensitive:
            return mask
        # Both sides' keys go into one column, and so need one type.
        if for_examples or (column.is_key and column.values.is_retyped):
            return column.readable(is_head)
        return column.on_side(is_head)[0]

    if diff.key:
        is_added, is_removed = layout.absences
        difference = f"when {is_added} then 'added' when {is_removed} then 'removed' else 'changed'"
        copies = ["1 as copies"] if for_examples else []
        cells = [(f"coalesce({cell(k, True)}, {cell(k, False)})", k.name) for k in layout.key]
        for column in shown:
            cells.append((cell(column, False), f"base_{column.name}"))
            cells.append((cell(column, True), f"head_{column.name}"))
        rows = f"{layout.joined}\nwhere {layout.differs_in(layout.named(diff.column_names))}"
    else:
        difference = "when added > removed then 'added' else 'removed'"
        copies = ["greatest(added, removed) as copies"]
        visible = tuple(column for column in shown if not column.is_sensitive)
        texts = {column.name: f"t{position}" for position, column in enumerate(visible)}
        cells = [(texts.get(column.name, mask), column.name) for column in shown]
        rows = f"({unmatched_rows(layout, visible)}) as unmatched\n"
        rows += "where unmatched.added + unmatched.removed > 0"
    entries = [f"case {difference} end as difference", *copies]
    for position, (value, name) in enumerate(cells):
        alias = f"c{position}" if for_examples else layout.dialect.quote(name)
        entries.append(f"{value} as {alias}")
    select_list = ",\n  ".join(entries)
    return f"select\n  {select_list}\nfrom {rows}"
