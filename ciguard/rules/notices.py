"""Points out what a change does to waivers and to sensitive marks.

One line of YAML can lift a rule or a mark, so a reviewer should see every such line.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from ciguard.columns.sensitivity import column_marks, mark
from ciguard.model.dialects import stored_name
from ciguard.model.project import Node
from ciguard.model.wording import listing
from ciguard.rules.catalog import rules_in_use
from ciguard.rules.context import Context
from ciguard.rules.declaration import Rule
from ciguard.rules.waivers import Waivers

# A column, and the two halves of a sentence that the names of a waiver's holders go between.
_Remark = tuple[str | None, str, str]


def waiver_notices(context: Context) -> Iterator[str]:
    """A sentence for each waiver that is ignored, added, reworded or removed.

    Nodes share a sentence where they can, since a folder's `+meta` reaches many of them.
    """
    rules = rules_in_use(context.settings)
    holders = defaultdict(list)
    for node in (*context.change.head.nodes.values(), *context.head.exposures.values()):
        if not node.owned or node.is_test:
            continue
        for column, opening, closing in _remarks(context, node, rules):
            name = f"{node.name}.{column}" if column else node.name
            holders[opening, closing].append(name)
    for (opening, closing), names in holders.items():
        yield f"{opening} {listing(names)}{closing}"


def _remarks(context: Context, node: Node, rules: Mapping[str, Rule]) -> Iterator[_Remark]:
    now = Waivers(node, rules)
    before = Waivers(context.base_node(node.id), rules)
    for column, fault in now.refused:
        is_new = (column, fault) not in before.refused
        if is_new or node.id in context.change.plan.nodes:
            yield column, "The `skip` on", f" is ignored: {fault}."
    if context.base is None:
        return
    for (rule, column), waiver in now.valid.items():
        previous = before.valid.get((rule, column))
        quoted_reason = f': "{waiver.reason}".'
        if previous is None:
            yield column, f"This change waives the rule {rule} on", quoted_reason
        elif previous.reason != waiver.reason:
            yield column, f"This change gives a new reason to waive {rule} on", quoted_reason
    for rule, column in before.valid:
        if (rule, column) not in now.valid:
            yield column, f"This change stops waiving {rule} on", "."


def mark_notices(context: Context) -> Iterator[str]:
    """A sentence for the marks that a change removes, and one for the columns it calls safe."""
    if context.base is None:
        return
    key = context.settings.sensitive_key
    lifted: list[str] = []
    cleared = []
    for node in context.change.head.nodes.values():
        if node.is_test:
            continue
        old_marks = {}
        if before := context.base_node(node.id):
            old_marks = column_marks(before, key)
            if mark(before.meta, key) and not mark(node.meta, key):
                lifted.append(node.name)
        new_marks = column_marks(node, key)
        if old_marks:
            lifted += _lifted_columns(context, node, old_marks, new_marks)
        for name, sensitive in new_marks.items():
            if not sensitive and name not in old_marks:
                cleared.append(f"{node.name}.{name}")
    if lifted:
        yield f"This change removes `{key}: true` from {', '.join(lifted)}."
    if cleared:
        yield f"This change says `{key}: false` of {', '.join(cleared)}."


def _lifted_columns(
    context: Context, node: Node, old_marks: dict[str, bool], new_marks: dict[str, bool]
) -> Iterator[str]:
    """The columns that were sensitive and are no longer marked so, under either of their names."""
    adapter = context.change.head.adapter
    changes = context.column_changes.get(node.id, [])
    new_names = {change.column: change.after for change in changes}
    marked = {stored_name(adapter, name) for name, sensitive in new_marks.items() if sensitive}
    for name, sensitive in old_marks.items():
        stored = stored_name(adapter, name)
        if sensitive and stored not in marked and new_names.get(stored) not in marked:
            yield f"{node.name}.{name}"
