"""An analyst's day, through real make, git and pre-commit."""

import json

from tests.support import EXAMPLE

CHANGED = {
    "stg_orders",
    "stg_customers",
    "orders",
    "customers",
    "daily_revenue",
    "customer_history",
}


def make_test(repo, forked=False):
    """What `make test` built because the change affects it."""
    report = repo.root.parent / "report.json"
    # MODEL goes to the command line as it is, so it can carry an option too.
    command = ("make", "test", f"MODEL=--report json={report}")
    if forked:
        # make gives the arguments, so that ciguard can be forked, which spares importing dbt.
        run = repo.ciguard(*repo.run(*command, "CIGUARD=echo").stdout.split())
    else:
        run = repo.run(*command)
    assert run.status == 0, run
    nodes = json.loads(report.read_bytes())["nodes"]
    built = (node for node in nodes if (node["action"], node["result"]) == ("build", "pass"))
    return {node["id"].split(".")[2] for node in built if not node["id"].startswith("test.")}


def commit(repo):
    repo.git("add", "--all")
    return repo.run("git", "commit", "--message", "Change")


def test_edit_be_refused_test_commit_and_verify_elsewhere(make_repo, tmp_path):
    repo = make_repo(EXAMPLE, branch=None)
    assert repo.ciguard("init", "--ci", "verify").status == 0
    repo.commit("Add ciguard")
    assert repo.run("pre-commit", "install").status == 0
    repo.branch("change")

    repo.edit("models/staging/stg_orders.sql", "    status", "    lower(status)   as status")
    repo.append("models/staging/stg_orders.sql", "where id != 114\n")
    repo.edit("models/staging/stg_customers.sql", "    country", "    lower(country) as country")
    refused = commit(repo)
    assert refused.status == 1
    assert "not-run" in refused.output

    assert make_test(repo) == CHANGED
    assert "lower(status) as status" in repo.read("models/staging/stg_orders.sql")
    assert commit(repo).status == 0

    repo.edit("models/staging/stg_customers.sql", "lower(country)", "reverse(country)")
    assert make_test(repo, forked=True) == {"stg_customers", "customers", "customer_history"}
    assert commit(repo).status == 0

    repo.switch("main")
    clone = repo.clone(tmp_path / "clone", "--branch", "change")
    (tmp_path / "profiles.yml").write_text(
        "shop: {target: ci, outputs: {ci: {type: duckdb, path: other.duckdb, schema: ci}}}"
    )
    verified = clone.json("verify", "--profiles-dir", tmp_path)
    assert (verified.status, verified.names()) == (0, CHANGED), verified
    assert not (clone / "other.duckdb").exists()
