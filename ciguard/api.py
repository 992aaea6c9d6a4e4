"""The names with which a team writes and tests its own rules. See docs/reference/plugins.md.

Nothing else in ciguard is meant to be imported.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ciguard.rules.declaration import Problem, rule, rule_of
from ciguard.rules.subjects import (
    Column,
    Dataset,
    Exposure,
    Model,
    ReadOnlyList,
    Resource,
    Seed,
    Snapshot,
    Source,
    Test,
)

__all__ = [
    "Column",
    "Exposure",
    "Model",
    "Problem",
    "Seed",
    "Snapshot",
    "Source",
    "Test",
    "rule",
    "run_rule",
]


def run_rule(
    function: Callable[..., Any], subject: Resource | Column, /, **options: Any
) -> list[Problem]:
    """The problems that a rule finds in a subject, with these options.

    A rule for columns also takes a model, and is then called on each of its columns.
    """
    declared = rule_of(function)
    if declared is None:
        raise TypeError(f"{function.__name__} is no rule: put @rule above it.")
    declared.check_signature()
    accepted = declared.takes
    if Column in accepted:
        accepted = (Column, Model)
    if not isinstance(subject, accepted):
        raise TypeError(f"{declared.name} is never called on a {type(subject).__name__}.")
    if isinstance(subject, Dataset):
        subject = _holding_its_columns(subject)
    return list(declared.problems(subject, options))


def _holding_its_columns(dataset: Dataset) -> Dataset:
    """A copy that is the `model` of each of its columns, as in a real run."""
    holder = replace(dataset)
    for name in ("columns", "listed_columns"):
        columns = [replace(column, model=holder) for column in getattr(dataset, name)]
        object.__setattr__(holder, name, ReadOnlyList(columns))
    return holder
