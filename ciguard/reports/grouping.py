"""Folds what repeats, so that one cause takes one paragraph, and sorts the paragraphs."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from ciguard.model.graph import walk
from ciguard.model.report import Finding, Report
from ciguard.model.wording import count, some
from ciguard.reports.names import Names, name_in
from ciguard.rules.order import Topic, topic_of

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

# Up to this many models with the same findings are clearer one by one.
FEW = 2


@dataclass(frozen=True)
class Explanation:
    """The part of a paragraph that one fix answers."""

    lines: list[str]
    fix: str


@dataclass(frozen=True)
class UncheckedGroup:
    check: str
    reason: str
    names: list[str]

    def sentence(self) -> str:
        if self.names:
            return f"{self.check} of {some(self.names, 4)}: {self.reason}"
        return f"{self.check}: {self.reason}"


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Gather the items under their keys, and keep their order."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def group_findings(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Make one group for each model and rule, and join those that say the same of many models."""
    paragraphs = grouped(findings, _subject).values()
    alike = grouped(paragraphs, _gist)
    groups = []
    for paragraph in paragraphs:
        same = alike[_gist(paragraph)]
        if len(same) <= FEW:
            groups.append(paragraph)
        elif paragraph is same[0]:
            groups.append([finding for member in same for finding in member])
    return groups


def count_findings(groups: Iterable[list[Finding]], noun: str) -> str:
    return count(sum(map(len, groups)), noun)


def remarks(group: list[Finding], limit: int) -> list[Explanation]:
    """Write a group's paragraph. About `limit` of its findings get a line, and the rest a count."""
    first = group[0]
    if first.rule == "not-run":
        return [_missing_receipts(group)]
    own = [finding for finding in group if finding.node == first.node]
    repeats = list(grouped(own, _wording).values())
    shown = repeats if len(repeats) <= limit + 1 else repeats[:limit]
    by_fix: dict[str, Explanation] = {}
    for same in shown:
        finding = same[0]
        remark = by_fix.setdefault(finding.fix, Explanation([], finding.fix))
        remark.lines.append(_place(finding, first) + finding.message)
        if len(same) > 1:
            remark.lines.append(_more_columns(same, limit * 3))
    written = list(by_fix.values())
    if hidden := repeats[len(shown) :]:
        written[-1].lines.append(f"And {count_findings(hidden, 'more finding')} of this rule.")
    node_ids = dict.fromkeys(finding.node for finding in group if finding.node != first.node)
    if others := [name_in(node_id) for node_id in node_ids if node_id]:
        more = count(len(others), "more model")
        written[-1].lines.append(f"The same in {more}: {some(others, limit)}")
    return written


def by_text(texts: Mapping[str, str], limit: int) -> list[str]:
    """Write `name: text` for each name, with one line for all the names that share a text."""
    names = grouped(texts, texts.__getitem__)
    return [f"{some(sharing, limit)}: {text}" for text, sharing in names.items()]


def group_unchecked(report: Report) -> list[UncheckedGroup]:
    """Gather the nodes that missed the same check for the same reason."""
    name = Names(report)
    skipped_for = {node.id: node.skipped_for for node in report.nodes}
    groups: dict[tuple[str, str], list[str]] = {}
    for unchecked in report.unchecked:
        reason = unchecked.reason
        if unchecked.check in ("columns", "data") and skipped_for.get(unchecked.node or ""):
            reason = "skipped"
        names = groups.setdefault((unchecked.check, reason), [])
        if unchecked.node:
            names.append(name(unchecked.node))
    return [UncheckedGroup(*key, names) for key, names in groups.items()]


def _subject(finding: Finding) -> Hashable:
    if finding.rule == "not-run":
        return finding.rule, finding.severity, finding.fix
    return finding.rule, finding.severity, finding.node or finding.path


