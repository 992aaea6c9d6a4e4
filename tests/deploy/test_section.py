"""What is left behind, the command for a full refresh, and the words for both."""

import shlex
from dataclasses import replace

import pytest

from ciguard.deploy.command import deploy_commands
from ciguard.deploy.needs import Break, after_the_merge, break_finding
from ciguard.model.facts import BuiltColumn, Facts
from ciguard.model.project import Exposure, Node, Relation
from ciguard.model.report import Deploy, LeftBehind, NodeReport, Report, Unchecked
from ciguard.reports.deploy_summary import deploy_lines
from tests.rules.sketch import change, project, verdict_on


def sketch(models, exposures=()):
    """Each model is its SQL, or its SQL and its config. Its name may start with folders."""
    files, configs = {}, {}
    for path, content in models.items():
        sql, config = content if isinstance(content, tuple) else (content, {})
        files[f"models/{path}.sql"] = sql
        configs[path.rpartition("/")[2]] = config
    side = project(files, exposures=exposures)
    nodes = {}
    for name, node in side.nodes.items():
        config = configs[name]
        relation = Relation("db", "dev", config.get("alias", name))
        if config.get("materialized") == "ephemeral":
            relation = None
        fqn = ("shop", *node.path.removesuffix(".sql").split("/")[1:])
        nodes[name] = replace(node, config=config, relation=relation, fqn=fqn)
    return replace(side, nodes=nodes)


ONE, TWO = "select 1 as id", "select 2 as id"
KEEPS = {"materialized": "incremental"}


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ({"a": (ONE, {"alias": "b"})}, "a moves to `dev.b`, so `dev.a` stays"),
        ({"b": ONE}, "a moves to `dev.b`, so `dev.a` stays"),
        ({"a": (ONE, {"schema": "marts"})}, "a moves to `marts.a`, so `dev.a` stays"),
        ({"a": (ONE, {"materialized": "ephemeral"})}, "a becomes ephemeral, so `dev.a` stays"),
        ({}, "a is deleted, so `dev.a` stays"),
        ({"b": (ONE, {"alias": "a"})}, None),
        ({"b": (TWO, {"alias": "A"})}, None),
        ({"folder/a": TWO}, None),
    ],
)
def test_a_relation_that_nothing_builds_is_left_behind(head, message):
    changed = change(sketch({"a": ONE}), sketch(head))
    findings = verdict_on(changed).findings
    messages = [finding.message for finding in findings if finding.rule == "relation-moved"]
    assert messages == [f"{message} and goes stale."] * bool(message)
    left_behind = after_the_merge(changed, Facts()).left_behind
    assert left_behind == (LeftBehind("a", "dev.a"),) * bool(message)


def test_a_moved_relation_names_the_exposures_downstream():
    exposures = (
        Exposure("board", "board", "dashboard", None, ("b",)),
        Exposure("other", "other", "dashboard", None, ("c",)),
    )
    models = {"a": ONE, "b": "select * from @a", "c": TWO}
    head = sketch(models | {"a": (ONE, {"alias": "z"})}, exposures)
    findings = verdict_on(change(sketch(models, exposures), head)).findings
    [moved] = [finding for finding in findings if finding.rule == "relation-moved"]
    assert moved.message.endswith("Downstream: the exposure board.")


@pytest.mark.parametrize(
    ("config", "fate"), [({"alias": "b"}, "`live.b`"), ({"schema": "marts"}, "another schema")]
)
def test_productions_names_are_used_where_they_are_known(config, fate):
    changed = change(sketch({"a": ONE}), sketch({"a": (ONE, config)}))
    places = {"a": Relation("db", "live", "a")}
    findings = verdict_on(changed, lambda facts: facts.production_places.update(places)).findings
    assert f"a moves to {fate}, so `live.a` stays" in " ".join(found.message for found in findings)


def command(models, *to_refresh):
    """The command for a change that edits the model `top`."""
    return commands(models, Facts(), *to_refresh).refresh


def commands(models, facts, *to_refresh):
    changed = change(sketch({"top": ONE, **models}), sketch({"top": TWO, **models}))
    return deploy_commands(changed, facts, to_refresh)


def test_the_command_builds_changed_ancestors_and_spares_the_rows_of_others():
    models = {
        "same": ONE,
        "log": ("select * from @top, @same", KEEPS),
        "between": "select * from @log",
        "last": ("select * from @between", KEEPS),
    }
    assert command(models, "log") == "dbt build --full-refresh --select top log"
    assert command(models, "last") == (
        "dbt build --select top log between && dbt build --full-refresh --select last"
    )


