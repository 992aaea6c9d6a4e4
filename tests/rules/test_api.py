"""A team's own rules, judged without dbt."""

import re
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

import pytest

from ciguard.api import Column, Model, Problem, Seed, Test, rule, run_rule
from ciguard.model.errors import CiguardError
from ciguard.model.facts import BuiltColumn
from ciguard.model.project import Exposure, Node
from ciguard.model.settings import Plugin, PluginFile
from ciguard.rules.catalog import rules_in_use
from ciguard.rules.inspection import nodes_to_inspect, to_inspect_if_spared
from ciguard.rules.scope import rule_schemas
from ciguard.workspace.settings_file import parse_settings
from tests.rules.sketch import change, found, project, settings_with, sides, verdict, verdict_on
from tests.support import ROOT

FLAGS = """
    @rule("own")
    def flag_name(column: Column):
        '''A boolean's name starts with is_.'''
        if column.type_family == "boolean" and not column.name.startswith("is_"):
            yield Problem(f"{column.name} of {column.model} is a boolean.")
"""
FILES = {
    "models/a.sql": "select 1 as id, true as paid",
    "models/b.sql": "select id from @a",
    "models/schema.yml": """
        models:
          - name: a
            description: Rows.
            columns:
              - name: id
                tests: [unique]
              - name: PAID
                description: Whether it is.
    """,
}
NESTED = {**FILES, "models/b.yml": "models: [{name: b, meta: {team: {people: [Ann]}}}]"}


def plugin(code, **others):
    """A folder `checks`. The code of its file own.py starts on line 2."""
    texts = {"own": "from ciguard.api import *\n" + dedent(code).lstrip("\n"), **others}
    files = []
    for name, text in texts.items():
        path = f"checks/{name}.py"
        files.append(PluginFile(path, Path("/repo", path), text.encode()))
    return (Plugin("checks", "ciguard.yml:1", (Path("/repo/checks"),), tuple(files)),)


def messages(result, rule="own"):
    return [finding.message for finding in result.findings if finding.rule == rule]


def test_a_column_rule_sees_the_built_type_and_points_at_the_entry():
    result = verdict(None, FILES, plugins=plugin(FLAGS))
    [finding] = [finding for finding in result.findings if finding.rule == "own"]
    assert (finding.message, finding.severity) == ("paid of a is a boolean.", "error")
    assert (finding.path, finding.line, finding.column) == ("models/schema.yml", 7, "PAID")
    assert finding.fix == "A boolean's name starts with is_."


@pytest.mark.parametrize(
    ("setting", "severities"),
    [
        ("warning", ["warning"]),
        ("off", []),
        ({"exclude": ["models/a.sql"]}, []),
        ({"include": ["models"]}, ["error"]),
    ],
)
def test_it_takes_the_settings_of_any_rule(setting, severities):
    result = verdict(None, FILES, plugins=plugin(FLAGS), rules={"own": setting})
    assert [found.severity for found in result.findings if found.rule == "own"] == severities


def test_it_can_be_waived():
    waiver = "meta: {ciguard: {skip: {own: A report reads it.}}}"
    edit = {"models/schema.yml": ("description: Whether it is.", waiver)}
    result = verdict(FILES, {**edit, "models/a.sql": ("1", "2")}, plugins=plugin(FLAGS))
    assert found(result, "own") == []
    assert [(waiver.rule, waiver.column) for waiver in result.waivers] == [("own", "PAID")]
    assert not any("ignored" in notice for notice in result.notices)


def test_only_what_the_base_lacks_is_new():
    edit = {"models/a.sql": ("as paid", "as paid, false as sent")}
    assert found(verdict(FILES, edit, plugins=plugin(FLAGS), enforce="new"), "own") == ["a.sent"]
    assert found(verdict(FILES, edit, plugins=plugin(FLAGS)), "own") == ["a.PAID", "a.sent"]


def test_a_new_column_is_no_old_debt_where_the_bases_columns_are_unknown():
    edit = {"models/a.sql": ("as paid", "as paid, false as sent")}
    result = verdict(
        FILES, edit, lambda facts: facts.base_columns.clear(), plugins=plugin(FLAGS), enforce="new"
    )
    assert "a.sent" in found(result, "own")


def test_problems_are_told_apart_by_their_words_and_counted():
    plugins = plugin("""
        @rule("own")
        def notes(model: Model):
            for number, line in enumerate(model.code.splitlines(), start=1):
                if "--" in line:
                    yield Problem(f"{model}, line {number}: {line.split('--')[1]}", line=number)
    """)
    base = {"a.sql": "select 1 as id --todo"}

    def new(edits):
        return messages(verdict(base, edits, plugins=plugins, enforce="new"))

    assert new({"a.sql": "select\n2 as id --todo"}) == []
    assert new({"a.sql": "select 2 as id --hack"}) == ["a, line 1: hack"]
    assert new({"a.sql": "select --todo\n2 as id --todo"}) == ["a, line 2: todo"]
    assert new({"a.sql": None, "renamed.sql": base["a.sql"]}) == []


