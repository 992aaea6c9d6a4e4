"""The action's own steps, on shallow clones, with real pip, git, dbt and DuckDB."""

import base64
import itertools
import json
import os
import signal
import sysconfig
import time
import venv
from pathlib import Path

import pytest

from tests.gate.projects import duck_sandboxes
from tests.reports.fake_github import TOKEN, Fault
from tests.reports.runner import Job
from tests.support import Repo, tiny_project

YAML = """version: 2
models:
  - name: orders
    description: One row per order.
    columns:
      - name: id
        description: The key.
        tests: [unique]
      - name: status
        description: Where it is.
"""
PROJECT = {
    "models/orders.sql": "select\n    1 as id,\n    'new' as status\n",
    "models/orders.yml": YAML,
}


@pytest.fixture
def users_venv(tmp_path):
    """Has dbt, borrowed from the tests' environment, so that pip needs no network."""
    folder = tmp_path / "venv"
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "dbt.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "bin" / "dbt").touch(0o755)
    return folder


@pytest.fixture
def origin(make_repo):
    return make_repo(tiny_project(PROJECT), directory="data stack")


@pytest.fixture
def start(origin, github, tmp_path):
    numbers = itertools.count()

    def start(name, event, commit, env=None, **inputs):
        """Check one commit out as actions/checkout does, and set up the job."""
        checkout = Repo(tmp_path / f"checkout{next(numbers)}", Path(origin.env["HOME"]))
        checkout.root.mkdir()
        checkout.git("init")
        checkout.git("remote", "add", "origin", origin.root.as_uri())
        checkout.git("fetch", "--depth=1", "origin", commit)
        checkout.git("checkout", "--detach", commit)
        (tmp_path / "event.json").write_text(json.dumps(event))
        runner = {
            "CI": "true",
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip reads 0 as "do not isolate".
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_NAME": name,
            "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
            "GITHUB_SHA": commit,
            "GITHUB_RUN_ID": "99",
            "GITHUB_REPOSITORY": "acme/shop",
            "GITHUB_SERVER_URL": "https://github.example",
            "GITHUB_API_URL": github.url,
        }
        return Job(checkout, checkout.env | runner | (env or {}), tmp_path / "cache", inputs)

    return start


def pull_request(origin, repository="acme/shop"):
    """Commit the branch, and make the trial merge that GitHub would."""
    tip = origin.commit()
    origin.git("switch", "--detach", "main")
    origin.git("merge", "--no-ff", "--message=Merge", tip)
    merge = origin.git("rev-parse", "HEAD")
    origin.git("update-ref", "refs/pull/7/merge", merge)
    origin.switch("change")
    request = {
        "number": 7,
        "head": {"sha": tip, "repo": {"full_name": repository}},
        # As on GitHub, it is stale.
        "base": {"ref": "main", "sha": origin.git("rev-list", "--max-parents=0", "main")},
    }
    return "pull_request", {"pull_request": request}, merge


def test_a_pull_request_is_refused_then_mended(origin, start, github, users_venv):
    origin.switch("main")
    origin.write("data stack/models/neighbour.sql", "select 1 as id\n")
    origin.edit("data stack/models/orders.yml", "version: 2\n", "# one\n# two\nversion: 2\n")
    main = origin.commit()
    origin.switch("change")
    origin.edit("data stack/models/orders.sql", ",\n    'new' as status", "")
    for number in range(120):
        github.add(f"remark {number}")
    github.faults = [Fault("GET", 502), Fault("POST", 403, {"Retry-After": "0"})]
    path = {"PATH": os.pathsep.join([str(users_venv / "bin"), origin.env["PATH"]])}
    inputs = {"vars": "{note: '$(touch oops); `touch oops`\\n::error::x'}"}

    job = start(*pull_request(origin), env=path, **inputs).run(install=True)

    assert job.failed, job.log
    assert list(users_venv.glob("lib/*/site-packages/ciguard/reports/templates/report.js"))
    assert (job.outputs["status"], job.outputs["errors"], job.outputs["affected"]) == (
        "fail",
        "1",
        "1",
    )
    assert job.report["base_commit"] == main
    # Line 11 in the merge that was checked, and line 9 in the branch that GitHub shows.
    error, data = (line for line in job.commands if not line.startswith("::warning "))
    assert data.startswith("::notice title=ciguard%3A Data::")
    assert error.startswith("::error file=data stack/models/orders.yml,line=9,")
    (comment,) = github.bodies()
    assert "data%20stack/models/orders.yml#L11" in comment
    assert "Failed: 1 error" in job.summary
    for format in ("html", "markdown", "sarif", "junit"):
        assert "column-stale" in Path(job.outputs[format]).read_text("utf-8")
    assert job.checkout.status() == ""

    origin.edit("data stack/models/orders.yml", YAML[YAML.index("      - name: status") :], "")
    job = start(*pull_request(origin), **inputs).run()

    assert (job.failed, job.outputs["status"]) == (False, "pass"), job.log
    assert set(job.restored) == {"partial_parse.msgpack"}
    (comment,) = github.bodies()
    assert "Passed" in comment
    # The second push has left the model's code as it was.
    before, now = (line.partition(" orders=")[2] for line in comment.splitlines()[-2:])
    assert before == now != ""


