"""Reports for the HTML page: one with every outcome of the data diff, and tangled graphs."""

import random
from dataclasses import replace

from ciguard.model.diff import ColumnDiff, Diff, DiffCost, IgnoredColumn, NullCounts, RowCounts
from ciguard.model.report import ColumnChange, Deploy, ExposureReport, LeftBehind, Report, Unchecked
from tests.reports.samples import finding, model

NO_NULLS = NullCounts(0, 0)


def diff(name, status, rows=(99, 99, 0, 0, 0), key=("order_id",), **others):
    return Diff(f"model.shop.{name}", status, key, RowCounts(*rows), **others)


def compared():
    columns = (
        ColumnDiff("status", 1, NullCounts(0, 3)),
        ColumnDiff("amount", 41, NO_NULLS, 0.12),
    )
    clock = IgnoredColumn("loaded_at", "it reads the clock")
    return Report(
        "check",
        base="main",
        nodes=(
            model("stg_orders"),
            model("orders", "stg_orders"),
            model("revenue", "orders"),
            model("customers", "orders"),
            model("segments", "customers", result="spared"),
            model("refunds", "stg_orders", changed=True),
            model("events", "orders"),
        ),
        findings=(
            finding(
                "stg_orders",
                "channel",
                9,
                "column-undescribed",
                "warning",
                message="The column `channel` of stg_orders has no description.",
            ),
        ),
        diffs=(
            diff("stg_orders", "reshaped"),
            diff("orders", "differs", (99, 97, 0, 2, 41), columns=columns),
            diff(
                "revenue",
                "differs",
                (30, 30, 12, 12),
                key=None,
                columns=(ColumnDiff("total", None, NO_NULLS, -0.031),),
                hints=("The key `day` is not unique on the base.",),
            ),
            diff("customers", "identical", ignored=(clock,)),
            diff("refunds", "new", (None, 7)),
        ),
        diff_cost=DiffCost(4, 2.5, 2**30, 0.01),
        column_changes=(ColumnChange("model.shop.stg_orders", "channel", "added"),),
        unchecked=(Unchecked("model.shop.events", "data", "neither side has any rows"),),
        exposures=(
            ExposureReport("e.1", "weekly", "dashboard", "Finance", ("model.shop.revenue",)),
            ExposureReport("e.2", "mailing", "application", "Sales", ("model.shop.segments",)),
        ),
        deploy=Deploy(
            full_refresh=("model.shop.events",),
            left_behind=(LeftBehind("model.shop.old", "analytics.old"),),
            command="dbt build --full-refresh --select events",
        ),
    )


def tangled(models=121, edges=192, failing=20):
    """Make a graph in which many edges skip layers, with one failure and what it skipped."""
    chance = random.Random(models)
    parents = [set(), *({chance.randrange(number)} for number in range(1, models))]
    while sum(map(len, parents)) < edges:
        child = chance.randrange(1, models)
        parents[child].add(chance.randrange(child))
    names = [f"{('stg', 'int', 'fct')[3 * n // models]}_sales_{n}" for n in range(models)]
    stopped = {failing}
    nodes = []
    for number, name in enumerate(names):
        node = model(name, *(names[parent] for parent in sorted(parents[number])))
        if number == failing:
            node = replace(node, result="fail")
        elif parents[number] & stopped:
            stopped.add(number)
            cause = nodes[failing].id
            node = replace(node, result="skipped", skipped_for=cause, seconds=None)
        nodes.append(replace(node, path=f"models/team_{number % 7}/{name}.sql"))
    failure = finding(
        names[failing],
        rule="build-failed",
        path=nodes[failing].path,
        message=f"{names[failing]} did not build.",
    )
    return Report("check", base="main", nodes=tuple(nodes), findings=(failure,))
