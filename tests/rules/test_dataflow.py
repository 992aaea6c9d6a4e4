"""sensitive-unmarked and column-removed."""

import time
from dataclasses import replace

import pytest

from ciguard.columns.tracing import lineage_scope, trace
from ciguard.model.facts import BuiltColumn, Facts, Origin
from ciguard.model.project import Exposure, Node, SemanticModel, TestDetails
from ciguard.model.settings import Settings
from ciguard.rules.judge import judge
from tests.rules.sketch import change, found, gather, project, sides, verdict, verdict_on

RULE = "sensitive-unmarked"


def marks(section, name, column, meta):
    return f"{section}: [{{name: {name}, columns: [{{name: {column}, meta: {meta}}}]}}]"


UNMARKED = {
    "raw.csv": "select 1 as id, 'a' as email",
    "stg.sql": "select id, email as contact from @raw",
    "mart.sql": "select id, upper(contact) as loud, count(contact) as n from @stg group by 1, 2",
    "other.sql": "select 1 as id",
}
MARK = {"raw.yml": marks("seeds", "raw", "email", "{sensitive: true}")}
MARKED = {**UNMARKED, **MARK}
CLEARED = {**MARKED, "stg.yml": marks("models", "stg", "contact", "{sensitive: false}")}


def test_adding_a_mark_upstream_reaches_unchanged_models_and_shows_the_path():
    assert lineage_scope(change(*sides(UNMARKED, MARK)), Settings()) == {"stg", "mart"}
    result = verdict(UNMARKED, MARK)
    assert found(result) == [f"{RULE} mart.loud", f"{RULE} stg.contact"]
    assert "raw.email -> stg.contact -> mart.loud" in result.findings[0].message


def test_a_new_model_is_traced_through_unbuilt_unmarked_ones():
    new = {"new.sql": "select * from @mart"}
    assert lineage_scope(change(*sides(MARKED, new)), Settings()) == {"stg", "mart"}
    assert found(verdict(MARKED, new), RULE) == ["new.loud"]


@pytest.mark.parametrize(
    "edits",
    [{"other.sql": "select 2 as id"}, {"mart.yml": "models: [{name: mart, description: x}]"}],
)
def test_most_changes_need_no_lineage(edits):
    unrelated = change(*sides(MARKED, edits))
    facts = gather(unrelated, Settings())
    facts.add(trace(unrelated, facts, Settings()))
    assert (lineage_scope(unrelated, Settings()), facts.lineage) == (set(), {})


def test_everything_traces_all_that_was_built():
    whole = change(None, project(UNMARKED))
    facts = gather(whole, Settings())
    facts.add(trace(whole, facts, Settings(), everything=True))
    assert facts.lineage["stg"]["contact"] == (Origin("raw", "email", unchanged=True),)


def test_the_lineage_of_a_reused_node_stands_without_its_parents_columns():
    edited = change(*sides(UNMARKED, {"stg.sql": "select id, email as contact, 1 as n from @raw"}))
    facts = gather(edited, Settings())
    facts.add(trace(edited, facts, Settings(), everything=True))
    del facts.compiled["stg"], facts.columns["raw"]
    facts.base_columns.pop("raw", None)
    assert "stg" not in trace(edited, facts, Settings(), everything=True).base_lineage
    assert facts.base_lineage["stg"]["contact"] == (Origin("raw", "email", unchanged=True),)


def test_false_stops_it_and_removing_false_starts_it_again():
    assert found(verdict(None, CLEARED), RULE) == []
    assert found(verdict(CLEARED, {"stg.yml": ("sensitive: false", "")}), RULE) == [
        "stg.contact",
        "mart.loud",
    ]


def test_an_old_leak_is_debt_but_a_new_one_in_the_same_model_counts():
    result = verdict(MARKED, {"stg.sql": ("id,", "id, md5(email) as hashed,")}, enforce="new")
    assert found(result, RULE) == ["stg.hashed"]


