import json
import shutil

import pytest

from ciguard.model.errors import CiguardError
from ciguard.workspace.export import export_commit
from tests.support import Repo

ZEROS = "0" * 40


@pytest.fixture
def history(repo):
    """`change` left `main` at `fork`, and both have moved on. `merge` is their trial merge."""
    commits = {"fork": repo.git("rev-parse", "HEAD")}
    for step in range(3):
        repo.write("models/a.sql", f"select {step}")
        commits["previous"], commits["tip"] = commits.get("tip"), repo.commit()
    repo.switch("main")
    repo.write("models/b.sql", "select 'main'")
    commits["main"] = repo.commit()
    repo.branch("merge")
    repo.git("merge", "--no-ff", "--message", "Merge", "change")
    commits["merge"] = repo.git("rev-parse", "HEAD")
    repo.switch("main")
    return commits


@pytest.fixture
def github(tmp_path):
    def environment(name, event, **more):
        (tmp_path / "event.json").write_text(json.dumps(event))
        return {"GITHUB_EVENT_NAME": name, "GITHUB_EVENT_PATH": tmp_path / "event.json", **more}

    return environment


def pull_request(history):
    stale_base = {"ref": "main", "sha": history["fork"]}
    return {"pull_request": {"base": stale_base, "head": {"sha": history["tip"]}}}


def push(before, branch, forced=False):
    where = {"ref": f"refs/heads/{branch}", "repository": {"default_branch": "main"}}
    return {"before": before, "forced": forced, **where}


def test_the_base_is_the_merge_base(repo, history, workspace):
    repo.switch("change")
    space = workspace(repo)
    assert (space.base.ref, space.base.commit) == ("main", history["fork"])
    assert space.changes.paths == {"models/a.sql"}


def test_the_remotes_default_branch_then_main_then_master(repo, workspace, tmp_path):
    repo.branch("trunk")
    assert workspace(repo.clone(tmp_path / "clone")).base.ref == "origin/trunk"
    repo.git("branch", "master")
    assert workspace(repo).base.ref == "main"
    repo.git("branch", "--delete", "main")
    assert workspace(repo).base.ref == "master"
    repo.git("branch", "--delete", "master")
    with pytest.raises(CiguardError, match="no branch to compare with"):
        _ = workspace(repo).base


def test_the_option_beats_ci_which_beats_the_settings(repo, history, workspace):
    repo.switch("change")
    repo.write("ciguard.yml", "base: change~2\n")
    assert workspace(repo).base.ref == "change~2"
    gitlab = {"CI_MERGE_REQUEST_DIFF_BASE_SHA": history["previous"]}
    assert workspace(repo, env=gitlab).base.commit == history["previous"]
    assert workspace(repo, env=gitlab, base="main").base.commit == history["fork"]


def test_a_branch_that_only_the_remote_has(repo, history, workspace, tmp_path):
    clone = repo.clone(tmp_path / "clone", "--branch", "change")
    assert workspace(clone, base="main").base.ref == "origin/main"


def test_an_unknown_base_names_the_nearest_branch(repo, workspace):
    with pytest.raises(CiguardError, match=r"^mian, .* is not a branch") as caught:
        _ = workspace(repo, base="mian").base
    assert "Did you mean main?" in caught.value.fix


def test_no_commit_yet(repo, workspace):
    shutil.rmtree(repo / ".git")
    repo.git("init")
    with pytest.raises(CiguardError, match="no commit yet"):
        _ = workspace(repo).base


def test_unrelated_histories(repo, workspace):
    repo.git("checkout", "--orphan", "alone")
    repo.commit("Alone")
    with pytest.raises(CiguardError, match="shares no history with main"):
        _ = workspace(repo).base


def test_a_pull_requests_base_is_the_merges_first_parent(repo, history, workspace, github):
    repo.switch("merge")
    env = github("pull_request", pull_request(history))
    assert workspace(repo, env=env).base.commit == history["main"]


