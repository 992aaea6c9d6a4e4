"""Calls a rule in the form that it takes. A team's rule is shown the public subjects."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any, cast

from ciguard.columns.names import spellings
from ciguard.columns.unnamed import has_unnamed, is_unnamed
from ciguard.model import project as inner
from ciguard.model.dialects import column_key
from ciguard.model.errors import CiguardError
from ciguard.model.gaps import Gap, Why
from ciguard.model.project import Node
from ciguard.model.settings import RuleSettings
from ciguard.rules import subjects
from ciguard.rules.context import SideFacts, Subject
from ciguard.rules.declaration import Problem, Rule
from ciguard.rules.plugins import crash_cause, crash_site
from ciguard.rules.scope import applies, in_project
from ciguard.rules.subjects import Column, Dataset, LazyList, Model, Resource, Test
from ciguard.sql.type_families import type_family

_DATASETS = ("model", "seed", "snapshot", "source")


def judges(rule: Rule, subject: Subject) -> bool:
    """Whether a rule is on for this node, by its kind and its file."""
    settings, node = subject.context.settings, subject.node
    kinds = settings.rules.get(rule.name, RuleSettings()).options.get("kinds", rule.default_kinds)
    return node.kind in kinds and applies(rule, settings, subject.project, node.path)


def check(rule: Rule, subject: Subject) -> list[Problem | Gap]:
    """What a rule for single nodes says of this one. It says nothing where it is not on."""
    if not judges(rule, subject):
        return []
    with failing_closed(rule, subject):
        if rule.is_public:
            return list(_check_publicly(rule, subject))
        return list(rule.function(subject, **_options(rule, subject)))


def lacks_columns(rule: Rule, subject: Subject) -> bool:
    """Whether a public rule asks for the node's built columns, and they are not known."""
    with failing_closed(rule, subject):
        _, unknown = _run(rule, subject)
    return unknown is subject.node


@contextmanager
def failing_closed(rule: Rule, subject: Subject | None = None) -> Iterator[None]:
    """Stops the run if a rule crashes, since a rule that did not run must not count as passed."""
    try:
        yield
    except CiguardError:
        raise
    except (Exception, SystemExit) as error:
        where = subject.node.name if subject else "the change"
        if subject and not subject.side.is_head:
            where += " as main has it"
        crash = f"rule {rule.name} crashed on {where}: {crash_cause(error)}."
        turn_off = f"set `{rule.name}: off` under `rules:` in ciguard.yml."
        if rule.is_plugin:
            place = crash_site(error, rule.file) or rule.place
            raise CiguardError(f"{place}: the {crash}", f"Mend the rule, or {turn_off}") from error
        fix = f"Report this as a bug in ciguard. Until it is mended, {turn_off}"
        raise CiguardError(f"The {crash}", fix) from error


def _check_publicly(rule: Rule, subject: Subject) -> Iterator[Problem | Gap]:
    node = subject.node
    problems, unknown = _run(rule, subject)
    # A node's own columns are unknown where a step has said why, or where they cannot matter.
    if unknown and unknown.id != node.id:
        yield Why.RULE_NEEDS_COLUMNS.gap(node.id, name=rule.name, other=unknown.name)
    has_read_columns = node.id in _views_of(subject.side).with_columns_read
    if has_read_columns and has_unnamed(subject.columns):
        yield Why.RULE_MISSES_COLUMNS.gap(node.id, name=rule.name)
    seen: Counter[tuple[str | None, str]] = Counter()
    for problem in problems:
        column = problem.column and subject.as_in_yaml(problem.column, quoted=False)
        for key in _keys(problem, subject):
            # A second problem with one key is new beside a first that is old.
            seen[column, key] += 1
            yield Problem(
                problem.message,
                problem.fix or rule.default_fix,
                column=column,
                line=problem.line,
                key=f"{key} #{seen[column, key]}",
                drift=has_read_columns,
            )


def _run(rule: Rule, subject: Subject) -> tuple[list[Problem], Node | None]:
    """The problems, and the node whose unknown columns have cut the rule short, if any."""
    views = _views_of(subject.side)
    views.with_columns_read.clear()
    problems = []
    try:
        for problem in rule.problems(views.of(subject.node), _options(rule, subject)):
            problems.append(problem)
    except _ColumnsUnknown as unknown:
        return problems, unknown.node
    return problems, None


def _options(rule: Rule, subject: Subject) -> dict[str, Any]:
    chosen = subject.context.settings.rules.get(rule.name, RuleSettings()).options
    options = {}
    for key, option in rule.parameters.items():
        if key in chosen:
            options[key] = deepcopy(chosen[key])
        elif option.required:
            raise CiguardError(
                f"The rule {rule.name} is on, but has no `{key}`.",
                f"Set it in ciguard.yml; `ciguard rules {rule.name}` shows how.",
            )
    return options


def _keys(problem: Problem, subject: Subject) -> set[str]:
    """What a problem is recognised by. One of the base's also goes by the head's names."""
    text = problem.message if problem.key is None else str(problem.key)
    texts = {text}
    if not subject.side.is_head:
        texts.add(_with_new_names(text, subject))
    if problem.key is not None:
        return texts
    # A count that moves, as of a model's lines, does not make a problem another one.
    return {re.sub(r"\b\d+\b", "0", text) for text in texts}


def _with_new_names(text: str, subject: Subject) -> str:
    """A text of the base, with the paths and names that its node and those near it have now."""
    base, change, node = subject.project, subject.context.change, subject.node
    renamed = {}
    for node_id in (*node.parents, *base.children.get(node.id, ()), node.id):
        old = base.nodes.get(node_id)
        new = change.head.nodes.get(change.plan.head_ids.get(node_id, node_id))
        if old and new and old.kind in _DATASETS:
            renamed[in_project(base, old.path)] = in_project(change.head, new.path)
            renamed[old.declared_name] = new.declared_name
    if not renamed:
        return text
    longest_first = sorted(renamed, key=len, reverse=True)
    words = "|".join(map(re.escape, longest_first))
    return re.sub(rf"(?<!\w)({words})(?!\w)", lambda match: renamed[match[0]], text)


