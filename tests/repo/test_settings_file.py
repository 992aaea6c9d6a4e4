import dataclasses

import pytest
from jsonschema import Draft7Validator

from ciguard.model.errors import CiguardError
from ciguard.model.settings import GIB, DiffSettings, RuleSettings, Settings
from ciguard.rules.catalog import RULES
from ciguard.rules.manual import example_setting
from ciguard.rules.scope import rule_schemas
from ciguard.workspace.settings_file import parse_settings, settings_schema
from tests.gate.test_limits import ALIASES

RULE_SCHEMAS = rule_schemas(RULES)
EVERYTHING = """\
base: origin/main
target: staging
adapter: bigquery
defer: prod
enforce: new
hooks: all
budget: 2 GiB
price_per_tib: 5
rehearse: false
sensitive_key: pii
rules:
  lint: off
  key-untested:
  column-undescribed: error
  model-name: {include: [models/staging], exclude: .\\models\\old, pattern: ^stg_}
"""


@pytest.mark.parametrize(
    "content",
    [
        EVERYTHING.encode(),
        EVERYTHING.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        f"---\n{EVERYTHING}".encode("utf-16"),
    ],
    ids=["plain", "windows", "powershell"],
)
def test_every_setting(content):
    name_rule = RuleSettings(None, ("models/staging",), ("models/old",), {"pattern": "^stg_"})
    rules = {
        "lint": RuleSettings("off"),
        "key-untested": RuleSettings(),
        "column-undescribed": RuleSettings("error"),
        "model-name": name_rule,
    }
    assert parse_settings(content) == Settings(
        "origin/main", "staging", "bigquery", "prod", "new", "all", 2 * GIB, 5, False, "pii", rules
    )


@pytest.mark.parametrize("content", [b"", b"# nothing\n", b"---\n", b"rules:\nbudget:\n"])
def test_what_is_left_blank_has_its_default(content):
    assert parse_settings(content) == Settings()


@pytest.mark.parametrize(
    ("text", "size"),
    [("none", None), ("1.5 tib", 1536 * GIB), ("10GB", 10**10), ("512 B", 512), ("700", 700)],
)
def test_budgets(text, size):
    assert parse_settings(f"budget: {text}".encode()).budget == size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1 hour", 3600),
        ("1.5 Hours", 5400),
        ("2h", 7200),
        ("10 min", 600),
        ("10 MINUTES", 600),
        ("30 s", 30),
        ("30\xa0s", 30),
        ("0.5 seconds", 0.5),
        ("090", 90),
        ("90", 90),
        ("None", None),
        ("", None),
    ],
)
def test_timeouts(text, seconds):
    assert parse_settings(f"timeout: {text}".encode()).timeout == seconds


def test_ciguards_own_words_may_be_in_any_case_and_names_keep_theirs():
    content = b"""
        enforce: New
        hooks: ALL
        receipts: Local
        adapter: BigQuery
        target: New
        rules: {lint: Warning, build-failed: Error, model-name: {severity: "Off", pattern: Error}}
    """
    settings = parse_settings(content, rule_schemas=RULE_SCHEMAS)
    assert (settings.enforce, settings.hooks, settings.receipts) == ("new", "all", "local")
    assert (settings.adapter, settings.target) == ("bigquery", "New")
    assert settings.rules["lint"].severity == "warning"
    assert settings.rules["model-name"] == RuleSettings("off", options={"pattern": "Error"})


def test_the_choices_of_a_rules_options_may_be_in_any_case():
    content = b"""
        budget: nONe
        rules:
          test-failed: {severity: ERROR}
          layer-order: "OFF"
          required-meta: {keys: [Owner], kinds: [Model, SEED]}
          required-columns: {columns: {Id: Integer, At: [DATE, timestamp]}}
    """
    rules = parse_settings(content, rule_schemas=RULE_SCHEMAS).rules
    assert (rules["test-failed"].severity, rules["layer-order"].severity) == ("error", "off")
    assert rules["required-meta"].options == {"keys": ["Owner"], "kinds": ["model", "seed"]}
    columns = {"Id": "integer", "At": ["date", "timestamp"]}
    assert rules["required-columns"].options == {"columns": columns}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("diff: {limit: 010, tolerance: 1e-9}", {"diff": DiffSettings(limit=10, tolerance=1e-9)}),
        ("budget: 1e12", {"budget": 10**12}),
        ("<<: {timeout: 30}", {"timeout": 30}),
        ("deployed: 2024-01-31", {"deployed": "2024-01-31"}),
        ("base: >\n  main\n", {"base": "main"}),
        ("readers:\n- |\n  bi\n- ops\xa0", {"readers": ("bi", "ops")}),
        ("readers: None", {"readers": ()}),
        ("reuse: 3\xa0days\ndbt2: false\t", {"reuse": 3 * 24 * 3600, "dbt2": False}),
    ],
)
def test_a_value_is_read_as_it_was_meant(content, expected):
    assert parse_settings(content.encode()) == Settings(**expected)


def test_a_name_that_looks_like_a_number_stays_as_written():
    settings = parse_settings(b"base: 0123456\ntarget: 1.10\n")
    assert (settings.base, settings.target) == ("0123456", "1.10")


