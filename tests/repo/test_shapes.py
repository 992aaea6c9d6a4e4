"""Git's less usual shapes, all at once, through the real command."""

from tests.support import Repo, tiny_project

LIBRARY = {
    "dbt_project.yml": "name: utils\nversion: '1.0'\nconfig-version: 2\n",
    "macros/used.sql": "{% macro used() %}1{% endmacro %}\n",
    "macros/other.sql": "{% macro other() %}2{% endmacro %}\n",
}
PROJECT = {
    "packages.yml": "packages:\n  - local: ../shared lib\n",
    "models/déjà vu/a.sql": "select {{ utils.used() }} as id\n",
    "models/b.sql": "select {{ utils.other() }} as id\n",
    "seeds/s.csv": "id\n1\n",
}


def test_a_submodule_package_of_a_subfolder_in_a_detached_worktree_with_crlf(make_repo, tmp_path):
    library = make_repo(LIBRARY, branch=None)
    origin = make_repo(tiny_project(PROJECT), directory="dbt prøject", branch=None)
    origin.git("submodule", "add", str(library.root), "shared lib")
    origin.commit()
    origin.git("config", "core.autocrlf", "true")
    origin.git("worktree", "add", "--detach", str(tmp_path / "linked"))
    repo = Repo(tmp_path / "linked", tmp_path)
    repo.git("submodule", "update", "--init")
    repo.link_packages("dbt prøject")
    repo.edit("shared lib/macros/used.sql", "1", "3")
    repo.git("-C", "shared lib", "commit", "--all", "--message", "Change")
    status = repo.status()

    plan = repo.json("plan")

    assert [node["path"] for node in plan.json["nodes"]] == ["dbt prøject/models/déjà vu/a.sql"]
    assert repo.status() == status
