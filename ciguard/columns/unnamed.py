"""Takes the names that a pivot makes from rows out of the facts, since those names are values.

Each such column gets a number instead. The rules, the report and the receipts see nothing else.
A number says nothing of the name, whereas a hash would confirm a guess.
"""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from typing import Any

from ciguard.model.dialects import column_key, stored_name
from ciguard.model.facts import Columns, Facts
from ciguard.model.gaps import Gap, Why
from ciguard.model.graph import in_order
from ciguard.model.plan import Change
from ciguard.model.project import Project
from ciguard.model.settings import Settings
from ciguard.redaction.pivots import Pivots
from ciguard.redaction.source_text import words_in

UNNAMED = re.compile(r"\(unnamed \d+\)")
# These fields hold a column's name, or its type. Any other text has a name only between quotes,
# or among the columns of an index or a struct.
_NAME_FIELDS = ("name", "column", "parent", "key", "dealt_key", "sum_column")
_TYPE_FIELDS = ("type", "detail")
_STRUCT = re.compile(r"(struct[(<]).*([)>])", re.IGNORECASE | re.DOTALL)
_LISTED = re.compile(r"(?: on |struct)[(<].*[)>]", re.IGNORECASE)
# These details may name a column that neither side has, such as one that is left in production.
_DETAILS_WITH_NAMES = {Why.PRODUCTION_OUTDATED: "difference", Why.VALUE_TOO_LONG: "column"}
_ADDED_BY_DBT = "dbt_scd_id dbt_updated_at dbt_valid_from dbt_valid_to dbt_is_deleted"


def is_unnamed(name: str) -> bool:
    return bool(UNNAMED.search(name))


def has_unnamed(columns: Columns | None) -> bool:
    return any(is_unnamed(column.name) for column in columns or ())


def without_values(change: Change, facts: Facts, settings: Settings) -> Facts:
    """The same facts, with a number in the place of each name that comes from a row."""
    pivots = Pivots(change.head)
    facts = replace(facts, unchecked=[_without_names(gap, pivots) for gap in facts.unchecked])
    values = _values_of_both_sides(change, facts, settings)
    if not values:
        return facts
    numbering = _Numbering(change.head.adapter, values)
    hidden = {}
    for name, known in vars(facts).items():
        # The SQL goes into no report or receipt, and the rules must read it as it is.
        if name not in ("compiled", "base_compiled"):
            hidden[name] = numbering.hide(known)
    for name in ("lineage", "base_lineage"):
        for node_id, lineage in hidden[name].items():
            hidden[name][node_id] = {numbering.name(key): lineage[key] for key in lineage}
    return replace(facts, **hidden)


def _without_names(gap: Gap, pivots: Pivots) -> Gap:
    detail = _DETAILS_WITH_NAMES.get(gap.why)
    if detail is None or gap.node not in pivots.reached:
        return gap
    return replace(gap, details=tuple(pair for pair in gap.details if pair[0] != detail))


def _values_of_both_sides(change: Change, facts: Facts, settings: Settings) -> list[str]:
    """The names of built columns, of either side, that come from rows."""
    written = _Written(change, settings)
    values = list(_values(change.head, facts.columns, written))
    if change.base and facts.base_columns:
        known = ChainMap(facts.base_columns, facts.columns)
        base_ids = change.plan.base_ids
        columns = {base_ids[node_id]: known[node_id] for node_id in known.keys() & base_ids.keys()}
        values += _values(change.base, columns, written)
    return list(dict.fromkeys(values))