def test_a_pull_requests_own_tip_is_not_taken_for_the_trial_merge(
    repo, history, workspace, github, tmp_path
):
    repo.switch("change")
    repo.git("merge", "--message", "Catch up", "main")
    history["tip"] = repo.git("rev-parse", "HEAD")
    env = github("pull_request", pull_request(history), GITHUB_SHA=history["merge"])
    space = workspace(repo.clone(tmp_path / "clone"), env=env)
    assert space.changes.paths == {"models/a.sql"}


def test_a_merge_queue(repo, history, workspace, github):
    repo.switch("merge")
    env = github("merge_group", {"merge_group": {"base_sha": history["previous"]}})
    assert workspace(repo, env=env).base.commit == history["previous"]


@pytest.mark.parametrize(
    ("before", "forced", "expected"),
    [
        ("previous", False, "previous"),
        (ZEROS, False, "fork"),
        ("previous", True, "fork"),
        ("1" * 40, False, "fork"),
    ],
)
def test_a_push_to_a_branch(repo, history, workspace, github, before, forced, expected):
    repo.switch("change")
    env = github("push", push(history.get(before, before), "change", forced))
    assert workspace(repo, env=env).base.commit == history[expected]


@pytest.mark.parametrize("before", [ZEROS, "1" * 40])
def test_everything_is_new_on_a_main_with_no_known_past(repo, workspace, github, tmp_path, before):
    repo.switch("main")
    space = workspace(repo, env=github("push", push(before, "main")))
    assert space.changes.paths == set(space.repository.working_tree().paths)
    assert export_commit(space.repository, space.base.commit, tmp_path / "base").paths == []
    assert space.repository.read(space.base.commit, "models/a.sql") is None


def test_gitlab(repo, history, workspace):
    repo.switch("merge")
    env = {"CI_PIPELINE_SOURCE": "push", "CI_COMMIT_BEFORE_SHA": history["tip"]}
    assert workspace(repo, env=env).base.commit == history["tip"]
    env = {
        "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": "",
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": history["fork"],
    }
    assert workspace(repo, env=env).base.commit == history["fork"]
    env = {"CI_MERGE_REQUEST_TARGET_BRANCH_SHA": history["main"]}
    assert workspace(repo, env=env).base.commit == history["main"]


def checkout_as_ci_does(repo, commit, folder):
    folder.mkdir()
    clone = Repo(folder, folder)
    clone.git("init")
    clone.git("remote", "add", "origin", repo.root.as_uri())
    clone.git("fetch", "--depth=1", "origin", commit)
    clone.git("checkout", commit)
    return clone


@pytest.mark.parametrize(
    ("head", "event", "expected"),
    [
        ("merge", "pull_request", "main"),
        ("tip", "pull_request", "fork"),
        ("tip", "push", "previous"),
        ("tip", "workflow_dispatch", "fork"),
    ],
)
def test_a_shallow_clone_is_refused_unless_it_may_be_deepened(
    repo, history, workspace, github, tmp_path, head, event, expected
):
    clone = checkout_as_ci_does(repo, history[head], tmp_path / "clone")
    env = github(event, pull_request(history) | push(history["previous"], "change"))
    with pytest.raises(CiguardError, match="shallow clone") as caught:
        _ = workspace(clone, env=env).base
    assert "fetch-depth: 0" in caught.value.fix
    assert workspace(clone, env={"CIGUARD_DEEPEN": "1"}).base.commit == history[expected]


def test_a_fetch_that_fails_is_no_reason_to_guess(repo, history, workspace, github, tmp_path):
    clone = checkout_as_ci_does(repo, history["main"], tmp_path / "clone")
    clone.git("remote", "set-url", "origin", str(tmp_path / "gone"))
    env = github("push", push(history["fork"], "main"), CIGUARD_DEEPEN="1")
    with pytest.raises(CiguardError, match="Fetching more failed"):
        _ = workspace(clone, env=env).base


def test_a_full_clone_is_never_made_shallow(repo, history, workspace, tmp_path):
    clone = repo.clone(tmp_path / "clone", "--branch", "change")
    space = workspace(clone, env={"CIGUARD_DEEPEN": "1"})
    assert space.base.commit == history["fork"]
    assert not space.repository.is_shallow()
