"""Runs a rule that is written on the public API as the judge runs any other."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from ciguard.columns.unnamed import has_unnamed
from ciguard.model.errors import CiguardError
from ciguard.model.gaps import Gap, Why
from ciguard.model.project import Location, Node
from ciguard.rules import registry
from ciguard.rules.context import Subject
from ciguard.rules.public.crashes import crash_cause, crash_site
from ciguard.rules.public.declaration import Declaration
from ciguard.rules.public.signature import KINDS
from ciguard.rules.public.subjects import Problem
from ciguard.rules.public.views import ColumnsUnknown, views_of
from ciguard.rules.registry import Rule, kinds_option


@dataclass(frozen=True)
class PublicCheck:
    """The `check` of a Rule whose function takes the public subjects."""

    declaration: Declaration
    is_plugin: bool

    def __call__(self, subject: Subject) -> Iterator[registry.Problem | Gap]:
        node = subject.node
        problems, unknown = self._run(subject)
        # A node's own columns are unknown where a step has said why, or where they cannot matter.
        if unknown and unknown.id != node.id:
            yield Why.RULE_NEEDS_COLUMNS.gap(
                node.id, name=self.declaration.name, other=unknown.name
            )
        has_read_columns = node.id in views_of(subject.context, subject.side).with_columns_read
        if has_read_columns and has_unnamed(subject.columns):
            yield Why.RULE_MISSES_COLUMNS.gap(node.id, name=self.declaration.name)
        seen: Counter[tuple[str | None, str]] = Counter()
        for problem in problems:
            translated = self._translated(problem, subject)
            for key in _keys(problem, subject):
                # A second problem with one key is new beside a first that is old.
                seen[translated.column, key] += 1
                yield replace(translated, detail=f"{key} #{seen[translated.column, key]}")

    def lacks_columns(self, subject: Subject) -> bool:
        """Whether the rule asks for the node's built columns, and they are not known."""
        _, unknown = self._run(subject)
        return unknown is subject.node

    def _run(self, subject: Subject) -> tuple[list[Problem], Node | None]:
        """The problems, and the node whose unknown columns have cut the rule short, if any."""
        views = views_of(subject.context, subject.side)
        views.with_columns_read.clear()
        view = views.of(subject.node)
        options = self._options(subject)
        problems = []
        try:
            for problem in self.declaration.problems(view, options):
                problems.append(problem)
        except ColumnsUnknown as unknown:
            return problems, unknown.node
        except (Exception, SystemExit) as error:
            if not self.is_plugin:
                raise
            raise self._crash(error, subject) from error
        return problems, None

    def _options(self, subject: Subject) -> dict[str, Any]:
        name = self.declaration.name
        chosen = subject.options(name)
        options = {}
        for key, option in self.declaration.options.items():
            if key in chosen:
                options[key] = deepcopy(chosen[key])
            elif option.required:
                raise CiguardError(
                    f"The rule {name} is on, but has no `{key}`.",
                    f"Set it in ciguard.yml; `ciguard rules {name}` shows how.",
                )
        return options

    def _crash(self, error: BaseException, subject: Subject) -> CiguardError:
        declaration = self.declaration
        place = crash_site(error, declaration.file) or declaration.place
        where = subject.node.name
        if not subject.side.is_head:
            where += " as the base has it"
        return CiguardError(
            f"{place}: the rule {declaration.name} crashed on {where}: {crash_cause(error)}.",
            f"Mend the rule, or set `{declaration.name}: off` under `rules:` in ciguard.yml.",
        )

    def _translated(self, problem: Problem, subject: Subject) -> registry.Problem:
        node = subject.node
        location = None
        if problem.line is not None:
            location = Location(node.path, node.first_line + problem.line - 1)
        return registry.Problem(
            problem.message,
            problem.fix or self.declaration.default_fix,
            problem.column and subject.as_in_yaml(problem.column, quoted=False),
            location=location,
            drift=node.id in views_of(subject.context, subject.side).with_columns_read,
        )


def as_rule(declaration: Declaration, is_plugin: bool) -> Rule:
    return Rule(
        declaration.name,
        declaration.explanation,
        declaration.severity,
        PublicCheck(declaration, is_plugin),
        kinds=tuple(KINDS[subject] for subject in declaration.subjects),
        options=declaration.options,
        origin=declaration.place if is_plugin else None,
    )


def convention(name: str) -> Callable[[Callable[..., Any]], Rule]:
    """Makes a built-in rule, off until configured, of a function that could be a team's own.

    One that takes several kinds of subject judges the first, until `kinds` asks for others.
    """

    def declare(function: Callable[..., Any]) -> Rule:
        made = as_rule(Declaration(name, "error", function), is_plugin=False)
        options = dict(made.options)
        if len(made.kinds) > 1:
            options["kinds"] = kinds_option(*made.kinds)
        return replace(made, convention=True, kinds=made.kinds[:1], options=options)

    return declare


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
    base, head = subject.project, subject.context.change.head
    views = views_of(subject.context, subject.side)
    head_views = views_of(subject.context, subject.context.head)
    node = subject.node
    renamed = {}
    for node_id in (*node.parents, *base.children.get(node.id, ()), node.id):
        old, new = base.nodes.get(node_id), head.nodes.get(subject.side.head_id(node_id))
        if old and new and old.kind not in ("test", "unit_test", "function"):
            renamed[views.of(old).path] = head_views.of(new).path
            renamed[old.declared_name] = new.declared_name
    if not renamed:
        return text
    longest_first = sorted(renamed, key=len, reverse=True)
    words = "|".join(map(re.escape, longest_first))
    return re.sub(rf"(?<!\w)({words})(?!\w)", lambda match: renamed[match[0]], text)
