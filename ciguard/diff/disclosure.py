"""Which of a node's values a report may show."""

import re
from collections.abc import Iterable, Set
from dataclasses import dataclass

from ciguard.jinja.definitions import Definitions
from ciguard.jinja.parsing import strings_in
from ciguard.jinja.text import spans
from ciguard.model.project import Node, Project

# What holds for fewer rows would come close to telling one of them.
MIN_ROWS = 10
# A longer text is a description or a query, and no category.
_LONGEST_LITERAL = 100
_QUOTED = re.compile(r"""(['"])(.*)\1""")


@dataclass(frozen=True)
class Disclosure:
    """It is for the columns that are not sensitive. Nothing shows a value of any other."""

    # The columns whose values may all be shown.
    columns: Set[str] = frozenset()
    # The values that may be shown in any column.
    literals: Set[str] = frozenset()
    min_rows: int = MIN_ROWS

    def allows(self, column: str, value: str | None) -> bool:
        return value is None or column in self.columns or value in self.literals


def written_literals(project: Project, node: Node) -> set[str]:
    """The whole strings in the text of a node, its macros and its YAML entry."""
    code = Definitions(project.user_macros).joined_with(node.code)
    found = set(strings_in(node.entry, with_keys=False))
    found.update(_unquoted(code[span] for span in spans(code, project.adapter, "string")))
    for text in _unquoted(code[span] for span in spans(code, project.adapter, "tag string")):
        # A macro's argument may be a string of SQL's, as in `"'coupon'"`.
        found.update([text, *_unquoted([text])])
    return {text for text in found if len(text) <= _LONGEST_LITERAL and text.isprintable()}


def _unquoted(strings: Iterable[str]) -> list[str]:
    matches = filter(None, map(_QUOTED.fullmatch, strings))
    return [match[2].replace(match[1] * 2, match[1]) for match in matches]
