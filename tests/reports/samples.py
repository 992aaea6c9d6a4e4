"""Reports to render: a typical one, a large one, and one with awkward text in every field."""

import random

from ciguard.model.diff import ColumnDiff, Diff, IgnoredColumn, NullCounts, RowCounts
from ciguard.model.report import (
    ColumnChange,
    Deploy,
    Edit,
    ExposureReport,
    Finding,
    LeftBehind,
    NodeReport,
    Removed,
    Report,
    Unchecked,
    Waiver,
)

AWKWARD = (
    '</script><img src=x onerror=alert(1)> [red]x[/] ]]> "q" | *a* [l](https://example.com) '
    "@team #12 \x1b[2J\x00 ##[error]x `tick\n::error::boom\r::warning::boom\n```\n</details># h"
)


def model(name, *parents, result="pass", action="build", **others):
    changed = not parents and action == "build"
    fields = {
        "id": f"model.shop.{name}",
        "name": name,
        "kind": "model",
        "path": f"models/{name}.sql",
        "action": action,
        "reasons": (f"downstream of {parents[0]}",) if parents else ("its SQL changed",),
        "result": result,
        "parents": tuple(f"model.shop.{each}" for each in parents),
        "changed": changed,
        "edits": (Edit("changed", name, f"models/{name}.sql"),) if changed else (),
        "affected": action == "build",
        "selector": f"fqn:shop.{name}",
        "seconds": 0.25 if result in ("pass", "fail") else None,
    }
    return NodeReport(**{**fields, **others})


def data_test(name, *parents, **others):
    return model(name, *parents, id=f"test.shop.{name}", kind="test", **others)


def finding(name="orders", column=None, line=14, rule="column-stale", severity="error", **others):
    fields = {
        "message": f"{name} documents the column `{column}`, but the built table has none.",
        "fix": "Run `ciguard docs`.",
        "node": f"model.shop.{name}",
        "path": f"models/{name}.yml",
    }
    return Finding(rule, severity, column=column, line=line, **{**fields, **others})


def typical():
    return Report(
        "check",
        base="origin/main",
        base_commit="1a2b3c4d5e6f",
        target="staging",
        nodes=(
            model("stg_customers", action="parent", reasons=("needed by customers",)),
            model("stg_orders"),
            model("orders", "stg_orders", bytes_billed=3 * 2**30, cost=0.02),
            data_test("unique_orders_id", "orders"),
            model("customers", "orders", "stg_customers", result="fail"),
            model("revenue", "customers", "stg_orders", result="skipped"),
            data_test("not_null_revenue_day", "revenue", result="skipped"),
        ),
        findings=(
            finding(
                "customers",
                rule="build-failed",
                path="models/customers.sql",
                line=7,
                message="customers did not build.\nLINE 7: select status\n               ^",
                fix="Mend the SQL.",
            ),
            finding("orders", "status"),
            finding(
                "orders",
                "total",
                20,
                "column-undescribed",
                "warning",
                message="The column `total` of orders has no description.",
                fix="Describe it.",
            ),
        ),
        unchecked=(Unchecked("model.shop.revenue", "columns", "its parent customers failed"),),
        removed=(Removed("model.shop.old", "old", "models/old.sql"),),
        exposures=(ExposureReport("exposure.shop.weekly", "weekly", "dashboard", "Finance"),),
        column_changes=(
            ColumnChange("model.shop.orders", "status", "renamed", "status", "order_status"),
        ),
        waivers=(Waiver("model-untested", "model.shop.stg_orders", None, "a plain copy"),),
        notices=("This change edits ciguard.yml.",),
        debt=3,
    )


def large(models=500, findings=2000):
    chance = random.Random(1)
    names = [f"{('int', 'fct', 'rpt')[3 * n // models]}_sales_{n}" for n in range(models)]
    nodes = [model(names[0])]
    stopped = set()
    for n, name in enumerate(names[1:], 1):
        parents = {names[chance.randrange(n // 4, n // 2 + 1)] for _ in range(chance.randint(1, 2))}
        result = "skipped" if parents & stopped else "fail" if n in (40, 300) else "pass"
        stopped.update([] if result == "pass" else [name])
        nodes.append(model(name, *sorted(parents), result=result))
    problems = [
        finding(names[n * 13 % models], f"c{n}", n + 1, message=f"Finding {n}: " + "wörds " * 30)
        for n in range(findings)
    ]
    return Report("check", nodes=tuple(nodes), findings=tuple(problems))


def awkward(text=AWKWARD):
    first = model(text, path=text, reasons=(text,))
    return Report(
        "check",
        base=text,
        target=text,
        directory=text,
        nodes=(first, model("child", text), data_test(text, text, result="fail")),
        findings=(Finding("build-failed", "error", text, text, first.id, text, None, text, 1),),
        unchecked=(Unchecked(first.id, "lint", text),),
        removed=(Removed("model.shop.old", text, text),),
        exposures=(ExposureReport("exposure.shop.x", text, text, text, (first.id,)),),
        diffs=(
            Diff(
                first.id,
                "differs",
                (text,),
                RowCounts(9, 9, 0, 0, 1),
                (ColumnDiff(text, 1, NullCounts(0, 0)),),
                (IgnoredColumn(text, text),),
                (text,),
            ),
        ),
        deploy=Deploy((first.id,), (LeftBehind(first.id, text),), text),
        column_changes=(ColumnChange(first.id, text, "retyped", text, text),),
        waivers=(Waiver("lint", first.id, text, text),),
        notices=(text,),
    )
