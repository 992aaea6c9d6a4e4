"""The base's tests that the head has lost, or has in a looser form, while their subject remains."""

import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from ciguard.canonical.code import canonical_body
from ciguard.deploy.in_place import column_renames
from ciguard.deploy.needs import NodeDeploy
from ciguard.model.facts import Facts
from ciguard.model.plan import Change
from ciguard.model.project import Node, Project
from ciguard.model.report import ColumnChange
from ciguard.model.settings import RuleSettings, Settings

_TestsByKind = defaultdict[tuple[str, str], list[Node]]
_CONDITION = re.compile(r"\s*(>=|<=|!=|<>|=|>|<)\s*(\d+)\s*")
_OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "<>": operator.ne,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
# A test is looser where one of these arguments has grown (1) or shrunk (-1).
_BOUNDS = {"max_value": 1, "at_most": 1, "min_value": -1, "at_least": -1}
_VALUE_LISTS = ("values", "value_set")
# These say what is tested, and not how.
_SUBJECT_ARGUMENTS = ("model", "column_name")


class Loosening(NamedTuple):
    # This completes "The test ...".
    what: str
    # Otherwise only a run of the old form can tell whether the new one is looser.
    is_certain: bool = True


@dataclass(frozen=True)
class Weakening:
    # This is the test as the base has it, and all else is the head's.
    test: Node
    subject: Node
    column: str | None
    how: Loosening
    successor: Node | None = None
    # Whether the base's form can run on the head: it is a data test, and its column has its name.
    can_run: bool = True


def weakenings(change: Change, facts: Facts) -> list[Weakening]:
    if change.base is None:
        return []
    matcher = _Matcher(change, facts)
    found: list[Weakening] = []
    for test in change.base.nodes.values():
        if not (test.is_test and test.owned):
            continue
        if test != change.head.nodes.get(test.id) or matcher.has_other_macros(test):
            found += matcher.weakenings(test)
    return sorted(found, key=lambda weakening: weakening.test.id)


def untried_weakenings(change: Change, facts: Facts, settings: Settings) -> list[Weakening]:
    """Those whose old form can run on the head, and has not yet."""
    if change.base is None or settings.rules.get("test-weakened", RuleSettings()).severity == "off":
        return []
    untried = []
    for weakening in weakenings(change, facts):
        test = weakening.test
        # The base's test would have the base's code of an ephemeral model in it.
        inlines = any(change.base.nodes[parent].is_ephemeral for parent in test.parents)
        entry = NodeDeploy.of(facts.deploy.get(weakening.subject.id))
        if weakening.can_run and not inlines and entry.result_of(test.id) is None:
            untried.append(weakening)
    return untried


def is_stricter(change: Change, test: Node, tested_id: str) -> bool:
    """Whether a data test of the head may find what none of the base's tests of a node would."""
    assert change.base
    for old in change.base.tests_of(change.plan.base_ids[tested_id]):
        is_alike = old.kind == "test" and _kind(old) == _kind(test)
        if is_alike and not loosenings(test, old, change.head.adapter):
            return False
    return True


