"""What `ciguard docs` makes of the cases in sync_cases.yml."""

from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from ciguard.model.facts import BuiltColumn, Facts
from ciguard.rules.waivers import is_waived
from ciguard.sync.advice import Policy, among
from ciguard.sync.updates import updates
from tests.rules.sketch import change, inspect, project, verdict_on

CASES = yaml.safe_load(Path(__file__).with_name("sync_cases.yml").read_text())


def with_types(sketch):
    """The sketch, with the `data_type` that its YAML gives each column."""
    nodes = {}
    for node in sketch.nodes.values():
        types = {item["name"]: item.get("data_type") for item in node.entry.get("columns") or []}
        columns = [replace(column, data_type=types.get(column.name)) for column in node.columns]
        nodes[node.id] = replace(node, columns=tuple(columns))
    return replace(sketch, nodes=nodes)


def run(base, files, case):
    head = project(files, dbt_version=tuple(case.get("dbt", (1, 11))))
    head = replace(head, yaml_files={path: files[path] for path in head.yaml_files})
    head = with_types(head)
    facts = Facts()
    facts.columns, facts.compiled = inspect(head)
    facts.base_columns, facts.base_compiled = inspect(project(base))
    policy = Policy("sensitive", is_waived, prune=case.get("prune", False))
    if case.get("types"):
        policy = replace(policy, typed=set(facts.columns))
    if "enforce" in case:
        verdict = verdict_on(change(with_types(project(base)), head), enforce=case["enforce"])
        policy = replace(policy, counts=among(verdict.findings))
    return updates(head, facts, set(facts.columns), policy, files.get)


def as_saved(files, form):
    return {path: form(text) if path.endswith("ml") else text for path, text in files.items()}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("windows", [False, True], ids=["plain", "BOM and CRLF"])
def test_case(case, windows):
    def form(text):
        return "\ufeff" + text.replace("\n", "\r\n") if windows else text

    base = case.get("base", {})
    files = as_saved({**base, **case["head"]}, form)
    first = run(base, files, case)
    after = {update.path: update.after for update in first if update.done}
    assert after == {
        path: form(text) if path in files else text for path, text in case["after"].items()
    }
    said = "\n".join(line for each in first for line in (*each.summary(), *each.left_over(True)))
    assert [words for words in case.get("says", []) if words not in said] == []
    assert [update.path for update in run(base, {**files, **after}, case) if update.done] == []


def test_names_are_spelled_as_people_write_them_on_snowflake():
    head = project({"a.sql": ""}, adapter="snowflake")
    facts = Facts(columns={"a": (BuiltColumn("ORDER_ID", "NUMBER"), BuiltColumn("kept", "TEXT"))})
    [update] = updates(head, facts, {"a"}, Policy("sensitive", is_waived), {}.get)
    assert yaml.safe_load(update.after)["models"][0]["columns"] == [
        {"name": "order_id", "description": ""},
        {"name": "kept", "description": "", "quote": True},
    ]


def test_the_diff_applies_with_git(make_repo):
    files = {"a.sql": "select 1 x", "b/b.sql": "select 1 y", "a.yml": "models:\r\n- name: a"}
    repo, found = make_repo(files), run({}, files, {})
    repo.write("patch", "".join(f"{line}\n" for update in found for line in update.diff()))
    repo.git("apply", "patch")
    assert [repo.read(update.path) for update in found] == [update.after for update in found]
    assert len(found) == 2
