"""`dbt build -s "$(ciguard plan --format selector)"`, with real dbt."""

from tests.support import tiny_project
from tests.support.runner import run_forked


def test_dbt_takes_the_selector_for_exactly_the_plan(make_repo):
    files = {
        "models/orders.sql": "select 1 as id",
        "models/orders/unrelated.sql": "select 1 as id",
        "models/child.sql": "select id from {{ ref('orders') }}",
    }
    repo = make_repo(tiny_project(files))

    def selected():
        selector = repo.ciguard("plan", "--format", "selector").stdout.rstrip("\n")
        command = ["dbt", "--quiet", "ls", "--output", "name", "--select", selector]
        run = run_forked(command, repo.root, repo.env)
        return sorted(run.stdout.split()) if run.status == 0 else "refused"

    assert selected() == []
    repo.write("models/orders.sql", "select 2 as id")
    assert selected() == ["child", "orders"]
    repo.write("ciguard.yml", "base: absent")
    assert selected() == "refused"
