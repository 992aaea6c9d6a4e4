import hashlib
import os
import shutil
import sys

import pytest

from ciguard.model.errors import CiguardError
from ciguard.workspace.export import export_commit, export_index
from tests.repo.conftest import MODELS
from tests.support import Repo, tiny_project


def export(space, tmp_path):
    return export_commit(space.repository, space.base.commit, tmp_path / "export")


def test_changes_are_committed_staged_unstaged_and_untracked_ones(repo, workspace):
    repo.write("models/committed.sql", "select 1")
    repo.commit()
    repo.write({"models/staged.sql": "select 2", "target/ignored.sql": "select 3"})
    repo.git("add", "models/staged.sql")
    repo.append("models/a.sql", "-- edited\n")
    repo.write("models/untracked.sql", "select 4")
    repo.delete("models/b.sql")

    names = {"committed", "staged", "a", "b", "untracked"}
    assert workspace(repo).changes.paths == {f"models/{name}.sql" for name in names}
    staged = workspace(repo, staged=True).changes.paths
    assert staged == {"models/committed.sql", "models/staged.sql"}
    files = workspace(repo).repository.working_tree().paths
    assert {file for file in files if file.endswith(".sql")} == {
        f"models/{name}.sql" for name in names - {"b"}
    }


def test_a_move_without_git_is_a_rename_and_the_index_is_left_alone(repo, workspace, tmp_path):
    (repo / "models/a.sql").rename(repo / "models/moved.sql")
    os.utime(repo / "models/b.sql", (1, 1))
    repo.git("init", "empty-repository")
    index = (repo / ".git/index").read_bytes()

    space = workspace(repo)
    assert space.changes.renames == {"models/moved.sql": "models/a.sql"}
    assert "models/b.sql" not in space.changes.paths
    export(space, tmp_path)
    export_index(space.repository, tmp_path / "index")
    assert (repo / ".git/index").read_bytes() == index


@pytest.mark.parametrize("name", ["é té.sql", 'a "b"\t.sql', "-dash.sql", "[x]*.sql", "line\n.sql"])
def test_odd_paths(tmp_path, workspace, name):
    repo = Repo.create(tmp_path / "my répo: 1", tiny_project({name: "select 1"}), "the prøject")
    path = f"the prøject/{name}"
    repo.write(path, "select 2")

    space = workspace(repo)
    assert space.directory == "the prøject"
    assert space.changes.paths == {path}
    assert space.repository.read(space.base.commit, path) == b"select 1"
    assert path in export(space, tmp_path).paths


def test_an_export_ignores_archive_attributes_and_a_sparse_checkout(make_repo, workspace, tmp_path):
    attributes = "models/a.sql export-ignore\nother/x export-subst\n"
    repo = make_repo(
        tiny_project({**MODELS, ".gitattributes": attributes, "other/x": "$Format:%H$"})
    )
    repo.git("sparse-checkout", "set", "models")

    space = workspace(repo)
    tree = export(space, tmp_path)
    assert "models/a.sql" in tree.paths
    assert (tree.root / "other/x").read_text() == "$Format:%H$"
    assert space.changes.paths == set()


def test_autocrlf_is_no_change_and_both_sides_have_the_same_bytes(repo, workspace, tmp_path):
    clone = repo.clone(tmp_path / "clone", "--config", "core.autocrlf=true", "--branch", "main")

    space = workspace(clone)
    assert "\r\n" in clone.read("models/a.sql")
    assert space.changes.paths == set()
    exported = export(space, tmp_path).root / "models/a.sql"
    assert exported.read_bytes().decode() == clone.read("models/a.sql")


def test_sha256_and_index_version_4(repo, workspace, tmp_path):
    shutil.rmtree(repo / ".git")
    repo.git("init", "--object-format=sha256")
    commit = repo.commit()
    repo.git("update-index", "--index-version", "4")
    repo.append("models/a.sql", "-- edited\n")

    space = workspace(repo)
    assert (len(commit), space.base.commit) == (64, commit)
    assert space.changes.paths == {"models/a.sql"}
    assert "models/b.sql" in export(space, tmp_path).paths


def test_a_detached_head_in_a_linked_worktree(repo, workspace, tmp_path):
    repo.git("worktree", "add", "--detach", str(tmp_path / "linked"))
    (tmp_path / "linked/models/a.sql").write_text("select 2")

    space = workspace(tmp_path / "linked/models")
    assert space.project_dir == tmp_path / "linked"
    assert space.repository.branch() is None
    assert space.changes.paths == {"models/a.sql"}
    assert (export(space, tmp_path).root / "models/a.sql").read_text() == MODELS["models/a.sql"]


