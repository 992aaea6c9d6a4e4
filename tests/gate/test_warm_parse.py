"""After any sequence of edits, a warm run's projects equal a cold one's.

CIGUARD_TEST_STEPS=300 makes a long run, and CIGUARD_TEST_SEED another sequence.
"""

import functools
import gc
import itertools
import os
import random
import shutil
from dataclasses import fields
from datetime import timedelta

import pytest
import yaml

from ciguard.backend.entry import open_backend
from ciguard.commands import upkeep
from ciguard.dbt.core import invocation
from ciguard.dbt.core.installation import installed_version
from ciguard.model.errors import ParseError
from ciguard.model.progress import Progress
from ciguard.model.settings import Options
from ciguard.workspace.workspace import open_workspace
from tests.gate.projects import SEMANTIC_LAYER
from tests.support import tiny_project
from tests.support.built_in_macros import parse_built_in_macros

STEPS = int(os.environ.get("CIGUARD_TEST_STEPS", "5"))
SEED = int(os.environ.get("CIGUARD_TEST_SEED", "1"))

PROJECT_FILE = tiny_project()["dbt_project.yml"]
PROFILE = tiny_project()["profiles.yml"]
KEY = "{% macro NAME() %}{{ return('VALUE') }}{% endmacro %}"
STAGING = "select * from {{ ref('raw') }}"
ORDERS = "select * from {{ ref('staging') }} join {{ source('erp', 'rates') }} using (id)"
TO_STAGING = {"relationships": {"to": "ref('staging')", "field": "id"}}


def macro(name, value):
    return KEY.replace("NAME", name).replace("VALUE", value)


def configured(sql, *configs):
    return [f"{{{{ config({config}) }}}} {sql}" for config in configs]


def entries(**sections):
    return yaml.safe_dump({"version": 2, **sections}, sort_keys=False)


def staging_entry(*tests, column=None, **entry):
    columns = [{"name": "id", "tests": list(tests), **(column or {})}]
    return entries(models=[{"name": "staging", "columns": columns, **entry}, {"name": "leaf"}])


def orders_entry(*tests, more=(), **sections):
    entry = {"name": "orders", "columns": [{"name": "id", "tests": list(tests)}]}
    return entries(models=[entry, *more], **sections)


def fresh_entry(*tests, **entry):
    return {"name": "fresh", "columns": [{"name": "id", "tests": list(tests)}], **entry}


def prices_entry(latest):
    versions = [{"v": 1}, {"v": 2}]
    return entries(models=[{"name": "prices", "latest_version": latest, "versions": versions}])


def source_entry(**more):
    return entries(sources=[{"name": "erp", "tables": [{"name": "rates"}], **more}])


