"""Making the YAML match the real columns: the new text of each file, and what is left to do."""

from collections import defaultdict
from collections.abc import Callable, Set
from dataclasses import dataclass

from ciguard.model.facts import Facts
from ciguard.model.project import Project
from ciguard.sync.advice import advise
from ciguard.sync.entry_edits import EntryEditor, Proposal
from ciguard.sync.entry_places import EntryFiles
from ciguard.sync.policy import Policy
from ciguard.yaml.editor import apply_edits
from ciguard.yaml.edits import Append, KeyPath, YamlEdit
from ciguard.yaml.positions import SECTIONS, PropertyFile

_NEW_FILE = "version: 2\n\n{section}:\n"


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
