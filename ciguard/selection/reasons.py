"""Says in words how one of a node's inputs differs from the base's."""

from collections.abc import Iterable

from ciguard.jinja.dependencies import Item, Route
from ciguard.model.project import Node, Project, Relation

_MAX_NAMES = 3
# Only these values are shown, because others may be long or come from the environment.
_SHOWN_CONFIG = ("materialized", "incremental_strategy", "on_schema_change", "strategy", "severity")
_PHRASES = {
    "code": "its code changed",
    "last comment": "a comment ends its last line, which its materialization continues",
    "config source": "the Jinja that sets config `{}` changed",
    "rows": "its rows changed",
    "file": "data file {} changed",
    "ref": "its ref to {} now means another node",
    "metric": "what it reads of metric `{}` changed",
    "arguments": "its arguments changed",
    "contract": "its contract changed",
    "property": "its `{}` changed, which is read when it is built",
    "graph": "it reads `graph`, and the project's metadata changed",
    "setting": "`{}` changed in dbt_project.yml, which bears on every node",
    "on-run-start": "`on-run-start` of {} changed, which runs before every node",
    "on-run-start file": "data file {} changed, which `on-run-start` reads before every node",
    "on-run-start ref": "the ref to {} in `on-run-start` now means another node",
    "plugin file": "{} changed, part of a DuckDB plugin that sets up every connection",
}


def listing(names: Iterable[str]) -> str:
    """Join names in sorted order, as `a`, `a and b`, or `a, b, c and 4 more`."""
    ordered = sorted(set(names))
    if len(ordered) > _MAX_NAMES + 1:
        ordered = [*ordered[:_MAX_NAMES], f"{len(ordered) - _MAX_NAMES} more"]
    *first, last = ordered
    if not first:
        return last
    return f"{', '.join(first)} and {last}"


def phrase_for(item: Item) -> str:
    """Say that an input changed, in the words that fit any input of its kind."""
    return _PHRASES[item.kind].format(item.name)


def input_changed(item: Item, node: Node, old: Node) -> str:
    """Say that one of a node's own inputs changed, with the values where they help."""
    if item.kind == "config":
        phrase = f"config `{item.name}` changed"
        if item.name in _SHOWN_CONFIG:
            before = old.config.get(item.name, "unset")
            after = node.config.get(item.name, "unset")
            phrase += f" from {before} to {after}"
        return phrase
    if item.kind == "relation":
        return _relation_changed(node, old)
    if item.kind == "arguments" and node.kind == "unit_test":
        return _PHRASES["rows"]
    if item == Item("config source", "*"):
        return "the Jinja that sets its config changed"
    return phrase_for(item)


def parents_changed(added: list[str], dropped: list[str], renamed: list[str]) -> list[str]:
    phrases = []
    if added:
        phrases.append(f"now reads {listing(added)}")
    if dropped:
        phrases.append(f"no longer reads {listing(dropped)}")
    if renamed:
        phrases.append(f"reads renamed {listing(renamed)}")
    return phrases


def dependency_changed(item: Item, verb: str, route: Route, sides: tuple[Project, Project]) -> str:
    """Say what happened to a macro or a var, as in "var `scale` changed, read by macro `cents`"."""
    phrase = f"{_label(item, *sides)} {verb}"
    use = "read" if item.kind == "var" else "called"
    reader = "its code"
    if route.reader:
        reader = _label(route.reader, *sides)
    if route.computed:
        return f"{phrase}, and may be {use} by a name that {reader} computes"
    if route.reader:
        return f"{phrase}, {use} by {reader}"
    return phrase


def _relation_changed(node: Node, old: Node) -> str:
    if node.relation is None or old.relation is None:
        return "its relation changed"
    with_database = node.relation.database != old.relation.database
    before = _dotted(old.relation, with_database)
    after = _dotted(node.relation, with_database)
    return f"its relation changed from {before} to {after}"


def _dotted(relation: Relation, with_database: bool) -> str:
    parts: list[str | None] = [relation.schema, relation.identifier]
    if with_database:
        parts.insert(0, relation.database)
    return ".".join(filter(None, parts))


def _label(item: Item, head: Project, base: Project) -> str:
    """Name a macro or a var as its user knows it."""
    if item.kind == "var":
        return f"var `{item.name}`"
    project = head if item.name in head.macros else base
    macro = project.macros[item.name]
    if macro.name.startswith("materialization_"):
        name = macro.name.removeprefix("materialization_").rpartition("_")[0]
        return f"materialization `{name}`"
    if macro.package == project.name:
        return f"macro `{macro.name}`"
    return f"macro `{macro.package}.{macro.name}`"