def test_an_old_column_that_becomes_sensitive_counts_downstream():
    result = verdict(
        MARKED, {"stg.sql": ("select id", "select length(email) as id")}, enforce="new"
    )
    assert found(result, RULE) == ["stg.id", "mart.id"]


def test_lifting_a_mark_is_pointed_out():
    assert verdict(MARKED, {"raw.yml": None}).notices == [
        "This change removes `sensitive: true` from raw.email."
    ]
    assert verdict(MARKED, CLEARED).notices == [
        "This change says `sensitive: false` of stg.contact."
    ]


def test_the_key_is_a_setting():
    files = {**UNMARKED, "raw.yml": marks("seeds", "raw", "EMAIL", "{pii: email}")}
    assert found(verdict(None, files), RULE) == []
    assert found(verdict(None, files, sensitive_key="pii"), RULE) == ["stg.contact", "mart.loud"]


def test_a_mark_on_a_whole_table_covers_its_columns():
    files = {**UNMARKED, "raw.yml": "seeds: [{name: raw, config: {meta: {sensitive: true}}}]"}
    assert found(verdict(None, files), RULE) == ["stg.id", "stg.contact", "mart.id", "mart.loud"]


def test_a_source_passes_on_the_marks_of_the_seed_behind_it():
    head = project(
        {
            **MARKED,
            "src.sql": "select * from @raw",
            "stg.sql": "select id, email as contact from @src",
        }
    )
    head.nodes["src"] = replace(head.nodes["src"], kind="source")
    assert found(verdict_on(change(None, head)), RULE) == ["stg.contact", "mart.loud"]


def test_a_python_model_with_a_sensitive_parent_is_not_checked():
    files = {**MARKED, "py.py": "select * from @raw", "safe.py": "select * from @other"}
    [unchecked] = verdict(None, files).unchecked
    assert (unchecked.node, unchecked.check) == ("py", "lineage")
    [unchecked] = verdict(files, {"new.sql": "select id from @py"}).unchecked
    assert unchecked.node == "new" and "lineage of py is not known" in unchecked.reason


def test_a_model_without_lineage_is_not_checked():
    result = verdict(UNMARKED, MARK, lambda facts: facts.compiled.clear())
    assert result.findings == []
    assert {(gap.node, gap.check) for gap in result.unchecked} == {
        ("stg", "lineage"),
        ("mart", "lineage"),
    }


def test_a_mark_on_a_field_goes_with_the_field_and_with_its_struct():
    def flatten(facts):
        facts.columns["raw"] += tuple(
            BuiltColumn(f"home.{name}", "text", "home") for name in ("street", "land")
        )

    files = {
        "raw.csv": "select {'street': 'a', 'land': 'b'} as home",
        "raw.yml": marks("seeds", "raw", "home.street", "{sensitive: true}"),
        "stg.sql": "select home, r.home.street, r.home.land from @raw r",
    }
    assert found(verdict(None, files, flatten), RULE) == ["stg.home", "stg.street"]


def test_a_long_chain_takes_linear_work():
    files = {f"m{index + 1}.sql": f"select email from @m{index}" for index in range(2000)}
    head = project(
        {**files, "m0.csv": "", "m0.yml": marks("seeds", "m0", "email", "{sensitive: true}")}
    )
    facts = Facts(
        lineage={
            f"m{index + 1}": {"email": (Origin(f"m{index}", "email"),)} for index in range(2000)
        }
    )
    whole = change(None, head)
    started = time.process_time()
    result = judge(whole, facts, Settings())
    assert time.process_time() - started < 3
    last = [finding for finding in result.findings if finding.rule == RULE][-1]
    assert "m3.email -> m4.email -> (1991 more) -> m1996.email" in last.message


