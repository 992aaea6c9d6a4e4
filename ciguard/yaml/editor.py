"""Editing YAML so that all that was not asked to change stays byte for byte the same.

ruamel.yaml writes the whole file anew and yamltrip fails on common styles, so neither passes the
property tests. This splices the text, then checks the result against the data that was asked for.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from ciguard.model.errors import CiguardError
from ciguard.yaml.edits import Append, Put, Remove, YamlEdit, edited
from ciguard.yaml.splices import Splicer, UnsafeEdit
from ciguard.yaml.style import YamlStyle
from ciguard.yaml.tree import Document


@dataclass(frozen=True)
class EditedYaml:
    text: str
    # Why an edit was left out, by its index in the list of edits.
    refused: dict[int, str]


def apply_edits(path: str, text: str, edits: Sequence[YamlEdit]) -> EditedYaml:
    """Makes those of the edits that are safe, and says why it left out the others."""
    original = Document(path, text)
    document = original
    # The splicer needs a line break at the end. One that is added here is taken off again.
    added_break = ""
    if original.text and not original.text.endswith(("\n", "\r")):
        added_break = YamlStyle.of(original).newline
        document = Document(path, original.text + added_break)

    refused = {}
    splicer = Splicer(document, edits)
    for index, edit in enumerate(edits):
        try:
            splicer.splices(edit)
        except UnsafeEdit as reason:
            refused[index] = str(reason)

    # If the other edits go wrong together, halving finds the ones at fault.
    new_text = document.text
    accepted: list[YamlEdit] = []
    batches = [[index for index in range(len(edits)) if index not in refused]]
    while batches and (batch := batches.pop()):
        trial = accepted + [edits[index] for index in batch]
        if (result := _verified(document, trial)) is not None:
            new_text, accepted = result, trial
        elif len(batch) > 1:
            middle = len(batch) // 2
            batches += [batch[middle:], batch[:middle]]
        else:
            refused[batch[0]] = "the file would then read differently elsewhere"
    return EditedYaml(original.bom + new_text.removesuffix(added_break), refused)


def _verified(before: Document, edits: list[YamlEdit]) -> str | None:
    """The text after the edits, or None if it does not load as the data that they ask for."""
    after = before
    try:
        # The kinds take turns, so that no two splices overlap and indexes hold until the last.
        for kind in (Put, Append, Remove):
            if batch := [edit for edit in edits if isinstance(edit, kind)]:
                after = Document(before.path, Splicer(after, batch).edited_text())
        return after.text if after.data == edited(before.data, edits) else None
    except (UnsafeEdit, CiguardError, yaml.YAMLError, RecursionError):
        return None
