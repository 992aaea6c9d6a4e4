import json
import shutil

import pytest

from ciguard.model.errors import CiguardError, ParseError
from ciguard.workspace import exported_packages
from ciguard.workspace.export import export_commit
from ciguard.workspace.exported_packages import provide_packages
from ciguard.workspace.packages import require_installed
from tests.support import tiny_project

LOCAL = {
    "packages.yml": "packages:\n  - local: utils\n",
    "utils/dbt_project.yml": "name: utils\nversion: '1.0'\nconfig-version: 2\n",
    "utils/macros/m.sql": "old",
}
HUB = "packages:\n  - {package: acme/tools, version: 1.0.0}\n"
TOOLS = {
    "dbt_project.yml": "name: tools\nversion: '1.0'\nconfig-version: 2\n",
    "macros/t.sql": "v1",
}
INSTALLED_TOOLS = {f"dbt_packages/tools/{path}": text for path, text in TOOLS.items()}


@pytest.fixture
def provide(workspace, tmp_path):
    """Exports the base, gives it its packages, and returns its project's folder."""

    def export(repo):
        space = workspace(repo)
        shutil.rmtree(tmp_path / "base", ignore_errors=True)
        base = (
            export_commit(space.repository, space.base.commit, tmp_path / "base").root
            / space.directory
        )
        provide_packages(base, space.project_dir, space.cache_dir)
        return base

    return export


def refusal(project_dir):
    with pytest.raises(CiguardError) as caught:
        require_installed(project_dir)
    assert "dbt deps" in caught.value.fix
    return caught.value.message


@pytest.mark.parametrize("file", ["packages.yml", "dependencies.yml"])
def test_packages_must_be_installed(make_repo, file):
    repo = make_repo(tiny_project({file: HUB}))
    assert "not installed" in refusal(repo.root)
    repo.write(INSTALLED_TOOLS)
    require_installed(repo.root)


def test_a_lock_file_that_moved_on_makes_the_installation_stale(make_repo):
    repo = make_repo(
        tiny_project({"packages.yml": HUB, "package-lock.yml": HUB, **INSTALLED_TOOLS})
    )
    require_installed(repo.root)
    repo.edit("package-lock.yml", "1.0.0", "1.1.0")
    assert "stale" in refusal(repo.root)
    shutil.rmtree(repo / "dbt_packages")
    repo.write(INSTALLED_TOOLS)
    require_installed(repo.root)


def test_a_new_token_does_not_make_a_package_stale(make_repo, monkeypatch):
    entry = "packages:\n  - git: \"https://{{ env_var('TOKEN') }}@example.com/tools.git\"\n"
    repo = make_repo(tiny_project({"packages.yml": entry, **INSTALLED_TOOLS}))
    for token in ("old", "new"):
        monkeypatch.setenv("TOKEN", token)
        require_installed(repo.root)
    repo.append("packages.yml", "    revision: v2\n")
    assert "stale" in refusal(repo.root)


def test_a_local_package_must_be_this_checkouts(make_repo, tmp_path):
    repo = make_repo(tiny_project(LOCAL))
    assert "utils is not installed" in refusal(repo.root)
    repo.link_packages()
    require_installed(repo.root)

    linked = shutil.copytree(repo.root, tmp_path / "linked", symlinks=True)
    assert f"installed from {repo / 'utils'}" in refusal(linked)
    copied = shutil.copytree(repo.root, tmp_path / "copied")
    require_installed(copied)
    (copied / "utils/macros/m.sql").write_text("new")
    assert "stale" in refusal(copied)


def test_the_base_has_its_own_local_packages_and_the_heads_others(make_repo, provide):
    repo = make_repo(tiny_project({**LOCAL, "utils/packages.yml": HUB}), directory="dbt")
    repo.write({f"dbt/{path}": text for path, text in INSTALLED_TOOLS.items()})
    repo.write({"dbt/utils/macros/m.sql": "new", "dbt/extra/dbt_project.yml": "name: extra"})
    repo.write("dbt/package-lock.yml", HUB)
    repo.append("dbt/packages.yml", "  - local: extra\n")
    repo.link_packages("dbt")

    installed = provide(repo) / "dbt_packages"
    assert {path.name for path in installed.iterdir()} == {"utils", "tools"}
    assert (installed / "utils/macros/m.sql").read_text() == "old"
    assert (installed / "tools/macros/t.sql").read_text() == "v1"


@pytest.mark.parametrize("shared", [False, True])
def test_another_install_path_is_honoured_and_the_heads_is_never_written(
    make_repo, provide, tmp_path, shared
):
    path = tmp_path / "shared" if shared else "vendor"
    settings = f"name: shop\npackages-install-path: \"{{{{ env_var('UNSET', '{path}') }}}}\"\n"
    repo = make_repo(tiny_project({**LOCAL, "dbt_project.yml": settings}))
    repo.link_packages()
    repo.write("utils/macros/m.sql", "new")

    installed = provide(repo) / ("dbt_packages" if shared else "vendor")
    assert (installed / "utils/macros/m.sql").read_text() == "old"
    require_installed(repo.root)


def test_an_upgraded_package_is_fetched_once_at_the_bases_version(make_repo, provide, monkeypatch):
    tools = make_repo(TOOLS, branch=None)
    old = tools.git("rev-parse", "HEAD")
    tools.write("macros/t.sql", "v2")
    new = tools.commit()
    entry = f"packages:\n  - {{git: '{tools.root.as_uri()}', revision: '{old}'}}\n"
    repo = make_repo(tiny_project({"packages.yml": entry}))
    repo.dbt("deps")
    repo.edit("packages.yml", old, new)
    with pytest.raises(CiguardError, match="stale"):
        provide(repo)

    repo.dbt("deps")
    monkeypatch.setattr(exported_packages, "DEPS_SECONDS", 0)
    assert (provide(repo) / "dbt_packages/tools/macros/t.sql").read_text() == "v1"
    assert repo.read("dbt_packages/tools/macros/t.sql") == "v2"

    repo.edit("package-lock.yml", new, old)
    assert "stale" in refusal(repo.root)


def test_a_base_whose_packages_cannot_be_had_does_not_parse(make_repo, provide, tmp_path):
    entry = f"packages:\n  - {{git: '{(tmp_path / 'gone').as_uri()}', revision: v1}}\n"
    files = tiny_project({"packages.yml": entry})
    # A key without `+` makes newer versions of dbt end their output with a deprecation.
    files["dbt_project.yml"] += "seeds:\n  some:\n    schema: raw\n"
    repo = make_repo(files)
    repo.delete("packages.yml")
    with pytest.raises(ParseError, match=r"`dbt deps` failed: .*gone' does not appear to be a git"):
        provide(repo)


def test_the_cause_of_a_failed_download_has_no_token():
    said = "No https://me:s3cret@git.test/a.git\n nor https://b.test/c?sig=s3cret"
    log = json.dumps({"info": {"msg": f"Encountered an error:\n{said}"}}).encode()
    assert exported_packages._cause(log, b"") == (
        "No https://*****@git.test/a.git nor https://b.test/c?*****"
    )
