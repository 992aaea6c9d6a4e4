"""Calls a rule on one node, in the form that the rule takes."""

import re
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from ciguard.columns.unnamed import has_unnamed
from ciguard.model.errors import CiguardError
from ciguard.model.gaps import Gap, Why
from ciguard.model.project import Node
from ciguard.model.settings import RuleSettings
from ciguard.rules.context import Context, Subject
from ciguard.rules.declaration import Problem, Rule
from ciguard.rules.plugins import crash_cause, crash_site
from ciguard.rules.views import ColumnsUnknown, views_of


def check(rule: Rule, subject: Subject) -> Iterator[Problem | Gap]:
    """What a rule says of a node. It says nothing unless it is judged node by node."""
    if rule.is_public:
        yield from _check_publicly(rule, subject)
    elif rule.takes and Context not in rule.takes:
        yield from rule.function(subject, **_options(rule, subject))


def lacks_columns(rule: Rule, subject: Subject) -> bool:
    """Whether a public rule asks for the node's built columns, and they are not known."""
    _, unknown = _run(rule, subject)
    return unknown is subject.node


def _check_publicly(rule: Rule, subject: Subject) -> Iterator[Problem | Gap]:
    node = subject.node
    problems, unknown = _run(rule, subject)
    # A node's own columns are unknown where a step has said why, or where they cannot matter.
    if unknown and unknown.id != node.id:
        yield Why.RULE_NEEDS_COLUMNS.gap(node.id, name=rule.name, other=unknown.name)
    has_read_columns = node.id in views_of(subject.context, subject.side).with_columns_read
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
    views = views_of(subject.context, subject.side)
    views.with_columns_read.clear()
    view = views.of(subject.node)
    options = _options(rule, subject)
    problems = []
    try:
        for problem in rule.problems(view, options):
            problems.append(problem)
    except ColumnsUnknown as unknown:
        return problems, unknown.node
    except (Exception, SystemExit) as error:
        if not rule.is_plugin:
            raise
        raise _crash(rule, error, subject) from error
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


def _crash(rule: Rule, error: BaseException, subject: Subject) -> CiguardError:
    place = crash_site(error, rule.file) or rule.place
    where = subject.node.name
    if not subject.side.is_head:
        where += " as main has it"
    return CiguardError(
        f"{place}: the rule {rule.name} crashed on {where}: {crash_cause(error)}.",
        f"Mend the rule, or set `{rule.name}: off` under `rules:` in ciguard.yml.",
    )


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
