"""The rules' own documentation, for `ciguard rules` and for docs/reference/rules.md."""

import re
import sys
from pathlib import Path
from textwrap import indent

from ciguard.rules.catalog import RULES
from ciguard.rules.declaration import Rule

_TABLE_ROWS = re.compile(r"(?:^\| \[`.*\n)+", re.MULTILINE)
_HEADING = "\n## The rules\n"


def default_of(rule: Rule) -> str:
    """The severity that a rule has when ciguard.yml does not name it."""
    return "off" if rule.convention else rule.severity or "varies"


def explain(rule: Rule) -> str:
    """A rule's documentation, as Markdown that also reads well as plain text."""
    notes = [f"Default: {default_of(rule)}."]
    if rule.always:
        notes.append("It always counts.")
    if not rule.waivable:
        notes.append("It cannot be waived.")
    if rule.is_plugin:
        notes.append(f"It is the team's own, from {rule.place}.")
    paragraphs = [rule.explanation, " ".join(notes)]
    if rule.convention or rule.options:
        purpose = "To turn it on" if rule.convention else "To set its options"
        paragraphs.append(f"{purpose}:\n\n{indent(example_setting(rule), '    ')}")
    return "\n\n".join(paragraphs)


def example_setting(rule: Rule) -> str:
    """The lines of ciguard.yml that name a rule, with an example of each of its options."""
    if not rule.options:
        return f"rules:\n  {rule.name}: error"
    lines = ["rules:", f"  {rule.name}:"]
    for name, option in rule.options.items():
        lines.append(f"    {name}: {option.example}")
    return "\n".join(lines)


def renewed(page: str) -> str:
    """The text of rules.md, with its table and the rules' sections written anew."""
    rows, sections = [], []
    for rule in RULES.values():
        rows.append(f"| [`{rule.name}`](#{rule.name}) | {default_of(rule)} | {rule.summary} |\n")
        sections.append(f"\n### {rule.name}\n\n{explain(rule)}\n")
    guide, _ = page.split(_HEADING)
    opening, middle = _TABLE_ROWS.split(guide)
    return "".join([opening, *rows, middle, _HEADING, *sections])


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_bytes(renewed(file.read_text("utf-8")).encode())
