"""Tells the differences under the edits that start them."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from ciguard.model.diff import Diff
from ciguard.model.report import Edit, Report, edits_in_words
from ciguard.model.wording import cut_tails, some
from ciguard.reports import summary
from ciguard.reports.data_summary import breakdown, diff_sentence
from ciguard.reports.escaping import LONGEST, shorten
from ciguard.reports.grouping import grouped
from ciguard.reports.names import Names

_URGENCY = {"differs": 0, "reshaped": 1, "new": 2}


@dataclass(frozen=True)
class Start:
    """A node that is edited or where edits meet, and what differs with it, parents first."""

    node: str
    # An ephemeral model has none, and neither has a source or what was not compared.
    diff: Diff | None
    followers: list[Diff]
    # Any of these may be the cause. It is empty where all that is edited above is identical.
    edits: tuple[Edit, ...]


class Story:
    """The differences under their edits, as lines with a depth from 0 to 2.

    Only `most` edited nodes are shown, and beyond those all that an exposure reads.
    """

    def __init__(self, report: Report, most: int) -> None:
        self.lines: list[tuple[int, str]] = []
        self.edits: set[Edit] = set()
        # The sentences of the nodes that have no line of their own, by id.
        self.untold = _differences(report)
        self._tells_all = report.command == "diff"
        self._name = Names(report)
        self._readers: dict[str, list[str]] = {}
        for exposure in report.exposures:
            for parent in exposure.parents:
                self._readers.setdefault(parent, []).append(summary.exposure(exposure))
        hidden = []
        for starts in grouped(_starts(report), lambda start: frozenset(start.edits)).values():
            edits = starts[0].edits
            cause = f"You {edits_in_words(edits)}" if edits else "With no difference above them"
            title = [(0, cause)]
            for start in starts:
                ids = {start.node, *(diff.node for diff in start.followers)}
                if most <= 0 and not ids & self._readers.keys() & self.untold.keys():
                    hidden.append(self._name(start.node))
                    continue
                most -= 1
                self.lines += title
                self.edits.update(edits)
                title = []
                self._tell_start(start)
        if hidden:
            self.lines.append((0, f"Your edits also show in {some(hidden, 5)}"))

    def _tell_start(self, start: Start) -> None:
        if start.diff:
            self._tell(start.diff, 1)
        else:
            self.lines.append((1, f"{self._name(start.node)}: its own rows were not compared"))
        with_other_rows = [diff.node for diff in start.followers if diff.status == "differs"]
        keeps_rows = not (start.diff and start.diff.status == "differs")
        notable = set(with_other_rows[:1] if keeps_rows else [])
        for diff in start.followers:
            if diff.node in self._readers or diff.where or breakdown(diff):
                notable.add(diff.node)
        others = {diff.node for diff in start.followers} - notable
        # One name is no shorter than its line, and the analyst runs `diff` to see every model.
        if len(others) == 1 or self._tells_all:
            notable |= others
        if named := [self._name(diff.node) for diff in start.followers if diff.node not in notable]:
            verb = "differs" if len(named) == 1 else "differ"
            self.lines.append((2, f"{some(named, 2)} {verb} with it"))
        for diff in start.followers:
            if diff.node in notable:
                self._tell(diff, 2)

    def _tell(self, diff: Diff, depth: int) -> None:
        line = f"{self._name(diff.node)}: {self.untold.pop(diff.node)}"
        if readers := self._readers.get(diff.node):
            # A comment cuts a long line off at its end.
            line = f"{shorten(line, LONGEST // 2)}, read by {some(readers, 5)}"
        self.lines.append((depth, line))
        self.lines += [(2, detail) for detail in breakdown(diff)]

    def as_text(self) -> list[str]:
        return [("", "  ", "    -> ")[depth] + cut_tails(line) for depth, line in self.lines]


def _differences(report: Report) -> dict[str, str]:
    """Say how each node that is not identical differs, by its id."""
    column_changes = summary.column_changes_by_node(report)
    sentences = {}
    for diff in report.diffs:
        if diff.status == "identical":
            continue
        sentence = diff_sentence(diff)
        columns = column_changes.get(diff.node)
        if columns and diff.status == "reshaped":
            sentence = f"{columns}; the rows are the same"
        elif columns:
            sentence += f"; {columns}"
        sentences[diff.node] = sentence
    return sentences


def _starts(report: Report) -> list[Start]:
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

    edits = {node.id: node.edits for node in report.nodes}
    starts = []
    for node_id, below in followers.items():
        # Nothing above a new node has made it new.
        is_new = node_id in diffs and diffs[node_id].status == "new"
        above = roots[node_id][: 1 if is_new else None]
        shared = tuple(dict.fromkeys(edit for root in above for edit in edits[root]))
        starts.append(Start(node_id, diffs.get(node_id), below, shared))
    return sorted(starts, key=rank)
