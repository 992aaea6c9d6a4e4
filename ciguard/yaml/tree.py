"""YAML as a tree that knows where each part is written.

PyYAML's own tree replaces an alias with its target and so forgets where the alias stood.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import yaml

from ciguard.model.errors import CiguardError

MAX_DEPTH = 200
MAX_CHARACTERS = 20_000_000
BOM = "\ufeff"
MERGE_KEY = "<<"
LINE_BREAK = re.compile(r"\r\n|\r|\n")
# A list's dash may be preceded by blanks, comments, and the list's own anchor or tag.
_BEFORE_DASH = re.compile(r"(?:\s+|#[^\r\n]*|[&!]\S*)*")
# dbt parses with libyaml, which accepts tabs where PyYAML's own parser does not.
Loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


@dataclass(eq=False)
class Part:
    """One value in a YAML file, and where it is written."""

    kind: Literal["scalar", "sequence", "mapping", "alias"]
    # Offsets in the text. A collection in block style ends where its last child does.
    start: int
    end: int
    value: str = ""
    # A scalar's quote or block indicator; empty for a plain one.
    style: str = ""
    flow: bool = False
    # A mapping's keys and values alternate.
    children: list["Part"] = field(default_factory=list)
    # For an alias, the part that it repeats.
    original: "Part | None" = None
    # An alias elsewhere repeats this part.
    aliased: bool = False

    @property
    def resolved(self) -> "Part":
        """The part that an alias repeats, or else this part itself."""
        return self.original or self

    @property
    def items(self) -> list["Part"]:
        """The items of this list. Any other kind of part has none."""
        if self.resolved.kind != "sequence":
            return []
        return self.resolved.children

    @property
    def pairs(self) -> list[tuple["Part", "Part"]]:
        """The keys and values written in this mapping, without those it merges in."""
        if self.resolved.kind != "mapping":
            return []
        children = self.resolved.children
        return list(zip(children[::2], children[1::2], strict=True))

    @property
    def last_leaf(self) -> "Part":
        """The last value written in this part that is not a collection in block style."""
        part = self
        while part.children and not part.flow:
            part = part.children[-1]
        return part

    def walk(self) -> Iterator["Part"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def pair(self, key: str) -> tuple["Part", "Part"] | None:
        """The key and the value that a loader would give, through aliases and merges."""
        pending = [self]
        seen = set()
        while pending:
            mapping = pending.pop().resolved
            if mapping in seen:
                continue
            seen.add(mapping)
            pairs = mapping.pairs
            # Of two equal keys, the later one counts.
            for written_key, value in reversed(pairs):
                if written_key.resolved.value == key:
                    return written_key, value
            for written_key, value in pairs:
                if written_key.value == MERGE_KEY:
                    merged = value.items or [value]
                    pending.extend(reversed(merged))
        return None

    def get(self, key: str) -> "Part | None":
        pair = self.pair(key)
        return pair[1] if pair else None

    def text(self, key: str) -> str | None:
        """The text of the scalar under a key, or None if the key is missing."""
        value = self.get(key)
        return value.resolved.value if value else None

    def list_at(self, key: str) -> list["Part"]:
        """The items of the list under a key. There are none if the key is missing."""
        value = self.get(key)
        return value.items if value else []


class Document:
    """One YAML file. Offsets refer to `text`, which lacks the file's byte order mark."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.bom = BOM if text.startswith(BOM) else ""
        self.text = text.removeprefix(BOM)
        if len(text) > MAX_CHARACTERS:
            raise CiguardError(
                f"{path} is longer than the {MAX_CHARACTERS:,} characters that ciguard reads.",
                "Split it into smaller files.",
            )
        try:
            self.root = self._parse()
        except yaml.YAMLError as error:
            raise CiguardError(
                f"{path} is not valid YAML: {error}",
                "Indent with spaces, and put a value that holds `: ` or `#` in quotes.",
            ) from error

    @cached_property
    def data(self) -> Any:
        """The file's content as plain data. Its depth was checked when the tree was built."""
        return yaml.load(self.text, Loader)

    def line(self, offset: int) -> int:
        """The number of the line that holds an offset, counted from 1."""
        # The parser's own count takes U+2028 and U+0085 for line breaks; git and editors do not.
        return bisect_right(self._line_starts, offset)

    def line_start(self, offset: int) -> int:
        return self._line_starts[self.line(offset) - 1]

    def next_line(self, offset: int) -> int:
        """The offset at which the line after this offset's line starts."""
        line_break = LINE_BREAK.search(self.text, offset)
        if line_break is None:
            return len(self.text)
        return line_break.end()

    def column(self, offset: int) -> int:
        return offset - self.line_start(offset)

    def dash(self, sequence: Part, index: int) -> int:
        """The offset of the dash of an item in block style."""
        start = sequence.start
        if index:
            start = sequence.children[index - 1].end
        gap = _BEFORE_DASH.match(self.text, start)
        return gap.end() if gap else start

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in LINE_BREAK.finditer(self.text))]

    def _parse(self) -> Part:
        stream = Part("sequence", 0, 0)
        open_parts = [stream]
        anchors: dict[str, Part] = {}
        for event in yaml.parse(self.text, Loader):
            if isinstance(event, yaml.CollectionEndEvent):
                closed = open_parts.pop()
                if closed.flow:
                    _, closed.end = _span(event)
                else:
                    closed.end = closed.children[-1].end
            elif isinstance(event, yaml.NodeEvent):
                part = _part(event, anchors)
                open_parts[-1].children.append(part)
                if isinstance(event, yaml.CollectionStartEvent):
                    open_parts.append(part)
            if len(open_parts) > MAX_DEPTH:
                raise CiguardError(
                    f"{self.path} nests deeper than the {MAX_DEPTH} levels that ciguard reads.",
                    f"Flatten the value at line {self.line(open_parts[-1].start)}.",
                )
        if not stream.children:
            return Part("scalar", 0, 0)
        return stream.children[0]


def _span(event: Any) -> tuple[int, int]:
    return event.start_mark.index, event.end_mark.index


def _part(event: yaml.NodeEvent, anchors: dict[str, Part]) -> Part:
    """The part that a parser's event starts. Its anchor, if it has one, is added to `anchors`."""
    start, end = _span(event)
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise yaml.YAMLError(f"the alias *{event.anchor} has no anchor")
        anchors[event.anchor].aliased = True
        return Part("alias", start, end, original=anchors[event.anchor])
    if isinstance(event, yaml.ScalarEvent):
        part = Part("scalar", start, end, value=event.value, style=event.style or "")
    elif isinstance(event, yaml.MappingStartEvent):
        part = Part("mapping", start, end, flow=bool(event.flow_style))
    else:
        assert isinstance(event, yaml.SequenceStartEvent)
        part = Part("sequence", start, end, flow=bool(event.flow_style))

    if event.anchor:
        anchors[event.anchor] = part
    return part
