"""Finds the line of a source file that an error is about."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher, get_close_matches

from ciguard.jinja.text import blanked

# The file may be YAML or Python too, so only the comments that all dialects share are skipped.
_ANY_ADAPTER = ""
_SQL_LINE = re.compile(r"LINE (\d+):(.*)|at \[(\d+):\d+\]|\bline (\d+),? (?:at )?pos", re.I)
_TEMPLATE_LINE = re.compile(r"\bline (\d+)(?:\n +(\S.*))?")
_INVALID_ENTRY = re.compile(r"config given in .* @ \w+: \{.*?'name': '([^']+)'")
_FRAME = re.compile(r'File ".*", line (\d+), in .*\n\s*(\S.*)')
_MISSING_NODE = re.compile(r"depends on a \w+ named '([^']+)'")
_BIGQUERY_NAME = re.compile(
    r"(?:Access Denied|Not found): (?:Table|Dataset|Project) ([\w-]+(?:[:.][\w-]+)*)"
)
_QUOTED = re.compile(r"""(?<!\w)["'`]([^"'`\n]+)["'`]|(?:name:?|column) ([\w.]+)""")


def failing_line(message: str, statement: str) -> int | None:
    """Give the index of the statement's line that the warehouse's message points at."""
    match = _SQL_LINE.search(message)
    if not match:
        return None
    lines = statement.split("\n")
    index = int(match[1] or match[3] or match[4]) - 1
    excerpt = (match[2] or "").strip().removeprefix("...").removesuffix("...").strip()
    # DuckDB counts from the failing statement's start, which may not be the text's.
    holding = [number for number, line in enumerate(lines) if excerpt in line]
    return min(holding, key=lambda number: (number < index, abs(number - index)), default=None)


def source_line(statement: str, index: int, source: str) -> int | None:
    """Give the number of the template's line that was rendered into this line of the statement."""
    sent = _filled_lines(statement)
    written = _filled_lines(source)
    if index not in sent or not written:
        return None
    position = list(sent).index(index)
    indexes = list(written)
    matcher = SequenceMatcher(None, list(sent.values()), list(written.values()), autojunk=False)

    def likeness(candidate: int) -> float:
        return SequenceMatcher(None, sent[index], written[candidate]).ratio()

    for tag, sent_start, sent_end, written_start, written_end in matcher.get_opcodes():
        if sent_end <= position:
            continue
        if tag == "equal":
            return indexes[written_start + position - sent_start] + 1
        if written_start == written_end:
            # Rendering added the line, so the template's next line is the nearest.
            return indexes[min(written_start, len(indexes) - 1)] + 1
        return max(indexes[written_start:written_end], key=likeness) + 1
    return None


def line_like(text: str, source: str) -> int | None:
    """Give the number of the first line that is most like this text, if any is close."""
    numbers: dict[str, int] = {}
    for index, line in _filled_lines(source).items():
        numbers.setdefault(line, index + 1)
    closest = get_close_matches(text.strip(), numbers, n=1)
    if not closest:
        return None
    return numbers[closest[0]]


def _filled_lines(text: str) -> dict[int, str]:
    """Give the lines that are not blank, by index.

    Jinja leaves many blank ones, which would all match each other.
    """
    return {index: line.strip() for index, line in enumerate(text.split("\n")) if line.strip()}


def line_in_template(message: str, source: str, is_yaml: bool = False) -> int | None:
    """Give the line that dbt names, or else the first that holds a name quoted in the message."""
    lines = source.split("\n")
    if is_yaml and (entry := _INVALID_ENTRY.search(message)):
        name = re.compile(rf"""\bname["']?:\s*["']?{re.escape(entry[1])}(?![\w.])""")
        return _first_match(name, lines)
    match = _TEMPLATE_LINE.search(message)
    if not match:
        return line_naming(message, source)
    number = int(match[1])
    if is_yaml and "Syntax error near line" in message:
        return min(number, len(lines))
    # dbt counts within the stripped file or within one block, and shows that line.
    excerpt = (match[2] or "").strip()
    holding = [index + 1 for index, line in enumerate(lines) if excerpt in line]
    if excerpt and holding:
        return _first_from(number, holding)
    leading_space = source.removesuffix(source.lstrip())
    return min(number + leading_space.count("\n"), len(lines))


def line_in_traceback(message: str, source: str) -> int | None:
    """Give the line of the innermost frame that is in a Python model's own code.

    dbt runs a copy without leading blank lines, so the frame's number alone is not enough.
    """
    lines = [line.strip() for line in source.split("\n")]
    for number, code in reversed(_FRAME.findall(message)):
        holding = [index + 1 for index, line in enumerate(lines) if line == code.strip()]
        if holding:
            return _first_from(int(number), holding)
    return None


def line_calling(macros: Iterable[str], source: str) -> int | None:
    """Give the line that calls the first of these macros that the source calls at all."""
    for macro in macros:
        if call := re.search(rf"(?<!\w){macro}\s*\(", source):
            return source.count("\n", 0, call.start()) + 1
    return None


def line_naming(message: str, source: str) -> int | None:
    """Give the first line that holds, outside a comment, a name that the message quotes."""
    lines = blanked(source, _ANY_ADAPTER, "comment").split("\n")
    for pattern in _name_patterns(message):
        if number := _first_match(pattern, lines):
            return number
    return None


def _name_patterns(message: str) -> Iterator[re.Pattern[str]]:
    """Yield a pattern for each name in the message, the most telling first."""
    if missing := _MISSING_NODE.search(message):
        node_name = missing[1].rpartition(".")[2]
        yield re.compile(rf"""['"]{re.escape(node_name)}['"]""")
    if named := _BIGQUERY_NAME.search(message):
        parts = [re.escape(part) for part in re.split("[:.]", named[1])]
        # The code may spell out the whole name, or only its end, as in a call of `source`.
        for spelling in ("`?[.:]`?".join(parts), parts[-1]):
            yield re.compile(rf"(?<![\w-]){spelling}(?![\w-])")
    for quoted, bare in _QUOTED.findall(message):
        name = quoted or bare
        for word in (name, name.rpartition(".")[2]):
            if word:
                yield re.compile(rf"(?<!\w){re.escape(word)}(?!\w)", re.IGNORECASE)


def _first_match(pattern: re.Pattern[str], lines: list[str]) -> int | None:
    for number, line in enumerate(lines, 1):
        if pattern.search(line):
            return number
    return None


def _first_from(start: int, numbers: list[int]) -> int:
    """Give the first line number that is not before `start`, or else the first of all."""
    for number in numbers:
        if number >= start:
            return number
    return numbers[0]
