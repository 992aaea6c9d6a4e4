"""The rules that hold the YAML to the models."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from ciguard.columns.renames import guess_by_name
from ciguard.model.dialects import stored_name
from ciguard.model.gaps import Gap, Why
from ciguard.model.plan import Change
from ciguard.model.project import Location, Node
from ciguard.rules.built_in.dataflow import rename_remark
from ciguard.rules.context import Context, SideFacts, Subject
from ciguard.rules.declaration import Problem, built_in
from ciguard.rules.scope import applies
from ciguard.sql.type_families import type_family, types_disagree


@built_in("yaml-orphan", None, waivable=False)
def yaml_orphan(context: Context) -> Iterator[tuple[None, Problem]]:
    """A YAML entry matches no model, seed or snapshot.

    dbt only warns, and ignores the entry with all its tests. So a misspelt name is an error, as is
    an entry that a rename left behind (`ciguard docs` mends that). The entry of a deleted one loses
    nothing, and is a warning. An orphan that main has too never counts, whatever `enforce` says.
    The entry of a disabled model is no orphan.
    """
    head, base = context.change.head, context.base
    paths = _files_to_search(context.change)
    paths = [path for path in paths if applies(yaml_orphan, context.settings, head, path)]
    found = list(_orphans(context.head, paths))
    if not found:
        return
    old = set()
    # This has the head's version of each of the base's nodes, or None for a deleted one.
    heirs: dict[tuple[str, str], Node | None] = {}
    if base:
        # An entry may have come from a file that is deleted.
        deleted = base.project.yaml_files.keys() - head.yaml_files.keys()
        old = {(kind, name) for kind, name, _ in _orphans(base, [*paths, *deleted])}
        head_ids = context.change.plan.head_ids
        for node in (*base.project.disabled.values(), *base.project.nodes.values()):
            heirs[node.kind, node.declared_name] = head.nodes.get(head_ids.get(node.id, ""))
    without_entry = [node for node in head.nodes.values() if not node.yaml_path]
    for kind, name, location in found:
        message = f"The entry `{name}` matches no {kind}."
        heir = heirs.get((kind, name))
        if (kind, name) in old:
            yield None, Problem(message, old=True)
        elif heir and not heir.yaml_path:
            fix = "Run `ciguard docs` to carry it over."
            if heir.version:
                fix = f"Change the entry's name to `{heir.declared_name}`."
            yield None, Problem(f"{message} The {kind} is now {heir.name}.", fix, location=location)
        elif (kind, name) in heirs:
            message += f" This change {'renames' if heir else 'deletes'} that {kind}."
            yield None, Problem(message, "Remove the entry.", location=location, severity="warning")
        else:
            candidates = [node.declared_name for node in without_entry if node.kind == kind]
            if guesses := get_close_matches(name, candidates, n=1):
                message += f" Is it meant for {guesses[0]}?"
            fix = "Correct its name, or remove the entry."
            yield None, Problem(message, fix, location=location)


def _files_to_search(change: Change) -> list[str]:
    """The YAML files that may have a new orphan: the changed ones, and those that lost a node."""
    head, base = change.head, change.base
    if base is None:
        return sorted(head.yaml_files)
    paths = {path for path, text in head.yaml_files.items() if base.yaml_files.get(path) != text}
    for node in (*base.nodes.values(), *base.disabled.values()):
        is_gone = node.id not in head.nodes and node.id not in head.disabled
        if is_gone and node.yaml_path and node.yaml_path in head.yaml_files:
            paths.add(node.yaml_path)
    return sorted(paths)


def _orphans(side: SideFacts, paths: Iterable[str]) -> Iterator[tuple[str, str, Location]]:
    """The kind, the name and the location of each entry in these files that matches no node."""
    nodes = [*side.project.nodes.values(), *side.project.disabled.values()]
    known = {(node.kind, node.declared_name) for node in nodes}
    # Older versions of dbt accept a seed's entry under `models:`.
    attached = {(node.yaml_path, node.declared_name) for node in nodes if not node.is_test}
    for path in paths:
        file = side.positions.file(path)
        for (kind, name), entry in file.entries.items():
            is_matched = (kind, name) in known or (path, name) in attached
            has_jinja = "{" in name
            if kind in ("model", "seed", "snapshot") and not is_matched and not has_jinja:
                yield kind, name, file.locate(entry.main.part)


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
    target = model.project.target
    if not model.disabled_tests:
        fix = "Add one, such as `unique` and `not_null` on its key."
        yield Problem(f"{node.name} has no test.", fix)
    elif before and before.disabled_tests and not before.tests:
        yield Why.TESTS_DISABLED.gap(node.id, target=target)
    else:
        message = f"All tests of {node.name} are disabled on the target {target}."
        yield Problem(message, "Enable one, or add one.")


@built_in("column-stale", kinds=("model", "seed", "snapshot"), drift=True)
def column_stale(model: Subject) -> Iterator[Problem]:
    """The YAML has a column that the built model, seed or snapshot lacks.

    Names match by the warehouse's case rule and as far as it keeps them (63 bytes on Postgres, 127
    on Redshift), and a struct's fields by their dotted names. Waive the rule for a column that
    exists only with a var on; `ciguard docs` then keeps it.
    """
    name, lost = model.node.name, model.context.lost_columns[model.node.id]
    lost_by_name = {change.column.lower(): change for change in lost.values()}
    for column in model.drift.stale:
        message = f"{name} documents the column `{column.name}`, but the built table has none."
        stored = stored_name(model.project.adapter, column.name)
        # Names alone are tried only if the base has no such column.
        if change := lost_by_name.get(stored.lower()):
            message += rename_remark(change)
        elif guess := guess_by_name(stored, model.drift):
            message += f" Renamed to `{guess}`?"
        fix = "Rename or remove the entry. `ciguard docs` follows a rename; `--prune` removes."
        yield Problem(message, fix, column=column.name)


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
