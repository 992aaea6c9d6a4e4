"""However a run fails on rows, none of their values shows, and the messages still help."""

import os
from pathlib import PurePosixPath

import pytest

from ciguard.reports import FORMATS, json_report
from ciguard.reports.github_annotations import annotations
from tests.gate import leaks
from tests.gate.data_changes import QUIET
from tests.gate.projects import documented, duck, on_postgres, properties
from tests.support import tiny_project

# Another seed gives other rows: LEAK_SEED=2 pytest tests/gate/test_no_data.py
SEED = int(os.environ.get("LEAK_SEED", "1"))


def project_with_people(make_repo, request, warehouse, people):
    if warehouse == "duckdb":
        repo = make_repo(tiny_project())
        duck(repo / "shop.duckdb", people.sql())
        return repo
    postgres = request.getfixturevalue("postgres")
    postgres.query(f"{people.sql()}; {leaks.FUNCTIONS}")
    return make_repo(tiny_project(on_postgres(postgres)))


def run_without_leaks(repo, people, tmp_path, *arguments):
    """Run a command, and search its log, each format of its report and all that it stores."""
    folder = tmp_path / "reports"
    run = repo.ciguard(*arguments, *(f"--report={kind}={folder / kind}" for kind in FORMATS))
    report = json_report.parse((folder / "json").read_text("utf-8"))
    outputs = {kind: (folder / kind).read_text("utf-8") for kind in FORMATS}
    outputs |= {"log": repr(run), "annotations": "\n".join(annotations(report))}
    for path in (repo / ".ciguard").rglob("*"):
        if path.is_file():
            outputs[str(path)] = path.read_text("utf-8", "replace")
    for place, text in outputs.items():
        assert [line for line in text.splitlines() if people.found_in(line)] == [], place
    return run, report


def messages(report, rule):
    found = [finding for finding in report.findings if finding.rule == rule]
    return {finding.node.rpartition(".")[2]: finding.message for finding in found}


@pytest.mark.parametrize("warehouse", ["duckdb", "postgres"])
def test_no_mark_shows_in_any_format(make_repo, request, tmp_path, warehouse):
    people = leaks.People.invent(f"{SEED} {warehouse}")
    repo = project_with_people(make_repo, request, warehouse, people)
    failing = leaks.failing_files(people, warehouse)
    repo.write({**failing, **leaks.other_files(people)})

    run, report = run_without_leaks(repo, people, tmp_path, "check")

    assert run.status == 1, run
    assert not (repo / "logs").exists() and not (repo / "target").exists()

    failed = {node.name for node in report.nodes if node.result == "fail"}
    names = {PurePosixPath(path).stem for path in failing} - {"all"}
    assert failed >= names | {"unmocked", "mocked"}
    said = {
        (finding.test or finding.node).rpartition(".")[2]: finding.message
        for finding in report.findings
        if finding.rule in ("build-failed", "test-failed", "incremental-break")
    }
    expected = {name: words for name, (_, words) in leaks.MISTAKES.items()}
    cast = "to INT32" if warehouse == "duckdb" else "invalid input syntax for type integer"
    expected |= dict.fromkeys(("to_int", "hook", "history", "casts", "grows"), (cast, "--verbose"))
    expected |= {"null_row": ["untold"], "through_macro": ["Odd row: …"], "mocked": ["4321"]}
    for name, words in expected.items():
        assert [word for word in words if word not in said[name]] == [], said[name]
    assert "--verbose" not in said["typo"]


def test_an_explanation_has_no_value_but_those_that_are_written(make_repo, request, tmp_path):
    people = leaks.People.invent(SEED)
    repo = project_with_people(make_repo, request, "duckdb", people)
    duck(repo / "shop.duckdb", leaks.visits(people))
    repo.write({**leaks.explained_files(is_head=False), "ciguard.yml": f"{QUIET}format: false\n"})
    repo.git("add", "models", "ciguard.yml")
    repo.git("commit", "-m", "Visits")
    repo.write(leaks.explained_files(is_head=True))

    run, report = run_without_leaks(repo, people, tmp_path, "test", "--base", "HEAD")

    found = {diff.node.rpartition(".")[2]: diff.where for diff in report.diffs if diff.where}
    assert {name: (where.column, where.values) for name, where in found.items()} == {
        "unwritten": ("word", None),
        "dated": ("day", None),
        "compiled": ("word", None),
        "pivoted": (found["pivoted"].column, None),
        "written": ("method", ("coupon",)),
        "marked": ("method", None),
    }, run
    assert found["pivoted"].column.startswith("(unnamed")
    assert "all where `method` is 'coupon'" in run.stdout
    [receipts] = (repo / ".ciguard").rglob("on_*.json")
    assert '"of_differing":1.0' in receipts.read_text("utf-8")
    assert "coupon" not in receipts.read_text("utf-8")

    # Beside example rows the terminal has the values, but still no report does.
    report_path = tmp_path / "diff.json"
    arguments = "diff", "--base", "HEAD", "unwritten", "marked"
    shown = repo.ciguard(*arguments, "--rows=1", f"--report=json={report_path}").stdout
    word = people.rows[0][2]
    order = ["Data differs", f"all where `word` is '{word}'", f"word    {word}", "-- The rows of"]
    assert sorted(order, key=shown.index) == order
    assert "coupon" not in shown
    assert not people.found_in(report_path.read_text("utf-8"))

    refused = repo.ciguard(*arguments, "--by", "METHOD")
    assert refused.status == 2
    assert "`method` of marked is sensitive, but --by would show its values" in refused.output


