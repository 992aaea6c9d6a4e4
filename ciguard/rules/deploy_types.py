"""The rule that holds the YAML's types to the built columns."""

from collections.abc import Iterator

from ciguard.rules.context import Subject
from ciguard.rules.registry import Problem, rule
from ciguard.sql.type_families import type_family, types_disagree


@rule("column-mistyped", kinds=("model", "seed", "snapshot"), drift=True)
def column_mistyped(model: Subject) -> Iterator[Problem]:
    """The YAML's `data_type` is of another family than the built column's.

    Types of one family agree, such as `int8` and `bigint`, or `varchar(10)` and `text`. A type that
    cannot be read is no finding. `ciguard docs` writes the built type.
    """
    adapter = model.project.adapter
    for built in model.columns or ():
        listed = model.drift.listed.get(built.name)
        if listed is None or not types_disagree(adapter, listed.data_type or "", built.type):
            continue
        written = listed.data_type or ""
        yield Problem(
            f"{model.node.name} documents `{listed.name}` as {written}, but it is {built.type}.",
            "Cast the column, or run `ciguard docs` to write the built type.",
            listed.name,
            detail=f"{type_family(adapter, written)} {type_family(adapter, built.type)}",
        )
