"""The rules that hold the YAML to the models."""

from collections.abc import Iterator, Mapping

from ciguard.columns.renames import guess_by_name
from ciguard.model.dialects import stored_name
from ciguard.model.gaps import Gap, Why
from ciguard.model.report import ColumnChange
from ciguard.rules.built_in.column_origin import rename_remark
from ciguard.rules.context import Subject
from ciguard.rules.declaration import Problem, built_in
from ciguard.sql.type_families import type_family, types_disagree


@built_in("column-mistyped", kinds=("model", "seed", "snapshot"), drift=True)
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
            column=listed.name,
            key=f"{type_family(adapter, written)} {type_family(adapter, built.type)}",
        )


@built_in("model-undocumented", kinds=("model", "seed", "snapshot"), kinds_on_request=True)
def model_undocumented(model: Subject) -> Iterator[Problem]:
    """A model has no YAML entry, or a blank description.

    Say what one of its rows is. `ciguard docs` writes a model's entry, but never the description. A
    doc block counts by the text that it renders to.
    """
    node = model.node
    if node.description.strip():
        return
    if node.yaml_path:
        yield Problem(f"{node.name} has no description.", "Say what one row is, in `description:`.")
        return
    fix = "Run `ciguard docs`, then say what one row is, in `description:`."
    if node.kind != "model":
        fix = f"Add it under `{node.kind}s:` in a YAML file, with a `description:` of one row."
    yield Problem(f"{node.name} has no YAML entry.", fix)


@built_in("model-untested")
def model_untested(model: Subject) -> Iterator[Problem | Gap]:
    """A model has no enabled data test or unit test of its own.

    Column, model-level, custom and singular tests all count; another model's `relationships` test
    does not. Ephemeral models are exempt. A model whose tests were all disabled on main too is
    listed as not checked.
    """
    node, before = model.node, model.before
    # Tests that dbt runs on a namesake are listed as not checked by the plan, and not here.
    if node.is_ephemeral or model.tests or node.id in model.project.diverted_tests:
        return
    disabled = f"disabled on the target {model.project.target}"
    if not model.disabled_tests:
        yield Problem(
            f"{node.name} has no test.", "Add one, such as `unique` and `not_null` on its key."
        )
    elif before and before.disabled_tests and not before.tests:
        yield Why.TESTS_DISABLED.gap(node.id, target=model.project.target)
    else:
        yield Problem(f"All tests of {node.name} are {disabled}.", "Enable one, or add one.")


@built_in("column-stale", kinds=("model", "seed", "snapshot"), drift=True)
def column_stale(model: Subject) -> Iterator[Problem]:
    """The YAML has a column that the built model, seed or snapshot lacks.

    Names match by the warehouse's case rule and as far as it keeps them (63 bytes on Postgres, 127
    on Redshift), and a struct's fields by their dotted names. Waive the rule for a column that
    exists only with a var on; `ciguard docs` then keeps it.
    """
    lost = model.context.lost_columns[model.node.id]
    lost_by_name = {name.lower(): change for name, change in lost.items()}
    for column in model.drift.stale:
        message = (
            f"{model.node.name} documents the column `{column.name}`, but the built table has none."
        )
        yield Problem(
            message + _rename_of(model, column.name, lost_by_name),
            "Rename or remove the entry. `ciguard docs` follows a rename; `--prune` removes.",
            column=column.name,
        )


@built_in("column-unlisted", drift=True)
def column_unlisted(model: Subject) -> Iterator[Problem]:
    """The built model has a column that the YAML lacks.

    `ciguard docs` adds it. A struct is listed either as one column or by all its fields. A model
    that lists no column at all is not asked for one that it only gains from a parent.
    """
    node, before = model.node, model.before
    never_listed = before is not None and not before.node.columns and not node.columns
    is_old = never_listed and node.id not in model.context.change.plan.edited
    for column in model.drift.unlisted:
        yield Problem(
            f"{model.node.name} has the column `{column.name}`, but its YAML does not list it.",
            "Run `ciguard docs`.",
            column=column.name,
            old=is_old,
        )


@built_in(
    "column-undescribed",
    "warning",
    kinds=("model", "seed", "snapshot", "source"),
    kinds_on_request=True,
)
def column_undescribed(model: Subject) -> Iterator[Problem]:
    """A model's listed column has no description.

    `ciguard docs` copies the description of a column that comes unchanged from a parent. Listing a
    column that main has too is no new fault.
    """
    stale = {column.name for column in model.drift.stale}
    newly_listed = _old_but_newly_listed(model)
    for column in model.node.columns:
        if not column.description.strip() and column.name not in stale:
            yield Problem(
                f"The column `{column.name}` of {model.node.name} has no description.",
                "Say what it holds, in `description:`.",
                column=column.name,
                old=column.name in newly_listed,
            )


def _old_but_newly_listed(model: Subject) -> set[str]:
    """The YAML's names of the columns that the base builds too, but does not list."""
    if model.before is None or not model.context.knows_base_columns(model.node.id):
        return set()
    unlisted = {column.name for column in model.before.drift.unlisted}
    return {column.name for name, column in model.drift.listed.items() if name in unlisted}


def _rename_of(model: Subject, stale: str, lost_by_name: Mapping[str, ColumnChange]) -> str:
    """Says what became of the base's column. Names alone are tried only if the base has none."""
    stale = stored_name(model.project.adapter, stale)
    if change := lost_by_name.get(stale.lower()):
        return rename_remark(change)
    if guess := guess_by_name(stale, model.drift):
        return f" Renamed to `{guess}`?"
    return ""
