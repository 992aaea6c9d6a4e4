"""How each node of the head differs from what it was in the base, as the reasons of a plan."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from ciguard.canonical.code import Prints
from ciguard.jinja.dependencies import Dependencies, Item, Route
from ciguard.model.project import Node, Project, Relation
from ciguard.model.reasons import Because, Reason
from ciguard.model.report import Edit
from ciguard.model.wording import listing
from ciguard.selection.candidates import candidates, raw_differences
from ciguard.selection.fingerprints import ResolvedInputs
from ciguard.selection.receipt_keys import WrittenInputs
from ciguard.selection.renamed_nodes import Renames

_DEPENDENCY_KINDS = ("macro", "var")
_CONFIGURATION_KINDS = ("config", "config source", "relation", "contract")
_CLOCKS = ("run_started_at", "invocation_id", "modules")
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


class Differences:
    """Compares the resolved inputs of the two sides, and gives the reasons why they differ."""

    def __init__(
        self, head_inputs: ResolvedInputs, base: Project, moved_files: Mapping[str, str]
    ) -> None:
        self.head = head_inputs.project
        self.base = base
        self._head_inputs = head_inputs
        self._base_inputs = ResolvedInputs(base)
        self.head_analyzer = self._head_inputs.analyzer
        self.base_analyzer = self._base_inputs.analyzer
        self.renames = Renames(self.head, base, moved_files)
        # These nodes of the head differ from the base's in some way, which may be inert.
        self.different = raw_differences(self.head, base)

    def old(self, node: Node) -> Node | None:
        """Give the node of the base that this one was, under whatever name."""
        return self.base.nodes.get(self.renames.base_ids.get(node.id, ""))

    def old_name(self, old: Node) -> str:
        """Name a node of the base, with its package if the head has that name in another one."""
        if self._packages_by_name[old.short_name] - {old.package}:
            return f"{old.package}.{old.short_name}"
        return old.name

    def changes(self) -> dict[str, list[Reason]]:
        """Give the ids of the nodes whose own inputs differ, each with the reasons."""
        found = {}
        for node_id in candidates(self.head_analyzer, self.base_analyzer, self.different):
            if why := self._why(self.head.nodes[node_id]):
                found[node_id] = why
        if shared := self.shared_changes:
            for node in self.head.nodes.values():
                if node.kind != "source":
                    found[node.id] = _distinct(found.get(node.id, []) + shared)
        return found

    @cached_property
    def shared_changes(self) -> list[Reason]:
        """The reasons that bear on every node."""
        items = _differing(self._head_inputs.shared, self._base_inputs.shared)
        why = [_reason_for(item) for item in items if item.kind not in _DEPENDENCY_KINDS]
        now = Dependencies.merged(*self.head_analyzer.preparations.values())
        before = Dependencies.merged(*self.base_analyzer.preparations.values())
        changes = self._dependency_changes(self.head.name, items, now, before, explained=bool(why))
        for change in changes:
            why.append(replace(Because.SHARED_BY_ALL.reason(change=change.text), edit=change.edit))
        return why

    def is_edited(self, node: Node, old: Node | None) -> bool:
        """Say whether the node's canonical code differs, apart from config() and renamed refs."""
        if old is None or node.language != old.language:
            return True
        if node.kind == "seed":
            return _file_hashes(node) != _file_hashes(old)
        updated = replace(old, code=self.renames.updated_code(old))
        if node.code in (old.code, updated.code):
            return False
        head_prints = self.head_analyzer.analysis(node).prints
        base_prints = self.base_analyzer.analysis(old).prints
        prints: Prints = "open" if "open" in (head_prints, base_prints) else "closed"
        before = self.base_analyzer.code_of(old, prints)
        before_with_new_names = self.base_analyzer.code_of(updated, prints)
        return self.head_analyzer.code_of(node, prints) not in (before, before_with_new_names)

    def is_reconfigured(self, node: Node) -> bool:
        """Say whether the node is renamed, or has another config, relation or contract."""
        old = self.old(node)
        if old is None:
            return False
        if node.id != old.id:
            return True
        items = _differing(self._head_inputs.of(node), self._base_inputs.of(old))
        if any(item.kind in _CONFIGURATION_KINDS for item in items):
            return True
        # A hook or a materialization acts on the relation, so its macros count as config.
        around_query = set(self.head_analyzer.analysis(node).around_query.routes)
        around_query |= self.base_analyzer.analysis(old).around_query.routes.keys()
        return not around_query.isdisjoint(items)

    def has_other_query(self, node: Node) -> bool:
        """Say whether the node's query differs, or something that goes into it, config aside."""
        old = self.old(node)
        if old is None or self.is_edited(node, old):
            return True
        in_query = set(self.head_analyzer.analysis(node).body.routes)
        in_query |= self.base_analyzer.analysis(old).body.routes.keys()
        for item in _differing(self._head_inputs.of(node), self._base_inputs.of(old)):
            if item.kind in _DEPENDENCY_KINDS:
                if item in in_query:
                    return True
            elif item.kind not in (*_CONFIGURATION_KINDS, "code", "env var"):
                return True
        return False

    def changes_within(self, package: str, new: Dependencies, old: Dependencies) -> list[Reason]:
        """Say how the macros and vars differ that some code depends on in the head and the base."""
        items = _differing(
            self._head_inputs.of_dependencies(package, new),
            self._base_inputs.of_dependencies(package, old),
        )
        return self._dependency_changes(package, items, new, old, explained=False)

    def _why(self, node: Node) -> list[Reason]:
        """List the reasons why the node's result may differ. There are none if it cannot."""
        old = self.old(node)
        if old is None:
            because = Because.ENABLED if node.id in self.base.disabled else Because.NEW
            return [because.reason()]
        items = _differing(self._head_inputs.of(node), self._base_inputs.of(old))
        # Both sides run in one environment, so no change to the repository shows in a variable.
        items = [item for item in items if item.kind != "env var"]
        why = []
        if node.id != old.id:
            why.append(Because.RENAMED.reason(name=self.old_name(old)))
        elif not items or self._only_time_passed(node, old, items):
            return []
        for item in items:
            if item.kind == "parents":
                why += self._parent_changes(node, old)
            elif item.kind not in _DEPENDENCY_KINDS and not self._follows(item, node, old, items):
                why.append(_input_changed(item, node, old))
        now = self.head_analyzer.analysis(node).whole
        before = self.base_analyzer.analysis(old).whole
        why += self._dependency_changes(node.package, items, now, before, explained=bool(why))
        return _distinct(why) or [Because.CODE.reason()]

    def _follows(self, item: Item, node: Node, old: Node, items: list[Item]) -> bool:
        """Say whether this difference only follows from another, and so needs no reason."""
        if item.kind == "code":
            return not self.is_edited(node, old)
        if item.kind == "relation":
            return node.id != old.id or not node.relation or not old.relation
        if item.kind == "config source":
            return Item("config", item.name) in items
        if item.kind == "ref":
            return Item("parents") in items or Item("code") in items
        if item.kind in ("property", "graph", "contract"):
            return item not in self._head_inputs.of(node) or item not in self._base_inputs.of(old)
        return False

    def _parent_changes(self, node: Node, old: Node) -> Iterator[Reason]:
        # These are the base's ids of the old parents, by the ids that they have in the head.
        old_ids = {self.renames.new_ids.get(parent, parent): parent for parent in old.parents}
        added, dropped, renamed = [], [], []
        for parent in node.parents:
            name = self.head.nodes[parent].name
            if parent not in old_ids:
                added.append(name)
            elif old_ids[parent] != parent:
                renamed.append(name)
        for parent, old_id in old_ids.items():
            if parent not in node.parents:
                dropped.append(self.old_name(self.base.nodes[old_id]))
        if added:
            yield Because.PARENTS_ADDED.reason(names=listing(added))
        if dropped:
            yield Because.PARENTS_DROPPED.reason(names=listing(dropped))
        if renamed:
            yield Because.PARENTS_RENAMED.reason(names=listing(renamed))

    @cached_property
    def _packages_by_name(self) -> Mapping[str, set[str]]:
        packages = defaultdict(set)
        for node in self.head.nodes.values():
            packages[node.short_name].add(node.package)
        return packages

    def _dependency_changes(
        self, package: str, items: list[Item], new: Dependencies, old: Dependencies, explained: bool
    ) -> list[Reason]:
        """List a reason for each macro and var among the differing items.

        One that is unchanged, and only came into or went out of use, is named only if nothing
        else explains the difference.
        """
        changed: list[Reason] = []
        rerouted: list[Reason] = []
        for item in items:
            if item.kind not in _DEPENDENCY_KINDS:
                continue
            now = self._head_inputs.of_item(package, item)
            before = self._base_inputs.of_item(package, item)
            route = new.routes.get(item) or old.routes[item]
            if now == before:
                verb = "is now used" if item in new.routes else "is no longer used"
                rerouted.append(self._dependency_changed(item, verb, route))
            else:
                changed.append(self._dependency_changed(item, _verb(now, before), route))
        return changed if changed or explained else rerouted

    def _dependency_changed(self, item: Item, verb: str, route: Route) -> Reason:
        """What happened to a macro or a var, as in "var `scale` changed, read by macro `cents`"."""
        name = self._label(item)
        macro = self.head.macros.get(item.name) or self.base.macros.get(item.name)
        done = _AS_DONE.get(verb, "changed the use of")
        edit = Edit(done, f"the {name}", macro.path if macro else None)
        if not (route.computed or route.reader):
            return replace(Because.SHARED.reason(name=name, verb=verb), edit=edit)
        use = "read" if item.kind == "var" else "called"
        reader = self._label(route.reader) if route.reader else "its code"
        because = Because.SHARED_BY_NAME if route.computed else Because.SHARED_THROUGH
        return replace(because.reason(name=name, verb=verb, use=use, reader=reader), edit=edit)

    def _label(self, item: Item) -> str:
        """Name a macro or a var as its user knows it."""
        if item.kind == "var":
            return f"var `{item.name}`"
        project = self.head if item.name in self.head.macros else self.base
        macro = project.macros[item.name]
        if macro.name.startswith("materialization_"):
            name = macro.name.removeprefix("materialization_").rpartition("_")[0]
            return f"materialization `{name}`"
        if macro.package == project.name:
            return f"macro `{macro.name}`"
        return f"macro `{macro.package}.{macro.name}`"

    def _only_time_passed(self, node: Node, old: Node, items: list[Item]) -> bool:
        """Say whether the node differs only because its config or its name is made from the clock.

        Such a node differs between any two parses of the same text, so its text is compared.
        """
        analyzer = self.head_analyzer
        found = Dependencies.merged(analyzer.analysis(node).whole, analyzer.naming)
        if not any(map(found.taken_from, _CLOCKS)):
            return False
        if node.files != old.files or any(item.kind in ("parents", "ref") for item in items):
            return False
        head, base = self._as_written
        return head.of(node) == base.of(old)

    @cached_property
    def _as_written(self) -> tuple[WrittenInputs, WrittenInputs]:
        return WrittenInputs(self.head), WrittenInputs(self.base)


