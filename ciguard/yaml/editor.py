"""Editing YAML so that all that was not asked to change stays byte for byte the same.

ruamel.yaml writes the whole file anew and yamltrip fails on common styles, so neither passes the
property tests. This splices the text, then checks the result against the data that was asked for.
"""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import yaml

from ciguard.model.errors import CiguardError
from ciguard.yaml.edits import Append, KeyPath, Put, Remove, YamlEdit, edited, nested
from ciguard.yaml.style import YamlStyle, flow, is_collection
from ciguard.yaml.tree import Document, Part

_KEEPS_BLANK_LINES = re.compile(r"(?:[&!]\S*\s+)*[|>]\d?\+")
_BEFORE_VALUE = re.compile(r":(?: +[&!]\S+)*")
_BLANK_BEFORE = re.compile(r"\n[ \t]*\r?\n(?:[ \t]*#.*\n)*\Z")
# A blank line above an item is looked for among this many characters.
_LOOK_BACK = 500
_NULLS = ("", "~", "null", "Null", "NULL")
_UNKNOWN_FORM = "it does not have the form that dbt documents"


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
    splicer = _Splicer(document, edits)
    for index, edit in enumerate(edits):
        try:
            splicer.splices(edit)
        except _UnsafeEdit as reason:
            refused[index] = str(reason)

    # If the other edits go wrong together, halving finds the ones at fault.
    new_text = document.text
    accepted: list[YamlEdit] = []
    safe = [index for index in range(len(edits)) if index not in refused]
    batches = [safe] if safe else []
    while batches:
        batch = batches.pop()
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
                after = Document(before.path, _Splicer(after, batch).edited_text())
        return after.text if after.data == edited(before.data, edits) else None
    except (_UnsafeEdit, CiguardError, yaml.YAMLError, RecursionError):
        return None


class _UnsafeEdit(Exception):
    """The edit could change more than was asked. The message says why."""


class _Splice(NamedTuple):
    """Replaces the characters from `start` up to `end` with `text`."""

    start: int
    end: int
    text: str = ""


class _Level(NamedTuple):
    """A value on the way down a path. The key of a list's item is the list itself."""

    key: Part
    value: Part