def test_a_submodule_is_exported_at_the_commit_that_the_base_pins(make_repo, workspace, tmp_path):
    library = make_repo({"m.sql": "old", "same.sql": "same"}, branch=None)
    repo = make_repo(tiny_project(), branch=None)
    repo.git("submodule", "add", str(library.root), "macros/lib")
    repo.commit()
    repo.branch("change")
    repo.write("macros/lib/m.sql", "new")
    repo.git("-C", "macros/lib", "commit", "--all", "--message", "New")

    space = workspace(repo)
    tree = export(space, tmp_path)
    assert space.changes.paths == {"macros/lib", "macros/lib/m.sql"}
    assert (tree.root / "macros/lib/m.sql").read_text() == "old"
    assert space.repository.read(space.base.commit, "macros/lib/m.sql") == b"old"
    assert tree.paths == space.repository.working_tree().paths


def test_large_files_come_from_the_local_store_without_git_lfs(make_repo, workspace, tmp_path):
    content = b"id\n1\n"
    oid = hashlib.sha256(content).hexdigest()
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 5\n"
    seeds = {"here.csv": pointer.format(oid), "absent.csv": pointer.format("0" * 64)}
    repo = make_repo(tiny_project({**seeds, ".gitattributes": "*.csv filter=lfs\n"}))
    repo.write(f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}", content)
    repo.git("config", "filter.lfs.process", "git-lfs-is-not-installed filter-process")
    repo.git("config", "filter.lfs.required", "true")

    tree = export(workspace(repo), tmp_path)
    assert (tree.root / "here.csv").read_bytes() == content
    assert (tree.root / "absent.csv").read_text() == seeds["absent.csv"]


def test_what_main_brings_into_a_merge_in_progress_is_not_the_branchs_own(
    repo, workspace, tmp_path
):
    repo.write("models/a.sql", "select 'branch'")
    repo.commit()
    repo.switch("main")
    repo.write({"models/a.sql": "select 'main'", "models/b.sql": "select 'main'"})
    main = repo.commit()
    repo.switch("change")
    assert repo.run("git", "merge", "main").status == 1

    space = workspace(repo)
    assert space.base.commit == main
    assert space.changes.paths == {"models/a.sql"}
    assert space.repository.working_tree().paths.count("models/a.sql") == 1
    with pytest.raises(CiguardError, match="unresolved conflicts"):
        export_index(space.repository, tmp_path / "index")


HOOK = """#!{python}
import os, pathlib
from ciguard.workspace.export import export_commit, export_index
from ciguard.model.settings import Options
from ciguard.workspace.workspace import open_workspace
os.chdir("models")
space = open_workspace(Options(staged=True))
export_commit(space.repository, space.base.commit, pathlib.Path({out!r}, "base"))
export_index(space.repository, pathlib.Path({out!r}, "index"))
print(sorted(space.changes.paths))
"""


@pytest.mark.parametrize("linked", [False, True])
def test_a_hook_sees_the_commit_being_made_and_does_not_spoil_it(repo, tmp_path, linked):
    repo.write(".git/hooks/pre-commit", HOOK.format(python=sys.executable, out=str(tmp_path)))
    (repo / ".git/hooks/pre-commit").chmod(0o755)
    if linked:
        repo.git("worktree", "add", str(tmp_path / "linked"))
        repo = Repo(tmp_path / "linked", tmp_path)
    repo.write({"models/a.sql": "select 'a'", "models/b.sql": "select 'b'"})

    run = repo.run("git", "commit", "--message", "Only a", "models/a.sql")

    assert (run.status, run.stderr) == (0, "['models/a.sql']\n")
    assert (tmp_path / "index/models/a.sql").read_text() == "select 'a'"
    assert (tmp_path / "index/models/b.sql").read_text() == MODELS["models/b.sql"]
    assert repo.git("diff", "--name-only", "main", "HEAD") == "models/a.sql"
    assert repo.status() == " M models/b.sql"


def test_no_repository(tmp_path, workspace):
    with pytest.raises(CiguardError, match="not in a git repository") as caught:
        workspace(tmp_path)
    assert "git init" in caught.value.fix


def test_no_git(repo, workspace):
    with pytest.raises(CiguardError, match="git is not installed"):
        workspace(repo, env={"PATH": repo.root})


def test_a_repository_of_another_user(repo, workspace):
    with pytest.raises(CiguardError, match="does not trust") as caught:
        workspace(repo, env={"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"})
    assert f"safe.directory {repo.root}" in caught.value.fix