UNIT_TEST = {"name": "adds_up", "model": "orders", "given": [], "expect": {"rows": [{"id": 1}]}}
EXPOSURE = {"name": "board", "type": "dashboard", "owner": {"name": "A"}}
# What each file may hold. The first is the base's, and None is no file.
NODE_FILES = {
    "models/staging.sql": [
        STAGING,
        f"{STAGING} where 'a b' = ''",
        f"{STAGING} where 'a  b' = ''",
        "select 1 as id",
        f"{STAGING} limit {{{{ env_var('WARM_A', 1) }}}}",
        *configured(STAGING, "materialized='ephemeral'", "alias='other'", "tags=['a']"),
        *configured(STAGING, "group='finance'", "group='finance', access='private'"),
    ],
    "models/orders.sql": [
        ORDERS,
        f"{ORDERS} where id > 0",
        f"{ORDERS} join {{{{ ref('prices') }}}} using (id)",
        *configured(ORDERS, "schema='marts'", "materialized='table'", "group='finance'"),
    ],
    "models/leaf.sql": [
        "select 1 from {{ ref('shared') }}",
        "select 2",
        "select 1 from {{ ref('missing') }}",
        "select {{ 1",
        *configured("select 1", "enabled=false", "alias='orders'", "meta={'a': var('a', 0)}"),
        *configured("select 1", "alias=env_var('WARM_' ~ 'B', 'leaf')", "tags=[target.schema]"),
        None,
    ],
    "models/fresh.sql": [
        None,
        "select * from {{ ref('staging') }}",
        "select {{ env_var('WARM_A', 1) }} as id",
        *configured("select 1 as id", "enabled=false", "alias='orders'"),
    ],
    "models/fresh.yml": [
        None,
        entries(models=[fresh_entry("unique")]),
        entries(models=[fresh_entry(TO_STAGING, config={"materialized": "table"})]),
    ],
    "models/lone.sql": ["select * from {{ ref('orders') }}", None],
    "models/more/lone.sql": [None, "select 2"],
    "models/missing.sql": [None, "select 1 as id"],
    "seeds/codes.csv": [None, "id\n1\n"],
    "tests/none.sql": [
        None,
        "select 1 from {{ ref('fresh') }}",
        "select 1 from {{ ref('codes') }}",
    ],
    "models/keyed.sql": configured(
        "select 1 as id", "unique_key=computed('marts')", "unique_key=dispatched()"
    ),
    "models/frame.py": [
        f"def model(dbt, session):\n    return dbt.ref('{name}')\n" for name in ("staging", "raw")
    ],
    "models/prices_v1.sql": ["select 1 as id", "select 3 as id"],
    "seeds/raw.csv": ["id\n1\n", "id,amount\n1,2\n"],
    "analyses/look.sql": ["select 1", "select 1 from {{ ref('orders') }}"],
    "tests/few.sql": [
        "select 1 from {{ ref('leaf') }}",
        "select 2 from {{ ref('orders') }}",
        "select 3 from {{ ref('missing') }}",
        *configured("select 1", "enabled=false", "severity='warn'"),
    ],
    "models/staging.yml": [
        staging_entry("unique"),
        staging_entry("unique") + "# A comment.\n",
        staging_entry("unique", "not_null"),
        staging_entry("unique", "unique"),
        staging_entry({"unique": {"config": {"enabled": False}}}),
        staging_entry({"unique": {"config": {"where": "{{ env_var('WARM_A', 'true') }}"}}}),
        staging_entry({"relationships": {"to": "ref('leaf')", "field": "id"}}),
        staging_entry("unique", column={"meta": {"pii": 1}}),
        staging_entry("unique", column={"meta": {"pii": True}}),
        staging_entry("positive", description="{{ doc('about') }}"),
        staging_entry(description="{{ env_var('WARM_C', 'none') }}"),
        staging_entry("unique", config={"materialized": "table"}),
        None,
    ],
    "models/orders.yml": [
        orders_entry(TO_STAGING, unit_tests=[UNIT_TEST]),
        orders_entry("not_null", unit_tests=[UNIT_TEST]),
        orders_entry(TO_STAGING),
        orders_entry(TO_STAGING, more=[fresh_entry("not_null")], unit_tests=[UNIT_TEST]),
        orders_entry(exposures=[{**EXPOSURE, "depends_on": ["ref('staging')"]}]),
    ],
}
OTHER_FILES = {
    "macros/inner.sql": [macro("key_marts", "id"), macro("key_marts", "other")],
    "macros/duck.sql": [None, macro("duckdb__dispatched", "duck")],
    "macros/suffix.sql": [macro("suffix", ""), macro("suffix", "_x")],
    "models/shared.sql": [None, "select 2 as id"],
    "models/docs.md": [f"{{% docs about %}}{text}{{% enddocs %}}" for text in ("One", "Two")],
    "models/prices.yml": [prices_entry(1), prices_entry(2)],
    "models/sources.yml": [source_entry(), source_entry(schema="{{ env_var('WARM_B', 'erp') }}")],
    "dbt_project.yml": [PROJECT_FILE, PROJECT_FILE + "vars: {a: 5}\n"],
    "dbt_packages/kit/models/shared.sql": ["select 1 as id", "select 3 as id"],
    "profiles.yml": [PROFILE, PROFILE.replace("schema: dev", "schema: mine")],
}
FILES = NODE_FILES | OTHER_FILES
FIXED = {
    **SEMANTIC_LAYER,
    "packages.yml": "packages: [{package: acme/kit, version: 1.0.0}]\n",
    "package-lock.yml": "packages: [{name: kit, package: acme/kit, version: 1.0.0}]\n",
    "models/prices_v2.sql": "select 2 as id",
    "models/groups.yml": entries(groups=[{"name": "finance", "owner": {"name": "A"}}]),
    "tests/generic/positive.sql": "{% test positive(model, column_name) %}select 1{% endtest %}",
    "macros/outer.sql": macro("default__dispatched", "id")
    + "{% macro dispatched() %}{{ return(adapter.dispatch('dispatched')()) }}{% endmacro %}"
    + "{% macro computed(layer) %}{{ return(context['key_' ~ layer]()) }}{% endmacro %}"
    + "{% macro generate_schema_name(name, node) %}"
    + "{{ name or target.schema }}{{ suffix() }}{% endmacro %}",
    "dbt_packages/kit/dbt_project.yml": "name: kit\nversion: '1.0'\nconfig-version: 2\n"
    "models: {+tags: \"{{ env_var('WARM_D', 'kit') }}\"}\n",
}
VARIABLES = ("WARM_A", "WARM_B", "WARM_C", "WARM_D")


