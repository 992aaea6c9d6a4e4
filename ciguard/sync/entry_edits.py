"""The edits that make one node's YAML entry match its columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from ciguard.model.dialects import column_key
from ciguard.model.facts import BuiltColumn
from ciguard.model.project import Column, Node, Project
from ciguard.sql.type_families import types_disagree
from ciguard.sync.advice import Advice, Policy, as_template
from ciguard.yaml.edits import Append, KeyPath, Put, Remove, YamlEdit, nested, value_at
from ciguard.yaml.positions import SECTIONS, EntryLines, ListItem, PropertyFile
from ciguard.yaml.tree import Part

_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_COMMENT = re.compile(r"(?:^|\s)#")
# From this version on, dbt wants a column's meta under `config:`.
_META_UNDER_CONFIG = (1, 10)


@dataclass(frozen=True)
class Proposal:
    """One thing to do to a node's entry. If it has no edit, it is left to a person."""

    node: Node
    # The rule whose finding this mends.
    rule: str
    # What is to be done, as the user reads it.
    words: str
    edit: YamlEdit | None
    column: str | None = None


class EntryEditor:
    """Turns the advice for one node into proposals for the file that has, or gets, its entry."""

    def __init__(
        self, project: Project, policy: Policy, file: PropertyFile, node: Node, advice: Advice
    ) -> None:
        self._project = project
        self._policy = policy
        self._file = file
        self._node = node
        self._advice = advice
        self._propose = partial(Proposal, node)
        self._is_waived = partial(policy.waived, node)
        self._counts = partial(policy.counts, node)
        self._wants_types = node.id in policy.typed

    def proposals(self) -> Iterator[Proposal]:
        """All that is to be done to the entry, in the order in which the user reads it."""
        node = self._node
        added = self._columns_to_add()
        entry = self._file.entry(node) if node.yaml_path else None
        if entry is None:
            yield from self._new_entry(added)
            return
        written_name = entry.main.part.text("name")
        if written_name != node.declared_name:
            edit = Put((*entry.main.path, "name"), node.declared_name)
            yield self._propose("yaml-orphan", f"take over the entry of {written_name}", edit)
        for name, column in self._advice.drift.listed.items():
            if item := entry.columns.get(column.name):
                yield from self._enrich(column, item.path, name)
                yield from self._retype(column, item.path, name, _is_shared(entry, item))
        yield from self._mend_stale(entry)
        for built in added:
            addition = Append(_own_columns(entry), [self._new_column(built)])
            yield self._propose("column-unlisted", f"add {built.name}", addition, built.name)

    def _columns_to_add(self) -> list[BuiltColumn]:
        """A model lists all its columns. Other nodes get only the columns that need a mark."""
        node, advice = self._node, self._advice
        added = []
        for column in advice.drift.unlisted:
            if column.name in advice.renames.values():
                continue
            lists_all = node.kind == "model" and not self._is_waived("column-unlisted", None)
            is_wanted = lists_all and self._is_to_be_listed(column.name)
            if is_wanted or self._needs_mark(column.name, None):
                added.append(column)
        for struct in advice.drift.implied:
            if self._needs_mark(struct.name, None):
                added.append(struct)
        return added

    def _is_to_be_listed(self, name: str) -> bool:
        return self._wants_types or self._counts("column-unlisted", name)

    def _needs_mark(self, name: str, listed_as: str | None) -> bool:
        """Whether a built column is to be marked. `listed_as` is its name in the YAML, if any."""
        rule = "sensitive-unmarked"
        counts = self._counts(rule, name) or self._counts(rule, listed_as)
        return name in self._advice.to_mark and counts and not self._is_waived(rule, listed_as)

    def _new_entry(self, added: list[BuiltColumn]) -> Iterator[Proposal]:
        node = self._node
        if not added and not self._counts("model-undocumented", None):
            return
        if node.yaml_path:
            # dbt found an entry where ciguard finds none, which only Jinja in its name explains.
            words = "update its entry, whose name is written in Jinja"
            yield self._propose("model-undocumented", words, None)
            return
        if not added and node.kind != "model":
            return
        entry: dict[str, Any] = {"name": node.declared_name, "description": ""}
        if added:
            entry["columns"] = [self._new_column(column) for column in added]
        noun = "column" if len(added) == 1 else "columns"
        edit = Append((SECTIONS[node.kind],), [entry])
        yield self._propose("model-undocumented", f"add an entry with {len(added)} {noun}", edit)

    def _new_column(self, built: BuiltColumn) -> dict[str, Any]:
        item: dict[str, Any] = {
            "name": self._spelling(built.name),
            "description": self._advice.descriptions.get(built.name, ""),
        }
        if not built.parent and self._needs_quotes(built.name):
            item["quote"] = True
        contract = self._node.config.get("contract") or {}
        if contract.get("enforced") or self._wants_types:
            item["data_type"] = self._advice.types[built.name]
        if self._needs_mark(built.name, None):
            item |= nested(self._mark_path({}), True)
        return item

    def _needs_quotes(self, name: str) -> bool:
        adapter = self._project.adapter
        folds = column_key(adapter, name, False) != column_key(adapter, name, True)
        return folds or not _IDENTIFIER.fullmatch(name)

    def _spelling(self, name: str) -> str:
        """A built column's name as it is written in YAML.

        Most people write Snowflake's ORDER_ID as order_id, unless their YAML has capitals already.
        """
        folds_up = column_key(self._project.adapter, "a", False) == "A"
        uses_capitals = any(column.name.isupper() for column in self._node.columns)
        if folds_up and not uses_capitals and not self._needs_quotes(name):
            name = name.lower()
        return as_template(name)

    def _mark_path(self, item: dict[str, Any]) -> KeyPath:
        """Where a mark goes in a column's item: by dbt's version, and by the `meta` that it has."""
        key = self._policy.sensitive_key
        has_own_meta = "meta" in item and "meta" not in (item.get("config") or {})
        if has_own_meta or self._project.dbt_version < _META_UNDER_CONFIG:
            return ("meta", key)
        return ("config", "meta", key)

    def _enrich(self, column: Column, path: KeyPath, built_name: str) -> Iterator[Proposal]:
        """Gives a listed column the description that it inherits and the mark that it needs."""
        item = value_at(self._file.data, path)
        inherited = self._advice.descriptions.get(built_name)
        is_wanted = self._node.kind == "model" and self._counts("column-undescribed", column.name)
        if inherited and is_wanted and _is_blank(item.get("description")):
            edit = Put((*path, "description"), inherited, after="name")
            words = f"describe {built_name} as its parent does"
            yield self._propose("column-undescribed", words, edit, column.name)
        if self._needs_mark(built_name, column.name):
            edit = Put((*path, *self._mark_path(item)), True)
            words = f"mark {built_name} as {self._policy.sensitive_key}"
            yield self._propose("sensitive-unmarked", words, edit, column.name)

    def _retype(
        self, column: Column, path: KeyPath, built_name: str, is_shared: bool
    ) -> Iterator[Proposal]:
        """Mends a `data_type` of another family than the built one, or adds one if asked to."""
        rule, built_type = "column-mistyped", self._advice.types[built_name]
        written = value_at(self._file.data, path).get("data_type")
        if _is_blank(written):
            is_due = self._wants_types
        else:
            is_wrong = types_disagree(self._project.adapter, column.data_type or "", built_type)
            is_due = is_wrong and (self._wants_types or self._counts(rule, column.name))
        if not is_due or self._is_waived(rule, column.name):
            return
        words = f"give {built_name} the type {built_type}"
        edit = None
        if is_shared and column.name in self._advice.typed_elsewhere:
            words += " by hand, since other versions share its `data_type`."
        elif "{" in str(written):
            words += " by hand, since its `data_type` is written in Jinja."
        else:
            edit = Put((*path, "data_type"), built_type, after="name")
        yield self._propose(rule, words, edit, column.name)

    def _mend_stale(self, entry: EntryLines) -> Iterator[Proposal]:
        """Renames or drops each stale column, or excludes it if another version still has it."""
        excluded = []
        for column in self._advice.drift.stale:
            item = entry.columns.get(column.name)
            if item is None or self._is_waived("column-stale", column.name):
                continue
            # An unlisted column is listed by renaming its entry, even one that went stale earlier.
            new_name = self._advice.renames.get(column.name)
            is_wanted = new_name is not None and self._is_to_be_listed(new_name)
            if not is_wanted and not self._counts("column-stale", column.name):
                continue
            if _is_shared(entry, item) and column.name in self._advice.needed_elsewhere:
                excluded.append(column.name)
            elif column.name in self._advice.renames:
                yield from self._rename(column, item.path)
            else:
                yield self._drop(item, column.name)
        if excluded and entry.version:
            yield from self._exclude(entry, excluded)

    def _rename(self, column: Column, path: KeyPath) -> Iterator[Proposal]:
        new = self._advice.renames[column.name]
        edit = Put((*path, "name"), self._spelling(new))
        yield self._propose("column-stale", f"rename {column.name} to {new}", edit, column.name)
        if self._needs_quotes(new) != column.quoted:
            edit = Put((*path, "quote"), not column.quoted)
            yield self._propose("column-stale", f"set `quote` of {new}", edit, column.name)
        yield from self._enrich(column, path, new)
        if not self._node.version:
            yield from self._retype(column, path, new, is_shared=False)

    def _drop(self, item: ListItem, name: str) -> Proposal:
        """Removes a stale column. One that holds somebody's work is only removed by --prune."""
        held = []
        for key, value in value_at(self._file.data, item.path).items():
            if key not in ("name", "quote") and not _is_blank(value):
                held.append(key)
        if _has_comment(self._file, item.part):
            held.append("a comment")
        if held and not self._policy.prune:
            words = (
                f"{name} is not in the built table, but is kept for what it holds "
                f"({', '.join(held)}). Rename it, or remove it with --prune."
            )
            return self._propose("column-stale", words, None, name)
        return self._propose("column-stale", f"remove {name}", Remove(item.path), name)

    def _exclude(self, entry: EntryLines, names: list[str]) -> Iterator[Proposal]:
        """Takes columns that other versions still have out of this one.

        For a column that this version has renamed, it gets a copy of the item under the new name.
        """
        own_columns = _own_columns(entry)
        for edit in self._exclusions(own_columns, names):
            yield self._propose("column-stale", f"leave out {', '.join(names)}", edit)
        for name in names:
            if new := self._advice.renames.get(name):
                item = value_at(self._file.data, entry.columns[name].path)
                addition = Append(own_columns, [{**item, "name": self._spelling(new)}])
                yield self._propose("column-stale", f"rename {name} to {new}", addition, name)

    def _exclusions(self, own_columns: KeyPath, names: list[str]) -> list[YamlEdit]:
        """The edits to a version's `include` or `exclude` that leave these columns out."""
        items = value_at(self._file.data, own_columns) or []
        for index, item in enumerate(items):
            if "include" not in item:
                continue
            included = item["include"]
            if isinstance(included, list):
                path = (*own_columns, index, "include")
                return [Remove((*path, included.index(name))) for name in names]
            return [Append((*own_columns, index, "exclude"), names)]
        return [Append(own_columns, [{"include": "all", "exclude": names}])]


def _own_columns(entry: EntryLines) -> KeyPath:
    """The path to the list of columns that holds for this node alone, and for no other version."""
    return (*(entry.version or entry.main).path, "columns")


def _is_shared(entry: EntryLines, column: ListItem) -> bool:
    """Whether a column is listed for all the versions of a model."""
    return column.path[:-2] == entry.main.path


def _has_comment(file: PropertyFile, item: Part) -> bool:
    """Whether a comment stands on an item's lines, directly above them or indented below them."""
    start = file.line_start(item.start)
    end = file.next_line(item.end)
    if _COMMENT.search(file.text, start, end):
        return True
    line_above = file.text[file.line_start(max(start - 1, 0)) : start]
    if line_above.lstrip().startswith("#"):
        return True
    line_below = file.text[end : file.next_line(end)]
    return line_below.lstrip().startswith("#") and line_below.index("#") >= file.column(item.start)


def _is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value in (None, [], {})
