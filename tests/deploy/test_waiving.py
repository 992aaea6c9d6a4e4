"""What a waiver of `incremental-break` covers, and the text that a finding gives for one."""

from copy import deepcopy
from dataclasses import replace

import pytest
import yaml

from ciguard.deploy.needs import Break, break_finding
from ciguard.model.project import Macro, Node
from ciguard.rules.waivers import how_to_waive
from tests.rules.sketch import verdict

PLANNED = {"incremental-break": "a full refresh is planned"}
OTHERS = {"ciguard": {"skip": {"lint": "it's generated, {by: hand}"}, "diff": False}}


def judged(old_entry, entry, cure):
    def files(sql, written):
        return {"log.sql": sql, "log.yml": yaml.safe_dump({"models": [{"name": "log", **written}]})}

    def fail(facts):
        node = Node("log", "model", "log", "shop", "log.sql")
        facts.failures.append(break_finding(node, Break("run fails", cure, "id")))

    result = verdict(files("select 1 as id", old_entry), files("select 2 as id", entry), fail)
    return [finding for finding in result.findings if finding.rule == "incremental-break"]


def test_a_waiver_does_not_cover_what_no_refresh_cures():
    entry = {"config": {"meta": {"ciguard": {"skip": PLANNED}}}}
    assert judged({}, entry, "full refresh") == []
    assert [finding.severity for finding in judged({}, entry, None)] == ["error"]


@pytest.mark.parametrize(
    ("entry", "place"),
    [
        ({}, "in its YAML entry"),
        ({"config": {"materialized": "incremental"}}, "under `config` in"),
        ({"config": {"meta": {"owner": "finance"}}}, "under `config.meta` in"),
        ({"config": {"meta": OTHERS}}, "under `config.meta` in"),
        ({"config": {"meta": {"ciguard": {"skip": PLANNED}}}}, "under `config.meta` in"),
        ({"meta": OTHERS}, "move the `meta`"),
        ({"columns": [{"name": "id", "meta": {"ciguard": {"skip": PLANNED}}}]}, "in its YAML"),
    ],
)
def test_the_dictated_waiver_holds_where_it_is_pasted(entry, place):
    [finding] = judged(entry, entry, "full refresh")
    assert f": {place}" in finding.fix
    pasted = holder = deepcopy(entry)
    if "meta" in pasted:
        pasted["config"] = {"meta": pasted.pop("meta")}
    for key in ("config", "meta"):
        holder = holder.get(key, holder)
    holder.update(yaml.safe_load(finding.fix.split("`")[-2]))

    assert judged(entry, pasted, "full refresh") == []
    block = pasted["config"]["meta"]["ciguard"]
    del block["skip"]["incremental-break"]
    assert (block == OTHERS["ciguard"]) == ("lint" in str(entry))


def test_the_dictated_waiver_keeps_what_it_would_override():
    node = Node("log", "model", "log", "shop", "log.sql", meta={"ciguard": {"diff": False}})
    assert how_to_waive(node, None, "rule", "why").endswith(
        "`config: {meta: {ciguard: {diff: false, skip: {rule: why}}}}`"
    )
    in_code = replace(node, code="{{ config(meta={'ciguard': {'diff': False}}) }}")
    assert how_to_waive(in_code, None, "rule", "why").endswith(
        "call, set `'ciguard': {'diff': False, 'skip': {'rule': 'why'}}`"
    )


@pytest.mark.parametrize("code", ["{{ house() }}", "{{ config(meta=var('house')) }}"])
def test_a_block_that_the_code_computes_is_overridden_in_the_code(code):
    macros = [Macro("house", "house", "shop", "{{ config(meta={'ciguard': {'diff': False}}) }}")]
    meta = {"ciguard": {"diff": False}}
    node = Node("log", "model", "log", "shop", "log.sql", code=code, meta=meta)
    assert how_to_waive(node, None, "rule", "why", macros) == (
        "at the end of its SQL, add "
        "`{{ config(meta={'ciguard': {'diff': False, 'skip': {'rule': 'why'}}}) }}`"
    )
    for other in (replace(node, entry={"config": {"meta": meta}}), replace(node, meta={})):
        assert "YAML entry" in how_to_waive(other, None, "rule", "why", macros)