def test_an_unchanged_parent_is_judged_only_on_what_the_change_makes_worse():
    plugins = plugin("""
        @rule("own")
        def fan_out(model: Model):
            if len(model.children) > 1:
                yield Problem(f"{model} has {len(model.children)} children.")
    """)
    second, third = {"models/c.sql": "select 1 from @a"}, {"models/d.sql": "select 2 from @a"}
    assert messages(verdict(FILES, second, plugins=plugins)) == ["a has 2 children."]
    assert messages(verdict({**FILES, **second}, third, plugins=plugins)) == []


def test_a_rule_that_needs_columns_which_no_one_built_is_not_passed():
    plugins = plugin("""
        @rule("own")
        def inherits(model: Model):
            try:
                [len(parent.columns) for parent in model.parents]
            except Exception:
                pass
    """)
    edit = {"models/b.sql": ("id", "id + 1 as id")}
    result = verdict(FILES, edit, lambda facts: facts.columns.pop("a"), plugins=plugins)
    assert [(gap.node, gap.reason) for gap in result.unchecked] == [
        ("b", "own needs the built columns of a")
    ]


def test_an_edit_of_the_yaml_is_inspected_only_for_a_rule_that_reads_columns():
    def inspected(edits, **settings):
        return nodes_to_inspect(change(*sides(FILES, edits)), settings_with(**settings))

    reworded = {"models/schema.yml": ("Whether it is.", "Paid.")}
    about_names = plugin('@rule("own")\ndef names(model: Model): model.name')
    assert inspected(reworded, plugins=plugin(FLAGS)) == {"a"}
    assert inspected(reworded, plugins=plugin(FLAGS), rules={"own": "off"}) == set()
    assert inspected(reworded, plugins=about_names, rules={"column-name": "error"}) == set()


def test_a_parent_is_inspected_if_a_new_child_makes_a_rule_ask_for_its_columns():
    shared = plugin("""
        @rule("own")
        def f(model: Model):
            if len(model.children) > 1 and "loaded_at" not in model.columns:
                yield Problem("A shared model says when it was loaded.")
    """)
    new_child = change(*sides(FILES, {"models/c.sql": "select 1 from @a"}))
    assert nodes_to_inspect(new_child, settings_with(plugins=shared)) == {"a"}
    assert nodes_to_inspect(new_child, settings_with(plugins=plugin(FLAGS))) == set()


def test_a_spared_model_is_inspected_only_if_its_yaml_was_edited():
    def inspected(edits):
        refactored = change(*sides(NESTED, {"models/a.sql": ("1", "0 + 1"), **edits}))
        return to_inspect_if_spared(refactored, settings_with(plugins=plugin(FLAGS)))

    assert inspected({"models/b.yml": ("Ann", "Bo")}) == {"b"}
    assert inspected({}) == set()


def test_a_name_that_only_the_warehouse_put_in_capitals_is_seen_as_it_was_written():
    def as_on_snowflake(facts):
        facts.columns["a"] = (BuiltColumn("IS_PAID", "BOOLEAN"), BuiltColumn("Is_Sent", "BOOLEAN"))

    head = project({"a.sql": "select 1 as id"}, adapter="snowflake")
    result = verdict_on(change(None, head), as_on_snowflake, plugins=plugin(FLAGS))
    assert found(result, "own") == ["a.Is_Sent"]


def with_exposure(files, *parents, **fields):
    node = Node("board", "exposure", "board", "shop", "e.yml", "e.yml", parents=parents, **fields)
    node = replace(node, properties={"type": "dashboard", "owner": "Finance"})
    text = "exposures:\n  - name: other\n  - name: board\n"
    exposure = Exposure("board", "board", "dashboard", "Finance", parents, node)
    return project({**files, "e.yml": text}, exposures=(exposure,))


def test_an_exposure_is_judged_when_it_is_new_or_made_worse():
    settings = {"rules": {"required-meta": {"keys": ["tier"], "kinds": ["exposure"]}}}
    good, bad = with_exposure(FILES, "b", meta={"tier": 1}), with_exposure(FILES, "b")
    for base in (project(FILES), good):
        [finding] = verdict_on(change(base, bad), **settings).findings
        assert (finding.node, finding.path, finding.line) == ("board", "e.yml", 3)
    assert verdict_on(change(bad, with_exposure(FILES, "a")), **settings).findings == []


