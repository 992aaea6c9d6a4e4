from ciguard.model.facts import Facts
from ciguard.selection.parents import defer_would_save
from tests.gate.projects import chain
from tests.run.fake_backend import change, model
from tests.support import tiny_project

STAGED = "select\n" + "".join(f"    {n} as column_{n},\n" for n in range(9)) + "    9 as id\n"
EXPOSURE = """
exposures:
  - {name: board, type: dashboard, owner: {name: Ada}, depends_on: ["ref('c')"]}
"""


def test_a_rename_that_git_finds_in_a_project_in_a_subfolder(make_repo):
    files = {
        "models/a.sql": STAGED,
        "models/b.sql": "select * from {{ ref('a') }}",
        "models/c.sql": "select * from {{ ref('b') }}",
        "models/board.yml": EXPOSURE,
    }
    repo = make_repo(tiny_project(files), directory="data team")
    repo.git("mv", "data team/models/a.sql", "data team/models/staged.sql")
    repo.edit("data team/models/staged.sql", "9 as id", "10 as id")
    repo.edit("data team/models/b.sql", "'a'", "'staged'")

    run = repo.json("plan", "--depth", "0")

    assert run.status == 0, run
    assert {node["path"]: node["reasons"] for node in run.json["nodes"]} == {
        "data team/models/staged.sql": ["renamed from a", "its code changed"],
        "data team/models/b.sql": ["reads renamed staged", "downstream of staged"],
    }
    assert [each["name"] for each in run.json["removed"]] == ["a"]
    assert [each["name"] for each in run.json["exposures"]] == ["board"]
    assert [each["reason"] for each in run.json["unchecked"]] == ["left out by --depth 0"]


def test_the_plan_says_what_defer_would_save_and_with_it_builds_no_parent(make_repo):
    repo = make_repo(chain())
    repo.append("models/revenue.sql", "where id > 0\n")

    run = repo.json("plan")
    assert run.names("parent") == {"raw_orders", "stg_orders", "orders"}
    assert "3 of the 4 builds" in run.output and "`defer: prod`" in run.output

    repo.write("ciguard.yml", "defer: prod\n")
    run = repo.json("plan")
    assert (run.names(), run.names("parent")) == ({"revenue"}, set())
    assert "1 unchanged parent is read from production" in run.output

    repo.write("ciguard.yml", "defer: live\n")
    run = repo.json("plan")
    assert run.names("parent") == {"raw_orders", "stg_orders", "orders"}
    assert "the profile has no target `live`" in run.output


def test_the_settings_exclude_nodes_but_not_from_the_builds_that_others_need(make_repo):
    files = {
        "models/nightly.sql": "{{ config(enabled=target.name == 'prod') }} select 1 as id",
        "dbt_project.yml": tiny_project()["dbt_project.yml"] + "flags: {warn_error: true}\n",
        "ciguard.yml": "defer: prod\nexclude: [orders, nightly]\n",
    }
    repo = make_repo(chain(files))
    repo.append("models/stg_orders.sql", "where id > 0\n")

    run = repo.json("plan")
    assert run.status == 0, run
    assert run.names("parent") == {"orders"}
    assert "1 unchanged parent is read from production" in run.output
    assert "`nightly` in ciguard.yml matches nothing" in run.output

    run = repo.ciguard("plan", "--exclude", "nightly")
    assert run.status == 2 and "matches nothing" in run.output


def test_what_defer_would_save_counts_only_real_builds():
    nodes = [model("a", "id"), model("b", "*", "a"), model("c", "*", "b")]
    planned = change(nodes, model("a", "id more"))
    facts = Facts(parents=dict.fromkeys("xy", "a"), spared={"b", "c"})

    [notice] = defer_would_save(planned, planned.plan.to_build, facts, "prod")

    assert notice.startswith("2 of the 3 builds")
