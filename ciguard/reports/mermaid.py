"""The affected nodes as a Mermaid flowchart, small enough to read in a comment."""

import re

from ciguard.reports.escaping import one_line, shorten
from ciguard.reports.graph import Vertex, by_urgency

MOST_NODES = 30
# GitHub draws no chart with more than 500.
MOST_EDGES = 150
# Each sets its own text colour, so it reads the same on a light and a dark page.
_GREEN = "fill:#dcf5e3,stroke:#1a7f37,color:#0f3d1d"
_GREY = "fill:#eef0f3,stroke:#8c959f,color:#424a53"
_BLUE = "fill:#ddeeff,stroke:#0969da,color:#0a3069"
_STYLES = {
    "failed": "fill:#cf222e,stroke:#82071e,color:#ffffff",
    "errors": "fill:#ffe4e2,stroke:#cf222e,color:#82071e",
    "warnings": "fill:#fff3c4,stroke:#9a6700,color:#4d2d00",
    "skipped": f"{_GREY},stroke-dasharray:4 3",
    "passed": _GREEN,
    "recorded": _GREEN,
    "planned": _BLUE,
    "reviewed": _BLUE,
    "parent": _GREY,
}
# All but letters, digits, and a `_` or `.` between two of them.
_SPECIAL = re.compile(r"[^\w.]|(?<![^\W_])[_.]|[_.](?![^\W_])")


def most_telling(graph: list[Vertex]) -> list[Vertex]:
    """What went wrong or changed, then the nodes nearest to the change. Parents come first."""
    urgent = [each for each in by_urgency(graph) if each.findings or each.node.changed]
    nearest = sorted(graph, key=lambda each: each.node.action != "build")
    chosen = list({each.index: each for each in (*urgent, *nearest)}.values())[:MOST_NODES]
    return sorted(chosen, key=lambda each: each.index)


def flowchart(shown: list[Vertex]) -> str:
    indexes = {each.index for each in shown}
    edges = [
        f"n{parent} --> n{each.index}"
        for each in shown
        for parent in each.parents
        if parent in indexes
    ]
    states = dict.fromkeys(each.state.name for each in shown)
    rows = [
        *(
            f'n{each.index}["{each.state.mark} {_label(each)}"]:::{each.state.name}'
            for each in shown
        ),
        *edges[:MOST_EDGES],
        *(f"classDef {state} {_STYLES[state]}" for state in states),
        *(f"style n{each.index} stroke-width:3px" for each in shown if each.node.changed),
    ]
    return "\n  ".join(["flowchart LR", *rows])


def _label(vertex: Vertex) -> str:
    name = shorten(one_line(vertex.node.name), 60)
    return _SPECIAL.sub(lambda match: f"#{ord(match[0])};", name)
