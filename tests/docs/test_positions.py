"""Lines in YAML, and matching its columns with the warehouse's."""

from dataclasses import replace

import pytest

from ciguard.columns.drift import drift_of
from ciguard.model.errors import CiguardError
from ciguard.model.facts import BuiltColumn
from ciguard.model.project import Column, Node, Project, TestDetails
from ciguard.yaml.positions import Positions
from ciguard.yaml.tree import MAX_DEPTH, Document

TEXT = """\
shared:
  - &key {description: "é 😀 \u2028", name: id}
  - &base
    name: replaced
  - &columns
    - name: status
models:
  - name: aliased
    columns: *columns
  - description: |
      - name: id
    name: merged
    columns:
      - *key
      - <<: *base
        name: own
      - <<: [*base, *key]
  - {name: inline, columns: [{name: a},
      {"name": Start (ET)}]}
  - name: versioned
    columns:
      - name: a
      - name: b
    versions:
      - v: 1
      - v: 2
        columns:
          - include: all
          - name: b
  - name: tested
    data_tests:
      - dbt_utils.expression_is_true: {expression: a > 0}
      - dbt_utils.expression_is_true:
          arguments: {expression: a < 9}
    columns:
      - name: a
        tests:
          - unique
          - not_null
sources:
  - name: raw
    tables:
      - name: tested
        columns: [{name: a}]
unit_tests:
  - {name: adds_up, model: merged}
  - {name: adds_up, model: tested}
"""
SAVED_AS = [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), TEXT.rstrip()]


def model(name, **fields):
    return replace(Node(name, "model", name, "shop", "m.sql", "s.yml"), **fields)


def positions(text):
    nodes = {"tested": model("tested")}
    return Positions(
        Project("shop", "", "duckdb", "dev", (1, 11), nodes, yaml_files={"s.yml": text})
    )


@pytest.mark.parametrize("text", SAVED_AS, ids=["plain", "BOM", "CRLF", "unended"])
def test_lines_of_entries_and_columns(text):
    versions = [model(f"versioned.v{version}", version=version) for version in "12"]
    expected = [
        (model("aliased"), "status", 6),
        (model("merged"), None, 12),
        (model("merged"), "id", 2),
        (model("merged"), "own", 16),
        (model("merged"), "replaced", 4),
        (model("merged"), "unlisted", 12),
        (model("inline"), "Start (ET)", 19),
        (versions[0], "b", 23),
        (versions[1], None, 26),
        (versions[1], "a", 22),
        (versions[1], "b", 29),
        (model("raw.tested", kind="source"), "a", 44),
        (model("absent"), None, None),
    ]
    assert [
        (node, column, positions(text).of(node, column).line) for node, column, _ in expected
    ] == expected


@pytest.mark.parametrize(
    ("kind", "column", "generic", "arguments", "line"),
    [
        ("test", "a", "not_null", {}, 39),
        ("test", None, "dbt_utils.expression_is_true", {"expression": "a > 0"}, 32),
        ("test", None, "dbt_utils.expression_is_true", {"expression": "a < 9"}, 33),
        ("unit_test", None, None, {}, 47),
    ],
)
def test_lines_of_tests(kind, column, generic, arguments, line):
    details = TestDetails(("tested",), column, generic, arguments)
    assert (
        positions(TEXT).of_test(Node("t", kind, "adds_up", "shop", "s.yml", test=details)).line
        == line
    )


def test_deep_nesting_is_refused_with_the_limit():
    with pytest.raises(CiguardError, match=f"s.yml nests deeper than the {MAX_DEPTH} levels"):
        Document("s.yml", "a: " + "[" * 300 + "]" * 300)


def test_aliases_are_never_expanded():
    levels = "".join(
        f"l{level + 1}: &l{level + 1} {{<<: [{f'*l{level}, ' * 9}]}}\n" for level in range(30)
    )
    root = Document("s.yml", "l0: &l0 {a: 1}\n" + levels).root
    assert (root.get("l30").text("a"), root.get("l30").text("b")) == ("1", None)


STRUCT = ["id", "home", "home.city", "home.geo", "home.geo.lat"]


@pytest.mark.parametrize(
    ("adapter", "listed", "built", "stale", "unlisted"),
    [
        ("snowflake", ["order_id"], ["ORDER_ID"], [], []),
        ("snowflake", ['"order_id"'], ["ORDER_ID"], ['"order_id"'], ["ORDER_ID"]),
        ("postgres", ["ORDER_ID", "userName"], ["order_id", "userName"], [], []),
        ("postgres", ["username"], ["userName"], ["username"], ["userName"]),
        ("bigquery", ["USERNAME"], ["userName"], [], []),
        ("postgres", ["Start (ET)", "Attend."], ["Start (ET)", "Attend."], [], []),
        ("duckdb", ["id", "id.x"], ["id"], ["id.x"], []),
        ("duckdb", ["json.x.y"], ["json"], [], []),
        ("bigquery", ["id", "home"], STRUCT, [], []),
        ("bigquery", ["id", "home.city", "home.geo.lat"], STRUCT, [], []),
        ("bigquery", STRUCT, STRUCT, [], []),
        ("bigquery", ["id", "home.city", "home.zip"], STRUCT, ["home.zip"], ["home.geo"]),
        ("bigquery", ["id"], STRUCT, [], ["home"]),
    ],
)
def test_columns_match_by_the_warehouses_rules(adapter, listed, built, stale, unlisted):
    def column(name):
        holder = name.rpartition(".")[0]
        return BuiltColumn(
            name, "JSON" if name == "json" else "text", holder if holder in built else None
        )

    node = model("m", columns=tuple(map(Column, listed)))
    drift = drift_of(adapter, node, tuple(map(column, built)))
    assert [column.name for column in drift.stale] == stale
    assert [column.name for column in drift.unlisted] == unlisted