def _gist(paragraph: list[Finding]) -> Hashable:
    """Return what a paragraph says, without its model's name."""
    first = paragraph[0]
    if first.node is None or first.rule in ("lint", "not-run"):
        return id(paragraph)
    if first.rule == "column-removed" and first.severity == "warning":
        # The first model's message names the exposures of all that are below it.
        return first.rule, frozenset(finding.column for finding in paragraph)
    # In backticks on its own it is a column's name, whereas a command may end with the model's.
    name = re.compile(rf"(?<![\w`]){re.escape(name_in(first.node))}(?!\w)")
    texts = set()
    for finding in paragraph:
        texts.add((name.sub("", finding.message, count=1), name.sub("", finding.fix)))
    return first.rule, first.severity, frozenset(texts)


def _wording(finding: Finding) -> Hashable:
    """Return a key that findings share if they differ only in their column."""
    if not finding.column or finding.test:
        return id(finding)
    message = _without_column(finding.message, finding.column)
    return finding.path, message, _without_column(finding.fix, finding.column)


def _without_column(text: str, column: str) -> str:
    if f"`{column}`" in text:
        return text.replace(f"`{column}`", "``")
    return re.sub(rf"(?<=\.){re.escape(column)}(?!\w)", "", text)


def _place(finding: Finding, first: Finding) -> str:
    """Say where a finding is, unless the paragraph's heading does."""
    if finding.path and finding.path != first.path:
        return f"{finding.path}:{finding.line}: " if finding.line else f"{finding.path}: "
    if finding.line and finding.line != first.line:
        return f"Line {finding.line}: "
    return ""


def _more_columns(same: list[Finding], limit: int) -> str:
    first, *others = same
    columns = []
    for finding in others:
        line = "" if finding.line == first.line else f" (line {finding.line})"
        columns.append(f"`{finding.column}`{line}")
    return f"The same for {count(len(others), 'more column')}: {some(columns, limit)}"


def _missing_receipts(group: list[Finding]) -> Explanation:
    """Explain the first few. The others are mostly their descendants, and one run covers all."""
    explained = FEW + 1
    if len(group) <= explained + 1:
        return Explanation([finding.message for finding in group], group[0].fix)
    lines = [finding.message for finding in group[:explained]]
    names = [name_in(finding.test or finding.node or "") for finding in group[explained:]]
    lines.append(f"{len(names):,} more have no recorded result: {some(names, 5)}")
    return Explanation(lines, group[0].fix)


class Outline:
    """The groups of findings, by the part of the page in which they are read."""

    def __init__(self, report: Report) -> None:
        self._nodes = {node.id: node for node in report.nodes}
        # What did not build, pass or run, after the removed columns that may be the cause.
        self.failures: list[list[Finding]] = []
        # The errors and warnings about the data, and about what production needs.
        self.risks: list[list[Finding]] = []
        self.other_errors: list[list[Finding]] = []
        self.other_warnings: list[list[Finding]] = []
        for group in group_findings(report.findings):
            topic, is_error = topic_of(group[0]), group[0].severity == "error"
            if topic == Topic.FAILURE and is_error:
                # Whatever the report has put before a failure is its cause.
                self.failures += [*self.risks, group]
                self.risks = []
            elif topic in (Topic.DATA, Topic.PRODUCTION):
                self.risks.append(group)
            elif is_error:
                self.other_errors.append(group)
            else:
                self.other_warnings.append(group)

    def origin(self, finding: Finding) -> str:
        """Say where the change enters a node that does not build, unless it is in its own file."""
        failed = self._nodes.get(finding.node or "")
        if failed is None or finding.rule != "build-failed":
            return ""
        if failed.changed:
            shared = failed.shared_code
            return f"The change reaches it because {some(shared, 2)}." if shared else ""
        origins = []
        for node_id in walk([failed.id], self._parents_of_unchanged):
            node = self._nodes[node_id]
            if node.changed:
                origins.append(f"{node.name} ({some(node.reasons, 1)})")
        return f"The change reaches it through {some(origins, 2)}." if origins else ""

    def _parents_of_unchanged(self, node_id: str) -> list[str]:
        node = self._nodes[node_id]
        return [] if node.changed else [each for each in node.parents if each in self._nodes]
