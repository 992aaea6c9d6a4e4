"""Who answers for what: old debt, waivers, severities and order."""

from dataclasses import replace

import pytest

from ciguard.model.errors import CiguardError
from ciguard.model.facts import LintViolation
from ciguard.model.gaps import Why
from ciguard.model.report import Finding
from ciguard.rules.catalog import RULES
from ciguard.rules.context import Context
from tests.rules.sketch import change, found, project, sides, verdict, verdict_on

CLEAN = {
    "models/orders.sql": "select 1 as id, 'new' as status",
    "models/orders.yml": """
        models:
          - name: orders
            description: One row per order.
            columns:
              - name: id
                description: The key.
                tests: [unique, not_null]
              - name: status
                description: Where it is.
    """,
}
# `report` has no entry and no test, and does not list its column.
INDEBTED = {**CLEAN, "models/report.sql": "select id from @orders"}
DEBT = ["model-undocumented report", "model-untested report", "column-unlisted report.id"]
EDIT = {"models/orders.sql": ("1 as", "2 as")}
YAML = "models/orders.yml"
# This is what follows when the key of CLEAN loses both its tests.
WEAKENED = ["test-weakened orders.id"] * 2


def waiving(skip):
    return {
        YAML: (
            "description: One",
            f"meta: {{ciguard: {{skip: {skip}}}}}\n            description: One",
        )
    }


def test_a_clean_change_has_nothing_to_report():
    result = verdict(CLEAN, EDIT)
    assert (result.findings, result.unchecked, result.notices, result.debt) == ([], [], [], 0)


def test_a_column_renamed_in_the_sql_only_is_reported_both_ways():
    result = verdict(CLEAN, {"models/orders.sql": ("as status", "as order_status")})
    stale, unlisted, removed = result.findings
    assert (stale.rule, stale.path, stale.line) == ("column-stale", YAML, 8)
    assert "Renamed to `order_status`?" in stale.message
    assert (unlisted.rule, unlisted.column, unlisted.line) == ("column-unlisted", "order_status", 2)
    assert (removed.rule, removed.severity) == ("column-removed", "warning")


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (("One row per order.", "' '"), ["model-undocumented orders"]),
        (("tests: [unique, not_null]", ""), ["model-untested orders", *WEAKENED]),
        (("description: The key.", ""), ["column-undescribed orders.id"]),
        (
            ("name: status", "name: state"),
            ["column-stale orders.state", "column-unlisted orders.status"],
        ),
    ],
)
def test_making_only_the_yaml_worse_counts_even_with_enforce_new(edit, expected):
    base, head = sides(CLEAN, {YAML: edit})
    assert found(verdict_on(change(base, head), enforce="new")) == expected


def test_a_misspelt_name_leaves_an_orphan_and_an_undocumented_model():
    result = verdict(CLEAN, {YAML: ("name: orders", "name: ordrs")})
    assert {"yaml-orphan", "model-undocumented orders"} <= set(found(result))
    orphan = next(finding for finding in result.findings if finding.rule == "yaml-orphan")
    assert (orphan.path, orphan.line, orphan.node) == (YAML, 2, None)
    assert orphan.severity == "error"
    assert "meant for orders?" in orphan.message


def test_a_deleted_model_orphans_its_unchanged_entry_but_an_old_orphan_is_debt():
    [orphan] = verdict(CLEAN, {"models/orders.sql": None}).findings
    assert (orphan.rule, orphan.severity) == ("yaml-orphan", "warning")
    old = {**CLEAN, "models/old.yml": "models: [{name: gone}]"}
    result = verdict(old, {"models/old.yml": None, "models/moved.yml": "models: [{name: gone}]"})
    assert (result.findings, result.debt) == ([], 1)


@pytest.mark.parametrize("enforce", ["changed", "new", "all"])
def test_an_old_orphan_never_counts(enforce):
    old = {**CLEAN, "models/a.yml": "models: [{name: a}]", "models/b.yml": "models: [{name: b}]"}
    result = verdict(old, {"models/a.yml": ("]", "] # Edited.")}, enforce=enforce)
    assert (result.findings, result.debt) == ([], 1)


def test_the_entry_of_a_disabled_model_is_no_orphan():
    off = project(CLEAN).nodes["orders"]
    assert not verdict_on(
        change(None, project({YAML: CLEAN[YAML]}, disabled={"orders": off}))
    ).findings


@pytest.mark.parametrize(
    ("enforce", "edited", "counts"),
    [
        ("changed", "orders", False),
        ("changed", "report", True),
        ("new", "report", False),
        ("all", "orders", True),
    ],
)
def test_where_old_debt_counts(enforce, edited, counts):
    result = verdict(
        INDEBTED, {f"models/{edited}.sql": ("select", "select distinct")}, enforce=enforce
    )
    assert (found(result), result.debt) == ((DEBT, 0) if counts else ([], 3))


