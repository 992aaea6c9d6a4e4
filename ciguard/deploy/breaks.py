"""Words for what goes wrong when a node runs over its old relation."""

from ciguard.deploy.needs import Break, Harm
from ciguard.model.project import Node
from ciguard.model.report import Finding, Severity

_ERRORS: tuple[Harm, ...] = ("run fails", "test fails", "child fails")
_WHAT_HAPPENS: dict[Harm, str] = {
    "test fails": "{name} builds once, but after its next run the test {detail} fails",
    "child fails": "{name} builds once, but after its next run {detail} does not build",
    "fails on the base": "A second run of {name} fails, as it does on the base",
    "column missing": "The next run of {name} silently leaves out the new column `{column}`",
    "column kept": "The next run of {name} keeps the removed column `{column}`",
    "column lost": "The next run of {name} silently leaves out `{column}`, or keeps its old type",
    "column emptied": "The next run of {name} adds the renamed column `{column}` as a new one, "
    "which is null in the old rows",
    "old type": "The next run of {name} casts `{column}` back to {detail}, which may fail or "
    "change values",
    "columns swapped": "The next run of {name} loads its columns by their old positions",
    "old query": "dbt only refreshes {name}, so production would never apply its new query",
    "old rows": "The change alters rows that {name} already has, so production will mix both "
    "definitions",
    "rows missing": "The next run of {name} does not add all the rows that a fresh build has",
}
_OTHER_WAYS: dict[Harm, str] = {
    "run fails": "Keep the columns that the table has",
    "column missing": "Set on_schema_change to sync_all_columns in its config",
    "old type": "Set on_schema_change to sync_all_columns in its config",
}
_NO_CURE = "A full refresh is no cure, so no waiver covers this."


def break_finding(
    node: Node, broken: Break, cause: str | None = None, line: int | None = None
) -> Finding:
    """The `cause` is the warehouse's message, which a receipt does not keep."""
    if broken.harm == "run fails":
        message = f"{node.name} builds once, but its next run fails"
        if node.kind == "seed" and broken.cure == "full refresh":
            message = (
                f"{node.name} needs a full refresh: dbt keeps a seed's old columns and types, "
                "so its next load fails"
            )
        elif broken.cure:
            message = f"{node.name} needs a {broken.cure}: over the base's version it fails"
        message += f": {cause}" if cause else "."
    else:
        wording = _WHAT_HAPPENS[broken.harm]
        message = wording.format(name=node.name, column=broken.column, detail=broken.detail)
        message += f": {cause.rstrip('.')}." if cause else "."
        if broken.cure:
            message += f" It needs a {broken.cure}."
    severity: Severity = "error" if broken.harm in _ERRORS else "warning"
    return Finding(
        "incremental-break",
        severity,
        message,
        _fix(node, broken),
        node=node.id,
        column=broken.column,
        path=node.path,
        line=line,
        cure=broken.cure,
    )


def _fix(node: Node, broken: Break) -> str:
    if broken.cure is None:
        if broken.harm in ("test fails", "child fails"):
            return f"Check its unique_key, and the filter of its later runs. {_NO_CURE}"
        return f"Correct the part that runs only when the table exists. {_NO_CURE}"
    plan = f"plan a {broken.cure}"
    if node.kind == "function":
        plan = "give it a new name, or drop the old function in production"
    elif node.materialized == "incremental" and broken.harm in _OTHER_WAYS:
        plan = f"{_OTHER_WAYS[broken.harm]}, or {plan}"
    return f"{plan[0].upper()}{plan[1:]}."