SHOP = {
    "stg.sql": "select 1 as id, 'a' as status, 2 as amount",
    "orders.sql": "select * from @stg",
}
RENAME = {"stg.sql": ("as status", "as state")}


def removal(change, adjust=None):
    return {
        finding.node: finding
        for finding in verdict_on(change, adjust).findings
        if finding.rule == "column-removed"
    }


def test_a_rename_through_a_star_is_an_error_where_a_semantic_model_names_the_column():
    base, head = sides(SHOP, RENAME)
    head = replace(
        head,
        semantic_models=(SemanticModel("s", "sales", "s.yml", "orders", ("upper(STATUS)",)),),
        exposures=(Exposure("e", "board", "dashboard", None, ("orders",)),),
    )
    stg, orders = map(removal(change(base, head)).get, ["stg", "orders"])
    assert orders.severity == "error"
    assert "semantic model sales" in orders.message and "Renamed to `state`?" in orders.message
    assert stg.severity == "warning" and "Exposures downstream: board." in stg.message


def test_added_removed_renamed_and_retyped_columns_are_listed():
    result = verdict(SHOP, {"stg.sql": "select 'x' as id, true as paid, 2 as amounts"})
    assert [
        (changed.column, changed.change, changed.before, changed.after)
        for changed in result.column_changes
        if changed.node == "stg"
    ] == [
        ("amount", "renamed", "amount", "amounts"),
        ("status", "removed", None, None),
        ("paid", "added", None, None),
        ("id", "retyped", "INTEGER", "VARCHAR"),
    ]


def test_lineage_tells_a_rename_from_a_replacement():
    base = {**SHOP, "orders.sql": "select id as a, status as b from @stg"}
    result = verdict(base, {"orders.sql": "select amount as x, status as b, id as y from @stg"})
    assert [
        (changed.column, changed.change, changed.after) for changed in result.column_changes
    ] == [
        ("a", "renamed", "y"),
        ("x", "added", None),
    ]


@pytest.mark.parametrize(
    ("children", "severity"),
    [
        ({"kid.sql": "select status from @orders"}, "error"),
        ({"kid.sql": "select * from @orders", "grandkid.sql": "select status from @kid"}, "error"),
        ({"kid.sql": "select id, 'status' as status_id from @orders -- status"}, "warning"),
    ],
)
def test_an_unbuilt_child_that_names_the_column(children, severity):
    def unbuilt(facts):
        facts.results = {name: facts.results[name] for name in ("stg", "orders")}

    assert (
        removal(change(*sides({**SHOP, **children}, RENAME)), unbuilt)["orders"].severity
        == severity
    )


@pytest.mark.parametrize(
    ("details", "code", "severity"),
    [
        (TestDetails(("orders",), "status", "not_null"), "", "error"),
        (TestDetails(("orders",), None, "x", {"columns": ["id", "status"]}), "", "error"),
        (TestDetails(("stg",), "id", "relationships", {"field": "status"}), "", "error"),
        (TestDetails(("orders",)), "select 1 from x where status is null", "error"),
        (TestDetails(("stg",), "status", "relationships", {"field": "id"}), "", "warning"),
        (TestDetails(("orders",), "id", "accepted_values", {"values": ["status"]}), "", "warning"),
    ],
)
def test_a_test_that_names_the_column(details, code, severity):
    base, head = sides(SHOP, RENAME)
    parents = tuple({"orders", *details.subjects})
    head.nodes["t"] = Node(
        "t", "test", "t", "shop", "t.yml", code=code, parents=parents, test=details
    )
    assert removal(change(base, head))["orders"].severity == severity


def test_a_snapshot_whose_settings_name_the_column():
    base, head = sides(SHOP, RENAME)
    head.nodes["orders"] = replace(
        head.nodes["orders"], kind="snapshot", config={"check_cols": ["status"]}
    )
    finding = removal(change(base, head))["orders"]
    assert finding.severity == "error" and "the settings of orders" in finding.message
