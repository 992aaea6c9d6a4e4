"""Making the YAML match the real columns: the new text of each file, and what is left to do."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from difflib import unified_diff
from functools import lru_cache

from ciguard.model.facts import Facts
from ciguard.model.project import Project
from ciguard.model.report import Finding, Severity
from ciguard.sync.advice import Policy, advise
from ciguard.sync.entry_edits import EntryEditor, Proposal
from ciguard.sync.entry_places import EntryFiles
from ciguard.yaml.editor import apply_edits
from ciguard.yaml.edits import Append, KeyPath, Put, YamlEdit, nested
from ciguard.yaml.positions import SECTIONS, PropertyFile
from ciguard.yaml.style import YamlStyle

_NEW_FILE = "version: 2\n\n{section}:\n"
# Many proposals are looked up in one file.
_parsed = lru_cache(maxsize=1)(PropertyFile)
# As in git, only a line feed ends a line.
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass(frozen=True)
class FileUpdate:
    """One YAML file's new text, and what became of each proposal for it."""

    path: str
    # This is None for a file that does not exist yet.
    before: str | None
    after: str
    done: list[Proposal]
    # These are left to a person by design.
    kept: list[Proposal]
    # These are not safe to do, and each comes with the reason.
    refused: list[tuple[Proposal, str]]

    def summary(self) -> Iterator[str]:
        """The lines that name the written file, and say what was done for each node."""
        if self.done:
            yield f"{'Created' if self.before is None else 'Updated'} {self.path}"
        by_node = defaultdict(list)
        for proposal in self.done:
            by_node[proposal.node.name].append(proposal.words)
        for name, words in by_node.items():
            yield f"  {name}: {'; '.join(dict.fromkeys(words))}"

    def diff(self) -> Iterator[str]:
        """The lines of a diff, in the form that `git apply` reads."""
        if not self.done:
            return
        source = "/dev/null" if self.before is None else f"a/{self.path}"
        before, after = _LINE.findall(self.before or ""), _LINE.findall(self.after)
        for line in unified_diff(before, after, source, f"b/{self.path}"):
            yield line.removesuffix("\n")
            if not line.endswith("\n"):
                yield "\\ No newline at end of file"

    def left_over(self, is_written: bool) -> Iterator[str]:
        """The lines that say what a person has to do, with YAML to paste for a refused edit."""
        to_do = [(proposal, "") for proposal in self.kept]
        to_do += [(proposal, f" by hand, since {reason}.") for proposal, reason in self.refused]
        for proposal, ending in to_do:
            where = place(self.path, self._line(proposal, is_written))
            yield f"{where}  {proposal.node.name}: {proposal.words}{ending}"
            yield from _to_paste(proposal.edit).splitlines()

    def findings(self, is_written: bool) -> Iterator[Finding]:
        """A finding for each thing that is still to do. It is an error only if none was written."""

        def finding(proposal: Proposal, severity: Severity, fix: str) -> Finding:
            rule, node, column = proposal.rule, proposal.node, proposal.column
            message, line = f"{node.name}: {proposal.words}", self._line(proposal, is_written)
            return Finding(rule, severity, message, fix, node.id, column, path=self.path, line=line)

        severity: Severity = "warning" if is_written else "error"
        if not is_written:
            for proposal in self.done:
                yield finding(proposal, severity, "Run `ciguard docs`.")
        for proposal, reason in self.refused:
            yield finding(proposal, severity, f"Do it by hand, since {reason}.")
        for proposal in self.kept:
            yield finding(proposal, "warning", "Edit the entry by hand.")

    def _line(self, proposal: Proposal, is_written: bool) -> int | None:
        """The proposal's line in the file as it is on disk, which is what the user sees."""
        text = self.after if is_written else self.before or ""
        return _parsed(self.path, text).find(proposal.node, proposal.column).line


def updates(
    project: Project, facts: Facts, ids: Set[str], policy: Policy, read: Callable[[str], str | None]
) -> list[FileUpdate]:
    """An update for each file in which these nodes' entries need work. Nothing is written.

    `read` gives a file's text as it is on disk, or None if there is no such file.
    """
    advice = advise(project, facts, ids, policy)
    entry_files = EntryFiles(project)
    by_file = defaultdict(list)
    for node_id in advice:
        node = project.nodes[node_id]
        path = node.yaml_path or entry_files.of(node, may_share=not policy.one_file_per_model(node))
        by_file[path].append(node)
    found = []
    for path, nodes in sorted(by_file.items()):
        before = read(path)
        text = before or _NEW_FILE.format(section=SECTIONS[nodes[0].kind])
        file = PropertyFile(path, text)
        proposals: list[Proposal] = []
        for node in nodes:
            proposals += EntryEditor(project, policy, file, node, advice[node.id]).proposals()
        if not proposals:
            continue
        if nodes[0].yaml_path and path not in project.yaml_files:
            # dbt gives a package's entry to the user's model that replaces the package's own.
            refused = [(proposal, "a third-party package holds it") for proposal in proposals]
            found.append(FileUpdate(path, before, before or "", done=[], kept=[], refused=refused))
        else:
            found.append(_update(file, before, proposals))
    return found


def _update(file: PropertyFile, before: str | None, proposals: list[Proposal]) -> FileUpdate:
    edits = _merged_edits(proposals)
    outcome = apply_edits(file.path, file.bom + file.text, list(edits.values()))
    reasons = {key: outcome.refused.get(index) for index, key in enumerate(edits)}
    done, kept, refused = [], [], []
    for proposal in proposals:
        if proposal.edit is None:
            kept.append(proposal)
        elif reason := reasons[type(proposal.edit), proposal.edit.path]:
            refused.append((proposal, reason))
        else:
            done.append(proposal)
    return FileUpdate(file.path, before, outcome.text, done, kept, refused)


def _merged_edits(proposals: list[Proposal]) -> dict[tuple[type, KeyPath], YamlEdit]:
    """One edit for each kind and path.

    Additions to one list are joined. Of other edits the first counts, since several versions of a
    model may ask for the same one.
    """
    edits: dict[tuple[type, KeyPath], YamlEdit] = {}
    for proposal in proposals:
        edit = proposal.edit
        if edit is None:
            continue
        key = (type(edit), edit.path)
        earlier = edits.get(key)
        if earlier is None:
            edits[key] = edit
        elif isinstance(earlier, Append) and isinstance(edit, Append):
            edits[key] = Append(edit.path, [*earlier.items, *edit.items])
    return edits


def place(path: str | None, line: int | None) -> str:
    return ":".join(str(part) for part in (path, line) if part)


def _to_paste(edit: YamlEdit | None) -> str:
    """The YAML that belongs in the entry or the column that an edit is about."""
    if isinstance(edit, Append):
        return YamlStyle().block(edit.items, indent=4)
    if isinstance(edit, Put):
        # The keys after the path's last index are those inside the entry or the column.
        last_index = max(depth for depth, key in enumerate(edit.path) if isinstance(key, int))
        return YamlStyle().block(nested(edit.path[last_index + 1 :], edit.value), indent=4)
    return ""
