"""The affected nodes as a Mermaid flowchart, small enough to read in a comment."""

import re

from ciguard.reports.escaping import one_line, shorten
from ciguard.reports.vertices import DIFFERS, Vertex, by_urgency

MOST_NODES = 30
# GitHub draws no chart with more than 500 edges.
MOST_EDGES = 150
# Each style sets its own text colour, so it reads the same on a light and a dark page.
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
    "reused": _GREEN,
    "planned": _BLUE,
    "reviewed": _BLUE,
    "parent": _GREY,
    "differs": "fill:#eedcff,stroke:#8250df,color:#3e1f79",
    "reshaped": _BLUE,
    "new": _BLUE,
    "identical": _GREEN,
    "spared": _GREY,
    "uncompared": f"{_GREY},stroke-dasharray:4 3",
}
# This matches all but letters, digits, and a `_` or `.` between two of them.
_SPECIAL = re.compile(r"[^\w.]|(?<![^\W_])[_.]|[_.](?![^\W_])")


def most_telling(graph: list[Vertex]) -> list[Vertex]:
    """Choose what went wrong or changed, then the nodes nearest to it. Parents come first."""
    chosen = {}
    for vertex in by_urgency(graph):
        if vertex.findings or vertex.node.changed or vertex.data_state == DIFFERS:
            chosen[vertex.index] = vertex
    for vertex in sorted(graph, key=lambda vertex: vertex.node.action != "build"):
        chosen.setdefault(vertex.index, vertex)
    shown = list(chosen.values())[:MOST_NODES]
    return sorted(shown, key=lambda vertex: vertex.index)


def flowchart(shown: list[Vertex]) -> str:
    indexes = {vertex.index for vertex in shown}
    boxes = []
    edges = []
    classes = {}
    outlines = []
    for vertex in shown:
        state = vertex.state
        boxes.append(f'n{vertex.index}["{state.mark} {_label(vertex)}"]:::{state.name}')
        for parent in vertex.parents:
            if parent in indexes:
                edges.append(f"n{parent} --> n{vertex.index}")
        classes[state] = f"classDef {state.name} {_STYLES[state.name]}"
        if vertex.node.changed:
            outlines.append(f"style n{vertex.index} stroke-width:3px")
    return "\n  ".join(["flowchart LR", *boxes, *edges[:MOST_EDGES], *classes.values(), *outlines])


def _label(vertex: Vertex) -> str:
    name = shorten(one_line(vertex.node.name), 60)
    return _SPECIAL.sub(lambda match: f"#{ord(match[0])};", name)
