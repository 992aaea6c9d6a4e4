"""Groups the differences under the edits that start them."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from ciguard.model.diff import Diff
from ciguard.model.report import Edit, Report, edits_in_words

_URGENCY = {"differs": 0, "reshaped": 1, "new": 2}


@dataclass(frozen=True)
class Start:
    """An edited node, with the unedited ones below it that differ with it, parents first."""

    node: str
    # An ephemeral model has none, and neither has a source or what was not compared.
    diff: Diff | None
    followers: tuple[Diff, ...]


@dataclass(frozen=True)
class Cause:
    # It is empty for the nodes that differ although all that is edited above them is identical.
    edits: tuple[Edit, ...]
    starts: tuple[Start, ...]

    @property
    def title(self) -> str:
        if not self.edits:
            return "With no difference above them"
        return f"You {edits_in_words(self.edits)}"


def causes(report: Report) -> list[Cause]:
    """Every diff that is not identical is in one of these. A follower may be in several.

    Other rows come before other columns, and then the edit that reaches furthest leads.
    """
    diffs = {diff.node: diff for diff in report.diffs if diff.status != "identical"}
    identical = {diff.node for diff in report.diffs} - diffs.keys()
    edits = {node.id: node.edits for node in report.nodes}
    followers: dict[str, list[Diff]] = {node_id: [] for node_id in diffs}
    nearest: dict[str, set[str]] = defaultdict(set)
    for node in report.nodes:
        if node.id in identical:
            continue
        above = {each for parent in node.parents for each in nearest[parent]}
        if node.edits or (node.id in diffs and not above):
            nearest[node.id] = {node.id}
            continue
        nearest[node.id] = above
        if node.id in diffs:
            del followers[node.id]
            for start_id in sorted(above):
                followers.setdefault(start_id, []).append(diffs[node.id])

    reach = Counter(origin for diff in diffs.values() for origin in diff.origins)
    exposed = {parent for exposure in report.exposures for parent in exposure.parents}

    def rank(start: Start) -> tuple[int, int, bool]:
        urgency = min(_URGENCY[diff.status] for diff in (start.diff, *start.followers) if diff)
        return urgency, -reach[start.node], start.node not in exposed

    starts = [Start(each, diffs.get(each), tuple(below)) for each, below in followers.items()]
    by_edits: dict[tuple[Edit, ...], list[Start]] = defaultdict(list)
    for start in sorted(starts, key=rank):
        by_edits[edits.get(start.node, ())].append(start)
    return [Cause(shared, tuple(members)) for shared, members in by_edits.items()]
