from dataclasses import replace

import pytest

from ciguard.model.errors import CiguardError
from ciguard.model.project import Column, Macro, Package, Relation
from ciguard.model.reasons import Because
from ciguard.selection.parents import needed_parents
from ciguard.selection.planner import make_plan
from ciguard.selection.receipt_keys import receipt_keys
from tests.selection.harness import short_name
from tests.selection.projects import check, ids, model, project


def shop(first_code):
    return project(
        [
            model("staged", first_code),
            model("orders", parents=["staged"]),
            model("report", parents=["orders"]),
            model("countries"),
            check("staged_unique", "staged"),
            check("orders_in_countries", "orders", also=["countries"]),
            check("report_in_staged", "report", also=["staged"]),
        ]
    )


HEAD, BASE = shop("select 2"), shop("select 1")


def steps(plan):
    return set(map(short_name, plan.nodes))


def unchecked(plan):
    return {short_name(each.node): each.reason for each in plan.unchecked}


def test_a_change_arrives_through_parents_in_order():
    plan = make_plan(HEAD, BASE)
    assert [each for each in plan.nodes if each.startswith("model")] == list(
        ids(["staged", "orders", "report"])
    )
    report = plan.nodes["model.p.report"]
    assert (report.reasons, report.via) == (
        (Because.DOWNSTREAM.reason(names="orders"),),
        ids(["orders"]),
    )
    assert [short_name(step.id) for step in plan.nodes.values() if step.changed] == ["staged"]
    assert plan.edited == set(ids(["staged"]))
    assert plan.fingerprints.keys() == HEAD.nodes.keys()


def test_depth_leaves_out_far_nodes_with_their_tests():
    plan = make_plan(HEAD, BASE, depth=1)
    assert steps(plan) == {"staged", "orders", "staged_unique", "orders_in_countries"}
    assert unchecked(plan) == dict.fromkeys(["report", "report_in_staged"], "left out by --depth 1")
    assert steps(make_plan(HEAD, BASE, depth=0)) == {"staged", "staged_unique"}


def test_exclude_keeps_the_children_of_what_it_leaves_out():
    plan = make_plan(HEAD, BASE, excluded=set(ids(["orders", "countries"])))
    assert steps(plan) == {"staged", "report", "staged_unique", "report_in_staged"}
    assert unchecked(plan).keys() == {"orders", "orders_in_countries"}
    assert "model.p.orders" in plan.left_out


@pytest.mark.parametrize("base", [BASE, None])
@pytest.mark.parametrize("name", ["orders", "ORDERS", "models/orders.sql", "model.p.orders"])
def test_a_name_narrows_the_plan(base, name):
    plan = make_plan(HEAD, base, models=[name])
    assert steps(plan) == {"orders", "orders_in_countries"}
    assert unchecked(plan)["staged"] == "not among the models named"


def test_an_unaffected_model_is_built_when_named():
    plan = make_plan(BASE, BASE, models=["countries"])
    assert plan.nodes["model.p.countries"].reasons == (Because.NAMED.reason(),)
    assert not plan.unchecked


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(CiguardError, match="no model named ordres") as caught:
        make_plan(HEAD, BASE, models=["ordres"])
    assert caught.value.fix == "Did you mean orders?"


def test_a_disabled_model_cannot_be_named():
    head = replace(HEAD, disabled={"model.p.old": model("old")})
    with pytest.raises(CiguardError, match="disabled on the target dev"):
        make_plan(head, BASE, models=["old"])


def test_a_model_that_queried_on_either_side_is_querying():
    pivot = "{% set rows = run_query('select 1') %}select 1"
    assert make_plan(shop(pivot), BASE).querying == set(ids(["staged"]))
    assert make_plan(BASE, shop(pivot)).querying == set(ids(["staged"]))
    assert not make_plan(HEAD, BASE).querying


def test_a_chain_of_thousands():
    def chain(code):
        links = [
            model(f"m{n}", f"select * from {{{{ ref('m{n - 1}') }}}}", [f"m{n - 1}"])
            for n in range(1, 2000)
        ]
        return project([model("m0", code), *links])

    head, base, last = chain("select 2"), chain("select 1"), ids(["m1999"])
    assert make_plan(head, base).to_build == list(head.nodes)
    assert receipt_keys(head, last) != receipt_keys(base, last)
    assert list(needed_parents(head, last, None)) == list(head.nodes)[:-1]


def test_a_key_does_not_depend_on_which_others_are_asked_for():
    def looped(number):
        first = f"select {number} {{% if false %}}{{{{ ref('second') }}}}{{% endif %}}"
        return project([model("first", first), model("second", parents=["first"])])

    both = receipt_keys(looped(1), ids(["first", "second"]))
    for node_id, key in both.items():
        assert receipt_keys(looped(1), [node_id]) == {node_id: key}
        assert receipt_keys(looped(2), [node_id]) != {node_id: key}


def test_a_key_holds_whether_or_not_a_source_meets_its_model_on_this_target():
    def layered(code, linked):
        source = model("orders", parents=["orders"] if linked else [], kind="source")
        return project([model("orders", code), replace(source, id="source.p.raw.orders")])

    def key(*arguments):
        return receipt_keys(layered(*arguments), ["source.p.raw.orders"])

    assert key("select 1", True) == key("select 1", False) != key("select 2", False)


LAYERS = project(
    [
        model("seed", kind="seed"),
        model("source", parents=["seed"], kind="source"),
        model("staged", parents=["source"]),
        model("inlined", parents=["staged"], materialized="ephemeral"),
        model("orders", parents=["inlined"]),
        model("countries"),
        model("mocked"),
        check("orders_in_countries", "orders", also=["countries"], inputs=["mocked"]),
    ]
)


