"""Each way to part a node from the rows that it has gathered."""

from dataclasses import replace

import pytest

from ciguard.deploy.needs import after_the_merge
from ciguard.model.facts import Facts
from ciguard.model.project import Relation
from ciguard.model.report import Report
from ciguard.model.settings import Settings
from ciguard.reports.deploy_summary import deploy_lines
from ciguard.rules.judge import judge_plan
from tests.rules.sketch import change, project

LOG, EDITED, UNRELATED = "select * from @raw", "select id from @raw", "select 2 as other"
KINDS = {
    "snapshot": {"materialized": "snapshot"},
    "protected": {"materialized": "incremental", "full_refresh": False},
    "incremental": {"materialized": "incremental"},
}
TABLE = {"materialized": "table"}


def side(kind, nodes):
    """Each node is its SQL, or its SQL and what it adds to the config of its kind."""
    nodes = {name: each if isinstance(each, tuple) else (each, {}) for name, each in nodes.items()}
    nodes["raw"] = ("select 1 as id", TABLE)
    sketch = project({f"models/{name}.sql": sql for name, (sql, _) in nodes.items()})
    placed = {}
    for name, node in sketch.nodes.items():
        config = KINDS[kind] | nodes[name][1]
        place = config.get("database", "db"), config.get("schema", "dev"), config.get("alias", name)
        node_kind = "snapshot" if config["materialized"] == "snapshot" else "model"
        placed[name] = replace(node, kind=node_kind, config=config, relation=Relation(*place))
    return replace(sketch, nodes=placed, adapter="bigquery")


def outcome(kind, head, base=None):
    changed = change(side(kind, base or {"log": LOG}), side(kind, head))
    deploy = after_the_merge(changed, Facts())
    findings = judge_plan(changed, Facts(), Settings()).findings
    return deploy, findings, " ".join(deploy_lines(Report("plan", deploy=deploy)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("head", "successor"),
    [
        ({"new": LOG}, "new"),
        ({"new": EDITED}, "new"),
        ({"log": (LOG, {"alias": "new"})}, "log"),
        ({"log": (LOG, {"alias": "LOG"})}, "log"),
        ({"log": (LOG, {"schema": "history"})}, "log"),
        ({"log": (LOG, {"database": "archive"})}, "log"),
        ({"log_v1": UNRELATED}, "log_v1"),
        ({}, None),
        ({"new": UNRELATED}, None),
        ({"new": (EDITED, TABLE)}, None),
    ],
)
def test_a_table_that_is_left_keeps_its_history(kind, head, successor):
    deploy, [finding], section = outcome(kind, head)
    assert [(each.relation, each.successor) for each in deploy.histories] == [
        ("dev.log", successor)
    ]
    if kind == "incremental":
        assert (deploy.migration, len(deploy.left_behind)) == ((), 1)
        assert "sources no longer have" in section
        assert "sources no longer have" in finding.message
    else:
        assert (deploy.migration, deploy.left_behind) == ((successor,) * bool(successor), ())
        assert "drop" not in f"{section} {finding.message} {finding.fix}".lower()
        assert section.count("needs a migration") == bool(successor)


@pytest.mark.parametrize("kind", ["snapshot", "protected"])
@pytest.mark.parametrize("others", [{}, {"new": LOG}])
def test_a_table_that_would_replace_a_history_is_an_error(kind, others):
    deploy, [finding], section = outcome(kind, {"log": (UNRELATED, TABLE), **others})
    assert (finding.severity, deploy.migration) == ("error", ("log",))
    assert "replaces `dev.log`" in section


def test_a_new_version_starts_without_the_history_of_the_one_that_stays():
    deploy, [finding], _ = outcome("protected", {"log_v1": LOG, "log_v2": LOG}, {"log_v1": LOG})
    assert (finding.node, deploy.migration, deploy.left_behind) == ("log_v2", ("log_v2",), ())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("head", [{"new": (LOG, {"alias": "log"})}, {"log": EDITED, "new": LOG}])
def test_a_table_that_is_carried_on_needs_nothing(kind, head):
    assert outcome(kind, head)[1:] == ([], "")


def test_a_table_model_has_no_history_even_without_full_refreshes():
    deploy, _, _ = outcome("protected", {}, {"log": (LOG, TABLE)})
    assert (deploy.histories, len(deploy.left_behind)) == ((), 1)