class _Splicer:
    """Works out the least text that edits must change. The text must end with a line break."""

    def __init__(self, document: Document, edits: Sequence[YamlEdit]) -> None:
        self._document = document
        self._text = document.text
        self._style = YamlStyle.of(document)
        self._edits = edits
        self._removed = {edit.path for edit in edits if isinstance(edit, Remove)}

    def edited_text(self) -> str:
        splices = []
        # Of two additions at one offset, the one to the inner collection comes first.
        for edit in sorted(self._edits, key=lambda edit: -len(self._descend(edit.path))):
            splices += self.splices(edit)
        pieces = []
        offset = 0
        for splice in sorted(splices, key=lambda splice: splice.start):
            pieces += [self._text[offset : splice.start], splice.text]
            offset = splice.end
        return "".join(pieces) + self._text[offset:]

    def splices(self, edit: YamlEdit) -> list[_Splice]:
        """The splices that make one of the edits. Raises _UnsafeEdit."""
        if isinstance(edit, Put):
            return self._write(edit.path, edit.value, edit.after)
        if isinstance(edit, Append):
            return self._write(edit.path, edit.items, None)
        path = edit.path[:-1]
        key, sequence = self._descend(path)[-1]
        gone = {index for index in range(len(sequence.items)) if (*path, index) in self._removed}
        return list(self._remove(key, sequence, int(edit.path[-1]), gone))

    def _descend(self, path: KeyPath) -> list[_Level]:
        """The root and the levels below it, as far as the path exists."""
        part = self._document.root
        levels = [_Level(part, part)]
        for key in path:
            if isinstance(key, int):
                level = _Level(part, part.items[key])
            else:
                pair = part.pair(key)
                if pair is None:
                    break
                level = _Level(*pair)
                if level.value not in part.children:
                    raise _UnsafeEdit("it comes from a merge key")
            part = level.value
            if part.kind == "alias":
                raise _UnsafeEdit("it comes from an alias")
            if part.aliased:
                raise _UnsafeEdit("an alias repeats it elsewhere")
            levels.append(level)
        return levels

    def _write(self, path: KeyPath, value: object, after: str | None) -> list[_Splice]:
        """Writes a value at a path, inside the mappings of that path that are still missing."""
        levels = self._descend(path)
        key, part = levels[-1]
        missing = path[len(levels) - 1 :]
        value = nested(missing, value)
        if part.children:
            expected_kind = "mapping" if missing else "sequence"
            if part.kind != expected_kind or not is_collection(value):
                raise _UnsafeEdit(_UNKNOWN_FORM)
            return [self._extend(part, value, after)]
        is_root = len(levels) == 1
        if is_root and not part.flow:
            end = len(self._text)
            return [_Splice(end, end, self._style.block(value, 0))]
        if is_collection(value) and part.value not in _NULLS:
            raise _UnsafeEdit(_UNKNOWN_FORM)
        if is_root or levels[-2].value.flow or not is_collection(value):
            return [self._replace_inline(part, value)]
        return self._replace_with_block(key, part, value)

    def _replace_inline(self, part: Part, value: object) -> _Splice:
        """Writes over a scalar or an empty collection, on the same line and in the same quotes."""
        quote = part.style if part.style in ("'", '"') else ""
        text = flow(value, quote)
        if self._text[part.start - 1 : part.start] == ":":
            text = f" {text}"
        return _Splice(part.start, self._content_end(part), text)

    def _replace_with_block(self, key: Part, part: Part, value: object) -> list[_Splice]:
        """Deletes a null or an empty collection, and writes a collection under its key."""
        start = len(self._text[: part.start].rstrip(" "))
        end = self._content_end(part)
        below = self._document.next_line(end)
        indent = self._document.column(key.start) + self._style.indent_under_key(value)
        return [_Splice(start, end), _Splice(below, below, self._style.block(value, indent))]

    def _extend(self, part: Part, value: object, after: str | None) -> _Splice:
        """Adds items to a list or keys to a mapping: after the key `after`, or else at the end."""
        previous = part.children[-1]
        for key, child in part.pairs:
            if key.value == after:
                previous = child
                break
        if part.flow:
            without_brackets = flow(value)[1:-1]
            return _Splice(previous.end, previous.end, f", {without_brackets}")
        if isinstance(value, list):
            dash = self._document.dash(part, len(part.children) - 1)
            indent = self._document.column(dash)
            gap = "" if self._keeps_blank_lines(previous) else self._gap_before(dash)
            text = "".join(gap + self._style.block([item], indent) for item in value)
        else:
            indent = self._document.column(part.children[0].start)
            text = self._style.block(value, indent)
        offset = self._below(previous, indent)
        return _Splice(offset, offset, text)

    def _gap_before(self, dash: int) -> str:
        """A line break if a blank line sets this item apart from the one above, or else nothing."""
        start = self._document.line_start(dash)
        if _BLANK_BEFORE.search(self._text, max(start - _LOOK_BACK, 0), start):
            return self._style.newline
        return ""

    def _remove(self, key: Part, sequence: Part, index: int, gone: Set[int]) -> Iterator[_Splice]:
        """Removes one item of a list. `gone` has the indexes of all items that the list loses."""
        items = sequence.children
        if any(part.aliased for part in items[index].walk()):
            raise _UnsafeEdit("an alias repeats it elsewhere")
        if sequence.flow:
            yield self._remove_inline(sequence, index, gone)
            return
        start = self._document.line_start(self._document.dash(sequence, index))
        yield _Splice(start, self._line_after(items[index]))
        if len(gone) == len(items) and index == 0:
            # dbt refuses a key without a value where it expects a list.
            offset = next(_BEFORE_VALUE.finditer(self._text, key.end)).end()
            yield _Splice(offset, offset, " []")

    def _remove_inline(self, sequence: Part, index: int, gone: Set[int]) -> _Splice:
        """Removes an item with the comma after it or, at the list's end, the comma before it."""
        items = sequence.children
        item = items[index]
        start, end = item.start, item.end
        if any(later not in gone for later in range(index + 1, len(items))):
            end = items[index + 1].start
        else:
            if index:
                start = items[index - 1].end
            if len(gone) == len(items) == index + 1:
                # An empty list may not keep a trailing comma.
                end = sequence.end - 1
        surroundings = self._text[start : item.start] + self._text[item.end : end]
        if "#" in surroundings:
            raise _UnsafeEdit("a comment next to it would be lost")
        return _Splice(start, end)

    def _content_end(self, part: Part) -> int:
        """Where a part's text ends. The parser's own end includes blank lines after a `|` block."""
        leaf = part.last_leaf
        if leaf.style not in ("|", ">"):
            return leaf.end
        if self._keeps_blank_lines(leaf):
            return self._document.line_start(leaf.end) - len(self._style.newline)
        return leaf.start + len(self._text[leaf.start : leaf.end].rstrip(" \r\n"))

    def _keeps_blank_lines(self, part: Part) -> bool:
        """Whether a part ends in a `|+` or `>+` block, whose value includes later blank lines."""
        return bool(_KEEPS_BLANK_LINES.match(self._text, part.last_leaf.start))

    def _line_after(self, part: Part) -> int:
        return self._document.next_line(self._content_end(part))

    def _below(self, part: Part, indent: int) -> int:
        """The start of the line after a part and after the comments that are indented under it."""
        offset = probe = self._line_after(part)
        while probe < len(self._text):
            line = self._text[probe : self._document.next_line(probe)]
            probe += len(line)
            if line.startswith(" " * (indent + 1)) and line.lstrip().startswith("#"):
                offset = probe
            elif line.strip():
                break
        return offset
