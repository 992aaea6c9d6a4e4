"""The real dbt 2 parses what dbt-core builds."""

import os
import re

import pytest

from tests.support import EXAMPLE, tiny_project
from tests.support.dbt_2 import install_offline

ORDERS = """\
models:
  - name: orders
    description: An order.
    columns:
      - name: id
        description: The key.
        data_tests: [unique]
"""
OLD_META = "        meta: {owner: me}\n"
PACKAGES = {
    "packages.yml": "packages: [{package: acme/tools, version: 1.0.0}]\n",
    "dbt_packages/tools/dbt_project.yml": "name: tools\n",
    "dbt_packages/tools/macros/one.sql": "{% macro one() %}1{% endmacro %}",
}
# This brings in a model of another project, as dbt-loom does.
PLUGIN = """\
from dbt.plugins.manager import dbt_hook, dbtPlugin
from dbt.plugins.manifest import ModelNodeArgs, PluginNodes

class Core(dbtPlugin):
    @dbt_hook
    def get_nodes(self):
        nodes = PluginNodes()
        nodes.add_model(ModelNodeArgs("people", "core", "people", "core", access="public"))
        return nodes

plugins = [Core]
"""


@pytest.fixture
def on_dbt_2(make_repo, tmp_path):
    program = install_offline(tmp_path / "bin")

    def make(content):
        repo = make_repo(content)
        repo.env["PATH"] = os.pathsep.join([str(program.parent), repo.env["PATH"]])
        return repo

    return make


def orders(yaml=ORDERS, directory=""):
    files = {"models/orders.sql": "select {{ tools.one() }} as id\n", "models/orders.yml": yaml}
    files |= {".dbtignore": "models/draft.sql\n", "models/draft.sql": "{{ ref('nothing') }}"}
    return tiny_project(files | PACKAGES, directory)


def places(run):
    return sorted((finding["path"], finding["line"]) for finding in run.findings("parse-error"))


def gaps(run):
    return [gap["reason"] for gap in run.json["unchecked"] if gap["check"] == "parse"]


def test_each_command_reports_what_only_dbt_2_refuses_and_leaves_no_file(on_dbt_2):
    repo = on_dbt_2(orders(directory="dbt"))
    repo.edit(
        "dbt/models/orders.yml", "[unique]\n", "[accepted_values: {values: [1]}]\n" + OLD_META
    )
    before = repo.status()
    for command in ("plan", "check", "test", "verify"):
        run = repo.json(command)
        assert run.status == 1, run
        assert places(run) == [("dbt/models/orders.yml", 7), ("dbt/models/orders.yml", 8)], run
    assert [line for line in repo.status().splitlines() if ".ciguard" not in line] == [before]
    assert not {"target", "logs", ".user.yml"} & {path.name for path in (repo / "dbt").iterdir()}

    repo.write("dbt/ciguard.yml", "dbt2: false\n")
    assert repo.json("verify").status == 0


def test_an_error_that_main_has_too_is_only_counted(on_dbt_2):
    repo = on_dbt_2(orders(ORDERS + OLD_META))
    repo.edit("models/orders.yml", "      - name: id\n", "      - name: other\n      - name: id\n")
    moved = repo.json("plan")
    assert moved.status == 0 and "with 1 error" in gaps(moved)[0], moved

    repo.edit("models/orders.yml", "other\n", "other\n        meta: {owner: you}\n")
    assert places(repo.json("plan")) == [("models/orders.yml", 6)]


def test_a_ref_to_another_project_is_listed_and_hides_no_error(on_dbt_2, tmp_path):
    (tmp_path / "bin/dbt_other_project.py").write_text(PLUGIN)
    repo = on_dbt_2(orders())
    repo.write("models/towns.sql", "select * from {{ ref('core', 'people') }}\n")
    repo.append("models/orders.yml", OLD_META)
    repo.env["PYTHONPATH"] = str(tmp_path / "bin")

    run = repo.run("ciguard", "plan", "--format", "json")

    assert places(run) == [("models/orders.yml", 8)], run
    assert "other projects" in gaps(run)[0]


def test_a_verdict_serves_verify_only_with_the_dbt_2_that_gave_it(on_dbt_2):
    repo = on_dbt_2(orders())
    without = {"PATH": repo.env["PATH"].partition(os.pathsep)[2]}
    repo.append("models/orders.yml", OLD_META)
    assert repo.json("test", env=without).status == 0
    assert places(repo.json("verify")) == [("models/orders.yml", 8)]

    repo.edit("models/orders.yml", "meta: {owner: me}", "config: {meta: {owner: me}}")
    tested, verified = repo.ciguard("test"), repo.ciguard("verify")
    assert tested.status == 0 and "with dbt 2" in tested.output, tested
    assert verified.status == 0 and "Parsing" not in verified.output, verified


def test_what_ciguard_writes_and_suggests_parses_in_dbt_2(on_dbt_2):
    marked = ORDERS + "        config: {meta: {sensitive: true}}\n"
    model = "{{ config(materialized='incremental') }}\nselect 1 as id\n"
    repo = on_dbt_2(orders(marked) | {"models/orders.sql": model})
    repo.edit("models/orders.sql", "select 1", "select 2")
    repo.write("models/child.sql", "select id from {{ ref('orders') }}\n")
    assert repo.ciguard("init").status == 0
    repo.ciguard("docs")
    assert any("sensitive" in file.read_text() for file in (repo / "models").glob("*child*.yml"))
    [finding] = repo.json("check").findings("incremental-break")
    waiver = re.search(r"in its YAML entry, set `(.*)`", finding["fix"])[1]
    repo.edit("models/orders.yml", "    columns:", f"    {waiver}\n    columns:")

    run = repo.json("check")

    assert (places(run), gaps(run), len(run.json["waivers"])) == ([], [], 1), run


def test_state_takes_the_manifest_of_dbt_2(on_dbt_2, tmp_path):
    repo = on_dbt_2(EXAMPLE)
    repo.dbt("seed", "--target", "prod")
    repo.dbt("run", "--target", "prod")
    parsed = repo.run("dbt", "parse", "--target", "prod", "--target-path", tmp_path / "state")
    assert parsed.status == 0, parsed
    repo.write("models/extra.sql", "select * from {{ ref('orders') }}\n")

    run = repo.json("check", "--state", tmp_path / "state")

    assert (run.names("build"), run.names("parent")) == ({"extra"}, set()), run
    assert "1 unchanged parent was read from production." in run.json["notices"]