def test_the_models_that_lose_their_exposure_are_found():
    def unexposed(base, head):
        result = verdict_on(change(base, head), rules={"model-unexposed": "error"})
        return found(result, "model-unexposed")

    assert unexposed(None, with_exposure(FILES, "b")) == []
    assert unexposed(with_exposure(FILES, "b"), project(FILES)) == ["a", "b"]
    assert unexposed(with_exposure(FILES, "b"), with_exposure(FILES, "a")) == ["b"]


OPTIONS = """
    from typing import Literal

    @rule("own", "warning")
    def longer(model: Model | Seed, limit=1, tags: list[str] | None = None, *, unit: Literal["x"]):
        return Problem(f"{model} {limit} {tags} {unit}")
"""


def test_further_parameters_are_options():
    files = {"a.sql": "select 1", "s.csv": "select 1"}
    result = verdict(None, files, plugins=plugin(OPTIONS), rules={"own": {"unit": "x", "limit": 3}})
    assert messages(result) == ["a 3 None x", "s 3 None x"]
    with pytest.raises(CiguardError, match="own is on, but has no `unit`"):
        verdict(None, files, plugins=plugin(OPTIONS))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("{unit: x, limit: many}", "`limit` cannot be `many`"),
        ("{unit: x, tags: [1]}", "`tags` cannot be `1`"),
        ("{unit: y}", "`unit` cannot be `y`"),
        ("{unit: x, limt: 1}", "`limt` is not an option of `own`"),
        ("{limit: 1}", "`own` lacks an option"),
    ],
)
def test_options_are_held_to_their_annotations(setting, message):
    schemas = rule_schemas(rules_in_use(settings_with(plugins=plugin(OPTIONS))))
    with pytest.raises(CiguardError, match=message):
        parse_settings(f"rules: {{own: {setting}}}".encode(), rule_schemas=schemas)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\ndef broken(:", "checks/own.py:2: the plugin does not load: SyntaxError"),
        ("x = 1\nimport no_such_module", "checks/own.py:3: the plugin does not load: ModuleNot"),
        ("raise SystemExit(0)", "checks/own.py:2: the plugin does not load: SystemExit"),
        ("@rule\ndef f(model: Model): ...", "checks/own.py:2: .* give the rule a name"),
        ('@rule("a", "info")\ndef f(model: Model): ...', "checks/own.py:2: .* severity"),
        ('@rule("a")\ndef f(model): ...', "checks/own.py:2: .* annotate"),
        ('@rule("a")\ndef f(): ...', "checks/own.py:2: .* annotate"),
        ('@rule("a")\ndef f(m: Model, exclude=1): ...', "checks/own.py:2: .* `exclude`"),
        ('@rule("lint")\ndef f(model: Model): ...', "checks/own.py:2: the name lint belongs"),
        ('@rule("a")\ndef f(m: Model): ...\n' * 2, "checks/own.py:4: .* used at checks/own.py:2"),
        ("def f(model: Model): ...", "`checks` has no rule"),
        ('@rule("a")\ndef f(m: Model):\n m.meta["x"]', "own.py:4: the rule a crashed on a: KeyE"),
        ('@rule("a")\ndef f(m: Model):\n m.meta["x"] = 1', "own.py:4: .* TypeError"),
        ('@rule("a")\ndef f(m: Model):\n raise SystemExit', "own.py:4: .* SystemExit"),
        ('@rule("a")\ndef f(m: Model):\n return False', "own.py:2: .* not a bool"),
        ('@rule("a")\ndef f(m: Model):\n yield "Bad."', "own.py:2: .* not a str"),
        ('@rule("a")\ndef f(m: Model):\n import helper\n helper.f()', "helper.py:1: .* ZeroDiv"),
    ],
)
def test_a_faulty_plugin_stops_the_run_with_its_file_and_line(code, message):
    with pytest.raises(CiguardError, match=message):
        verdict(None, FILES, plugins=plugin(code, helper="def f(): 1 / 0"))


@pytest.mark.parametrize(
    "statement",
    [
        "model.name = 'other'",
        "model.meta['team'].pop('people')",
        "model.meta['team']['people'].append('Bo')",
        "model.meta['team']['people'][0] = 'Bo'",
        "model.config.setdefault('schema', 'other')",
        "model.parents[0].tests[0].arguments.update(values=[])",
        "model.columns[0].tags.sort()",
        "del model.columns[0]",
    ],
)
def test_no_rule_can_change_what_the_next_one_sees(statement):
    plugins = plugin(f'@rule("own")\ndef f(model: Model):\n if model.parents: {statement}')
    with pytest.raises(CiguardError, match=r"own\.py:4: the rule own crashed on b"):
        verdict(None, NESTED, plugins=plugins)


