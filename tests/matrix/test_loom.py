"""With dbt-loom, a project reads the models of another where that one's manifest says."""

from tests.matrix.environments import programs
from tests.support import tiny_project

TOWNS = """\
models:
  - name: towns
    description: A town.
    columns: [{name: town, description: Its name., data_tests: [not_null]}]
"""
LOOM = "manifests: [{name: core, type: file, config: {path: ../core/target/manifest.json}}]\n"


def test_the_models_of_another_project_are_read_and_never_built(make_repo, tmp_path):
    people = "{{ config(materialized='table', access='public') }} select 'x' as town"
    marts = {
        "dbt_loom.config.yml": LOOM,
        "models/towns.sql": "select town from {{ ref('core', 'people') }}\n",
        "models/towns.yml": TOWNS,
    }
    repo = make_repo(
        tiny_project({"models/people.sql": people}, "core") | tiny_project(marts, "marts")
    )
    repo.edit("core/dbt_project.yml", "name: shop", "name: core")
    for project in ("core", "marts"):
        text = repo.read(f"{project}/profiles.yml")
        repo.write(f"{project}/profiles.yml", text.replace("path: ", f"path: {tmp_path}/"))

    def deploy_core():
        run = repo.run(programs("loom") / "dbt", "run", "--target", "prod", cwd="core")
        assert run.status == 0, run

    def check():
        return repo.run(programs("loom") / "ciguard", "check", "--format", "json", cwd="marts")

    deploy_core()
    repo.edit("marts/models/towns.sql", "select town", "select upper(town) as town")
    run = check()
    assert (run.status, run.names("build"), run.names("parent")) == (0, {"towns"}, set()), run
    assert [diff["status"] for diff in run.json["diffs"]] == ["differs"]

    # Both sides must follow a model that has moved since the last run.
    repo.write(
        "core/models/people.sql", people.replace("'x'", "'X'").replace("(", "(alias='folk', ")
    )
    deploy_core()
    repo.append("marts/dbt_loom.config.yml", "enable_telemetry: false\n")
    run = check()
    assert [diff["status"] for diff in run.json["diffs"]] == ["identical"], run
    assert any("dbt_loom.config.yml" in gap["reason"] for gap in run.json["unchecked"])