def _differing(new: Mapping[Item, str], old: Mapping[Item, str]) -> list[Item]:
    return sorted(item for item in new.keys() | old.keys() if new.get(item) != old.get(item))


def _distinct(found: list[Reason]) -> list[Reason]:
    return list(dict.fromkeys(found))


def _verb(head_digest: str, base_digest: str) -> str:
    """Say what happened to a macro or a var. Its digest is empty on a side that lacks it."""
    if not head_digest:
        return "was removed"
    if not base_digest:
        return "is new"
    return "changed"


def _file_hashes(node: Node) -> list[str]:
    return [file.exact for file in node.files.values()]


def _reason_for(item: Item) -> Reason:
    """The reason that fits any changed input of this kind."""
    return _BY_KIND[item.kind].reason(name=item.name)


def _input_changed(item: Item, node: Node, old: Node) -> Reason:
    """The reason for one of a node's own inputs, with the values where they help."""
    if item.kind == "config" and item.name in _SHOWN_CONFIG:
        before, after = old.config.get(item.name, "unset"), node.config.get(item.name, "unset")
        return Because.CONFIG_VALUE.reason(name=item.name, before=before, after=after)
    if item.kind == "relation" and node.relation and old.relation:
        with_database = node.relation.database != old.relation.database
        before, after = _dotted(old.relation, with_database), _dotted(node.relation, with_database)
        return Because.RELATION_MOVED.reason(before=before, after=after)
    if item.kind == "arguments" and node.kind == "unit_test":
        return Because.ROWS.reason()
    if item == Item("config source", "*"):
        return Because.WHOLE_CONFIG_SOURCE.reason()
    return _reason_for(item)


def _dotted(relation: Relation, with_database: bool) -> str:
    database = relation.database if with_database else None
    return ".".join(filter(None, (database, relation.schema, relation.identifier)))