class _Matcher:
    """Finds a test's successor by what it tests, since its id changes with its name."""

    def __init__(self, change: Change, facts: Facts) -> None:
        assert change.base
        self._base = change.base
        self._head = change.head
        self._plan = change.plan
        self._head_ids = change.plan.head_ids
        self._facts = facts
        self._change = change
        # A wide model has thousands of tests, and each asks the same of it.
        self._lost_columns = cache(self._find_lost_columns)
        self._head_tests = cache(self._index_head_tests)
        self._base_tests = cache(lambda subject_id: _by_kind(self._base.tests_of(subject_id)))

    def weakenings(self, test: Node) -> Iterator[Weakening]:
        if not test.main_subject or not self._head_ids.keys() >= {*test.parents, *test.subjects}:
            return
        subject = self._head.nodes[self._head_ids[test.main_subject]]
        old_column = _column_of(test) or None
        column = old_column and self._new_name(subject, old_column)
        if old_column and not column:
            return
        can_run = test.kind == "test" and column == old_column
        edited = []
        for candidate in self._candidates(test, subject, column):
            differences = loosenings(test, candidate, self._head.adapter)
            if self.has_other_macros(candidate):
                differences.append(Loosening("uses an edited macro or var", is_certain=False))
            if not differences:
                return
            if not self._succeeds_another(candidate, test):
                edited.append((differences, candidate))
        if edited:
            differences, successor = min(edited, key=lambda pair: len(pair[0]))
            yield Weakening(test, subject, column, differences[0], successor, can_run)
        elif not self._is_about_a_lost_column(test, subject):
            what = "is disabled" if test.id in self._head.disabled else "is removed"
            yield Weakening(test, subject, column, Loosening(what), can_run=can_run)

    def has_other_macros(self, test: Node) -> bool:
        """Whether a data test that is written as in the base means something else in the head."""
        planned = self._plan.nodes.get(test.id)
        if test.kind != "test" or not planned or not planned.changed:
            return False
        old, new = self._base.nodes.get(test.id), self._head.nodes[test.id]
        is_written_alike = old and (old.code, old.test) == (new.code, new.test)
        return bool(is_written_alike) and self._edits_own_macros

    @cached_property
    def _edits_own_macros(self) -> bool:
        """A package's upgrade, or a hook that every node depends on, weakens no test."""
        if self._plan.prepares_differently:
            return False
        return _own_macros_and_vars(self._base) != _own_macros_and_vars(self._head)

    def _new_name(self, subject: Node, column: str) -> str | None:
        """The name that a column has in the head, or None if it is gone."""
        for changed in self._renames.get(subject.id, ()):
            if changed.column.lower() == column.lower():
                return changed.after
        return None if column.lower() in self._lost_columns(subject.id) else column

    def _find_lost_columns(self, subject_id: str) -> set[str]:
        """The names of the base's columns that the head lacks, in lower case."""
        subject = self._head.nodes[subject_id]
        if subject.kind == "source":
            return set()
        old = self._base.nodes[self._plan.base_ids[subject.id]]
        before = {_unquoted(column.name).lower() for column in old.columns}
        built = self._facts.columns.get(subject.id)
        if built is None:
            # The YAML is all that tells of a model that did not build.
            return before - {_unquoted(column.name).lower() for column in subject.columns}
        before.update(each.name.lower() for each in self._facts.base_columns.get(subject.id, ()))
        return before - {column.name.lower() for column in built}

    def _is_about_a_lost_column(self, test: Node, subject: Node) -> bool:
        """Whether a test of a whole node names a column that is gone."""
        assert test.test
        if test.kind == "unit_test" or _column_of(test).isidentifier():
            return False
        text = test.code
        if test.test.generic:
            text = f"{_column_of(test)} {list(_arguments(test).values())}"
        return not self._lost_columns(subject.id).isdisjoint(re.findall(r"\w+", text.lower()))

    def _candidates(self, test: Node, subject: Node, column: str | None) -> Iterator[Node]:
        """The head's tests that may be this one in its new form."""
        assert test.test
        if test.test.generic:
            yield from self._head_tests(subject.id)[_kind(test)[0], (column or "").lower()]
            return
        successor = self._head.nodes.get(self._head_ids.get(test.id, ""))
        if successor:
            yield successor
            return
        for candidate in self._head.tests_of(subject.id):
            if candidate.kind != test.kind or (candidate.test and candidate.test.generic):
                continue
            if candidate.id not in self._plan.base_ids and self._is_renamed(test, candidate):
                yield candidate

    def _is_renamed(self, test: Node, new: Node) -> bool:
        """Whether a new singular or unit test has the content of one that is gone."""
        if test.kind == "unit_test":
            return any(_arguments(test)[key] == _arguments(new)[key] for key in ("given", "expect"))
        return _code_of(test, self._head.adapter) == _code_of(new, self._head.adapter)

    def _succeeds_another(self, candidate: Node, test: Node) -> bool:
        """Whether the head's test stands for another of the base's, and so not for this one."""
        for other in self._base_tests(test.main_subject or "")[_kind(candidate)]:
            if other.id == test.id or other.kind != "test":
                continue
            adapter = self._head.adapter
            if not loosenings(other, candidate, adapter) + loosenings(candidate, other, adapter):
                return True
        return False

    def _index_head_tests(self, subject_id: str) -> _TestsByKind:
        diverted = self._head.diverted_tests.get(subject_id, ())
        return _by_kind([*self._head.tests_of(subject_id), *diverted])

    @cached_property
    def _renames(self) -> Mapping[str, list[ColumnChange]]:
        return column_renames(self._change, self._facts)


def _by_kind(tests: Iterable[Node]) -> _TestsByKind:
    found = defaultdict(list)
    for test in tests:
        found[_kind(test)].append(test)
    return found


def _own_macros_and_vars(project: Project) -> dict[str, object]:
    own: dict[str, object] = {}
    for package in project.packages.values():
        if package.origin == "own":
            own[package.name] = package.vars
    for macro in project.macros.values():
        if macro.package in own:
            own[macro.id] = macro.code
    return own