def test_a_failed_hook_of_the_project_shows_its_row_only_with_verbose(make_repo, request):
    people = leaks.People.invent(SEED)
    repo = project_with_people(make_repo, request, "duckdb", people)
    hook = "select error('Odd: ' || note) from raw.people"
    repo.append("dbt_project.yml", f'on-run-start: "{hook}"\n')
    repo.write("models/a.sql", "select 1 as x\n")

    run = repo.json("check", "--verbose")

    assert "Invalid Input Error: Odd: …" in run.findings("build-failed")[0]["message"]
    assert people.found_in(run.stderr)
    assert not people.found_in(run.stdout)


def test_what_a_template_prints_shows_only_with_verbose(make_repo, request):
    people = leaks.People.invent(SEED)
    repo = project_with_people(make_repo, request, "duckdb", people)
    repo.write("models/a.sql", f"{leaks.PRINTS}select 1 as x\n")

    quiet = repo.ciguard("compile", "a")
    verbose = repo.ciguard("compile", "a", "--verbose")

    assert quiet.status == 0, quiet
    assert not people.found_in(repr(quiet))
    assert f"| {people.rows[0][2]} |" in verbose.stderr
    assert verbose.stdout == quiet.stdout


def test_a_pivots_columns_are_counted_and_never_named(make_repo, request, tmp_path):
    people = leaks.People.invent(SEED)
    repo = project_with_people(make_repo, request, "duckdb", people)
    repo.write(leaks.pivots())
    repo.git("add", "models")
    repo.git("commit", "-m", "Pivot")
    changed = leaks.pivots(amount=2)
    changed["models/wide.sql"] = changed["models/wide.sql"].replace(
        "id, word,", "id, 'x' || word as word,"
    )
    repo.write(
        {**changed, **leaks.broken_below_pivots(), "ciguard.yml": "rules: {column-name: error}"}
    )

    _, report = run_without_leaks(repo, people, tmp_path, "check", "--base", "HEAD")

    assert "That goes for 2 unnamed columns." in messages(report, "column-removed")["wide"]
    changes = {(each.node, each.column, each.change) for each in report.column_changes}
    assert ("model.shop.below", "(2 unnamed columns)", "added") in changes
    assert {diff.node for diff in report.diffs if diff.columns} >= {
        f"model.shop.{name}" for name in ("awkward", "looped", "scripted")
    }
    assert "data type mismatch" in messages(report, "build-failed")["promised"]
    assert any(
        gap.node == "model.shop.wide" and "column-name" in gap.reason for gap in report.unchecked
    )


def test_verify_judges_a_pivots_drift_without_its_names(make_repo, request, tmp_path):
    people = leaks.People.invent(SEED)
    repo = project_with_people(make_repo, request, "duckdb", people)
    models = leaks.pivots()
    repo.write({path: models[path] for path in ("models/raw.yml", "models/wide.sql")})
    repo.write("models/wide.yml", properties(documented("wide", "id", "gone")))
    repo.write("ciguard.yml", "rules: {lint: off}\nformat: false\n")

    _, tested = run_without_leaks(repo, people, tmp_path, "test")
    _, verified = run_without_leaks(repo, people, tmp_path, "verify")

    assert verified.findings == tested.findings
    assert "That goes for 2 unnamed columns." in messages(verified, "column-unlisted")["wide"]
    assert "`gone`" in messages(verified, "column-stale")["wide"]

    # Once the YAML has the names they are the repository's text, and a run must confirm them.
    docs = repo.ciguard("docs", "--prune")
    assert people.found_in(repo.read("models/wide.yml")), docs
    [refusal] = repo.json("verify").findings("not-run")
    assert "its YAML lists a column" in refusal["message"]
    assert repo.ciguard("test").status == 0
    assert repo.ciguard("verify").status == 0


def test_the_site_has_no_sql_that_was_made_from_rows(make_repo, request, tmp_path):
    people = leaks.People.invent(SEED)
    repo = project_with_people(make_repo, request, "duckdb", people)
    repo.write({**leaks.other_files(people), **leaks.pivots()})
    repo.dbt("run", "--select", "wide", "below")

    run = repo.ciguard("site", "--output", tmp_path / "site.html")

    assert run.status == 0, run
    page = (tmp_path / "site.html").read_text("utf-8")
    assert "made from rows" in page and "(unnamed 2)" in page
    assert not people.found_in(page + repr(run))
