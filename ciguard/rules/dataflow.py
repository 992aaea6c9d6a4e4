"""The rules that look at where columns go."""

from collections.abc import Iterator

from ciguard.columns.sensitivity import DERIVED_KINDS
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import exposures_below
from ciguard.rules.column_origin import edit_location, edited_origin, rename_remark
from ciguard.rules.column_uses import ColumnUsers
from ciguard.rules.context import Subject
from ciguard.rules.declaration import Problem, built_in
from ciguard.selection.reasons import listing


@built_in("column-removed", None, kinds=("model", "seed", "snapshot"))
def column_removed(model: Subject) -> Iterator[Problem]:
    """A column that the base has is gone: an error if something still names it, else a warning.

    Children that lose it through `select *` are reported too. What can still name it is a
    semantic model, a test, a snapshot's or an incremental model's settings, or a child that this
    run did not build. The warning lists the exposures downstream, which ciguard cannot see into.
    A rename that ends in a question mark is a guess.
    """
    node = model.node
    if model.before is None:
        return
    context = model.context
    gone = context.lost_columns[node.id]
    if not gone:
        return
    exposures = exposures_below(model.project, model.node.id)
    column_users = ColumnUsers(context, node)
    for change in gone.values():
        column = model.as_in_yaml(change.column, quoted=True)
        users = column_users.of(change.column)
        message = f"{node.name} no longer has the column `{column}`"
        if users:
            message += f", which is still named by {listing(users)}"
        message += f".{rename_remark(change)}"
        origin, location = None, None
        # The warnings of all the descendants would pile up on the one line of the edit.
        if users or node.id in context.change.plan.edited:
            origin = edited_origin(context, change)
        if origin:
            location = edit_location(context, origin, change)
        if users:
            if origin and origin is not node:
                message += f" It came from {origin.name}."
            fix = "Keep the column, or update what names it."
            yield Problem(message, fix, column=column, location=location, severity="error")
        else:
            if exposures:
                message += f" Exposures downstream: {', '.join(exposures)}."
            fix = "Check that no dashboard or query outside dbt reads it."
            yield Problem(message, fix, column=column, location=location, severity="warning")


@built_in("sensitive-unmarked", kinds=DERIVED_KINDS)
def sensitive_unmarked(model: Subject) -> Iterator[Problem | Gap]:
    """A column is derived from a sensitive one, and is not marked.

    A column with `config: {meta: {sensitive: true}}` passes that on through renames, expressions,
    CTEs, unions, `select *` and unmarked models; counts do not. Mark each derived column too
    (`ciguard docs` does), or say `sensitive: false` where it is safe. A model whose lineage is not
    known is listed as not checked. `sensitive_key` in `ciguard.yml` names another key.
    """
    node, context = model.node, model.context
    key = context.settings.sensitive_key
    for name, trail in model.side.flow.unmarked.get(node.id, {}).items():
        column = model.as_in_yaml(name, quoted=True)
        yield Problem(
            f"The column `{column}` of {node.name} comes from a sensitive one, and is not marked: "
            f"{trail}.",
            f"Run `ciguard docs` to add `{key}: true` to its `config.meta`, or say `{key}: false`.",
            column=column,
        )
    if node.id not in context.exposed:
        return
    if gap := _why_in_doubt(model):
        yield gap


def _why_in_doubt(model: Subject) -> Gap | None:
    """Why it is not known whether a model holds sensitive data, or None if it is known."""
    node = model.node
    doubts = model.side.flow.doubtful.get(node.id, {})
    if node.id not in doubts.values():
        # A model in between that is judged itself has been listed already.
        unlisted = sorted(set(doubts.values()) - model.context.exposed)
        if not unlisted:
            return None
        names = [model.project.nodes[node_id].name for node_id in unlisted]
        return Why.NO_LINEAGE_ABOVE.gap(node.id, names=listing(names))
    if node.language != "sql":
        return Why.PYTHON_LINEAGE.gap(node.id)
    columns = [f"`{name}`" for name, cause in doubts.items() if name and cause == node.id]
    if columns:
        return Why.UNTRACED.gap(node.id, columns=listing(columns))
    return Why.NO_LINEAGE.gap(node.id)