def test_lists_and_dicts_work_as_plain_ones_do_in_a_run_and_in_a_rules_test():
    plugins = plugin("""
        import copy, json

        @rule("own")
        def f(model: Model):
            if model.name == "b":
                [column] = model.columns
                people = model.meta["team"]["people"]
                assert isinstance(model.meta, dict) and isinstance(people, list)
                assert people == ["Ann"] and model.tags == [] and model.children == []
                assert "id" in model.columns and column in model.columns and "a" in model.parents
                assert "unique" in model.parents[0].tests and "unique" not in column.tests
                assert column.model is model and column.type_family == "other"
                copy.deepcopy(model.meta)["team"]["people"].append("Bo")
                yield Problem(f"{column} {model.parents[0].tests[0]} {json.dumps(model.meta)}")
    """)
    expected = 'id unique {"team": {"people": ["Ann"]}}'

    def of_an_unknown_type(facts):
        facts.columns["b"] = (BuiltColumn("id", "order_key"),)

    result = verdict(None, NESTED, of_an_unknown_type, plugins=plugins)
    [finding] = [finding for finding in result.findings if finding.rule == "own"]
    assert finding.message == expected
    assert finding.fix == "Read what the rule asks for, at checks/own.py:4."

    function = rules_in_use(settings_with(plugins=plugins))["own"].function
    by_hand = Model(
        "b",
        meta={"team": {"people": ["Ann"]}},
        columns=[Column("id", "order_key")],
        parents=[Model("a", tests=[Test("unique")])],
    )
    assert run_rule(function, by_hand) == [Problem(expected)]


def test_files_import_each_other_by_any_name_and_run_once():
    code = """
        import shared
        from checks.shared import RUNS
        from .shared import RUNS as SAME

        @rule("own")
        def f(model: Model):
            yield Problem(f"{len(RUNS)} {RUNS is SAME is shared.RUNS}")
    """
    others = {"shared": "\ufeffRUNS = [1]\r\n", "test_own": "import not_installed", "yaml": ""}
    result = verdict(None, {"a.sql": "select 1"}, plugins=plugin(code, **others))
    assert messages(result) == ["1 True"]


def test_no_way_to_write_a_rule_loses_it():
    code = """
        for name in ("first", "second"):
            @rule(name)
            def f(model: Model):
                return Problem("Bad.")
                yield
    """
    named_as_a_test = (
        'from ciguard.api import *\n@rule("third")\ndef f(m: Model): yield Problem("")'
    )
    result = verdict(None, {"a.sql": "select 1"}, plugins=plugin(code, test_count=named_as_a_test))
    assert {"first a", "second a", "third a"} <= set(found(result))


def test_a_rule_is_tested_on_subjects_made_by_hand():
    @rule("own")
    def keyed(column: Column, suffix="_id"):
        if column.name == f"{column.model}{suffix}":
            yield Problem("Found.")

    orders = Model("orders", columns=[Column("orders_id", "int8"), Column("orders_key")])
    assert run_rule(keyed, orders) == [Problem("Found.", column="orders_id")]
    assert run_rule(keyed, orders, suffix="_key") == [Problem("Found.", column="orders_key")]
    assert orders.columns[0].type_family == "integer"
    with pytest.raises(TypeError, match="never called on a Seed"):
        run_rule(keyed, Seed("orders"))


def test_the_rules_in_the_guide_for_other_tools_work():
    page = (ROOT / "docs/reference/migrating.md").read_text("utf-8")
    plugins = plugin("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    files = {**FILES, "s.csv": "select 1 as id", "models/c.sql": "select * from @s, @a;"}
    files["models/more/c.yml"] = "models: [{name: c, columns: [{name: PAID, description: No.}]}]"
    rules = {"few-children": {"limit": 1}, "short-model": {"limit": 0, "include": ["**/b.sql"]}}
    result = verdict(None, files, plugins=plugins, rules=rules)
    in_use = rules_in_use(settings_with(plugins=plugins))
    own = {name for name, known in in_use.items() if known.is_plugin}
    assert {label for label in found(result) if label.split()[0] in own} == {
        "few-children a",
        "no-semicolon c",
        "raw-read c",
        "required-tests a",
        "required-tests b",
        "required-tests c",
        "same-description a.PAID",
        "same-description c.PAID",
        "short-model b",
        "yaml-nearby c",
    }


def test_a_teams_problem_cannot_say_what_only_a_built_in_one_may():
    @rule("lenient")
    def lenient(model: Model):
        yield Problem("It is wrong.", old=True)

    with pytest.raises(TypeError, match="takes only a message"):
        run_rule(lenient, Model("a"))