def test_without_a_base_everything_is_new():
    assert found(verdict(None, INDEBTED, enforce="new")) == DEBT


def test_debt_follows_a_renamed_model():
    renamed = change(
        *sides(
            INDEBTED, {"models/report.sql": None, "models/summary.sql": "select id from @orders"}
        )
    )
    plan = replace(renamed.plan, base_ids={"summary": "report"}, edited=frozenset())
    result = verdict_on(
        replace(renamed, plan=plan), lambda facts: facts.base_columns.update(facts.columns)
    )
    assert (result.findings, result.debt) == ([], 3)


def test_without_the_bases_columns_drift_counts_in_edited_models_and_is_unchecked_in_others():
    base = {**INDEBTED, "models/orders.sql": "select 1 as id"}
    result = verdict(base, EDIT, lambda facts: facts.base_columns.clear(), enforce="new")
    assert found(result) == ["column-stale orders.status"]
    assert [(gap.node, gap.check) for gap in result.unchecked] == [("report", "columns")]


def test_a_seed_needs_no_docs_but_may_not_have_stale_ones():
    files = {
        "seeds/raw.csv": "select 1 a, 2 b",
        "seeds/s.yml": "seeds: [{name: raw, columns: [{name: a}, {name: z}]}]",
    }
    assert found(verdict(None, files)) == ["column-stale raw.z"]


def test_a_third_party_model_is_not_judged_and_an_ephemeral_one_needs_no_test():
    head = project({"a.sql": "select 1 x", "b.sql": "select 1 x"})
    head.nodes["a"] = replace(head.nodes["a"], owned=False)
    head.nodes["b"] = replace(head.nodes["b"], config={"materialized": "ephemeral"})
    assert found(verdict_on(change(None, head))) == ["model-undocumented b", "column-unlisted b.x"]


def test_disabled_tests_are_unchecked_unless_this_change_disables_them():
    def disabled(side):
        tests = {node_id: node for node_id, node in side.nodes.items() if node.is_test}
        return replace(side, nodes={"orders": side.nodes["orders"]}, disabled=tests)

    base, head = sides(CLEAN, EDIT)
    assert found(verdict_on(change(base, disabled(head)))) == ["model-untested orders", *WEAKENED]
    result = verdict_on(change(disabled(base), disabled(head)))
    assert result.findings == []
    assert result.unchecked == [Why.TESTS_DISABLED.gap("orders", target="dev")]


def test_a_columns_waiver_spares_that_column_and_is_shown():
    columns = """- name: vat
                meta: {ciguard: {skip: {column-stale: only with the var on}}}
              - name: fee
              - name: id"""
    result = verdict(CLEAN, {YAML: ("- name: id", columns)})
    assert found(result) == ["column-stale orders.fee"]
    assert [(waiver.column, waiver.reason) for waiver in result.waivers] == [
        ("vat", "only with the var on")
    ]
    assert result.notices == [
        'This change waives the rule column-stale on orders.vat: "only with the var on".'
    ]


@pytest.mark.parametrize(
    ("skip", "words"),
    [
        ("{column-unlisted: ' '}", "has no reason"),
        ("{column-unlisted: true}", "has no reason"),
        ("[column-unlisted]", "with a reason"),
        ("{column-unlistd: why}", "the nearest is `column-unlisted`"),
        ("{build-failed: why}", "cannot be waived"),
    ],
)
def test_a_bad_waiver_is_reported_and_not_obeyed(skip, words):
    def fail(facts):
        facts.failures.append(Finding("build-failed", "error", "", "", "orders"))

    result = verdict(CLEAN, {**waiving(skip), "models/orders.sql": ("1 as", "2 as x, 1 as")}, fail)
    assert found(result) == ["build-failed orders", "column-unlisted orders.x"]
    assert words in result.notices[0]


def test_removing_a_waiver_makes_its_finding_count():
    waiver = "models: [{name: a, meta: {ciguard: {skip: {model-untested: later}}}}]"
    result = verdict({"a.sql": "select 1 x", "a.yml": waiver}, {"a.yml": "models: [{name: a}]"})
    assert found(result) == ["model-untested a"]
    assert result.notices == ["This change stops waiving model-untested on a."]


@pytest.mark.parametrize(("old", "holds"), [(None, True), ("in May", True), ("in June", False)])
def test_an_incremental_break_is_waived_only_by_this_changes_waiver(old, holds):
    def text(reason):
        return CLEAN[YAML].replace(*waiving(f"{{incremental-break: {reason}}}")[YAML])

    def fail(facts):
        facts.failures.append(
            Finding("incremental-break", "error", "", "", "orders", cure="migration")
        )

    base = {**CLEAN, YAML: text(old)} if old else CLEAN
    result = verdict(base, {**EDIT, YAML: text("in June")}, fail)
    assert found(result) == ([] if holds else ["incremental-break orders"])