@pytest.fixture
def repo(make_repo, monkeypatch):
    parse_built_in_macros()
    first = {path: contents[0] for path, contents in FILES.items() if contents[0]}
    repo = make_repo(tiny_project(FIXED | first))
    monkeypatch.chdir(repo.root)
    return repo


@pytest.fixture
def full_parses(monkeypatch):
    """Gains an item for each parse that does not start from the cache."""
    from dbt.parser.manifest import ManifestLoader

    parses, load = [], ManifestLoader.load

    def counted(loader):
        if loader.saved_manifest is None:
            parses.append(loader.root_project.project_root)
        return load(loader)

    monkeypatch.setattr(ManifestLoader, "load", counted)
    return parses


def put(repo, path, content):
    """Every file gets the same time, so that only its content tells an edit."""
    if content is None:
        (repo / path).unlink(missing_ok=True)
    else:
        repo.write(path, content)
        os.utime(repo / path, (1e9, 1e9))


def set_metadata_variable(monkeypatch, name, value):
    """dbt reads these once in a process, so it is made to forget them."""
    monkeypatch.setenv(f"DBT_ENV_CUSTOM_ENV_{name}", value)
    package = "dbt_common" if installed_version() >= (1, 8) else "dbt"
    monkeypatch.setattr(f"{package}.events.functions.metadata_vars", None)


def parse(**options):
    """Each field of the head and of the base, or the error."""
    try:
        with open_backend(open_workspace(Options(**options)), Progress()) as backend:
            sides = {"base": None if options.get("all") else backend.base(), "head": backend.head()}
    except ParseError as error:
        return {"error": error.message}
    finally:
        gc.unfreeze()  # The engine expects its process to end, and a long run would fill memory.
    found = {}
    for name, side in sides.items():
        for field in fields(side) if side else ():
            found[name, field.name] = getattr(side, field.name)
    return found


def assert_warm_equals_cold(repo, story, **options):
    warm = parse(**options)
    cache, aside = repo / ".ciguard/cache", repo.root.with_name("cache")
    cache.rename(aside)
    cold = parse(**options)
    shutil.rmtree(cache)
    aside.rename(cache)
    assert warm.keys() == cold.keys(), story
    for key in cold:
        assert warm[key] == cold[key], (key, story)
    return "error" not in cold