def with_parent(**config):
    return {"parent": ("select * from @top", config), "log": ("select * from @parent", KEEPS)}


@pytest.mark.parametrize("materialized", ["insert_by_period", "streaming_table", "dynamic_table"])
def test_no_ancestor_that_may_keep_rows_is_refreshed(materialized):
    assert command(with_parent(materialized=materialized), "log") == (
        "dbt build --select top parent && dbt build --full-refresh --select log"
    )


@pytest.mark.parametrize(
    ("materialized", "column", "run_first"),
    [
        ("incremental", "id", None),
        ("incremental", "other", "dbt build --select top parent"),
        ("table", "id", "dbt build --select top parent"),
    ],
)
def test_a_protected_ancestor_is_never_in_the_command(materialized, column, run_first):
    facts = Facts()
    facts.base_columns["parent"] = (BuiltColumn("id", "integer"),)
    facts.columns["parent"] = (BuiltColumn(column, "integer"),)
    models = with_parent(materialized=materialized, full_refresh=False)
    assert commands(models, facts, "log") == (run_first, "dbt build --full-refresh --select log")


def test_a_table_with_the_same_rows_is_not_built_again():
    facts = Facts(likeness={"top": "different", "parent": "close"})
    models = with_parent(materialized="table")
    assert commands(models, facts, "log").refresh == "dbt build --full-refresh --select log"


def test_the_command_waits_for_a_table_that_is_read_as_a_source():
    def side(top):
        models = sketch({"top": top, "raw": "select * from @top", "log": ("from @raw", KEEPS)})
        source = replace(models.nodes["raw"], kind="source", code="")
        return replace(models, nodes={**models.nodes, "raw": source})

    assert deploy_commands(change(side(ONE), side(TWO)), Facts(), ["log"]).refresh == (
        "dbt build --full-refresh --select top && dbt build --full-refresh --select log"
    )


@pytest.mark.parametrize(
    "reader", ["select * from @log", ("select * from @log", {"materialized": "table"}), TWO]
)
def test_the_command_builds_what_production_has_as_a_view_on_a_refreshed_table(reader):
    def side(reader):
        sql, config = reader if isinstance(reader, tuple) else (reader, {"materialized": "view"})
        return replace(sketch({"log": (ONE, KEEPS), "reader": (sql, config)}), adapter="postgres")

    changed = change(side("select id from @log"), side(reader))
    words = deploy_commands(changed, Facts(), ["log"]).refresh.split()
    assert (words[:4], set(words[4:])) == (
        ["dbt", "build", "--full-refresh", "--select"],
        {"log", "reader"},
    )


def test_the_command_selects_no_folder_and_survives_a_shell():
    models = {"log": (ONE, KEEPS), "log/other": (ONE, KEEPS), "it's $x": (ONE, KEEPS)}
    assert shlex.split(command(models, "log", "it's $x"))[4:] == [
        "fqn:shop.it's?$x,file:it's?$x.sql,resource_type:model",
        "fqn:shop.log,file:log.sql,resource_type:model",
    ]


def test_the_section_says_what_production_needs():
    assert deploy_lines(Report("check")) == []
    deploy = Deploy(
        ("model.shop.a", "seed.shop.b"),
        (LeftBehind("model.shop.old", "dev.o`ld"),),
        "dbt build --full-refresh --select a b",
        ("snapshot.shop.c",),
        "dev",
        "dbt build --select c",
    )
    nodes = (NodeReport("snapshot.shop.c", "c", "snapshot", "c.sql", "build", ()),)
    gaps = (Unchecked("model.shop.d", "deploy", "its receipt is old"),)
    assert deploy_lines(Report("check", nodes=nodes, unchecked=gaps, deploy=deploy)) == [
        "`c` needs a migration: change its table by hand, since its history cannot be built again.",
        "`a` and `b` need a full refresh. Just before production's next run, run "
        "`dbt build --select c` and then `dbt build --full-refresh --select a b`",
        "A full refresh discards the rows that the sources no longer have.",
        "`dev.o'ld` (as the target `dev` has it) is left behind, and goes stale. "
        "Drop it once nothing reads it.",
        "What production needs for `d` was not checked.",
    ]


def test_a_seed_says_why_it_cannot_be_loaded_before_the_warehouse_does():
    seed = Node("seed.shop.fees", "seed", "fees", "shop", "seeds/fees.csv")

    finding = break_finding(seed, Break("run fails", "full refresh"), "Error when sniffing file")

    assert finding.message.startswith("fees needs a full refresh: dbt keeps a seed's old columns")
    assert finding.message.endswith(": Error when sniffing file")
