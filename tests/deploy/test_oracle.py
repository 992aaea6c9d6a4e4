"""The gate's verdicts are those of plain dbt, in a production that has run the base."""

import json
import re
import shlex
from collections import Counter, defaultdict

from tests.deploy import cases as table
from tests.gate.databases import NO_RULES, on_both, project_on
from tests.support.runner import run_forked

FAILURES = ("build-failed", "test-failed", "incremental-break")
RULES = (*FAILURES, "rerun-changes-rows")
QUIET = ("--log-level-file", "none", "--quiet")
IN_PRODUCTION = ("--target", "prod", *QUIET)
# A fresh build has other times in these, and a value where an added column has its old nulls.
UNCOMPARED = {"dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "staged_at", "extra"}


def case_of(name, cases):
    """The longest name of a case that a node's id or a table's name has, as whole words."""
    name = name.split(".")[2] if "." in name else name
    return max((case for case in cases if re.search(f"(^|_){case}(_|$)", name)), key=len)


def failing_cases(repo, cases, *arguments):
    run_forked(["dbt", *arguments, *IN_PRODUCTION], repo.root, repo.env)
    results = json.loads(repo.read("target/run_results.json"))["results"]
    failed = [result for result in results if result["status"] in ("error", "fail")]
    return {case_of(result["unique_id"], cases) for result in failed}


def contents(query, kind, schema):
    """Each relation's columns with their scales, its indexes, and its rows, by its name."""
    columns = defaultdict(dict)
    listing = "select table_name, column_name, numeric_scale from information_schema.columns"
    for name, column, scale in query(f"{listing} where table_schema = '{schema}'"):
        columns[name][column] = scale
    indexes = Counter()
    if kind == "postgres":
        of_schema = f"where schemaname = '{schema}'"
        indexes.update(name for (name,) in query(f"select tablename from pg_indexes {of_schema}"))
        for (name,) in query(f"select matviewname from pg_matviews {of_schema}"):
            columns[name]["id"] = 0
    selects = []
    for name, scales in columns.items():
        texts = [
            f"coalesce(cast({each} as text), '')" for each in sorted(scales.keys() - UNCOMPARED)
        ]
        row = " || '|' || ".join(texts) or "''"
        selects.append(f"select '{name}', {row} from {schema}.{name}")
    rows = defaultdict(Counter)
    for name, row in query(" union all ".join(selects)):
        rows[name][row] += 1
    return {name: (columns[name], indexes[name], rows[name]) for name in columns}


def unlike(cases, production, fresh):
    return {case_of(name, cases) for name in fresh if production.get(name) != fresh[name]}


@on_both
def test_the_gate_foretells_the_next_two_runs_and_its_commands_mend_them(kind, request):
    cases = table.for_database(kind)
    sound = cases.keys() & table.SOUND.keys()
    assert 2 * len(sound) >= len(cases)
    base = {"seeds/events.csv": table.EVENTS, **table.files(cases, "base")}
    base["ciguard.yml"] = NO_RULES + "diff: {limit: 500}\n"
    repo, query = project_on(kind, request, base)
    repo.dbt("build", *IN_PRODUCTION)
    # This case is to fail without the change too, which its second run on the base shows.
    failed_before = cases.keys() & table.OLD_FAULTS.keys()
    if failed_before:
        assert failing_cases(repo, cases, "build", "--select", *failed_before) == failed_before
    for path, text in table.files(cases, "head").items():
        if text is None:
            repo.delete(path)
        else:
            repo.write(path, text)

    run = repo.json("check")
    found = [each for each in run.findings() if each["rule"] in RULES]
    errors = [each for each in found if each["severity"] == "error" and each["rule"] in FAILURES]
    failing = failing_cases(repo, cases, "build") | failing_cases(repo, cases, "build")
    failing -= failed_before
    assert failing == cases.keys() & table.FAILING.keys()
    assert {case_of(each["node"], cases) for each in errors} == failing, errors

    repo.dbt("build", "--exclude-resource-type=test", "--exclude-resource-type=unit_test", *QUIET)
    fresh = contents(query, kind, "dev")
    corrupted = unlike(cases, contents(query, kind, "analytics"), fresh) - failing - failed_before
    # dbt gives every row a new version once when a snapshot checks a new column, and the second
    # snapshot gets new ones in each run of the base too.
    corrupted -= {"snapshot_widened", "snapshot_stamped_before"}
    assert corrupted == cases.keys() & table.CORRUPTING.keys()
    assert {case_of(each["node"], cases) for each in found} == failing | corrupted, found
    listed = [gap for gap in run.json["unchecked"] if gap["check"] == "incremental"]
    assert listed == []

    deploy = run.json["deploy"]
    needs = {}
    for need in (table.REFRESH, table.MIGRATION):
        needs |= {case_of(node_id, cases): need for node_id in deploy[need]}
    assert needs == {name: case.needs for name, case in cases.items() if case.needs}
    assert not {"below_snapshot__parent", "added_protected"} & set(deploy["command"].split())
    for commands in filter(None, (deploy["run_first"], deploy["command"])):
        for command in commands.split(" && "):
            repo.dbt(*shlex.split(command)[1:], *IN_PRODUCTION)
    refreshed = {name for name, need in needs.items() if need == table.REFRESH}
    # No view is missing, and each refreshed table is a fresh build's.
    assert unlike(cases, contents(query, kind, "analytics"), fresh) & refreshed <= {
        "below_snapshot",
        "keys_shifted",
    }
    mended = [f"{name}+" for name in failing if name in refreshed or "unit_tested" in name]
    assert failing_cases(repo, cases, "build", "--select", *mended) == set()