def test_after_any_edits_a_warm_parse_equals_a_cold_one(repo, monkeypatch):
    chance = random.Random(SEED)
    sound = {path: contents[0] for path, contents in FILES.items()}
    story, cli_vars = [], None
    assert "error" not in parse()
    for _ in range(STEPS):
        edits = {}
        for _ in range(chance.choice([1, 1, 2, 3])):
            path = chance.choice(list(NODE_FILES if chance.random() < 0.9 else OTHER_FILES))
            edits[path] = chance.choice(FILES[path])
        for path, content in edits.items():
            put(repo, path, content)
        story.append(edits)
        if chance.random() < 0.15:
            name, value = chance.choice(VARIABLES), chance.choice(["one", "two", None])
            monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
            story.append((name, value))
        if chance.random() < 0.04:
            cli_vars = chance.choice([None, "{a: 1}"])
            story.append(cli_vars)
        if assert_warm_equals_cold(repo, story[-6:], vars=cli_vars):
            sound |= edits
        else:
            for path in edits:
                put(repo, path, sound[path])
        if chance.random() < 0.1:
            repo.git("branch", "--force", "main", repo.commit())


@pytest.mark.skipif("CIGUARD_TEST_STEPS" not in os.environ, reason="only in a long run")
@pytest.mark.parametrize("path", NODE_FILES)
def test_every_edit_to_one_file_gives_the_cold_parse(repo, tmp_path, path):
    cache = repo / ".ciguard/cache"
    contents = NODE_FILES[path]
    cold = []
    for number, content in enumerate(contents):
        put(repo, path, content)
        cold.append(parse(all=True))
        cache.rename(tmp_path / f"cache{number}")
    for before, after in itertools.permutations(range(len(contents)), 2):
        shutil.copytree(tmp_path / f"cache{before}", cache)
        put(repo, path, contents[after])
        assert parse(all=True) == cold[after], (contents[before], contents[after])
        shutil.rmtree(cache)


def test_the_usual_edits_need_no_full_parse(repo, full_parses):
    parse(all=True)
    full_parses.clear()
    for path in ("models/staging.sql", "models/frame.py", "seeds/raw.csv", "tests/few.sql"):
        put(repo, path, FILES[path][1])
    put(repo, "models/orders.sql", *configured(ORDERS, "materialized='table'"))
    put(repo, "models/staging.yml", staging_entry("not_null", description="New."))
    parse()
    assert full_parses == []
    assert assert_warm_equals_cold(repo, "the usual edits")


@pytest.mark.parametrize(("path", "version"), [("models/fresh.yml", 2), ("models/orders.yml", 3)])
def test_a_new_model_with_its_tests_needs_one_full_parse_at_most(repo, full_parses, path, version):
    parse()
    put(repo, "models/fresh.sql", FILES["models/fresh.sql"][1])
    put(repo, path, FILES[path][version])
    put(repo, "models/leaf.sql", "select 1 from {{ ref('fresh') }}")
    put(repo, "models/lone.sql", None)
    assert assert_warm_equals_cold(repo, "a new model")
    # Each is the first parse after an empty cache. The other side came from it.
    assert len(full_parses) == 2


@pytest.mark.parametrize(
    ("before", "path"),
    [
        ({}, "models/shared.sql"),
        ({}, "models/more/lone.sql"),
        ({"models/fresh.yml": 1}, "models/fresh.sql"),
        ({"tests/none.sql": 2}, "seeds/codes.csv"),
    ],
)
def test_a_new_node_reaches_what_had_named_it(repo, before, path):
    for other, version in before.items():
        put(repo, other, FILES[other][version])
    parse(all=True)
    put(repo, path, FILES[path][1])
    assert_warm_equals_cold(repo, path, all=True)