@pytest.mark.parametrize(
    ("content", "message", "fix"),
    [
        ("base: a\nenforse: new", ":2: `enforse` is not a setting", "`enforce`?"),
        (
            "rules:\n  lint: off\n  colum-stale: off",
            ":3: `colum-stale` is not a rule",
            "column-stale",
        ),
        ("rules:\n  model-name:\n    patern: x", ":3: `patern` is not an option", "`pattern`?"),
        ("rules: {lint: {pattern: x}}", "not an option of `lint`", "severity, include, exclude"),
        ("enforce: Neww", ":1: `enforce` cannot be `Neww`", "`new`?"),
        ("rules:\n  lint: warn", ":2: `lint` cannot be `warn`", "`warning`?"),
        ("rules:\n  build-failed: off", ":2: `build-failed` cannot be `off`", "always counts"),
        ("rules: {model-name: error}", "`model-name` cannot be `error`", "pattern"),
        ("rules: {layer-order: {severity: error}}", "lacks an option", "layers"),
        ("rules: {model-name: {pattern: '('}}", "missing )", "regular expression"),
        ("rules: {required-meta: {keys: owner}}", "`keys` cannot be `owner`", "[owner]"),
        ("rules: {model-name: {pattern: {models: '('}}}", "missing )", "regular expression"),
        ("rules: {model-name: {pattern: a, kinds: [seeds]}}", "cannot be `seeds`", "`seed`?"),
        ("rules: {column-name: {names: {bool: a}}}", "`bool` is not an option", "`boolean`?"),
        ("rules: {column-name: {types: {'(': date}}}", "missing )", "regular expression"),
        ("rules: {column-name: {types: {_at: [datetime]}}}", "cannot be `datetime`", "Did you"),
        ("diff: {limt: 3}", "`limt` is not an option of `diff`", "`limit`?"),
        ("diff: {timeout: 1:30}", "`timeout` cannot be `1:30`", "10 min"),
        ("diff: {tolerance: 5}", "`tolerance` cannot be `5`", "such as 1.0e-9"),
        ("diff: {tolerance: .nan}", "`tolerance` cannot be `.nan`", "such as 1.0e-9"),
        ("diff: {tolerance: 0,001}", "`001` is not an option of `diff`", "tolerance"),
        ("diff: {timeout: 1,5 h}", "`5 h` is not an option of `diff`", "timeout"),
        ("diff: {limit:20}", "`limit:20` is not an option of `diff`", "`limit`?"),
        ("diff: {limit: 1:30}", "`limit` cannot be `1:30`", "such as 50"),
        ("diff: {limit: '20'}", "`limit` cannot be `20` in quotes", "such as 50"),
        ("rules: [lint]", "`rules` cannot be a list", "lint: warning"),
        ("budget: lots", "`budget` cannot be `lots`", "100 GiB"),
        ("budget: -1", "`budget` cannot be `-1`", "100 GiB"),
        ("budget: off", "`budget` cannot be `off`", "none"),
        ("timeout: 0 s", "`timeout` cannot be `0 s`", "or none"),
        ("timeout: -5", "`timeout` cannot be `-5`", "1 hour"),
        ("timeout: 500 ms", "`timeout` cannot be `500 ms`", "30 s"),
        ("timeout: 1:30", "`timeout` cannot be `1:30`", "10 min"),
        ("timeout: off", "`timeout` cannot be `off`", "or none"),
        ("price_per_tib: .nan", "`price_per_tib` cannot be", "6.25"),
        ("enforce:new", "the file cannot be `enforce:new`", "enforce: new"),
        ("hooks: all\n\nhooks: safe", ":3: `hooks` is already set on line 1", "Keep one"),
        ("rules:\n  lint: off\n  lint: error", ":3: `lint` is already set on line 2", "Keep one"),
        ("rules:\n\tlint: off", ":2: this is not valid YAML", "spaces"),
        ("target: caf\xe9", "is not UTF-8", "UTF-8"),
        pytest.param("a: " + "[" * 5000, "more than 200 deep", "Flatten", id="deep"),
        pytest.param(ALIASES, "once its aliases are written out", "fewer", id="aliases"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_fix(content, message, fix):
    with pytest.raises(CiguardError) as caught:
        parse_settings(content.encode("latin-1"), rule_schemas=RULE_SCHEMAS)
    assert caught.value.message.startswith("ciguard.yml")
    assert message in caught.value.message
    assert fix in caught.value.fix


def test_the_schema_has_every_setting_and_rule():
    schema = settings_schema(RULE_SCHEMAS)
    Draft7Validator.check_schema(schema)
    assert set(schema["properties"]) == {field.name for field in dataclasses.fields(Settings)}
    assert set(schema["properties"]["rules"]["properties"]) == set(RULES)


def test_the_example_of_each_option_is_accepted():
    for name, rule in RULES.items():
        settings = parse_settings(example_setting(rule).encode(), rule_schemas=RULE_SCHEMAS)
        assert set(settings.rules[name].options) == set(rule.options)