def test_packages_are_installed_and_a_refused_comment_changes_nothing(origin, start, github):
    origin.write(
        {
            "tools/dbt_project.yml": "name: tools\nversion: '1.0'\nconfig-version: 2\n",
            "tools/macros/two.sql": "{% macro two() %}{{ print('::error::x') }}2{% endmacro %}",
            "data stack/packages.yml": "packages:\n  - local: ../tools\n",
        }
    )
    origin.edit("data stack/models/orders.sql", "1 as id", "{{ tools.two() }} as id")
    origin.append("data stack/models/orders.sql", "-- {{ env_var('INPUT_TOKEN', 'no token') }}\n")
    github.faults = [Fault("POST", 403)]
    job = start(*pull_request(origin), args="--verbose").run()
    assert (job.failed, job.outputs["status"]) == (False, "pass"), job.log
    data, notice = (line for line in job.commands if not line.startswith("::warning file="))
    assert "Data differs in 1 model" in data
    assert "pull-requests: write" in notice
    kept = b"".join(path.read_bytes() for path in job.checkout.root.rglob("*") if path.is_file())
    assert TOKEN.encode() not in kept


def test_a_fork_is_verified_and_not_built(origin, start, github):
    origin.edit("data stack/models/orders.sql", "1 as id", "2 as id")
    inputs = {"comment": "false", "keep": "true", "args": "--empty --no-diff"}
    job = start(*pull_request(origin, "stranger/shop"), **inputs).run()
    assert job.failed
    assert (job.report["command"], job.report["sandbox"]) == ("verify", None), job.log
    assert {each["rule"] for each in job.report["findings"]} == {"not-run"}
    assert "from a fork" in job.summary
    assert "steps.cache.outcome" not in job.values and not job.cache.exists()
    assert github.comments == []


def test_a_pull_request_starts_from_the_parse_of_an_earlier_main(origin, start, github):
    push = {"before": "0" * 40, "ref": "refs/heads/main"}
    inputs = {"args": "--depth 2 --threads 2", "expect-same": "true"}
    job = start("push", push, origin.git("rev-parse", "main"), command="cache", **inputs).run()
    assert (job.failed, job.outputs["status"]) == (False, ""), job.log
    (saved,) = job.cache.rglob("*.msgpack")
    origin.switch("main")
    origin.write("data stack/models/neighbour.sql", "select 1 as id\n")
    origin.commit()
    origin.switch("change")
    origin.edit("data stack/models/orders.sql", "1 as id", "2 as id")

    job = start(*pull_request(origin), **inputs).run()

    assert "data-changed" in {finding["rule"] for finding in job.report["findings"]}, job.log
    # A full parse of either side would have been written here.
    kept = [file.read_bytes() for file in job.checkout.root.rglob("*.msgpack")]
    assert kept == [saved.read_bytes()]


def test_another_commit_than_the_events_is_not_saved_to_the_branchs_cache(origin, start):
    env = {"GITHUB_SHA": origin.git("rev-parse", "main")}
    origin.edit("data stack/models/orders.sql", "1 as id", "2 as id")
    job = start("issue_comment", {}, origin.commit(), env=env, command="cache").run()
    assert not job.failed, job.log
    assert not job.cache.exists()


def test_a_fork_cannot_pass_as_a_refactor(origin, start, github):
    job = start(*pull_request(origin, "stranger/shop"), **{"expect-same": "true"}).run()
    assert (job.failed, job.outputs["status"]) == (True, "error")
    assert "needs the warehouse" in job.report["error"]["message"]


