"""Traces a difference back to the edits that start it."""

from collections.abc import Iterable, Mapping

from ciguard.model.diff import Diff
from ciguard.model.graph import ancestors_first
from ciguard.model.plan import Change
from ciguard.model.reasons import Because
from ciguard.model.report import Edit

# These reasons tell of no edit that could alter the node's own rows.
_INERT = (
    Because.LISTED_COLUMNS,
    Because.LISTED_TYPE,
    Because.WAIVER_GONE,
    Because.STORED_DESCRIPTION,
    Because.DOWNSTREAM,
    Because.TESTS,
    Because.READS,
    Because.ALL_GIVEN,
    Because.NO_BASE,
)
_CONFIG = (
    Because.CONFIG,
    Because.CONFIG_VALUE,
    Because.CONFIG_SOURCE,
    Because.WHOLE_CONFIG_SOURCE,
    Because.RELATION,
    Because.RELATION_MOVED,
)
_FOR_EVERY_NODE = (
    Because.SETTING,
    Because.ON_RUN_START,
    Because.ON_RUN_START_FILE,
    Because.ON_RUN_START_REF,
    Because.PLUGIN_FILE,
)


def edits_of(change: Change, node_id: str) -> tuple[Edit, ...]:
    """What the author did to the node's own inputs. A node that is only downstream has none."""
    planned = change.plan.nodes.get(node_id) or change.plan.unplanned.get(node_id)
    if planned is None or not planned.changed:
        return ()
    node = change.head.nodes[node_id]
    reasons = [reason for reason in planned.reasons if reason.because not in _INERT]
    # A macro's edit may bring other parents or another config with it.
    shared = [reason.edit for reason in reasons if reason.edit]
    own = {reason.because for reason in reasons if not reason.edit}
    edits = []
    if own & {Because.NEW, Because.ENABLED}:
        return (Edit("added", node.name, node.path),)
    if own & {Because.CODE, Because.ROWS, Because.RENAMED}:
        edits.append(Edit("changed", node.name, node.path))
    elif own.intersection(_FOR_EVERY_NODE):
        edits.append(Edit("changed", "what runs or is set before every model"))
    elif own and not shared and own.issubset(_CONFIG):
        edits.append(Edit("changed", f"the config of {node.name}"))
    elif own and not shared:
        edits.append(Edit("changed", f"what {node.name} reads"))
    return tuple(dict.fromkeys([*edits, *shared]))


def origins(change: Change, diffs: Mapping[str, Diff], ids: Iterable[str]) -> tuple[str, ...]:
    """The edited nodes that are not identical, and reach these through nodes that are not.

    Parents come first. What was not compared, such as an ephemeral model, may differ.
    """

    def may_differ(node_id: str) -> bool:
        if node_id in diffs:
            return diffs[node_id].status != "identical"
        return node_id in change.plan.nodes or node_id in change.plan.left_out

    def parents(node_id: str) -> Iterable[str]:
        return filter(may_differ, change.head.nodes[node_id].parents)

    above = ancestors_first(filter(may_differ, ids), parents)
    return tuple(node_id for node_id in above if edits_of(change, node_id))