def _kind(test: Node) -> tuple[str, str]:
    """The generic test without its package, and its column."""
    assert test.test
    generic = (test.test.generic or "").rpartition(".")[2]
    return generic, _column_of(test).lower()


def _column_of(test: Node) -> str:
    """A test's column, whether it stands under that column or names it."""
    assert test.test
    return _unquoted(str(test.test.column or test.test.arguments.get("column_name") or ""))


def _unquoted(name: str) -> str:
    return name.strip('"`')


def loosenings(old: Node, new: Node, adapter: str) -> list[Loosening]:
    """How a test's new form lets through what its old form caught. The certain ways come first."""
    if old.kind == "unit_test":
        return []
    found = [*_of_thresholds(old.config, new.config), *_of_filter(old.config, new.config)]
    if old.test and old.test.generic:
        found += _of_arguments(old.test.generic, _arguments(old), _arguments(new))
    elif _code_of(old, adapter) != _code_of(new, adapter):
        found.append(Loosening("has another query", is_certain=False))
    return sorted(found, key=lambda loosening: not loosening.is_certain)


def _arguments(test: Node) -> dict[str, Any]:
    assert test.test
    given = test.test.arguments
    return {name: value for name, value in given.items() if name not in _SUBJECT_ARGUMENTS}


def _code_of(test: Node, adapter: str) -> str:
    return canonical_body(test.code, test.language, adapter, "closed")


def _of_thresholds(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Loosening]:
    if _can_err(old) and not _can_err(new):
        yield Loosening("now only warns")
        return
    keys = ("error_if", "warn_if", "limit")
    if old.get("fail_calc") != new.get("fail_calc"):
        yield Loosening("has another fail_calc", is_certain=False)
    if all(old.get(key) == new.get(key) for key in keys):
        return
    conditions = [_condition(config, key) for config in (old, new) for key in keys[:2]]
    if not all(map(_CONDITION.fullmatch, conditions)):
        yield Loosening("has another threshold", is_certain=False)
        return
    # The verdict can change only next to a number that a condition or a limit names.
    numbers = [int(number) for number in re.findall(r"\d+", " ".join(conditions))]
    numbers += [config["limit"] for config in (old, new) if config.get("limit") is not None]
    counts = {max(number + step, 0) for number in numbers for step in (-1, 0, 1)}
    if any(_verdict(new, count) < _verdict(old, count) for count in counts):
        yield Loosening("has a looser threshold")


def _can_err(config: Mapping[str, Any]) -> bool:
    return str(config.get("severity", "error")).lower() == "error"


def _condition(config: Mapping[str, Any], key: str) -> str:
    return str(config.get(key) or "!= 0")


def _verdict(config: Mapping[str, Any], failing_rows: int) -> int:
    """What dbt makes of this many failing rows: 2 is an error, 1 a warning and 0 a pass."""
    if config.get("limit") is not None:
        failing_rows = min(failing_rows, config["limit"])

    def is_met(key: str) -> bool:
        match = _CONDITION.fullmatch(_condition(config, key))
        assert match
        return bool(_OPERATORS[match[1]](failing_rows, int(match[2])))

    if _can_err(config) and is_met("error_if"):
        return 2
    return int(is_met("warn_if"))


def _of_filter(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Loosening]:
    before, after = _conjuncts(old), _conjuncts(new)
    if after <= before:
        return
    if not before:
        yield Loosening("now has a `where`")
    elif before < after:
        yield Loosening("has a narrower `where`")
    else:
        yield Loosening("has another `where`", is_certain=False)


def _conjuncts(config: Mapping[str, Any]) -> set[str]:
    where = " ".join(str(config.get("where") or "").lower().split())
    return set(filter(None, where.split(" and ")))


def _of_arguments(
    generic: str, old: Mapping[str, Any], new: Mapping[str, Any]
) -> Iterator[Loosening]:
    for name in sorted(old.keys() | new.keys()):
        before, after = old.get(name), new.get(name)
        if before == after:
            continue
        if name in _BOUNDS and isinstance(before, int | float):
            if after is None:
                yield Loosening(f"no longer has a {name}")
            elif not isinstance(after, int | float):
                yield Loosening(f"has another {name}", is_certain=False)
            elif (after - before) * _BOUNDS[name] > 0:
                yield Loosening(f"has a looser {name}")
        elif isinstance(before, list) and isinstance(after, list) and name in _VALUE_LISTS:
            added = set(map(str, after)) - set(map(str, before))
            dropped = set(map(str, before)) - set(map(str, after))
            lists_forbidden_values = "not_" in generic
            if dropped if lists_forbidden_values else added:
                yield Loosening("accepts more values")
        else:
            yield Loosening(f"has another `{name}`", is_certain=False)
