"""Which names of columns count as values from rows."""

import pytest

from ciguard.columns.unnamed import without_values
from ciguard.deploy.needs import Break, NodeDeploy, break_finding
from ciguard.model.facts import BuiltColumn, Facts
from ciguard.model.gaps import Why
from ciguard.model.project import Macro
from ciguard.model.settings import Settings
from tests.rules import sketch

PIVOT = "pivot @people on town"
MACROS = {
    "towns": "{% macro towns() %}{{ return(ask()) }}{% endmacro %}",
    "ask": "{% macro default__ask() %}{{ run_query('select 1') }}{% endmacro %}",
    "pivot": "{% macro pivot(values) %}{{ adapter.dispatch('pivot')(values) }}{% endmacro %}",
}


def shown(code, built, base_code=None):
    """The names that are left of the built columns of `people`, `wide` and `below`."""

    def side(sql):
        files = {"people.sql": "select 1", "wide.sql": sql, "below.sql": "from @wide"}
        macros = {name: Macro(name, name, "shop", text) for name, text in MACROS.items()}
        return sketch.project(files, macros=macros)

    columns = {
        node: tuple(BuiltColumn(name, "int") for name in names) for node, names in built.items()
    }
    facts = Facts(base_columns=columns) if base_code else Facts(columns=columns)
    change = sketch.change(side(base_code or code), side(code))
    hidden = without_values(change, facts, Settings())
    columns = hidden.base_columns or hidden.columns
    return {node: [column.name for column in columns[node]] for node in columns}


@pytest.mark.parametrize("name", ["İzmir", "ann@example.org", "2", "a `b`\n'c'", "tow"])
@pytest.mark.parametrize("code", [PIVOT, "select {{ towns() }} from @people"])
def test_a_name_from_a_row_is_numbered_in_every_model_below(code, name):
    built = {"people": ["age"], "wide": ["age", name], "below": [name, f"x_{name}"]}
    assert shown(code, built) == {
        "people": ["age"],
        "wide": ["age", "(unnamed 1)"],
        "below": ["(unnamed 1)", "(unnamed 2)"],
    }


@pytest.mark.parametrize(
    "code",
    [
        "-- We pivot by hand.\nselect 1 as {{ 'in_' ~ town }} from @people",
        "select {{ utils.pivot(['a']) }} from @people",
        f"{PIVOT} in ('In_Oslo')",
    ],
)
def test_a_name_that_the_code_gives_stays(code):
    built = {"wide": ["in_oslo"], "below": ["in_oslo", "made_by_a_loop"]}
    assert shown(code, built) == built


def test_a_pivot_that_was_not_read_or_is_only_in_the_base_still_counts():
    assert shown(PIVOT, {"below": ["oslo"]}) == {"below": ["(unnamed 1)"]}
    assert shown("from @people", {"wide": ["oslo"]}, base_code=PIVOT) == {"wide": ["(unnamed 1)"]}


def test_a_written_word_with_a_written_affix_stays():
    code = "select {{ towns() }}, {% for m in ['gift_card'] %}{{ m }}_total, n_{{ m }}{% endfor %}"
    built = {"wide": ["gift_card_total", "n_gift_card", "oslo_total", "n_oslo", "for_towns"]}
    hidden = ["(unnamed 1)", "(unnamed 2)", "(unnamed 3)"]
    assert shown(code, built) == {"wide": ["gift_card_total", "n_gift_card", *hidden]}


def pivot_change():
    side = sketch.project({"people.sql": "select 1", "wide.sql": PIVOT, "below.sql": "from @wide"})
    return sketch.change(side, side)


def test_a_column_that_only_production_has_is_not_named_below_a_pivot():
    gaps = [
        Why.PRODUCTION_OUTDATED.gap(node, difference="it still has the column oslo")
        for node in ("people", "wide", "below")
    ]
    gaps.append(Why.VALUE_TOO_LONG.gap("wide", column="oslo"))
    hidden = without_values(pivot_change(), Facts(unchecked=gaps), Settings())
    assert ["oslo" in gap.reason for gap in hidden.unchecked] == [True, False, False, False]


@pytest.mark.parametrize(
    ("harm", "detail", "kept"),
    [
        ("rule missing", "index on (town, oslo), unique index on (oslo)", "index on (town, "),
        ("old type", "struct(town int, oslo int)", "struct("),
        ("old type", "varchar(20)", "varchar(20)"),
    ],
)
def test_a_name_among_the_columns_of_an_index_or_a_struct_is_hidden(harm, detail, kept):
    change, broken = pivot_change(), Break(harm, None, "town", detail)
    facts = Facts(
        columns={"wide": (BuiltColumn("oslo", "int"), BuiltColumn("20", "int"))},
        deploy={"wide": NodeDeploy((broken,)).stored()},
        failures=[break_finding(change.head.nodes["wide"], broken)],
    )
    hidden = without_values(change, facts, Settings())
    for text in (str(hidden.deploy), hidden.failures[0].message):
        assert "oslo" not in text and kept in text
