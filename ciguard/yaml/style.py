"""Writing new YAML in the manner of the file that it goes into."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import yaml

from ciguard.yaml.tree import LINE_BREAK, Document

_PLAIN = re.compile(r"\w([\w .()/'-]*[\w.)])?")
_UNWRAPPED = 2**30


@dataclass(frozen=True)
class YamlStyle:
    newline: str = "\n"
    # How far a list's dashes stand to the right of its key.
    list_indent: int = 2

    @classmethod
    def of(cls, document: Document) -> "YamlStyle":
        """The style of a document's first line break and of its first list in block style."""
        line_break = LINE_BREAK.search(document.text)
        newline = line_break[0] if line_break else "\n"
        for key, value in document.root.pairs:
            if value.kind == "sequence" and not value.flow:
                dash_column = document.column(document.dash(value, 0))
                return cls(newline, dash_column - document.column(key.start))
        return cls(newline)

    def block(self, value: object, indent: int) -> str:
        """Writes a mapping or a list as whole lines."""
        return "".join(line + self.newline for line in _indented(self._lines(value), indent))

    def indent_under_key(self, collection: object) -> int:
        """How far a mapping or a list stands to the right of its key."""
        return self.list_indent if isinstance(collection, list) else 2

    def _lines(self, value: object) -> Iterator[str]:
        if not is_collection(value):
            yield flow(value)
        elif isinstance(value, list):
            for item in value:
                first, *others = self._lines(item)
                yield from [f"- {first}", *_indented(others, 2)]
        elif isinstance(value, Mapping):
            for key, child in value.items():
                yield from self._pair(flow(key), child)

    def _pair(self, key: str, value: object) -> list[str]:
        if is_collection(value):
            return [f"{key}:", *_indented(self._lines(value), self.indent_under_key(value))]
        if isinstance(value, str) and _suits_literal(value):
            return [f"{key}: |-", *_indented(value.split("\n"), 2)]
        return [f"{key}: {flow(value)}"]


def is_collection(value: object) -> bool:
    """Whether a value is a mapping or a list with content. An empty one has no block form."""
    return isinstance(value, Mapping | list) and bool(value)


def flow(value: object, quote: str = "") -> str:
    """Writes a value on one line. A string is put in `quote` if that kind of quote can hold it."""
    if isinstance(value, Mapping):
        pairs = [f"{flow(key)}: {flow(child)}" for key, child in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if not isinstance(value, str):
        return yaml.safe_dump([value], default_flow_style=True, width=_UNWRAPPED).strip()[1:-1]
    if not quote and _PLAIN.fullmatch(value) and _is_read_as_text(value):
        return value
    single = value.isprintable() and (quote == "'" or '"' in value)
    style = "'" if single else '"'
    return yaml.safe_dump(value, default_style=style, width=_UNWRAPPED, allow_unicode=True).strip()


def _is_read_as_text(plain: str) -> bool:
    """Whether YAML takes this for a string without quotes. It does not for `no` or `2024`."""
    resolvers = yaml.SafeLoader.yaml_implicit_resolvers.get(plain[0], [])
    return not any(pattern.match(plain) for _, pattern in resolvers)


def _suits_literal(text: str) -> bool:
    """Whether a text has several lines, and a `|-` block can hold it exactly."""
    return "\n" in text and text == text.strip() and text.replace("\n", "").isprintable()


def _indented(lines: Iterable[str], indent: int) -> list[str]:
    return [" " * indent + line if line else "" for line in lines]
