"""Tells what is new since the last push, from digests that the comment keeps in its last lines.

Others can edit a comment. So what is read back is only compared, or shown as a model's name.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote, unquote

from ciguard.model.digest import digest
from ciguard.model.report import Report
from ciguard.reports.names import Names

_LINE = re.compile(r"<!-- ciguard push v1 ([0-9a-f]{1,64})((?: [\w.%~-]{1,300}=[0-9a-f]{8})*) -->")
# The comment needs most of its room for the report. What does not fit is always marked as new.
_LONGEST_LINE = 12_000
# A model is named after its file, whose name need not be UTF-8.
_BYTES = "surrogateescape"


@dataclass(frozen=True)
class Push:
    commit: str
    # For each node that differs, by name: a digest of the code that its difference comes from.
    digests: Mapping[str, str]

    def line(self) -> str:
        entries = ""
        for name, code in self.digests.items():
            if len(entries) < _LONGEST_LINE:
                entries += f" {quote(name, safe='', errors=_BYTES)[:300]}={code}"
        return f"<!-- ciguard push v1 {self.commit}{entries} -->"


def last_push(comment: str, commit: str) -> Push | None:
    """The push before this one. A job that is run again must not compare a push with itself."""
    for line in reversed(comment.strip().splitlines()[-2:]):
        match = _LINE.fullmatch(line.strip())
        if match and match[1] != commit:
            entries = [entry.split("=") for entry in match[2].split()]
            return Push(match[1], {unquote(name, errors=_BYTES): code for name, code in entries})
    return None


def this_push(report: Report, commit: str, last: Push | None) -> Push:
    """A difference that this run could not look at is carried on, and does not count as gone."""
    name = Names(report)
    codes = {node.id: node.code_digest for node in report.nodes}
    digests = {}
    for diff in report.diffs:
        if diff.status != "identical":
            code = [(origin, codes.get(origin)) for origin in sorted(diff.origins)]
            digests[name(diff.node)] = digest(code)[:8]
    unseen = {name(gap.node) for gap in report.unchecked if gap.node and gap.check == "build"}
    for node in report.nodes:
        if node.affected and node.result != "spared":
            unseen.add(node.name)
    unseen -= {name(diff.node) for diff in report.diffs if diff.status == "identical"}
    has_stopped = report.status != "pass" and (report.error or not report.nodes)
    for old_name, old_code in last.digests.items() if last else ():
        if has_stopped or old_name in unseen:
            digests.setdefault(old_name, old_code)
    return Push(commit, digests)


def news(last: Push, now: Push) -> dict[str, list[str]]:
    """The names of the nodes under each mark. A mark that no node has is left out."""
    before, after = last.digests, now.digests
    marks = {
        "Now differs": [name for name in after if name not in before],
        "Differs through other code": [
            name for name, code in after.items() if before.get(name, code) != code
        ],
        "No longer differs": [name for name in before if name not in after],
    }
    return {mark: names for mark, names in marks.items() if names}