def test_severities_and_paths():
    rules = {
        "model-undocumented": "warning",
        "model-untested": "off",
        "column-unlisted": {"exclude": ["models/rep*"]},
    }
    [finding] = verdict(None, INDEBTED, rules=rules).findings
    assert (finding.rule, finding.severity) == ("model-undocumented", "warning")


@pytest.mark.parametrize("setting", ["off", "warning", "error", {"exclude": ["models"]}])
def test_settings_do_not_change_what_dbt_says(setting):
    def fail(facts):
        for severity in ("warning", "error"):
            facts.failures.append(Finding("test-failed", severity, "", "", "orders"))

    result = verdict(CLEAN, EDIT, fail, rules={"test-failed": setting})
    assert [finding.severity for finding in result.findings] == ["error", "warning"]


def test_root_causes_come_first_and_a_failed_test_gets_its_line():
    def fail(facts):
        facts.failures.append(
            Finding("test-failed", "error", "", "", "orders", "id", "unique_orders_id", YAML)
        )
        facts.failures.append(Finding("build-failed", "error", "", "", "report"))

    result = verdict(None, INDEBTED, fail)
    assert found(result) == ["build-failed report", "test-failed orders.id", *DEBT]
    assert result.findings[1].line == 7


@pytest.mark.parametrize("ended", ["ab", "ba"])
def test_failed_tests_have_one_order_whichever_ended_first(ended):
    def fail(facts):
        for test in ended:
            facts.failures.append(Finding("test-failed", "error", "", "", "orders", test=test))

    assert [each.test for each in verdict(None, INDEBTED, fail).findings[:2]] == ["a", "b"]


@pytest.mark.parametrize(
    ("fields", "settings", "severities"),
    [
        ({}, {}, ["error"]),
        ({"configured": False}, {}, ["warning"]),
        ({"configured": False}, {"rules": {"lint": "error"}}, ["error"]),
        ({"warning": True}, {"rules": {"lint": "error"}}, ["warning"]),
        ({"old": True}, {}, []),
        ({"old": True}, {"enforce": "all"}, ["error"]),
        ({"old": True, "formattable": False}, {}, ["error"]),
        ({"old": True}, {"enforce": "new"}, []),
        ({}, {"rules": {"lint": "off"}}, []),
    ],
)
def test_lint(fields, settings, severities):
    violation = LintViolation(
        "orders", "models/orders.sql", 3, "LT01", "Spacing.", False, True, True
    )
    result = verdict(
        CLEAN, EDIT, lambda facts: facts.lint.append(replace(violation, **fields)), **settings
    )
    assert [(finding.severity, finding.line) for finding in result.findings] == [
        (severity, 3) for severity in severities
    ]


def test_listing_an_old_column_is_no_new_debt():
    entry = {"models/report.yml": "models: [{name: report, columns: [{name: id}]}]"}
    assert found(verdict(INDEBTED, entry)) == []
    wider = {"models/report.sql": ("id", "id, 2 as n"), **entry}
    wider["models/report.yml"] = entry["models/report.yml"].replace("id}", "id}, {name: n}")
    assert found(verdict(INDEBTED, wider, enforce="new")) == ["column-undescribed report.n"]


def test_a_column_that_arrives_through_a_star_is_new_drift_in_a_child_that_lists_any():
    base = {**CLEAN, "models/report.sql": "select * from @orders"}
    edit = {"models/orders.sql": ("1 as id", "1 as id, 2 as n")}
    assert found(verdict(base, edit)) == ["column-unlisted orders.n"]
    base["models/report.yml"] = "models: [{name: report, columns: [{name: id}]}]"
    assert found(verdict(base, edit)) == ["column-unlisted orders.n", "column-unlisted report.n"]


def test_a_rule_that_crashes_stops_the_run(monkeypatch):
    monkeypatch.setitem(
        RULES, "model-untested", replace(RULES["model-untested"], function=lambda _: 1 / 0)
    )
    with pytest.raises(CiguardError, match="model-untested crashed on orders: ZeroDivisionError"):
        verdict(CLEAN, EDIT)


def test_a_rule_for_the_whole_change_that_crashes_can_be_turned_off(monkeypatch):
    def crash(context: Context):
        raise KeyError("lost")

    monkeypatch.setitem(RULES, "test-weakened", replace(RULES["test-weakened"], function=crash))
    with pytest.raises(CiguardError, match="test-weakened crashed on the change: KeyError"):
        verdict(CLEAN, EDIT)
    assert verdict(CLEAN, EDIT, rules={"test-weakened": "off"}).findings == []
