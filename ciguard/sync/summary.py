"""What `ciguard docs` says about its updates."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import unified_diff

from ciguard.model.project import Project
from ciguard.model.report import Finding, Severity, Unchecked
from ciguard.model.wording import listing
from ciguard.sync.entry_edits import Proposal
from ciguard.sync.updates import FileUpdate
from ciguard.yaml.edits import Append, Put, YamlEdit, nested
from ciguard.yaml.positions import PropertyFile
from ciguard.yaml.style import YamlStyle


def written(updates: Sequence[FileUpdate]) -> Iterator[str]:
    """The lines that say which files were written, and what was done for each node."""
    for update in updates:
        if not update.done:
            continue
        verb = "Created" if update.before is None else "Updated"
        yield f"{verb} {update.path}"
        by_node = defaultdict(list)
        for proposal in update.done:
            by_node[proposal.node.name].append(proposal.words)
        for name, words in by_node.items():
            yield f"  {name}: {'; '.join(dict.fromkeys(words))}"


def diff(updates: Sequence[FileUpdate]) -> Iterator[str]:
    """The lines of a diff of the updates, in the form that `git apply` reads."""
    for update in updates:
        if not update.done:
            continue
        source = "/dev/null" if update.before is None else f"a/{update.path}"
        before, after = _lines(update.before or ""), _lines(update.after)
        for line in unified_diff(before, after, source, f"b/{update.path}"):
            yield line.removesuffix("\n")
            if not line.endswith("\n"):
                yield "\\ No newline at end of file"


def left_over(updates: Sequence[FileUpdate], is_written: bool) -> Iterator[str]:
    """The lines that say what a person has to do, with YAML to paste where an edit was refused."""
    for update in updates:
        if not (update.kept or update.refused):
            continue
        file = _file_now(update, is_written)
        for proposal in update.kept:
            yield f"{_heading(file, proposal)}: {proposal.words}"
        for proposal, reason in update.refused:
            yield f"{_heading(file, proposal)}: {proposal.words} by hand, since {reason}."
            yield from _to_paste(proposal.edit).splitlines()


def unseen(
    project: Project, failures: Sequence[Finding], unchecked: Sequence[Unchecked]
) -> Iterator[str]:
    """The lines that name the nodes whose columns could not be had, and say why."""
    for failure in failures:
        yield f"{_joined(failure.path, failure.line)}  {failure.rule}: {failure.message}"
    names_by_reason = defaultdict(list)
    for gap in unchecked:
        node = project.nodes.get(gap.node or "")
        if node and gap.check in ("columns", "build"):
            names_by_reason[gap.reason].append(node.name)
    for reason, names in names_by_reason.items():
        yield f"Not looked at: {listing(names)} ({reason})"


def findings(updates: Sequence[FileUpdate], is_written: bool) -> Iterator[Finding]:
    """A finding for each thing that is still to do. It is an error only if nothing was written."""
    severity: Severity = "warning" if is_written else "error"
    for update in updates:
        file = _file_now(update, is_written)
        if not is_written:
            for proposal in update.done:
                yield _finding(file, proposal, severity, "Run `ciguard docs`.")
        for proposal, reason in update.refused:
            yield _finding(file, proposal, severity, f"Do it by hand, since {reason}.")
        for proposal in update.kept:
            yield _finding(file, proposal, "warning", "Edit the entry by hand.")


def _finding(file: PropertyFile, proposal: Proposal, severity: Severity, fix: str) -> Finding:
    return Finding(
        proposal.rule,
        severity,
        f"{proposal.node.name}: {proposal.words}",
        fix,
        node=proposal.node.id,
        column=proposal.column,
        path=file.path,
        line=file.find(proposal.node, proposal.column).line,
    )


def _file_now(update: FileUpdate, is_written: bool) -> PropertyFile:
    """The file as it is on disk, so that line numbers match what the user sees."""
    if is_written:
        return PropertyFile(update.path, update.after)
    return PropertyFile(update.path, update.before or "")


def _joined(path: str | None, line: int | None) -> str:
    return ":".join(str(part) for part in (path, line) if part)


def _lines(text: str) -> list[str]:
    """A text's lines with their endings. As in git, only a line feed ends a line."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _heading(file: PropertyFile, proposal: Proposal) -> str:
    """The file, the line and the node that a proposal is about."""
    line = file.find(proposal.node, proposal.column).line
    return f"{_joined(file.path, line)}  {proposal.node.name}"


def _to_paste(edit: YamlEdit | None) -> str:
    """The YAML that belongs in the entry or the column that an edit is about."""
    if isinstance(edit, Append):
        return YamlStyle().block(edit.items, indent=4)
    if isinstance(edit, Put):
        # The keys after the path's last index are those inside the entry or the column.
        last_index = max(depth for depth, key in enumerate(edit.path) if isinstance(key, int))
        return YamlStyle().block(nested(edit.path[last_index + 1 :], edit.value), indent=4)
    return ""