def test_parents_are_found_through_ephemerals_sources_and_tests():
    needed = needed_parents(LAYERS, ["model.p.orders", "test.p.orders_in_countries"], None)
    assert {short_name(key): why for key, why in needed.items()} == {
        "seed": "staged",
        "staged": "orders",
        "countries": "orders_in_countries",
        "mocked": "orders_in_countries",
    }


def test_the_search_for_parents_stops_at_those_that_exist():
    asked = []

    def available(level):
        asked.append(list(map(short_name, level)))
        return set(ids(["seed"]))

    assert list(needed_parents(LAYERS, ids(["orders"]), available)) == ["model.p.staged"]
    assert asked == [["staged"], ["seed"]]


@pytest.mark.parametrize(
    ("edits", "reconfigured"),
    [
        ({"code": "select 2"}, False),
        ({"config": {"materialized": "view", "tags": ["daily"]}, "code": "select 2"}, False),
        ({"config": {"materialized": "table"}}, True),
        ({"config": {"materialized": "view", "contract": {"enforced": True}}}, True),
        ({"relation": Relation("db", "other", "staged")}, True),
        ({"id": "model.p.cleaned", "name": "cleaned"}, True),
    ],
)
def test_the_plan_tells_a_change_of_config_from_one_of_code(edits, reconfigured):
    edited = replace(model("staged"), **edits)

    plan = make_plan(project([edited]), project([model("staged")]))

    assert plan.nodes[edited.id].changed
    assert (edited.id in plan.reconfigured) == reconfigured


def test_the_plan_knows_which_nodes_were_named():
    plan = make_plan(shop("select 2"), shop("select 1"), models=["orders"])

    assert plan.named == {"model.p.orders"}
    assert not plan.unaffected
    same = make_plan(shop("select 1"), shop("select 1"), models=["orders"])
    assert same.unaffected == {"model.p.orders"}


def test_a_macro_that_a_hook_calls_counts_as_config():
    hooked = model("hooked", "select {{ helper() }}")
    hooked = replace(hooked, config={**hooked.config, "post-hook": [{"sql": "{{ helper() }}"}]})
    nodes = [hooked, model("plain", "select {{ helper() }}")]
    # dbt records the macros of a query and those of a hook in one list.
    nodes = [replace(node, macros=("macro.p.helper",)) for node in nodes]

    plan = make_plan(project(nodes, {"helper": "2"}), project(nodes, {"helper": "1"}))

    assert set(plan.nodes) == set(ids(["hooked", "plain"]))
    assert plan.reconfigured == {hooked.id}
    assert not plan.prepares_differently


@pytest.mark.parametrize(
    ("before", "after", "is_built"),
    [(None, "int", True), ("int", "text", True), ("int", "INT", False), ("int", None, False)],
)
def test_a_model_is_built_alone_when_its_yaml_gives_a_column_another_type(before, after, is_built):
    def typed(data_type):
        staged = replace(model("staged"), columns=(Column("id", data_type=data_type),))
        return project([staged, model("orders", parents=["staged"])])

    plan = make_plan(typed(after), typed(before))

    assert plan.to_build == (["model.p.staged"] if is_built else [])


def test_the_settings_exclude_a_model_unless_it_is_named():
    orders = {"model.p.orders"}

    plan = make_plan(HEAD, BASE, excluded_by_settings=orders)
    named = make_plan(HEAD, BASE, excluded_by_settings=orders, models=["orders"])

    assert plan.left_out >= orders
    assert {entry.reason for entry in plan.unchecked} == {"left out by `exclude` in ciguard.yml"}
    assert "model.p.orders" in named.to_build


@pytest.mark.parametrize(("schema", "listed"), [("live", set()), ("other", {"orders"})])
def test_a_schema_that_branches_on_target_is_listed_only_if_it_is_edited(schema, listed):
    def named(schema, query):
        config = f"{{{{ config(schema='{schema}' if target.name == 'prod' else 'dev') }}}}"
        return project([model("orders", f"{config} {query}")])

    plan = make_plan(named(schema, "select 2"), named("live", "select 1"))
    assert unchecked(plan).keys() == listed


def with_vars(side, **values):
    return replace(side, packages={"p": replace(side.packages["p"], vars=values)})


@pytest.mark.parametrize(
    ("macros", "values"),
    [
        ({"outer": "{{ inner() }}", "inner": "2"}, {"n": 1}),
        ({"outer": "1", "inner": "2"}, {"n": 1}),
        ({"outer": "{{ inner() }}"}, {"n": 1}),
        ({"outer": "{{ inner() }}", "inner": "{{ var('n', 0) }}"}, {"n": 2}),
        ({"outer": "{{ inner() }}", "inner": "{{ var('n', 0) }}"}, {}),
    ],
)
def test_an_unedited_model_is_planned_when_what_it_reaches_is_edited_or_removed(macros, values):
    nodes = [model("caller", "select {{ outer() }}"), model("other")]
    base = with_vars(project(nodes, {"outer": "{{ inner() }}", "inner": "{{ var('n', 0) }}"}), n=1)
    assert steps(make_plan(with_vars(project(nodes, macros), **values), base)) == {"caller"}


def test_a_word_that_leads_nowhere_in_one_package_is_followed_in_another():
    def side(body):
        theirs = replace(model("theirs", "select {{ cents() }}"), package="q")
        whole = project([model("mine", theirs.code), theirs, replace(theirs, id="model.p.twin")])
        macro = Macro("macro.q.cents", "cents", "q", f"{{% macro cents() %}}{body}{{% endmacro %}}")
        packages = {**whole.packages, "q": Package("q", "own")}
        return replace(whole, macros={macro.id: macro}, packages=packages)

    assert make_plan(side("2"), side("1")).to_build == ["model.p.theirs", "model.p.twin"]