def test_a_new_model_that_takes_anothers_relation_gets_the_same_error(repo):
    parse(all=True)
    put(repo, "models/fresh.sql", FILES["models/fresh.sql"][-1])
    assert not assert_warm_equals_cold(repo, "one relation", all=True)


def test_an_edit_that_the_head_parses_in_full_costs_the_base_nothing(repo, full_parses):
    parse()
    for number in range(2):
        repo.switch("main")
        put(repo, "models/staging.sql", f"{STAGING} limit {number}")
        repo.commit()
        repo.git("switch", "--force-create", "change")
        put(repo, "dbt_project.yml", f"{PROJECT_FILE}vars: {{unused: {number}}}\n")
        full_parses.clear()
        parse()
        parse()
        assert full_parses == [str(repo.root)]
        repo.git("restore", ".")


def test_no_cache_shows_a_value_and_the_next_run_is_warm(repo, monkeypatch, full_parses):
    for name in ("PEPPER", "WARM_D", "WARM_SCHEMA"):
        monkeypatch.setenv(name, f"horse_{name}")
    set_metadata_variable(monkeypatch, "NOTE", "horse")
    values = "env_var('PEPPER'), env_var('OF_' ~ env_var('PEPPER'), ''), var('a')"
    put(repo, "models/leaf.sql", f"{{{{ config(tags=[{values}]) }}}} select 1")
    repo.edit("profiles.yml", "schema: dev", "schema: \"{{ env_var('WARM_SCHEMA') }}\"")
    repo.git("branch", "--force", "main", repo.commit())
    first = parse(vars="{a: horse}")
    files = list(repo.root.glob(".ciguard/cache/*/**/*"))
    assert {"parse", "base"} <= {file.relative_to(repo.root).parts[2] for file in files}
    assert not any(b"horse" in file.read_bytes() for file in files if file.is_file())
    set_metadata_variable(monkeypatch, "NOTE", "another job")
    assert parse(vars="{a: horse}") == first
    assert len(full_parses) == 1
    monkeypatch.setenv("OF_horse_PEPPER", "set")
    assert "set" in parse(vars="{a: horse}")["base", "nodes"]["model.shop.leaf"].tags


NOW = "modules.datetime.datetime.now().isoformat()"


def test_only_the_files_that_read_the_clock_are_parsed_again(repo, full_parses):
    clocks = {
        "direct": NOW,
        "started": "run_started_at.isoformat()",
        "fetched": "context.get('run_' ~ 'started_at') | string",
        "indexed": "modules['datetime']['datetime']['utcnow']() | string",
        "in_macro": "moment()",
        "dated": "modules.datetime.datetime.today().isoformat()",
    }
    for name, clock in clocks.items():
        put(repo, f"models/{name}.sql", f"{{{{ config(tags=[{clock}]) }}}} select 1")
    put(repo, "macros/moment.sql", f"{{% macro moment() %}}{{{{ {NOW} }}}}{{% endmacro %}}")
    put(repo, "models/staging.yml", staging_entry(config={"tags": [f"{{{{ {NOW} }}}}"]}))
    repo.append("dbt_project.yml", "on-run-end: select '{{ run_started_at }}'\n")
    repo.git("branch", "--force", "main", repo.commit())
    first, second = parse(), parse()
    for side, name in itertools.product(("head", "base"), [*clocks, "staging"]):
        old, new = (found[side, "nodes"][f"model.shop.{name}"] for found in (first, second))
        assert len(new.tags) == 1
        assert old.tags < new.tags, (side, name)
        assert old.description == new.description
    assert len(full_parses) == 1


@pytest.mark.parametrize(
    ("path", "content", "node"),
    [
        ("dbt_project.yml", PROJECT_FILE + "seeds: {+tags: CLOCK}\n", "seed.shop.raw"),
        ("models/sources.yml", source_entry(tags=["CLOCK"]), "source.shop.erp.rates"),
    ],
    ids=["project", "source"],
)
def test_a_setting_outside_the_models_follows_the_clock(repo, path, content, node):
    put(repo, path, content.replace("CLOCK", f'"{{{{ {NOW} }}}}"'))
    first, second = (parse(all=True)["head", "nodes"][node].tags for _ in range(2))
    assert first < second