class _ColumnsUnknown(BaseException):
    """A rule asked for built columns that this run lacks. Its own `except` must not hide that."""

    def __init__(self, node: Node) -> None:
        self.node = node


class _Views:
    """The subjects of the head or the base. Each is made once, so `is` and `in` work on them."""

    def __init__(self, side: SideFacts) -> None:
        self._side = side
        self._project = side.project
        self._made: dict[str, Resource] = {}
        self._project_models = LazyList(self._own_models)
        # These are the nodes whose built columns have been read, until the reader clears it.
        self.with_columns_read: set[str] = set()

    def of(self, node: Node) -> Resource:
        if node.id not in self._made:
            self._made[node.id] = self._make(node)
        return self._made[node.id]

    def _make(self, node: Node) -> Resource:
        fields: dict[str, Any] = {
            "path": in_project(self._project, node.path),
            "yaml_path": node.yaml_path and in_project(self._project, node.yaml_path),
            "package": None if node.owned else node.package,
            "description": node.description,
            "config": node.config,
            "meta": node.meta,
            "tags": node.tags,
            "parents": LazyList(partial(self._datasets, node.parents)),
        }
        properties = node.properties
        if node.kind == "exposure":
            fields.update(type=properties["type"], owner=properties["owner"])
            return subjects.Exposure(node.name, **fields)

        listed = LazyList(partial(self._listed_columns, node))
        note_read = partial(self.with_columns_read.add, node.id)
        built = LazyList(partial(self._built_columns, node), note_read)
        fields.update(
            code=node.code.replace("\r\n", "\n"),
            columns=listed if node.kind == "source" else built,
            listed_columns=listed,
            tests=LazyList(partial(self._tests, node)),
            children=LazyList(partial(self._datasets, self._project.children[node.id])),
            exposures=LazyList(partial(self._exposures, node)),
        )
        if node.kind == "seed":
            return subjects.Seed(node.declared_name, **fields)
        if node.kind == "snapshot":
            return subjects.Snapshot(node.declared_name, **fields)
        if node.kind == "source":
            source_name, _, table = node.declared_name.partition(".")
            return subjects.Source(
                table,
                source_name=source_name,
                source_description=properties.get("source_description", ""),
                loader=properties.get("loader", ""),
                has_freshness=node.has_freshness,
                **fields,
            )
        return Model(
            node.declared_name,
            version=node.version,
            language=node.language,
            _adapter=self._project.adapter,
            access=properties.get("access", "protected"),
            constraints=node.constraints,
            project_models=self._project_models,
            **fields,
        )

    def _datasets(self, ids: Iterable[str]) -> Iterator[Resource]:
        for node_id in sorted(ids):
            node = self._project.nodes.get(node_id)
            if node and node.kind in _DATASETS:
                yield self.of(node)

    def _own_models(self) -> Iterator[Model]:
        for _, node in sorted(self._project.nodes.items()):
            if node.kind == "model" and node.owned:
                yield cast(Model, self.of(node))

    def _exposures(self, node: Node) -> Iterator[Resource]:
        for exposure in self._side.exposures.values():
            if node.id in exposure.parents:
                yield self.of(exposure)

    def _tests(self, node: Node) -> Iterator[Test]:
        for test in sorted(self._project.tests_of(node.id), key=lambda test: test.id):
            details = test.test
            assert details, "Every test that has a subject has details."
            name, arguments, config = test.declared_name, dict(details.arguments), test.config
            if test.kind == "unit_test":
                yield Test(name, kind="unit", arguments=arguments, config=config)
            elif details.generic is None:
                yield Test(name, kind="singular", config=config)
            else:
                # dbt itself adds these two arguments.
                arguments.pop("model", None)
                column = arguments.pop("column_name", details.column)
                column = None if column is None else str(column)
                yield Test(details.generic, column=column, arguments=arguments, config=config)

    def _listed_columns(self, node: Node) -> Iterator[Column]:
        for entry in node.columns:
            yield self._column(node, entry.name, entry.data_type or "", entry)

    def _built_columns(self, node: Node) -> Iterator[Column]:
        subject = Subject(self._side, node)
        if subject.columns is None:
            raise _ColumnsUnknown(node)
        for column in subject.columns:
            if column.parent or is_unnamed(column.name):
                continue
            name = column.name
            # A name that only the warehouse has put in upper case is shown in lower case.
            if column_key(self._project.adapter, name.lower(), False) == name:
                name = name.lower()
            yield self._column(node, name, column.type, subject.drift.listed.get(column.name))

    def _column(self, node: Node, name: str, type_text: str, entry: inner.Column | None) -> Column:
        adapter = self._project.adapter
        holder = self.of(node)
        assert isinstance(holder, Dataset)
        keys = set(spellings(adapter, entry.name if entry else name))
        tests = []
        for test in holder.tests:
            if test.column and not keys.isdisjoint(spellings(adapter, test.column)):
                tests.append(test)
        written = entry or inner.Column(name)
        return Column(
            name,
            type_text,
            type_family=type_family(adapter, type_text) or "other",
            is_listed=entry is not None,
            description=written.description,
            data_type=written.data_type,
            meta=written.meta,
            tags=written.tags,
            constraints=written.constraints,
            tests=tests,
            model=holder,
        )


# A verdict has two sides, and all its rules share their subjects.
_views_of = lru_cache(maxsize=2)(_Views)