@pytest.mark.parametrize("name", ["push", "merge_group"])
def test_the_base_of_several_commits_is_fetched(origin, start, github, name):
    base = origin.git("rev-parse", "main")
    origin.edit("data stack/models/orders.sql", "1 as id", "2 as id")
    commits = [origin.commit() for _ in range(4)]
    events = {
        "push": {"before": base, "ref": "refs/heads/change"},
        "merge_group": {"merge_group": {"base_sha": base}},
    }
    job = start(name, events[name], commits[-1], keep="true").run()
    assert (job.report["base_commit"], job.outputs["affected"]) == (base, "1"), job.log
    assert job.report["sandbox"] is None
    assert github.comments == []


def test_git_fetches_with_the_jobs_token_alone(origin, start, github):
    job = start(*pull_request(origin), env={"GITHUB_SERVER_URL": github.url}, comment="false")
    job.checkout.git("remote", "set-url", "origin", f"{github.url}/acme/shop")
    job.checkout.git("config", f"http.{github.url}/.extraheader", "Authorization: the checkout's")
    job.run()
    credentials = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    assert github.authorizations[0] == [f"Basic {credentials}"]
    # The stand-in serves no git, so this is also what a failed fetch looks like.
    assert job.outputs["status"] == "error"
    assert credentials not in job.log + job.summary


def test_pull_request_target_is_refused_before_anything_runs(origin, start, github):
    _, event, merge = pull_request(origin)
    job = start("pull_request_target", event, merge).run(install=True)
    assert (job.failed, job.outputs["status"]) == (True, "error")
    (error,) = job.commands
    assert "does not run on pull_request_target" in error
    assert sorted(path.name for path in job.temp.iterdir()) == ["output"]


def test_without_dbt_it_says_to_name_the_adapter(origin, start, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    job = start(*pull_request(origin), python=str(tmp_path / "bare/bin/python")).run(install=True)
    assert job.failed
    assert "input `adapter`" in job.commands[0]


def test_a_bad_input_is_reported_as_text(origin, start, github):
    job = start(*pull_request(origin), command="check; touch oops\n::warning::x").run()
    assert (job.failed, job.outputs["status"]) == (True, "error")
    (error,) = job.commands
    assert "Use one of: check, verify, site, cache." in error
    assert "Could not finish" in github.bodies()[0]
    assert job.checkout.status() == ""


def test_a_committed_cache_is_not_trusted(origin, start):
    origin.write("data stack/.ciguard/cache/dev/partial_parse.msgpack", "forged")
    job = start(*pull_request(origin)).run()
    assert (job.failed, job.outputs["status"]) == (True, "error")
    assert ".ciguard/cache" in job.report["error"]["message"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_cancelled_job_leaves_no_sandbox(origin, start, postgres, github, how):
    profile = {"shop": {"target": "ci", "outputs": {"ci": postgres.target("ci")}}}
    origin.write("data stack/profiles.yml", json.dumps(profile))
    slow = "{{ config(materialized='table') }}\nselect 1 as id, 'new' as status from pg_sleep(60)\n"
    origin.write("data stack/models/orders.sql", slow)
    before = postgres.schemas()

    def cancel_while_it_builds(job, step, process):
        if step != "Run ciguard":
            return
        while not postgres.query("select 1 from pg_stat_activity where wait_event = 'PgSleep'"):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.1)
        assert postgres.schemas() != before
        job.cancel(process, how)

    job = start(*pull_request(origin), env=postgres.env).run(while_running=cancel_while_it_builds)
    assert postgres.schemas() == before, job.log
    assert github.comments == []


def test_a_pull_request_keeps_its_tables_until_it_closes(origin, start, tmp_path):
    database = tmp_path / "shop.duckdb"
    origin.edit("data stack/profiles.yml", "path: shop.duckdb", f"path: {database}")
    origin.edit("data stack/models/orders.sql", "'new'", "'old'")
    name, event, merge = pull_request(origin)

    job = start(name, event, merge, keep="true").run()
    assert job.report["sandbox"]["name"] == "pr_7", job.log
    assert duck_sandboxes(database)

    job = start(name, event | {"action": "closed"}, merge, keep="true").run()
    assert (job.failed, duck_sandboxes(database)) == (False, []), job.log
