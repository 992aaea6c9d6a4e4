"""Groups the differences under the edits that start them."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from ciguard.model.diff import Diff
from ciguard.model.report import Edit, Report, edits_in_words

_URGENCY = {"differs": 0, "reshaped": 1, "new": 2}


@dataclass(frozen=True)
class Start:
    """A node that is edited or where edits meet, and what differs with it, parents first."""

    node: str
    # An ephemeral model has none, and neither has a source or what was not compared.
    diff: Diff | None
    followers: tuple[Diff, ...]


@dataclass(frozen=True)
class Cause:
    # Any of these may be the one. It is empty where all that is edited above is identical.
    edits: tuple[Edit, ...]
    starts: tuple[Start, ...]

    @property
    def title(self) -> str:
        if not self.edits:
            return "With no difference above them"
        return f"You {edits_in_words(self.edits)}"


def causes(report: Report) -> list[Cause]:
    """Every diff that is not identical is in exactly one of these.

    Other rows come before other columns, and then the edit that reaches furthest leads.
    """
    diffs = {diff.node: diff for diff in report.diffs if diff.status != "identical"}
    identical = {diff.node for diff in report.diffs} - diffs.keys()
    followers: dict[str, list[Diff]] = {node_id: [] for node_id in diffs}
    # For each node: the nodes in which its difference may begin, the nearest first, and its start.
    roots: dict[str, list[str]] = defaultdict(list)
    start_of: dict[str, str] = {}
    for node in report.nodes:
        if node.id in identical:
            continue
        above = list(dict.fromkeys(root for parent in node.parents for root in roots[parent]))
        if node.edits or (node.id in diffs and not above):
            above = [node.id, *above]
        roots[node.id] = above
        # Under a parent that only some of the edits reach, the wrong one might get the blame.
        alike = [parent for parent in node.parents if above and set(roots[parent]) == set(above)]
        start_of[node.id] = start_of[alike[0]] if alike else node.id
        if alike and node.id in diffs:
            del followers[node.id]
            followers.setdefault(start_of[node.id], []).append(diffs[node.id])

    reach = Counter(origin for diff in diffs.values() for origin in diff.origins)
    exposed = {parent for exposure in report.exposures for parent in exposure.parents}

    def rank(start: Start) -> tuple[int, int, bool]:
        urgency = min(_URGENCY[diff.status] for diff in (start.diff, *start.followers) if diff)
        return urgency, -reach[start.node], start.node not in exposed

    starts = [Start(each, diffs.get(each), tuple(below)) for each, below in followers.items()]
    edits = {node.id: node.edits for node in report.nodes}
    found: dict[frozenset[Edit], Cause] = {}
    for start in sorted(starts, key=rank):
        # Nothing above a new node has made it new.
        is_new = start.diff and start.diff.status == "new"
        above = roots[start.node][: 1 if is_new else None]
        shared = tuple(dict.fromkeys(edit for root in above for edit in edits[root]))
        cause = found.get(frozenset(shared), Cause(shared, ()))
        found[frozenset(shared)] = Cause(cause.edits, (*cause.starts, start))
    return list(found.values())