def _values(project: Project, columns: Mapping[str, Columns], written: "_Written") -> Iterator[str]:
    """Yield the names at or below a pivot that neither the repository nor a parent accounts for."""
    if not columns:
        return
    pivots = Pivots(project)
    # A node whose columns are not known may pass on anything.
    carriers = pivots.reached - columns.keys()
    for node_id in in_order(project, pivots.reached & columns.keys()):
        parents = project.nodes[node_id].parents
        if node_id not in pivots.own and carriers.isdisjoint(parents):
            continue
        # What is a value in a parent has been yielded for the parent.
        inherited: set[str] = set()
        for parent_id in parents:
            inherited.update(map(str.lower, _own_names(columns.get(parent_id, ()))))
        for name in _own_names(columns[node_id]):
            if is_unnamed(name):
                carriers.add(node_id)
            elif name.lower() in inherited:
                if not carriers.isdisjoint(parents):
                    carriers.add(node_id)
            elif name.lower() not in written:
                carriers.add(node_id)
                yield name


def _own_names(columns: Columns) -> Iterator[str]:
    """Yield each column's name, and a field's without that of its struct."""
    for column in columns:
        yield column.name.removeprefix(f"{column.parent}.") if column.parent else column.name


class _Written:
    """The names that stand whole in the code or the YAML of either side."""

    def __init__(self, change: Change, settings: Settings) -> None:
        self._rules = settings.rules
        self._projects = [project for project in (change.head, change.base) if project]

    def __contains__(self, name: str) -> bool:
        if name in self._names or self._has_affix(name):
            return True
        if name not in self._text:
            return False
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self._text))

    def _has_affix(self, name: str) -> bool:
        """Tell whether a written word is joined to a written affix, as in `{{ method }}_total`."""
        for underscore in re.finditer("_", name):
            for cut in underscore.span():
                if {name[:cut], name[cut:]} <= self._names:
                    return True
        return False

    @cached_property
    def _names(self) -> set[str]:
        """The words, and the listed columns as the warehouse keeps them."""
        names = words_in(self._text)
        for project in self._projects:
            for node in project.nodes.values():
                for column in node.columns:
                    names.add(stored_name(project.adapter, column.name).lower())
        return names

    @cached_property
    def _text(self) -> str:
        texts = {_ADDED_BY_DBT, *(str(rule.options) for rule in self._rules.values())}
        for project in self._projects:
            texts.update(project.yaml_files.values())
            texts.update(node.code for node in project.nodes.values())
            texts.update(str(package.vars) for package in project.packages.values())
            texts.update(macro.code for macro in project.user_macros)
        return "\n".join(texts).lower()


class _Numbering:
    def __init__(self, adapter: str, values: list[str]) -> None:
        self._adapter = adapter
        self._numbers: dict[str, int] = {}
        for value in values:
            self._numbers.setdefault(column_key(adapter, value, True), len(self._numbers) + 1)
        any_value = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
        self._in_path = re.compile(rf"(?:^|(?<=\.))(?:{any_value})(?=\.|\Z)", re.IGNORECASE)
        self._quoted = re.compile(rf"""(?<=[`"'])(?:{any_value})(?=[`"'])""", re.IGNORECASE)
        self._word = re.compile(rf"(?<!\w)(?:{any_value})(?!\w)", re.IGNORECASE)

    def name(self, name: str) -> str:
        return self._in_path.sub(self._number, name)

    def hide(self, value: Any, field_name: str = "") -> Any:
        """Copy plain data without the values. `field_name` is that of the field which holds it."""
        if type(value) is str:
            return self._in_text(value, field_name)
        if isinstance(value, list | tuple):
            return type(value)(self.hide(item, field_name) for item in value)
        if isinstance(value, Mapping):
            return {key: self.hide(item, key) for key, item in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in fields(value)]
            return replace(value, **{name: self.hide(getattr(value, name), name) for name in names})
        return value

    def _in_text(self, text: str, field_name: str) -> str:
        if field_name in _NAME_FIELDS:
            return self.name(text)
        if field_name in _TYPE_FIELDS and self._word.search(text.replace('""', '"')):
            text = _STRUCT.sub(r"\1…\2", text)
        text = _LISTED.sub(lambda listed: self._word.sub(self._number, listed[0]), text)
        return self._quoted.sub(self._number, text)

    def _number(self, match: re.Match[str]) -> str:
        number = self._numbers.get(column_key(self._adapter, match[0], True), 0)
        return f"(unnamed {number})"
