"""Which names of columns count as values from rows."""

import pytest

from ciguard.columns.unnamed import without_values
from ciguard.model.facts import BuiltColumn, Facts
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
