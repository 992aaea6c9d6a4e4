"""Gives the reason for each way in which a node's input may differ from the base's."""

from collections.abc import Iterator
from dataclasses import replace

from ciguard.jinja.dependencies import Item, Route
from ciguard.model.project import Node, Project, Relation
from ciguard.model.reasons import Because, Reason
from ciguard.model.report import Edit
from ciguard.model.wording import listing

# Only these values are shown, because others may be long or come from the environment.
_SHOWN_CONFIG = ("materialized", "incremental_strategy", "on_schema_change", "strategy", "severity")
_AS_DONE = {"changed": "changed", "is new": "added", "was removed": "removed"}
_BY_KIND = {
    "code": Because.CODE,
    "last comment": Because.LAST_COMMENT,
    "config": Because.CONFIG,
    "config source": Because.CONFIG_SOURCE,
    "relation": Because.RELATION,
    "rows": Because.ROWS,
    "file": Because.FILE,
    "ref": Because.REF,
    "metric": Because.METRIC,
    "arguments": Because.ARGUMENTS,
    "contract": Because.CONTRACT,
    "property": Because.PROPERTY,
    "graph": Because.GRAPH,
    "setting": Because.SETTING,
    "on-run-start": Because.ON_RUN_START,
    "on-run-start file": Because.ON_RUN_START_FILE,
    "on-run-start ref": Because.ON_RUN_START_REF,
    "plugin file": Because.PLUGIN_FILE,
}


def reason_for(item: Item) -> Reason:
    """The reason that fits any changed input of this kind."""
    return _BY_KIND[item.kind].reason(name=item.name)


def input_changed(item: Item, node: Node, old: Node) -> Reason:
    """The reason for one of a node's own inputs, with the values where they help."""
    if item.kind == "config" and item.name in _SHOWN_CONFIG:
        before, after = old.config.get(item.name, "unset"), node.config.get(item.name, "unset")
        return Because.CONFIG_VALUE.reason(name=item.name, before=before, after=after)
    if item.kind == "relation" and node.relation and old.relation:
        with_database = node.relation.database != old.relation.database
        before, after = _dotted(old.relation, with_database), _dotted(node.relation, with_database)
        return Because.RELATION_MOVED.reason(before=before, after=after)
    if item.kind == "arguments" and node.kind == "unit_test":
        return reason_for(Item("rows"))
    if item == Item("config source", "*"):
        return Because.WHOLE_CONFIG_SOURCE.reason()
    return reason_for(item)


def parents_changed(added: list[str], dropped: list[str], renamed: list[str]) -> Iterator[Reason]:
    if added:
        yield Because.PARENTS_ADDED.reason(names=listing(added))
    if dropped:
        yield Because.PARENTS_DROPPED.reason(names=listing(dropped))
    if renamed:
        yield Because.PARENTS_RENAMED.reason(names=listing(renamed))


def dependency_changed(
    item: Item, verb: str, route: Route, sides: tuple[Project, Project]
) -> Reason:
    """What happened to a macro or a var, as in "var `scale` changed, read by macro `cents`"."""
    name = _label(item, *sides)
    macro = sides[0].macros.get(item.name) or sides[1].macros.get(item.name)
    edit = Edit(
        _AS_DONE.get(verb, "changed the use of"), f"the {name}", macro.path if macro else None
    )
    if not (route.computed or route.reader):
        return replace(Because.SHARED.reason(name=name, verb=verb), edit=edit)
    use = "read" if item.kind == "var" else "called"
    reader = _label(route.reader, *sides) if route.reader else "its code"
    because = Because.SHARED_BY_NAME if route.computed else Because.SHARED_THROUGH
    return replace(because.reason(name=name, verb=verb, use=use, reader=reader), edit=edit)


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