def test_a_model_that_the_clock_enables_appears(repo, monkeypatch):
    today = invocation.started_at()
    is_due = f"run_started_at.year > {today.year + 1}"
    put(repo, "models/leaf.sql", f"{{{{ config(enabled={is_due}) }}}} select 1")
    put(repo, "tests/few.sql", None)
    assert "model.shop.leaf" not in parse(all=True)["head", "nodes"]
    monkeypatch.setattr(
        invocation, "started_at", functools.cache(lambda: today + timedelta(days=800))
    )
    assert "model.shop.leaf" in parse(all=True)["head", "nodes"]


def renew_cache(**options):
    try:
        return upkeep.cache(open_workspace(Options(**options)), Progress()).text
    finally:
        gc.unfreeze()


def test_the_command_says_when_the_clock_leaves_no_cache(repo):
    repo.append("dbt_project.yml", f'seeds: {{+tags: "{{{{ {NOW} }}}}"}}\n')
    assert "no cache is kept" in renew_cache()


def test_a_macro_that_is_named_like_the_clock_leaves_the_cache(repo):
    put(repo, "macros/now.sql", "{% macro now() %}current_timestamp{% endmacro %}")
    recent = "{% test recent(model) %}select {{ shop.now() }}, {{ now() }}{% endtest %}"
    put(repo, "macros/recent.sql", recent)
    put(repo, "models/sources.yml", source_entry(tables=[{"name": "rates", "tests": ["recent"]}]))
    assert "no cache is kept" not in renew_cache()


def test_the_main_branchs_cache_is_only_its_latest_full_parse(repo, full_parses):
    """With an older parse in the base's place, the head's next full parse would replace it."""
    renew_cache()
    put(repo, "models/staging.sql", f"{STAGING} limit 1")
    renew_cache()
    assert len(full_parses) == 2
    assert len(list(repo.root.glob(".ciguard/cache/**/partial_parse.msgpack"))) == 1


def test_a_config_follows_the_variables_of_dbts_metadata(repo, monkeypatch):
    put(repo, "models/leaf.sql", "{{ config(alias=dbt_metadata_envs['ALIAS']) }} select 1")
    for alias in ("one", "two"):
        set_metadata_variable(monkeypatch, "ALIAS", alias)
        assert parse(all=True)["head", "nodes"]["model.shop.leaf"].relation.identifier == alias


def test_a_config_follows_a_macro_that_is_computed_or_dispatched(repo):
    def unique_key():
        return parse(all=True)["head", "nodes"]["model.shop.keyed"].config["unique_key"]

    assert unique_key() == "id"
    put(repo, "macros/inner.sql", macro("key_marts", "other"))
    assert unique_key() == "other"
    put(repo, "models/keyed.sql", FILES["models/keyed.sql"][1])
    put(repo, "macros/duck.sql", macro("default__unrelated", ""))
    assert unique_key() == "id"
    put(repo, "macros/duck.sql", macro("duckdb__dispatched", "duck"))
    assert unique_key() == "duck"


def test_both_sides_follow_variables_that_dbt_does_not_record(repo, monkeypatch):
    put(repo, "models/staging.yml", staging_entry(description="{{ env_var('WARM_C', 'none') }}"))
    repo.git("branch", "--force", "main", repo.commit())
    parse()
    for name in ("WARM_C", "WARM_D"):
        monkeypatch.setenv(name, "set")
        found = parse()
        for side in ("head", "base"):
            nodes = found[side, "nodes"]
            assert nodes["model.shop.staging"].description == "set"
            assert nodes["model.kit.shared"].tags == ("set" if name == "WARM_D" else "kit",)
